"""Decides each event's status, by comparing its light with what training saw."""

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.detectors.psd.bar import thresholds
from rayrec.detectors.psd.calibration.light import LightModel, outlier_chi2

BRIGHT_SHARE = 0.01
"""The share of single particles, in the Landau tail, that may be given up to flag pile-up."""
DIM_SHARE = 0.002
ODD_SHARE = 0.002
LOWEST_BRIGHT_LIMIT = 1.45  # times the median light
CHI2_LIMIT_RANGE = (0.8, 3)  # times `outlier_chi2`


def fit_limits(light: LightModel, features: Array, x: Array, dimming: float = 1.0) -> Arrays:
    """The least and most excess, and the most chi2, of ordinary events at the `x` (mm) that a method finds for them.

    `dimming` lowers the limit on light, for a method that was also trained on dimmer copies.
    """
    chi2, excess = light.misfit(features, x)
    low = np.quantile(excess, DIM_SHARE) + np.log(dimming)
    high = bright_limit(excess)
    least, most = (factor * outlier_chi2(len(light.widths)) for factor in CHI2_LIMIT_RANGE)
    odd = np.clip(np.quantile(chi2[excess <= high], 1 - ODD_SHARE), least, most)
    return {"limits": np.array([low, high, odd], np.float32)}


def bright_limit(excess: Array) -> float:
    """The excess, ln(light / usual light), that BRIGHT_SHARE of single particles pass, once pile-up is taken out."""
    light = np.exp(excess - np.median(excess))
    limits = np.geomspace(LOWEST_BRIGHT_LIMIT, max(light.max(), 2.0), 400)
    single = _share_above(light, limits) - _pile_up_above(light, limits)
    return float(np.median(excess) + np.log(limits[np.argmax(single <= BRIGHT_SHARE)]))


def _share_above(values: Array, limits: Array) -> Array:
    return np.asarray(1 - np.searchsorted(np.sort(values), limits, side="right") / len(values))


def _pile_up_above(light: Array, limits: Array, broad_spectrum: float = 1.6) -> Array:
    """The share of events that are pile-up above each limit. Light and limits are multiples of the median light.

    From a fit of the bump at about 2, over falling exponentials. A broad spectrum (+1σ over −1σ) would hide it.
    """
    from scipy.optimize import nnls

    low, high = np.quantile(light, [0.16, 0.84])
    if high > broad_spectrum * low:
        return np.zeros(len(limits))
    single = light[light < LOWEST_BRIGHT_LIMIT]
    # The second particle may cross where the bar is brighter or dimmer.
    pairs = [single + factor * np.roll(single, 1) for factor in (0.8, 1.0, 1.25)]
    edges = np.linspace(1.25, 3.5, 46)
    seen, *bumps = (-np.diff(_share_above(values, edges)) for values in (light, *pairs))
    tails = (np.exp((edges[0] - edges[:-1]) / length) for length in (0.04, 0.08, 0.16, 0.32, 0.64, 2.0))
    errors = np.sqrt(seen + 1 / len(light))
    shares = nnls(np.column_stack([*bumps, *tails]) / errors[:, None], seen / errors)[0][: len(pairs)]
    return np.asarray(shares @ [_share_above(values, limits) for values in pairs])


class StatusCheck:
    def __init__(self, state: Arrays, calibration: Json) -> None:
        self.light = LightModel.from_state(state)
        self.thresholds = thresholds(calibration).ravel()
        self.limits = np.array([*state["limits"], *self.light.reach, calibration["total_threshold"]], np.float32)

    def statuses(self, signals: Array, features: Array, x: Array) -> Array:
        """A `Status` for each event, given the position in mm that was found for it."""
        from rayrec.detectors.psd.kernels import statuses

        signals = np.ascontiguousarray(signals, np.float32)
        return statuses(signals, self.thresholds, x, *self.light.misfit(features, x), self.limits)
