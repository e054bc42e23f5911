"""Faults that no single event shows: a channel that is stuck, or that clips, can read a perfectly likely value.

Both show in the least and the most signal of each cell of neighbouring events, which are far fewer than the signals.
"""

from collections.abc import Iterator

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
CEILING_IN_CELLS = 0.75
"""A ceiling is the highest signal in at least this share of the cells that have it."""


def find_faults(signals: Array, cells: Array, floors: Array, noise: Array, ceilings: Array) -> Array | None:
    """For signals in the order of their events, `Hits.faults`. `cells` is as `fill_cells` gives it, by channel.

    Signals up to a channel's floor are silence. The first of its `ceilings` is known; the others count if hit exactly.
    """
    from rayrec.detectors.psd.kernels import CELL, commonest

    if not signals.size:
        return None
    least, most, faults = cells[:, 0], cells[:, 1], None
    room = np.minimum(np.maximum(STILL_NOISES * noise[:, None], STILL_SHARE[0] * least), STILL_SHARE[1] * least)
    is_still = (most - least <= room) & (least > floors[:, None]) & (least < ceilings[:, :1])
    is_still[:, signals.shape[1] // CELL :] = False  # The last cell may be short.
    sample = signals[:, :: signals.shape[1] // SAMPLE | 1]
    spikes = np.hstack([commonest(np.sort(values), floors) for values in (most, sample)])
    is_high = ~(most < ceilings.min(axis=1, keepdims=True))
    for channel in np.flatnonzero((is_still | is_high).any(axis=1) | spikes.any(axis=1)):
        own = _Channel(signals[channel], least[channel], most[channel], CELL)
        found = [
            (own.at_ceilings(np.flatnonzero(is_high[channel]), ceilings[channel]), Status.saturated),
            *own.at_spikes({*spikes[channel]} - {0, ceilings[channel, 0]}),
            (own.stuck_in(np.flatnonzero(is_still[channel]), room[channel]), Status.stuck_channel),
        ]
        for events, fault in (each for each in found if len(each[0])):
            faults = np.zeros(signals.shape, np.int8) if faults is None else faults
            faults[channel, events] = np.maximum(faults[channel, events], fault)
    return faults


class _Channel:
    """Each of its searches gives events."""

    def __init__(self, signals: Array, least: Array, most: Array, cell: int) -> None:
        self.signals, self.least, self.most, self.cell = signals, least, most, cell

    def _events(self, cells: Array) -> Array:
        """[cell, event]"""
        return np.asarray((cells[:, None] * self.cell + np.arange(self.cell)).clip(0, len(self.signals) - 1))

    def at_ceilings(self, cells: Array, ceilings: Array) -> Array:
        if not len(cells):
            return cells
        reached = self.signals >= ceilings[0]
        for ceiling in ceilings[1:][(ceilings[1:] < ceilings[0]) & ~(ceilings[1:] > self.most[cells].max())]:
            reached |= self.signals == ceiling
        return np.flatnonzero(reached)

    def at_spikes(self, values: set[float]) -> Iterator[tuple[Array, Status]]:
        for value in filter(self._stands_out, values):
            events = np.flatnonzero(self.signals == value)
            is_top = np.mean(self.most[np.unique(events // self.cell)] == value) > CEILING_IN_CELLS
            yield events, Status.saturated if is_top and len(events) < len(self.signals) else Status.stuck_channel

    def _stands_out(self, value: float) -> bool:
        """Among all the signals, or among those of the stretch in which it is often a cell's highest."""
        stretches, as_top = [self.signals], np.flatnonzero(self.most == value) * self.cell
        if len(as_top) >= FEWEST_REPEATS // 2:
            stretches.append(self.signals[as_top[len(as_top) // 5] : as_top[-1 - len(as_top) // 5]])
        for signals in stretches:
            values, counts = np.unique(signals, return_counts=True)
            if len(place := np.flatnonzero(values == value)):
                beside = np.r_[0, counts, 0][place[0] + np.array([0, 2])].max()
                if counts[place[0]] >= CONTRAST * beside + FEWEST_REPEATS:
                    return True
        return False

    def stuck_in(self, cells: Array, room: Array) -> Array:
        """A fault starts and ends inside the cells beside those that it fills."""
        if not len(cells):
            return cells
        # A table that was sorted by this channel, or made up to draw a curve, also changes slowly.
        steps = np.diff(self.signals[self._events(cells)], axis=1)
        cells = cells[(steps > 0).any(axis=1) == (steps < 0).any(axis=1)]
        events = np.hstack([self._events(cells + step) for step in (-1, 0, 1)])
        lowest, highest = (self.least - room / 2)[cells, None], (self.most + room / 2)[cells, None]
        return np.asarray(events[(self.signals[events] >= lowest) & (self.signals[events] <= highest)])
