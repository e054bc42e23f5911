"""The loops that every event passes through. Arrays are C-contiguous float32, with an event per column."""

import numpy as np
from numpy import float32

from rayrec.core.arrays import Array
from rayrec.core.inputs import ABSENT
from rayrec.detectors.psd.answer import Status
from rayrec.networks.vector_math import exp, kernel, log

LEAST_LIGHT = float32(1e-12)
CELL = 32
SPIKES, SPIKE_FACTOR, SPIKE_EXCESS = 3, 3, 7
STATUSES = len(Status)


@kernel
def fill_signals(readings: Array, pedestal: float32, factor: float32, signals: Array) -> None:
    """Of one channel: (reading − pedestal) · factor, or 0 where a zero-suppressed event does not list the channel."""
    for event in range(len(signals)):
        signals[event] = float32(0) if readings[event] == float32(ABSENT) else (readings[event] - pedestal) * factor


@kernel
def fill_cells(signals: Array, size: int, cells: Array) -> None:
    """The least and the most of one channel's signals in each cell of `size` events, with negative ones as 0."""
    # A positive float's bits are in its order, and LLVM vectorises their minimum.
    bits, limits = signals.view(np.int32), cells.view(np.int32)
    for cell in range(limits.shape[1]):
        least, most = np.int32(2**31 - 1), np.int32(0)
        for step in range(min(size, len(bits) - cell * size)):
            value = bits[np.uintp(cell * size + step)]
            least, most = min(least, value), max(most, value)
        limits[0, cell], limits[1, cell] = max(least, np.int32(0)), most


@kernel
def commonest(rising: Array, floors: Array) -> Array:
    """For each row of sorted values, up to SPIKES above its floor that are far commoner than those near them, or 0."""
    found, starts = np.zeros((len(rising), SPIKES), float32), np.empty(rising.shape[1] + 1, np.int64)
    for row, values in enumerate(rising):
        distinct, sizes = 1, np.zeros(SPIKES, np.int64)
        starts[0] = 0
        for place in range(1, len(values)):
            starts[distinct] = place
            distinct += values[place] != values[place - 1]
        starts[distinct] = len(values)
        for own in range(distinct):
            count, beside = starts[own + 1] - starts[own], 0
            if count < SPIKE_EXCESS:
                continue
            for other in range(max(own - 2, 0), min(own + 3, distinct)):
                beside = beside if other == own else max(beside, starts[other + 1] - starts[other])
            if (
                count >= SPIKE_FACTOR * beside + SPIKE_EXCESS
                and count > sizes.min()
                and values[starts[own]] > floors[row]
            ):
                found[row, sizes.argmin()], sizes[sizes.argmin()] = values[starts[own]], count
    return found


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
def misfit(features: Array, x: Array, constants: Array, patterns: Array, levels: Array) -> Array:
    """At the grid node nearest to x (mm): chi2 = Σ ((pattern − mean) / width)² · exp(2 · narrowing · excess),
    and excess = ln(light / usual light).

    `constants` are the grid's first position, its nodes per mm, and the light model's `narrowing` and `narrowest`.
    `patterns` is [channel, node], with a mean and 1 / width in each 64 bits, so that one look fetches both.
    """
    first, per_mm, narrowing, narrowest = constants
    nodes, last = np.empty(len(x), np.uint32), float32(len(levels) - 1)
    for event in range(len(x)):
        place = (x[event] - first) * per_mm + float32(0.5)
        place = place if place > 0 else float32(0)  # NaN too must stay on the grid.
        nodes[event] = np.int32(place if place < last else last)
    found = np.zeros((2, len(x)), float32)
    chi2, excess = found[0], found[1]
    fetched = np.empty(len(x), np.uint64)
    halves = fetched.view(float32)
    for channel in range(len(patterns)):
        values, pattern = features[channel], patterns[channel]
        for event in range(len(x)):
            fetched[event] = pattern[nodes[event]]
        for event in range(len(x)):
            pull = (values[event] - halves[2 * event]) * halves[2 * event + 1]
            chi2[event] += pull * pull
    values = features[-1]
    for event in range(len(x)):
        excess[event] = values[event] - levels[nodes[event]]
    for event in range(len(x)):
        chi2[event] *= exp(float32(2) * narrowing * min(excess[event], narrowest))
    return found


@kernel
def statuses(signals: Array, thresholds: Array, fit: tuple[Array, Array, Array], usual: Array, limits: Array) -> Array:
    """`fit` is x, chi2 and the excess. `usual` has rows of the least and most excess of single particles.

    `limits` are the most chi2; that of a bright event; the least and most x; the least total signal; and whether a
    pattern can be odd.
    """
    (x, chi2, excess), (most_chi2, most_bright_chi2, first, last, least_total, can_be_odd) = fit, limits
    total, silent, is_usual = np.zeros(len(x), float32), np.zeros(len(x), np.int32), np.zeros(len(x), np.bool_)
    for channel in range(len(signals)):
        signal, threshold = signals[channel], thresholds[channel]
        for event in range(len(x)):
            total[event] += signal[event]
            silent[event] += signal[event] <= threshold
    for window in range(len(usual)):
        least, most = usual[window, 0], usual[window, 1]
        for event in range(len(x)):
            is_usual[event] |= (excess[event] >= least) & (excess[event] <= most)
    when_odd = Status.odd_pattern.value if can_be_odd else Status.out_of_range.value
    when_bright_and_odd = Status.pile_up.value if can_be_odd else Status.high_light.value
    half, dimmest, found = np.int32(len(signals) // 2), usual[0, 0], np.empty(len(x), np.int8)
    for event in range(len(x)):  # Each value is loaded first, so that the choices need no branches.
        place, misfit, light, signal, quiet = x[event], chi2[event], excess[event], total[event], silent[event]
        status = np.int8(Status.ok.value if misfit <= most_chi2 else when_odd)
        status = np.int8(Status.out_of_range.value if (place < first) | (place > last) else status)
        unusual = np.int8(when_bright_and_odd if misfit > most_bright_chi2 else Status.high_light.value)
        unusual = np.int8(Status.low_light.value if light < dimmest else unusual)
        status = np.int8(status if is_usual[event] else unusual)
        when_silent = np.int8(Status.dead_channel.value if status else Status.weak_channel.value)
        status = np.int8(when_silent if quiet > 0 else status)
        status = np.int8(Status.no_signal.value if (signal <= least_total) | (quiet > half) else status)
        found[event] = status if abs(signal) < float32(np.inf) else np.int8(Status.invalid_input.value)
    return found


@kernel
def count_answers(x: Array, status: Array, first: float, last: float, counts: Array) -> None:
    """Counts each status and, after those, the positions with status `ok` in even bins from `first` to `last`."""
    bins, places = len(counts) - STATUSES, np.empty(len(x), np.uint16)
    start, per_mm = float32(first), float32(bins / (last - first))
    for event in range(len(x)):  # A loop of its own, so that it has no branches.
        place = (x[event] - start) * per_mm
        counted = (status[event] == Status.ok.value) & (place >= 0) & (place < float32(bins))
        places[event] = np.int32(place + float32(STATUSES) if counted else float32(status[event]))
    for place in places:
        counts[place] += 1
    counts[Status.ok.value] += counts[STATUSES:].sum()
