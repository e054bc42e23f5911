"""What goes into every method, and what comes out: the hits of one bar, and a position, error and status for each."""

from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Self

import numpy as np

from rayrec.core.arrays import Array


class Status(IntEnum):
    """Where several apply, the last is given. From `dead_channel` on there is no position."""

    ok = 0
    uncalibrated = 1
    poor_fit = 2
    odd_pattern = 3
    out_of_range = 4
    low_light = 5
    high_light = 6
    pile_up = 7
    swapped_channels = 8
    weak_channel = 9
    saturated = 10
    dead_channel = 11
    stuck_channel = 12
    untrained_bar = 13
    no_signal = 14
    invalid_input = 15


FAULTS = {Status.saturated: "clipped", Status.dead_channel: "dead", Status.stuck_channel: "stuck"}
"""Why a reading is left out. Where too few channels remain, the event has that status."""


@dataclass(frozen=True)
class Hits:
    """Events of one bar. Each array is [channel, event]."""

    signals: Array
    """float32, above the pedestal, in the unit of the high gain's readings."""
    times: Array | None = None
    """float64, each event's from an origin of its own. NaN where there is none."""
    faults: Array | None = None
    """int8: 0 for a sound reading, or else one of FAULTS. None where all are sound."""
    gains: Array | float = 1.0
    """What the signals have been divided by."""

    def __len__(self) -> int:
        return int(self.signals.shape[1])

    def __getitem__(self, events: slice | Array) -> Self:
        def part(values: Array) -> Array:
            return values[:, events] if isinstance(events, slice) else values.take(events, axis=1)

        times, faults = (None if values is None else part(values) for values in (self.times, self.faults))
        return replace(self, signals=part(self.signals), times=times, faults=faults)

    @property
    def sound(self) -> Array:
        return np.ones(self.signals.shape, bool) if self.faults is None else np.asarray(self.faults == 0)

    @property
    def damaged(self) -> Array:
        """The events that have a fault."""
        return np.zeros(0, np.intp) if self.faults is None else np.flatnonzero(np.bitwise_or.reduce(self.faults) != 0)

    @property
    def unstuck(self) -> Array:
        """The signals, with those of stuck channels as 0."""
        if self.faults is None or self.faults.max(initial=0) < Status.stuck_channel:
            return self.signals
        return np.asarray(self.signals * (self.faults != np.int8(Status.stuck_channel)))

    @property
    def total(self) -> Array:
        return np.asarray(self.unstuck.sum(axis=0))

    def corrected(self, gains: Array) -> Self:
        column = np.asarray(gains, np.float32).reshape(-1, 1)
        return replace(self, signals=np.multiply(self.signals, 1 / column, order="C"), gains=self.gains * column)

    def with_faults(self, faults: Array) -> Self:
        """Adds faults: one for each channel, or for each reading."""
        if not faults.any():
            return self
        added = np.broadcast_to(faults.reshape(len(faults), -1), self.signals.shape).astype(np.int8, order="C")
        return replace(self, faults=added if self.faults is None else np.maximum(self.faults, added))


@dataclass
class Answer:
    """For each event: x along the bar and its 68% error, both in mm, its light, and a `Status`."""

    x: Array
    sigma: Array
    light: Array
    """Corrected for x. 1 is the most probable of a singly charged particle."""
    status: Array
    damage: list[tuple[Array, Array]] = field(default_factory=list)
    """Pairs of some events that had channels left out, and their `Hits.faults`. No event is in two."""

    @classmethod
    def blank(cls, events: int, status: Status = Status.no_signal) -> Self:
        x, sigma, light = np.empty((3, events), np.float32)
        return cls(x, sigma, light, np.full(events, status, np.int8))

    def __getitem__(self, events: slice | Array) -> "Answer":
        """Without the `damage`."""
        return Answer(self.x[events], self.sigma[events], self.light[events], self.status[events])

    def put(self, events: slice | Array, part: "Answer") -> None:
        self.x[events], self.sigma[events] = part.x, part.sigma
        self.light[events], self.status[events] = part.light, part.status

    def flag(self, status: Status | Array, where: Array | bool = True) -> None:
        np.maximum(self.status, np.asarray(status, np.int8), out=self.status, where=where)
