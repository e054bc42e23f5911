"""Sets some events beside what the models of light and time expect at the places where they fit best."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.calibration.spectrum import Spectrum, peak_cores
from rayrec.detectors.psd.methods.locator import MOST_UNSCANNED
from rayrec.detectors.psd.methods.posterior import Posterior
from rayrec.detectors.psd.statistics import between, evenly, less_mean, median, rare_chi2

FEWEST_EVENTS = 12
NODES = 1024
DIMMEST = -3
"""The least excess. Below it, the sound channels have only noise."""
SURE_TOTAL = 0.1
"""An event's total light is compared only if the expected one changes by less than this share over the error of its x.
It changes more where a pattern fits either side of a sensor."""


@dataclass(frozen=True)
class Compared:
    """Arrays are [channel, event] or [event]. An outlier has no weight."""

    x: Array
    resolution: float
    """The median error of x, in mm."""
    light: Array
    """Signals in units of each channel's typical one, and 0 where they are not `sound`."""
    sound: Array
    is_ordinary: Array
    is_clipped: Array
    residuals: Array
    """ln(light / expected light), for the event's own total."""
    weights: Array
    slopes: Array
    """d ln(light) / dx"""
    response: Array
    """How far a residual moves x."""
    excess: Array
    totals: Array
    """The excess over that of the event's charge in training."""
    total_weights: Array
    shifts: Array
    """How far from x its times or its track put the event."""
    shift_weights: Array | None
    """None where there are neither."""
    misfit: float
    """The events' median chi2, as a multiple of what it should be."""
    chi2: Array
    """As a multiple of an outlier's, and at most 1."""
    shares: Array
    """Each channel's light over what was expected of it."""
    scatter: Array
    """Each channel's mean square pull."""


class Comparison:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.light = posterior, posterior.light
        self.x = evenly(self.light.lit, NODES)
        means, variances = self.light.amplitudes(self.x)
        travel = posterior.timing.travel(posterior.bar, self.x) if posterior.timing else 0 * means
        self.curves = np.array([means, means**2 / (4 * variances), *posterior.slopes(self.x), travel], np.float32)
        self.log_total = np.log((means**2).sum(axis=0))
        self.outlier_chi2 = rare_chi2(np.maximum(np.arange(2 * len(means)), 1), sigmas=3)

    def __call__(self, hits: Hits, true_x: Array | None) -> Compared | None:
        """`true_x` is NaN for an event without a track. None where there are too few events."""
        found = self.posterior(hits, weigh_deposit=False)
        x = found.peak_x if true_x is None else true_x
        inside = between(x, self.light.lit) & ((found.unscanned < MOST_UNSCANNED) | (true_x is not None))
        has_light = hits.sound.any(axis=0) & (found.excess > DIMMEST) & np.isfinite(found.chi2)
        if len(rows := np.flatnonzero(inside & has_light)) < FEWEST_EVENTS:
            return None
        hits, x = hits[rows], x[rows]
        node, sound = np.rint((x - self.x[0]) / (self.x[1] - self.x[0])).astype(np.intp), hits.sound
        means, weights, slopes, time_slopes, travel = self.curves.take(node, axis=2)
        light, usual = hits.signals * self.light.scale * sound, means**2 * sound
        excess = np.log(np.maximum(light, 0).sum(axis=0) / usual.sum(axis=0) + 1e-9)
        residuals = 2 * (np.sqrt(np.maximum(light, 0) / np.exp(excess)) / means - 1) * sound  # Finite at no light.
        weights = weights * sound * np.exp(2 * self.light.narrowing * np.minimum(excess, self.light.narrowest))
        squares = weights * less_mean(residuals, weights) ** 2
        chi2, freedom = found.chi2[rows], np.maximum(found.freedom[rows] - 1, 0)
        if true_x is not None:
            chi2, freedom = squares.sum(axis=0), sound.sum(axis=0) - 1
        # The median of a chi2 is about its degrees of freedom less 2/3; the rest allows for the nodes' spacing.
        misfit = median(chi2 / (freedom + 0.25))
        is_ordinary = chi2 < max(misfit, 1) * self.outlier_chi2[freedom]
        pull_on_x = weights * less_mean(slopes, weights)
        information = (pull_on_x * slopes).sum(axis=0) + 1 / self.light.spread**2

        shifts, shift_weights = np.zeros(len(x)), information * (true_x is not None)
        if true_x is None and (times := self.posterior.times_of(hits)):
            pull_of_times = times[1] * less_mean(time_slopes, times[1])
            shift_weights = np.maximum((pull_of_times * time_slopes).sum(axis=0), 0)
            shifts = (pull_of_times * (times[0] - travel)).sum(axis=0) / (shift_weights + 1e-12)
        is_sure = (self._change_of_total(x, found.sigma[rows]) < SURE_TOTAL) | (true_x is not None)
        totals, total_weights = _total_light(self.posterior.spectrum, excess, is_sure)
        # Noise of either sign averages out in the plain sum, and pile-up cannot hide a dead channel.
        shares = (light / np.exp(excess)).sum(axis=1) / (usual.sum(axis=1) + 1e-30)
        return Compared(
            x=x,
            resolution=median(found.sigma[rows]),
            light=light,
            sound=sound,
            is_ordinary=is_ordinary,
            is_clipped=np.zeros(len(x)) if hits.faults is None else (hits.faults == Status.saturated).any(axis=0),
            residuals=residuals,
            weights=weights * is_ordinary,
            slopes=slopes,
            response=pull_on_x / information,
            excess=excess,
            totals=totals,
            total_weights=total_weights * is_ordinary,
            shifts=shifts,
            shift_weights=shift_weights * is_ordinary if shift_weights.any() else None,
            misfit=misfit,
            chi2=np.minimum(chi2 / self.outlier_chi2[freedom], 1),
            shares=np.where(sound.sum(axis=1) >= max(FEWEST_EVENTS, len(x) // 2), shares, 1),
            scatter=squares[:, is_ordinary].mean(axis=1),
        )

    def _change_of_total(self, x: Array, sigma: Array) -> Array:
        nodes = (x + sigma * np.array([[-1], [0], [1]]) - self.x[0]) / (self.x[1] - self.x[0])
        below, at, above = self.log_total.take(nodes.astype(np.intp), mode="clip")
        return np.asarray(np.maximum(abs(below - at), abs(above - at)))


def _total_light(spectrum: Spectrum, excess: Array, is_sure: Array) -> tuple[Array, Array]:
    is_sure = is_sure | (np.count_nonzero(is_sure) < max(FEWEST_EVENTS, len(excess) // 10))
    if (shift := spectrum.shift(excess[is_sure])) is None:  # Another kind of particle says nothing about the gains.
        return np.zeros(len(excess)), np.zeros(len(excess))
    is_single, weights = spectrum.is_usual(excess - shift) & is_sure, np.zeros(len(excess))
    weights[is_single] = peak_cores(excess[is_single] - shift, spectrum.peaks)[1]
    return excess - spectrum.peaks[spectrum.nearest(excess - shift)], weights
