"""The loops that every event passes through. Arrays are C-contiguous float32, with an event per column."""

import numpy as np
from numpy import float32

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Status
from rayrec.networks.vector_math import exp, kernel, log

LEAST_LIGHT = float32(1e-12)
MOST_NARROWING_EXCESS = float32(0.7)
"""More light earns a tighter test only up to twice the usual, since the curves' own errors do not shrink."""


@kernel
def fill_features(signals: Array, scale: Array, features: Array) -> None:
    """With light L = signal × scale: √(L / ΣL) for each channel, and ln ΣL in the last row."""
    total = features[-1]
    total[:] = 0
    for channel in range(len(signals)):
        signal, light, factor = signals[channel], features[channel], scale[channel, 0]
        for event in range(len(total)):
            value = signal[event] * factor
            light[event] = value if value > LEAST_LIGHT else LEAST_LIGHT
            total[event] += light[event]
    inverse = float32(1) / total
    for channel in range(len(signals)):
        light = features[channel]
        for event in range(len(total)):
            light[event] = np.sqrt(light[event] * inverse[event])
    for event in range(len(total)):
        total[event] = log(total[event])


@kernel
def bound_outputs(x: Array, log_sigma: Array, limits: Array) -> None:
    """Holds x (mm) and ln(σ / mm) to their least and most, which are the `limits`, and turns the second into σ."""
    first, last, least, most = limits
    for event in range(len(x)):
        x[event] = first if x[event] < first else last if x[event] > last else x[event]
        log_sigma[event] = exp(min(max(log_sigma[event], least), most))


@kernel
def nearest_nodes(features: Array, means: Array, inverse_widths: Array) -> Array:
    """For each event, the column of `means` with the lowest chi2 = Σ ((pattern − mean) / width)² over channels."""
    nodes, chi2 = np.empty(features.shape[1], np.intp), np.empty(means.shape[1], float32)
    bits = chi2.view(np.int32)  # They are in the floats' order, and LLVM vectorises their minimum, unlike argmin.
    for event in range(len(nodes)):
        chi2[:] = 0
        for channel in range(len(inverse_widths)):
            value, mean, weight = features[channel, event], means[channel], inverse_widths[channel]
            for node in range(len(chi2)):
                pull = (value - mean[node]) * weight[node]
                chi2[node] += pull * pull
        least, nearest = bits[0], np.int32(len(bits))
        for node in range(len(bits)):
            least = min(least, bits[node])
        for node in range(len(bits)):
            nearest = min(nearest, np.int32(node if bits[node] == least else len(bits)))
        nodes[event] = nearest
    return nodes


@kernel
def misfit(features: Array, x: Array, constants: Array, means: Array, inverse_widths: Array) -> Array:
    """At the grid node nearest to x (mm): chi2 = Σ ((pattern − mean) / width)² · exp(2 · narrowing · excess),
    and excess = ln(light / usual light).

    `constants` are the grid's first position, its nodes per mm, and the power by which light narrows the widths.
    """
    first, per_mm, narrowing = constants
    nodes, last = np.empty(len(x), np.uint32), float32(means.shape[1] - 1)
    for event in range(len(x)):
        place = (x[event] - first) * per_mm + float32(0.5)
        place = place if place > 0 else float32(0)  # NaN too must stay on the grid.
        nodes[event] = np.int32(place if place < last else last)
    found = np.zeros((2, len(x)), float32)
    chi2, excess = found[0], found[1]
    for channel in range(len(inverse_widths)):
        values, mean, weight = features[channel], means[channel], inverse_widths[channel]
        for event in range(len(x)):
            pull = (values[event] - mean[nodes[event]]) * weight[nodes[event]]
            chi2[event] += pull * pull
    values, mean = features[-1], means[-1]
    for event in range(len(x)):
        excess[event] = values[event] - mean[nodes[event]]
    for event in range(len(x)):
        power = float32(2) * narrowing * min(excess[event], MOST_NARROWING_EXCESS)
        size = abs(power)
        growth = float32(1) + size * (float32(1) + size * (float32(1 / 2) + size * float32(1 / 6)))  # exp(size)
        chi2[event] *= growth if power > 0 else float32(1) / growth
    return found


@kernel
def statuses(signals: Array, thresholds: Array, x: Array, chi2: Array, excess: Array, limits: Array) -> Array:
    """`limits` are the least and most excess, the most chi2, the least and most x, and the least total signal."""
    dimmest, brightest, most_chi2, first, last, least_total = limits
    total, silent = np.zeros(len(x), float32), np.zeros(len(x), np.int32)
    for channel in range(len(signals)):
        signal, threshold = signals[channel], thresholds[channel]
        for event in range(len(x)):
            total[event] += signal[event]
            silent[event] += signal[event] <= threshold
    # Two channels have only a ratio, which can be odd only by belonging to no scanned position.
    when_odd = np.int8(Status.odd_pattern.value if len(signals) > 2 else Status.out_of_range.value)
    half, found = np.int32(len(signals) // 2), np.empty(len(x), np.int8)
    for event in range(len(x)):
        status = np.int8(Status.ok.value) if chi2[event] <= most_chi2 else when_odd
        status = np.int8(Status.out_of_range.value) if (x[event] < first) | (x[event] > last) else status
        status = np.int8(Status.low_light.value) if excess[event] < dimmest else status
        status = np.int8(Status.high_light.value) if excess[event] > brightest else status
        fits = status == Status.ok.value
        when_silent = np.int8(Status.weak_channel.value) if fits else np.int8(Status.dead_channel.value)
        status = when_silent if silent[event] > 0 else status
        empty = (total[event] <= least_total) | (silent[event] > half)
        status = np.int8(Status.no_signal.value) if empty else status
        found[event] = status if abs(total[event]) < float32(np.inf) else np.int8(Status.invalid_input.value)
    return found


@kernel
def count_positions(x: Array, status: Array, first: float, last: float, bins: int) -> Array:
    """A histogram of the positions with status `ok`."""
    start, per_mm, places = float32(first), float32(bins / (last - first)), np.empty(len(x), np.uint16)
    for event in range(len(x)):  # A loop of its own, so that it has no branches.
        place = (x[event] - start) * per_mm
        counted = (status[event] == Status.ok.value) & (place >= 0) & (place < float32(bins))
        places[event] = np.int32(place if counted else float32(bins))
    counts = np.zeros(bins + 1, np.int64)
    for place in places:
        counts[place] += 1
    return counts[:bins]
