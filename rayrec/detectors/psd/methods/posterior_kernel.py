"""The loops behind `Posterior`: each event's likelihood at nodes along the bar. The inner ones run over the nodes."""

from typing import Any

import numpy as np
from numpy import float32, uintp

from rayrec.core.arrays import Array
from rayrec.core.compiling import compiled_with
from rayrec.detectors.psd.answer import Status
from rayrec.detectors.psd.calibration.spectrum import BINS, FIRST, STEP
from rayrec.networks.vector_lanes import STRIDE, zeroed_rows
from rayrec.networks.vector_math import exp, kernel, log

MEAN, WEIGHT, LOG_WEIGHT, TRAVEL = range(4)
"""The tables, each [channel, node]: mean √light, 1/variance of that, its logarithm, and the light's travel time."""
X, SIGMA, PEAK_X, CHI2, EXCESS, UNSCANNED = range(6)
"""The rows of the result."""
LIGHT_TAIL, TIME_TAIL = float32(30), float32(10)
"""The degrees of freedom of Student's t, which stands in for the Gaussian so that one bad reading does not rule."""
ZOOM, ZOOM_NODES = 8, 32
"""A posterior whose σ is under SHARP steps is looked at again, on so many nodes that are so much closer together."""
SHARP = float32(0.6)
ZERO, HALF, ONE, TINY = float32(0), float32(0.5), float32(1), float32(1e-30)
LEAST_COST = float32(4096)
"""No cost is this far below 0."""
MOST_NODES = 512
ROW = MOST_NODES + 16
AA, AM, MM, LOGS, LIGHT, T, TT, BIN, COST, WEIGHED, FACTS = range(0, 11 * ROW, ROW)
"""Where the rows of an event's work space start. As constants, they show the compiler that no two overlap."""
TOTAL, SOUND, CLIPPED, TIMED, TIME_WEIGHT = range(FACTS, FACTS + 5)
GROUP = 8
"""Each step is taken for so many events in turn, so that the CPU need not wait for one's logarithms."""

Event = tuple[Array, Array, Array, Array]
_step = compiled_with(error_model="numpy", fastmath={"contract"}, inline="always")


@_step
def _sum_channels(event: Event, i: int, tables: Array, first: int, count: int, w: Array) -> None:
    """With amplitudes a = √light, their means m and weights W: ΣWa², ΣWam and ΣWm², and the like for the times."""
    lights, faults, times, time_weights = event
    for n in range(count):
        w[AA + n] = w[AM + n] = w[MM + n] = w[LOGS + n] = w[LIGHT + n] = w[T + n] = w[TT + n] = ZERO
    total, sound, clipped, timed, time_weight = TINY, ZERO, False, ZERO, TINY
    for c in range(len(lights)):
        clipped |= faults[c, i] == Status.saturated.value
        if not faults[c, i]:
            light = lights[c, i] if lights[c, i] > ZERO else ZERO
            a, total, sound = np.sqrt(light), total + light, sound + ONE
            for n in range(count):
                m, weight = tables[MEAN, c, uintp(first + n)], tables[WEIGHT, c, uintp(first + n)]
                w[AA + n] += weight * light
                w[AM + n] += weight * m * a
                w[MM + n] += weight * m * m
                w[LIGHT + n] += m * m
                w[LOGS + n] += tables[LOG_WEIGHT, c, uintp(first + n)]
        if len(times) and time_weights[c, i] > 0:
            time, weight = times[c, i], time_weights[c, i]
            timed, time_weight = timed + ONE, time_weight + weight
            for n in range(count):
                late = time - tables[TRAVEL, c, uintp(first + n)]
                w[T + n] += weight * late
                w[TT + n] += weight * late * late
    w[TOTAL], w[SOUND], w[CLIPPED], w[TIMED], w[TIME_WEIGHT] = total, sound, clipped, timed, time_weight


