"""Fits each channel's gain, against training, to some events of one bar.

The events are sorted into slices of the bar. In a slice, each channel's mean ln(light / expected light) is

    ln(gain) + shift · d ln(light)/dx + noise,

where the shift is how far the slice's events really lie from where they were placed. Times or tracks measure it. Without
them it is free, so that a narrow beam leaves one combination of the gains open, and their covariance says so.
"""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.calibration.spectrum import peak_cores
from rayrec.detectors.psd.methods.locator import MOST_UNSCANNED
from rayrec.detectors.psd.methods.posterior import Posterior
from rayrec.detectors.psd.statistics import between, less_mean, rare_chi2

FEWEST_EVENTS = 12
SLICES = 12
MODEL_ERROR = 0.005
"""The least relative error of the light model, for each channel in each slice."""
LIGHT_ERROR = 0.01
"""That of a slice's total light, which also depends on where the beam lies across the bar."""
SHIFT_ERROR = 0.1
"""That of a slice's shift, as a share of what one event's times give; or, for tracks, of the light's resolution."""
LIGHT_TOLERANCE = 0.025
"""A total light within this of training's is no sign of a change."""
CHANGE_SIGMAS = 3.5
PRIOR_SPREAD = (0.03, 0.3)
"""Gains that cannot be measured are taken to have moved by about as much as those that can, within these limits."""
DEAD_BELOW = 0.12
MOST_STEP = 0.4
MOST_ROUNDS, SETTLED = 12, 0.003
UNFIT_CHI2 = 2.0
"""Events fit if their median chi2 is at most about this many times what it should be."""


@dataclass(frozen=True)
class Evidence:
    """What events say about the change in ln(gain) that remains: chi2 = g · information · g − 2 g · pull + constant."""

    information: Array
    pull: Array
    total_change: float
    """In units of what would be a clear change of the total light."""
    misfit: float
    """The events' median chi2, as a multiple of what it should be."""
    shares: Array
    """Each channel's light over what was expected of it."""
    scatter: Array
    """Each channel's mean square pull."""


@dataclass(frozen=True)
class GainFit:
    log_gains: Array
    covariance: Array
    dead: Array
    """For each channel."""
    is_steady: bool
    """Nothing shows a change since training."""
    evidence: Evidence

    @property
    def fits(self) -> bool:
        return self.evidence.misfit < UNFIT_CHI2

    @property
    def unevenness(self) -> float:
        return float(self.log_gains[~self.dead].std()) if not self.dead.all() else 0.0


