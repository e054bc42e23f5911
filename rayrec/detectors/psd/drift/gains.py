"""Fits each channel's gain, against training, to some events of one bar.

The events are sorted into slices of the bar. In a slice, each channel's mean ln(light / expected light) is

    ln(gain) + shift · d ln(light)/dx + noise,

where the shift is how far the slice's events really lie from where they were placed. Times or tracks measure it.
Without them it is free, and only the way that the slopes differ from slice to slice tells gains from shifts.
"""

from dataclasses import dataclass, replace

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.drift import gain_fit
from rayrec.detectors.psd.drift.comparison import Compared, Comparison
from rayrec.detectors.psd.drift.gain_fit import CHANGE_SIGMAS, LIGHT_ERROR, MODEL_ERROR, PLACES, SPREADS, GainFit
from rayrec.detectors.psd.drift.narrow_beam import NarrowBeamFitter, beam_width
from rayrec.detectors.psd.methods.posterior import Posterior
from rayrec.detectors.psd.statistics import rare_chi2

SLICE_SIGMAS = 6
"""A slice is at least so many resolutions wide, or it would sort events by their noise and not by where they were."""
NARROW_BEAM, WIDE_BEAM = 4, 8
"""A beam's σ in resolutions. Between these, it counts as narrow unless its slices tell gains from shifts."""
WIGGLE_MARGIN = 2.5
SHIFT_ERROR = 0.1
"""The least error of a slice's shift, as a share of one event's resolution."""
DEAD_BELOW = 0.12
MOST_STEP = 0.4
MOST_ROUNDS, SETTLED = 12, 0.003


@dataclass(frozen=True)
class Evidence:
    """For a further change g of ln(gain), chi2 = g · information · g − 2 g · pull + constant."""

    information: Array
    pull: Array
    disagreement: float
    """The slices' chi2 per degree of freedom, if over 1. The light model is worse than assumed by that much, as it is
    between the points of a coarse scan."""
    fixes_shift: bool = True


