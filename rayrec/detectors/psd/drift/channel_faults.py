"""Faults that no single event shows: a channel that is stuck, or that clips, can read a perfectly likely value."""

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Status

STILL_SHARE = (0.03, 0.08)
STILL_NOISES = 6
"""Real light scatters by more than a few per cent. A cell of events whose signals stay within the first share of their
size, or within so many times the noise and the second share, is stuck."""
FEWEST_REPEATS = 8
CONTRAST = 4
"""How many times as often as the values beside it, so that neither a coarse ADC nor repeated rows look like a fault."""
SAMPLE = 1024
MOST_SPIKES = 3
CEILING_IN_CELLS = 0.75
"""A ceiling is the highest signal in at least this share of the cells that have it."""


def find_faults(signals: Array, floor: float, noise: float, ceilings: Array) -> Array | None:
    """For one channel's signals in the order of their events: 0, `saturated` or `stuck_channel`; None if all are sound.

    Signals up to `floor` are silence. The first of `ceilings` is a known one; the others count if they are hit exactly.
    """
    from rayrec.detectors.psd.kernels import CELL, cell_limits

    least, most = cell_limits(signals)
    tops = np.r_[most, signals[len(most) * CELL :]]
    found = [(signals >= ceilings[0], Status.saturated)] if not (tops < ceilings[0]).all() else []
    reached = ceilings[1:][ceilings[1:] <= np.fmax.reduce(tops, initial=0)]
    found += [(signals == ceiling, Status.saturated) for ceiling in reached if ceiling in tops or np.isnan(most).any()]
    sample = signals[:: len(signals) // SAMPLE | 1]
    for value in {*_commonest(most[most > floor]), *_commonest(sample[sample > floor])}:
        if _stands_out(signals, equal := signals == value, value, np.flatnonzero(most == value) * CELL):
            cells = equal[: len(most) * CELL].reshape(-1, CELL).any(axis=1)
            is_top = np.mean(most[cells] == value) > CEILING_IN_CELLS if cells.any() else value == tops.max()
            found.append((equal, Status.saturated if is_top and not equal.all() else Status.stuck_channel))
    room = np.clip(STILL_NOISES * noise, STILL_SHARE[0] * least, STILL_SHARE[1] * least)
    still = np.flatnonzero((least > floor) & (most - least <= room) & (least < ceilings[0]))
    if len(still := _without_ramps(signals, still, CELL)):
        found.append((_near_still_cells(signals, still, least - room / 2, most + room / 2, CELL), Status.stuck_channel))
    return np.max([where * np.int8(fault) for where, fault in found], axis=0) if found else None


def _commonest(values: Array) -> list[float]:
    """The few values, if any, that are much commoner than their neighbours."""
    distinct, counts = np.unique(values, return_counts=True)
    beside = np.maximum(np.r_[1, counts[:-1]], np.r_[counts[1:], 1]) if len(counts) else counts
    odd = np.flatnonzero(counts > 2 * beside + 3 * np.sqrt(beside))
    return list(distinct[odd[np.argsort(-counts[odd], kind="stable")[:MOST_SPIKES]]])


def _stands_out(signals: Array, equal: Array, value: float, as_top: Array) -> bool:
    """Among all the signals, or among those of the stretch in which it is often a cell's highest."""
    stretches = [slice(None)]
    if len(as_top) >= FEWEST_REPEATS // 2:
        stretches.append(slice(as_top[len(as_top) // 5], as_top[-1 - len(as_top) // 5]))
    for own in stretches:
        near = signals[own][abs(signals[own] - value) <= value / 4]
        below, above = near[near < value], near[near > value]
        beside = np.count_nonzero(below == below.max(initial=0)), np.count_nonzero(above == above.min(initial=np.inf))
        others = np.unique(signals[own][:SAMPLE], return_counts=True)[1]
        repeats = np.median(others) * len(signals[own]) / others.sum() if len(others) > 1 and not any(beside) else 0
        if np.count_nonzero(equal[own]) >= CONTRAST * max(*beside, repeats) + FEWEST_REPEATS:
            return True
    return False


def _without_ramps(signals: Array, cells: Array, size: int) -> Array:
    """A table that was sorted by this channel, or made up to draw a curve, also changes slowly."""
    steps = np.diff(signals[cells[:, None] * size + np.arange(size)], axis=1)
    return np.asarray(cells[(steps > 0).any(axis=1) == (steps < 0).any(axis=1)])


def _near_still_cells(signals: Array, cells: Array, least: Array, most: Array, size: int) -> Array:
    """A fault starts and ends inside the cells beside those that it fills."""
    stuck = np.zeros(len(signals), bool)
    for step in (-1, 0, 1):
        events = ((cells[:, None] + step) * size + np.arange(size)).clip(0, len(signals) - 1)
        stuck[events[(signals[events] >= least[cells, None]) & (signals[events] <= most[cells, None])]] = True
    return stuck
