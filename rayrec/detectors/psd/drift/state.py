"""What held for a bar over a stretch of events, and the correction that follows from it."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Status
from rayrec.detectors.psd.drift.gain_fit import GainFit


@dataclass(frozen=True)
class Correction:
    log_gains: Array
    covariance: Array
    shift_error: float = 0.0
    """In mm, besides what the covariance gives."""


@dataclass(frozen=True)
class State:
    """What held for a bar over some events."""

    fit: GainFit | None
    """None where they were too few to tell, or lie around a step."""
    faults: Array
    """For each channel, as in `Hits`."""
    status: Status = Status.ok
    """What every event has at best."""
    has_times: bool = True
    between: tuple["State", "State"] | None = None

    @property
    def correction(self) -> Correction:
        """Steady gains are taken as they were, so that a steady run pays nothing."""
        if self.between:
            own, other = (state.correction for state in self.between)
            step = own.log_gains - other.log_gains
            return Correction(own.log_gains, own.covariance + np.outer(step, step) / 4, own.shift_error)
        nothing = np.zeros((len(self.faults),) * 2)
        if (fit := self.fit) is None or fit.is_steady or self.status != Status.ok:
            return Correction(nothing[0], nothing)
        # Rounded, so that the last digits of a processor's arithmetic do not reach the rows.
        if fit.shift_error is None:
            return Correction(fit.log_gains.round(4), fit.covariance.round(7))
        return Correction(fit.log_gains.round(4), nothing, float(f"{fit.shift_error:.3g}"))

    def or_perhaps(self, other: "State") -> "State":
        """For events that probably lie on this side of a step."""
        faults, status = np.maximum(self.faults, other.faults), max(self.status, other.status)
        return State(None, faults, status, self.has_times and other.has_times, (self, other))


@dataclass(frozen=True)
class Stretch:
    rows: slice
    state: State