class GainFitter:
    def __init__(self, posterior: Posterior) -> None:
        self.light, self.compare, self.narrow = posterior.light, Comparison(posterior), NarrowBeamFitter(posterior)
        self.inverse_prior = np.linalg.inv(gain_fit.drift_covariance(posterior.bar))

    def __call__(self, hits: Hits, true_x: Array | None = None) -> GainFit | None:
        """`true_x` is NaN for an event without a track. None where there are too few events."""
        dead, events = np.zeros(len(hits.signals), bool), self.compare(hits, true_x)
        while events and (dying := (events.shares < DEAD_BELOW) & ~dead).any():
            dead = dead | dying
            events = self.compare(hits.with_faults(dead * np.int8(Status.dead_channel)), true_x) or events
        if events is None:
            return None
        width = np.inf if events.shift_weights is not None else beam_width(events)
        evidence = self._evidence(events)
        if width < (NARROW_BEAM if evidence.fixes_shift else WIDE_BEAM):
            fit = self.narrow(events, dead)
            return fit if fit.is_steady else replace(fit, events=self._corrected(hits, None, fit) or events)
        information, pull = evidence.information / evidence.disagreement, evidence.pull / evidence.disagreement
        total, tolerance = gain_fit.total_change(events, self.light.events[0])
        chi2 = self._solve(information, pull, SPREADS[1])[0] @ pull
        departure = max(float(chi2 / rare_chi2(len(pull), CHANGE_SIGMAS)), float(total / tolerance) ** 2)
        fit = GainFit(*self._solve(information, pull, SPREADS[0]), departure, events, dead)
        return fit if fit.is_steady else self.refined(hits, true_x, replace(fit, log_gains=0 * pull), events)

    def refined(self, hits: Hits, true_x: Array | None, fit: GainFit, events: Compared | None = None) -> GainFit:
        """By Gauss-Newton steps from an earlier fit, or afresh for a narrow beam.

        `events` are these hits with that fit's gains, where that is at hand.
        """
        if fit.shift_error is not None:
            return self(hits, true_x) or fit
        for _ in range(MOST_ROUNDS):
            if (events := events or self._corrected(hits, true_x, fit)) is None:
                break
            information = (evidence := self._evidence(events)).information
            pull = evidence.pull + information @ fit.log_gains
            rough = self._solve(information, pull, SPREADS[1])[0][~fit.dead]
            spread = float(np.clip(np.sqrt(np.mean(rough**2)), *SPREADS))
            step = (self._solve(information, pull, spread)[0] - fit.log_gains).clip(-MOST_STEP, MOST_STEP)
            covariance = self._solve(information / evidence.disagreement, pull, spread)[1]
            fit, events = replace(fit, log_gains=fit.log_gains + step, covariance=covariance, events=events), None
            if (abs(step) < SETTLED + np.sqrt(covariance.diagonal()) / 10).all():
                break
        return fit

    def _corrected(self, hits: Hits, true_x: Array | None, fit: GainFit) -> Compared | None:
        marked = hits.with_faults(fit.dead * np.int8(Status.dead_channel))
        return self.compare(marked.corrected(np.exp(fit.log_gains)), true_x)

    def _solve(self, information: Array, pull: Array, spread: float) -> tuple[Array, Array]:
        covariance = np.linalg.inv(information + self.inverse_prior / spread**2)
        return covariance @ pull, covariance

    def _evidence(self, events: Compared) -> Evidence:
        first, last = np.sort(events.x)[[len(events.x) // 50, -1 - len(events.x) // 50]]
        slices = int(np.clip((last - first) / (SLICE_SIGMAS * events.resolution), 1, PLACES))
        width = (last - first) / slices or 1.0
        evidence = self._by_slices(events, np.clip((events.x - first) // width, 0, slices - 1).astype(np.intp))
        if events.shift_weights is not None or slices == 1:
            return replace(evidence, fixes_shift=events.shift_weights is not None)
        # The light model's own wiggles would seem to fix a common shift this well. It takes clearly more.
        by_wiggles, response = width / np.sqrt(2 * slices * (len(events.slopes) - 1)), events.response.mean(axis=1)
        covariance = self._solve(evidence.information, evidence.pull, SPREADS[1])[1]
        if response @ covariance @ response < (by_wiggles / WIGGLE_MARGIN) ** 2:
            return evidence
        return replace(self._by_slices(events, np.zeros(len(events.x), np.intp)), fixes_shift=False)

    def _by_slices(self, events: Compared, slices: Array) -> Evidence:
        """Generalised least squares over each slice's means."""
        count, longest = np.bincount(slices)[:, None], np.ptp(self.light.lit)
        members = (slices[:, None] == np.arange(len(count))).astype(np.float32)

        def means(values: Array, weights: Array) -> tuple[Array, Array]:
            """Each [slice, row]: the weighted mean, and its variance with that of the light model's own events."""
            total, weight = (np.atleast_2d(each @ members).T.astype(np.float64) for each in (values * weights, weights))
            return total / (weight + 1e-9), (1 + count * PLACES / self.light.events) / (weight + 1e-9)

        (change, variance), (slope, _) = means(events.residuals, events.weights), means(events.slopes, events.weights)
        total, total_variance = means(events.totals, events.total_weights)
        shift, shift_variance = np.zeros(count.shape), np.full(count.shape, longest**2)
        if events.shift_weights is not None:
            shift, of_mean = means(events.shifts, events.shift_weights)
            shift_variance = np.minimum(of_mean * (1 + SHIFT_ERROR**2 * count), shift_variance)
        # Where readings clip, those that are left are the low ones.
        biased = 1 + (events.is_clipped @ members)[:, None] ** 2 / np.maximum(count, 1)
        information = np.linalg.inv(
            np.eye(len(events.slopes)) * (variance * biased + MODEL_ERROR**2)[:, None]
            + np.minimum(total_variance * biased + LIGHT_ERROR**2, 100)[:, None]
            + shift_variance[:, None] * slope[:, None] * slope[..., None]
        )
        seen = change + total - shift * slope
        pull, chi2 = np.einsum("scd,sd->c", information, seen), np.einsum("sc,scd,sd", seen, information, seen)
        chi2 -= self._solve(information.sum(axis=0), pull, SPREADS[1])[0] @ pull
        freedom = (np.count_nonzero(count) - 1) * (len(pull) - (events.shift_weights is None))
        return Evidence(information.sum(axis=0), pull, max(chi2 / freedom, 1) if freedom else 1)