@_step
def _fit_deposit(event: Event, i: int, tables: Array, first: int, count: int, w: Array) -> None:
    """Its best factor is k = ΣWam / ΣWm², which leaves chi2 = ΣWa² − k·ΣWam.

    A clipped channel only says that k·m is at least its reading.
    """
    lights, faults, total, sound = event[0], event[1], w[TOTAL], w[SOUND]
    for n in range(count):
        w[COST + n] = HALF * (log(w[AA + n] + TINY) - w[LOGS + n]) if sound > ONE else ZERO
        w[MM + n] = k = w[AM + n] / (w[MM + n] + TINY)
        w[AA + n] = max(w[AA + n] - k * w[AM + n], ZERO)
        w[LIGHT + n] = log(total / (w[LIGHT + n] + TINY) + TINY)
    for c in range(len(lights) if w[CLIPPED] else 0):
        if faults[c, i] == Status.saturated.value:
            a = np.sqrt(max(lights[c, i], ZERO))
            for n in range(count):
                short = max(a - w[MM + n] * tables[MEAN, c, uintp(first + n)], ZERO)
                w[AA + n] += HALF * tables[WEIGHT, c, uintp(first + n)] * short * short


@_step
def _narrow(count: int, narrowing: float32, narrowest: float32, w: Array) -> None:
    """More light makes the pattern more precise. LOGS becomes ln of that factor."""
    for n in range(count):
        w[LOGS + n] = float32(2) * narrowing * min(w[LIGHT + n], narrowest) - w[LIGHT + n]
        w[AA + n] *= exp(w[LOGS + n])


@_step
def _weigh(count: int, log_spectrum: Array, w: Array) -> None:
    """Adds up the costs of the pattern, the deposit and the times."""
    freedom, timed, time_weight = max(w[SOUND] - ONE, ZERO), w[TIMED], w[TIME_WEIGHT]
    for n in range(count):
        w[COST + n] += HALF * ((LIGHT_TAIL + freedom) * log(ONE + w[AA + n] / LIGHT_TAIL) - freedom * w[LOGS + n])
        place = (w[LIGHT + n] - float32(FIRST)) * float32(1 / STEP)
        w[BIN + n] = min(place, float32(BINS - 1)) if place > ZERO else ZERO
    for n in range(count if len(log_spectrum) else 0):
        w[COST + n] -= log_spectrum[np.uint32(w[BIN + n])]
    for n in range(count if timed > ONE else 0):
        chi2 = max(w[TT + n] - w[T + n] * w[T + n] / time_weight, ZERO)
        w[AA + n] += chi2
        w[COST + n] += HALF * (TIME_TAIL + timed - ONE) * log(ONE + chi2 / TIME_TAIL)


@kernel
def _costs(
    event: Event, group: Array, tables: Array, firsts: Array, count: int, priors: tuple[Array, Array], spaces: Array
) -> None:
    """For `count` nodes from each event's first, leaves COST = −ln likelihood, AA = chi2 and LIGHT = the excess."""
    for own, i in enumerate(group):
        _sum_channels(event, i, tables, firsts[i], count, spaces[own])
    for own, i in enumerate(group):
        _fit_deposit(event, i, tables, firsts[i], count, spaces[own])
    for own in range(len(group)):
        _narrow(count, priors[1][0], priors[1][1], spaces[own])
    for own in range(len(group)):
        _weigh(count, priors[0], spaces[own])


@compiled_with(error_model="numpy", fastmath={"contract", "reassoc"})
def _moments(w: Array, count: int) -> tuple[Any, ...]:
    """The likeliest node; the posterior's mean and σ, in nodes; its mean excess; and ln of its sum over the nodes."""
    # Shifted to be positive, the costs' bits are in their order, and LLVM vectorises the minimum of those.
    lowest = np.int64(2**62)
    for n in range(count):
        lowest = min(lowest, np.int64(float32(abs(w[COST + n] + LEAST_COST)).view(np.int32)) << 16 | n)
    best = lowest & 0xFFFF
    least = w[COST + best]
    for n in range(count):
        w[WEIGHED + n] = exp(least - w[COST + n])
    total, shift, square, excess = ZERO, ZERO, ZERO, ZERO
    for n in range(count):
        weight, away = w[WEIGHED + n], float32(np.int32(n - best))
        total, shift, square = total + weight, shift + weight * away, square + weight * away * away
        excess += weight * w[LIGHT + n]
    shift /= total
    return best, best + shift, np.sqrt(max(square / total - shift * shift, ZERO)), excess / total, log(total) - least


@_step
def _peak(w: Array, best: int, count: int) -> float32:
    """The lowest point of a parabola through the costs of three nodes."""
    if not 0 < best < count - 1:
        return float32(best)
    left, middle, right = w[COST + best - 1], w[COST + best], w[COST + best + 1]
    return float32(float32(best) + HALF * (left - right) / (left + right - middle - middle + float32(1e-6)))


