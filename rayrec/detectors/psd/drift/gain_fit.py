"""The result of a fit of gains, and what is assumed in any such fit."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.drift.comparison import Compared

MODEL_ERROR = 0.005
"""The least relative error of the light model, for each channel at each place."""
LIGHT_ERROR = 0.01
"""That of the total light, which also depends on where the beam lies across the bar."""
LIGHT_TOLERANCE = 0.025
"""A total light within this of training's is no sign of a change."""
CHANGE_SIGMAS = 3.5
SPREADS = (0.02, 0.2)
"""Gains that cannot be measured are taken to have moved by about as much as those that can, within these limits."""
PLACES = 12
"""The light model is about as good as the mean of this share of its events, at any one place."""
UNFIT_CHI2 = 2.0
"""Events fit if their median chi2 is at most about this many times what it should be."""


@dataclass(frozen=True)
class GainFit:
    log_gains: Array
    covariance: Array
    departure: float
    """The evidence for a change since training, as a multiple of what counts as clear."""
    events: Compared
    dead: Array
    """For each channel."""
    shift_error: float | None = None
    """For a narrow beam, how far off the gains may put all of it, in mm. It then stands for the covariance."""

    @property
    def is_steady(self) -> bool:
        return self.departure < 1

    @property
    def fits(self) -> bool:
        return self.events.misfit < UNFIT_CHI2

    @property
    def unevenness(self) -> float:
        return float(self.log_gains[~self.dead].std()) if not self.dead.all() else 0.0


def drift_covariance(bar: Bar) -> Array:
    """For a spread of 1. Channels drift alone, and with the others of their side, which share a temperature."""
    side = np.sign(np.array(bar.positions) - min(bar.positions) - bar.span / 2)
    return np.asarray(np.eye(len(side)) + 1.5 * (np.outer(side, side) + 1))


def total_change(events: Compared, model_events: float) -> tuple[float, float]:
    """ln(total light / training's), and how large that would have to be to show a change."""
    weight = events.total_weights.sum() + 1e-6
    error = np.sqrt((1 + len(events.x) * PLACES / model_events) / weight)
    return float(events.totals @ events.total_weights / weight), float(np.hypot(LIGHT_TOLERANCE, CHANGE_SIGMAS * error))