class GainFitter:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.light, bar = posterior, posterior.light, posterior.bar
        self.x = np.linspace(*self.light.lit, 1024)
        means, variances = self.light.amplitudes(self.x)
        travel = posterior.timing.travel(bar, self.x) if posterior.timing else 0 * means
        self.curves = np.array([means, means**2 / (4 * variances), *posterior.slopes(self.x), travel], np.float32)
        side = np.sign(np.array(bar.positions) - min(bar.positions) - bar.span / 2)
        # Channels drift alone, with the others of their side, which share a temperature, and all together.
        self.inverse_prior = np.linalg.inv(np.eye(len(side)) + np.outer(side, side) / 2 + 1)

    def __call__(self, hits: Hits, true_x: Array | None = None, start: GainFit | None = None) -> GainFit | None:
        """By Gauss-Newton steps. `true_x` is NaN for an event without a track. None where there are too few events."""
        channels = len(hits.signals)
        log_gains, dead = (start.log_gains, start.dead) if start else (np.zeros(channels), np.zeros(channels, bool))
        fit, may_be_steady = start, start is None
        for _ in range(MOST_ROUNDS):
            marked = hits.with_faults(dead * np.int8(Status.dead_channel))
            if (evidence := self._evidence(marked.corrected(np.exp(log_gains)), true_x)) is None:
                return fit
            if (dying := (evidence.shares * np.exp(log_gains) < DEAD_BELOW) & ~dead).any():
                dead, log_gains, may_be_steady = dead | dying, np.zeros(channels), True
                fit = GainFit(log_gains, np.zeros((channels, channels)), dead, True, evidence)
                continue
            pull = evidence.pull + evidence.information @ log_gains
            rough = self._solve(evidence.information, pull, PRIOR_SPREAD[1] / 2)[0]
            if may_be_steady and rough @ pull < rare_chi2(channels, CHANGE_SIGMAS) and abs(evidence.total_change) < 1:
                return GainFit(*self._solve(evidence.information, pull, PRIOR_SPREAD[0]), dead, True, evidence)
            spread = float(np.clip(1.5 * np.sqrt(np.mean(rough[~dead] ** 2)), *PRIOR_SPREAD))
            best, covariance = self._solve(evidence.information, pull, spread)
            step = (best - log_gains).clip(-MOST_STEP, MOST_STEP)
            log_gains, may_be_steady = log_gains + step, False
            fit = GainFit(log_gains, covariance, dead, False, evidence)
            if (abs(step) < SETTLED + np.sqrt(covariance.diagonal()) / 10).all():
                break
        return fit

    def _solve(self, information: Array, pull: Array, spread: float) -> tuple[Array, Array]:
        covariance = np.linalg.inv(information + self.inverse_prior / spread**2)
        return covariance @ pull, covariance

    def _evidence(self, hits: Hits, true_x: Array | None) -> Evidence | None:
        found = self.posterior(hits, weigh_deposit=False)
        x = found.peak_x if true_x is None else true_x
        inside = between(x, self.light.lit) & ((found.unscanned < MOST_UNSCANNED) | (true_x is not None))
        if len(rows := np.flatnonzero(inside & np.isfinite(found.chi2) & hits.sound.any(axis=0))) < FEWEST_EVENTS:
            return None
        hits, x, sound = hits[rows], x[rows], hits[rows].sound
        node = np.rint((x - self.x[0]) / (self.x[1] - self.x[0])).astype(np.intp)
        means, weights, slopes, time_slopes, travel = self.curves.take(node, axis=2)
        light = np.maximum(hits.signals * self.light.scale, 0) * sound
        excess = np.log(light.sum(axis=0) / (means**2 * sound).sum(axis=0) + 1e-9)
        expected = means**2 * np.exp(excess)
        residuals = 2 * (np.sqrt(light / expected) - 1) * sound  # About ln(light / expected), and finite at no light.
        weights = weights * sound * np.exp(2 * self.light.narrowing * np.minimum(excess, self.light.narrowest))
        squares = weights * less_mean(residuals, weights) ** 2
        chi2, freedom = found.chi2[rows], found.freedom[rows] - 1
        if true_x is not None:
            chi2, freedom = squares.sum(axis=0), sound.sum(axis=0) - 1
        # The median of a chi2 is about its degrees of freedom less 2/3; the rest allows for the nodes' spacing.
        misfit = float(np.median(chi2 / (np.maximum(freedom, 0) + 0.25)))
        ordinary = chi2 < max(misfit, 1) * rare_chi2(np.maximum(freedom, 1), 3)
        slices = ((node * SLICES) // len(self.x))[ordinary]

        def sums(values: Array) -> Array:
            """[slice, row]"""
            return np.array([np.bincount(slices, row[ordinary], SLICES) for row in np.atleast_2d(values)]).T

        events = np.bincount(slices, minlength=SLICES)[:, None]
        # The light model has the errors of its own events, which were spread over all the slices.
        also_model = 1 + events * SLICES / self.light.events
        weight = sums(weights) + 1e-6
        change, slope = sums(weights * residuals) / weight, sums(weights * slopes) / weight
        total, total_weight = (sums(each) for each in self._total_light(excess))
        total, total_variance = total / (total_weight + 1e-6), also_model / (total_weight + 1e-6)
        shift, shift_variance = np.zeros((SLICES, 1)), np.full((SLICES, 1), np.ptp(self.x) ** 2)
        if true_x is not None:
            resolution = events / (sums((weights * less_mean(slopes, weights) ** 2).sum(axis=0)) + 1e-12)
            shift_variance = np.minimum(SHIFT_ERROR**2 * resolution, shift_variance)
        elif times := self.posterior.times_of(hits):
            time_slopes = less_mean(time_slopes, times[1])
            sureness = sums((times[1] * time_slopes**2).sum(axis=0)) + 1 / shift_variance
            shift = sums((times[1] * time_slopes * (times[0] - travel)).sum(axis=0)) / sureness
            shift_variance = (also_model + SHIFT_ERROR**2 * events) / sureness
        # Where readings clip, those that are left are the low ones.
        clipped = 0 if hits.faults is None else sums((hits.faults == Status.saturated).any(axis=0) * 1.0)
        biased = (clipped / np.maximum(events, 1)) ** 2 * events
        covariance = (
            np.eye(len(sound)) * ((also_model + biased) / weight + MODEL_ERROR**2)[:, None]
            + (total_variance * (1 + biased) + LIGHT_ERROR**2)[:, None]
            + shift_variance[:, None] * slope[:, None] * slope[..., None]
        )
        information = np.linalg.inv(covariance)
        pull = np.einsum("scd,sd->c", information, change + total - shift * slope)
        variance = 1 / (1 / total_variance).sum()
        total_change = (
            variance * (total / total_variance).sum() / np.hypot(LIGHT_TOLERANCE, CHANGE_SIGMAS * variance**0.5)
        )
        # Noise of either sign averages out in the plain sum, and pile-up cannot hide a dead channel.
        seen = (hits.signals * self.light.scale * sound / np.exp(excess)).sum(axis=1)
        shares = np.where(sound.sum(axis=1) >= FEWEST_EVENTS, seen / ((means**2 * sound).sum(axis=1) + 1e-30), 1)
        scatter = squares[:, ordinary].mean(axis=1)
        return Evidence(information.sum(axis=0), pull, float(total_change), misfit, shares, scatter)

    def _total_light(self, excess: Array) -> tuple[Array, Array]:
        """Each event's weight times its distance from its charge's peak in training, and that weight."""
        spectrum = self.posterior.spectrum
        if (shift := spectrum.shift(excess)) is None:  # Another kind of particle says nothing about the gains.
            return np.zeros(len(excess)), np.zeros(len(excess))
        nearest, weights = peak_cores(excess - shift, spectrum.peaks)
        return weights * (excess - spectrum.peaks[nearest]), weights