@kernel
def _first_zoomed_node(mean: float, coarse: int) -> int:
    return coarse + min(max(int((mean + HALF) * ZOOM) - ZOOM_NODES // 2, 0), coarse * ZOOM - ZOOM_NODES)


@kernel
def locate(event: Event, tables: Array, grid: Array, priors: tuple[Array, Array], found: Array) -> None:
    """`event` has the light, the faults, the times and their weights, each [channel, event].

    The tables' nodes are: `coarse` evenly over the scanned part, ZOOM times as many there again, and the rest over the
    unscanned part. `grid` is where the scanned part starts, its step in mm, `coarse`, and the unscanned part's step.
    """
    start, step, coarse, outer_step = grid[0], grid[1], int(grid[2]), grid[3]
    outer, events = tables.shape[2] - coarse * (1 + ZOOM), np.arange(found.shape[1])
    spaces = zeroed_rows(GROUP * (FACTS // STRIDE + 1)).reshape(GROUP, -1)
    firsts, log_areas = np.zeros(len(events), np.intp), np.empty(len(events), float32)
    for is_zoomed in (False, True):
        count, own_step = (ZOOM_NODES, step / ZOOM) if is_zoomed else (coarse, np.float64(step))
        wanted = np.flatnonzero(firsts) if is_zoomed else events
        for at in range(0, len(wanted), GROUP):
            _costs(event, wanted[at : at + GROUP], tables, firsts, count, priors, spaces)
            for own in range(min(GROUP, len(wanted) - at)):
                i, w = wanted[at + own], spaces[own]
                best, mean, sigma, excess, log_sum = _moments(w, count)
                own_start = start + (firsts[i] - coarse) * own_step if is_zoomed else start
                found[X, i] = own_start + (mean + HALF) * own_step
                found[PEAK_X, i] = own_start + (_peak(w, best, count) + HALF) * own_step
                found[SIGMA, i] = max(sigma, float32(0.3)) * own_step
                found[CHI2, i], found[EXCESS, i], found[UNSCANNED, i] = w[AA + best], excess, ZERO
                log_areas[i] = log_sum + log(float32(own_step / outer_step))
                if sigma < SHARP:
                    firsts[i] = _first_zoomed_node(mean, coarse)
    firsts[:] = tables.shape[2] - outer
    for at in range(0, len(events) if outer else 0, GROUP):
        _costs(event, events[at : at + GROUP], tables, firsts, outer, priors, spaces)
        for own, i in enumerate(events[at : at + GROUP]):
            found[UNSCANNED, i] = ONE / (ONE + exp(log_areas[i] - _moments(spaces[own], outer)[4]))


@kernel
def prepare_times(times: Array, light: Array, constants: Array, limits: tuple[float, int], prepared: Array) -> None:
    """See `Timing.prepared`. Each channel's `constants` are its delay, and two each for its walk and its variance.

    A time is kept if it is near one that most others are near: within `limits`, a time and a number of σ.
    """
    (longest, sigmas), channels = limits, len(times)
    corrected, sigma = np.empty(times.shape), np.empty(times.shape)
    for c in range(channels):
        delay, walk, slew, by_light, at_least = constants[c]
        for i in range(times.shape[1]):
            inverse = 1 / light[c, i]
            sigma[c, i] = np.sqrt(by_light * inverse + at_least)
            time = times[c, i] - delay - walk * np.sqrt(inverse) - slew * inverse
            corrected[c, i] = time if sigma[c, i] < np.inf else np.nan
    for i in range(times.shape[1]):
        known = 0
        for c in range(channels):
            known += corrected[c, i] == corrected[c, i]
        for origin in range(channels):
            near = 0
            for c in range(channels):
                late = corrected[c, i] - corrected[origin, i]
                is_near = abs(late) <= longest + sigmas * sigma[c, i]
                prepared[0, c, i], prepared[1, c, i] = (late, 1 / sigma[c, i] ** 2) if is_near else (0.0, 0.0)
                near += is_near
            if near > 1 and 2 * near >= known:
                break
        else:
            for c in range(channels):
                prepared[0, c, i] = prepared[1, c, i] = 0
