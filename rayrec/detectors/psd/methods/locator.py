"""From a bar's hits to answers, for any method. What a method's own estimator cannot take, the posterior answers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.detectors.psd.answer import Answer, Hits, Status
from rayrec.detectors.psd.bar import Bar, thresholds
from rayrec.detectors.psd.methods.posterior import Located, Posterior
from rayrec.detectors.psd.statistics import rare_chi2

MOST_UNSCANNED = 0.1
"""An event that is more likely than this to come from the unscanned part of the bar is out of range."""
DISAGREEING_SIGMAS = 2.5
USUAL_SIGMA_SCALE = 0.95
"""For models of format 1, which lack their own: a posterior's tails make its σ hold over 68%."""
SOUND_ENOUGH = 3
"""So many channels, or fewer with times, can show that one more is dead in a single event."""

Estimator = Callable[[Array], tuple[Array, Array]]
"""Gives x and its error in mm, for events whose channels are all sound."""


class Locator:
    """The `likelihood` method as it stands. Its subclasses put another estimator first."""

    def __init__(self, bar: Bar, calibration: Json, state: Arrays) -> None:
        self.posterior = Posterior(bar, state)
        self.light, self.spectrum = self.posterior.light, self.posterior.spectrum
        self.thresholds, self.least_total = thresholds(calibration).ravel(), calibration["total_threshold"]
        self.most_chi2 = state["limits"][-1]
        # Without times and with them, for each charge.
        self.sigma_scales = state.get("posterior.sigma_scales", np.full((2, 1), USUAL_SIGMA_SCALE))

    def __call__(self, hits: Hits) -> Answer:
        damaged = np.zeros(0, np.intp) if hits.faults is None else np.flatnonzero(hits.faults.any(axis=0))
        answer = self._by_posterior(hits) if len(damaged) > len(hits) / 2 else self._if_all_sound(hits, damaged)
        # A channel may be dead for a few events only. They are tried again without it.
        silent = np.flatnonzero(answer.status == np.int8(Status.dead_channel))
        if len(silent) and len(hits.signals) >= SOUND_ENOUGH:
            again = hits[silent]
            dead = (again.signals <= self.thresholds[:, None]) * np.int8(Status.dead_channel)
            second = self._by_posterior(again.with_faults(dead))
            if second.faults is not None:
                mended = np.flatnonzero(second.status == Status.ok)
                answer.put(silent[mended], Answer(*(values[..., mended] for values in vars(second).values())))
        return answer

    def _if_all_sound(self, hits: Hits, damaged: Array) -> Answer:
        if (answer := self.estimate(replace(hits, faults=None))) is None:
            return self._by_posterior(hits)
        if len(damaged):
            answer.put(damaged, self._by_posterior(hits[damaged]))
        return answer

    def estimate(self, hits: Hits) -> Answer | None:
        """By the method's own estimator, if it has one for such hits."""
        return None

    def _by_posterior(self, hits: Hits) -> Answer:
        found = self.posterior(hits)
        answer = self.judged(hits, found)
        if hits.faults is not None and len(lost := np.flatnonzero(found.freedom < 1)):
            # Clipped readings still give a rough position.
            own = hits[lost]
            rough = self.posterior(replace(own, faults=None))
            answer.x[lost], answer.sigma[lost], answer.light[lost] = rough.x, rough.sigma, self.light_of(rough.excess)
            fault = hits.faults[:, lost].max(axis=0)
            is_empty = (answer.status[lost] >= Status.no_signal) & (fault != Status.stuck_channel)
            answer.status[lost] = np.where(is_empty, answer.status[lost], fault)
        return answer

    def judged(self, hits: Hits, found: Located) -> Answer:
        """A chi2 of any number of measurements is brought to that of a whole pattern, for which the limit holds."""
        channels = len(hits.signals)
        limits = rare_chi2(np.maximum(np.arange(2 * channels), 1) + 0.5)
        chi2 = found.chi2 * (rare_chi2(channels) / limits).astype(np.float32)[found.freedom]
        status = self.statuses(hits, found.x, chi2, found.excess)
        sigma = found.sigma * self.sigma_scales[found.is_timed * 1, self.spectrum.nearest(found.excess)].astype("f4")
        answer = Answer(found.x, sigma, self.light_of(found.excess), status, hits.faults)
        answer.flag(Status.out_of_range, found.unscanned > MOST_UNSCANNED)
        return answer

    def light_of(self, excess: Array) -> Array:
        return np.asarray(np.exp(excess - np.float32(self.spectrum.most_probable[0])))

    def statuses(self, hits: Hits, x: Array, chi2: Array, excess: Array) -> Array:
        from rayrec.detectors.psd.kernels import statuses

        signals, thresholds = hits.signals, self.thresholds
        if hits.faults is not None:  # A channel that is left out is not silent, and adds nothing to the total.
            silent = (signals <= thresholds[:, None]) & hits.sound
            signals = np.where(hits.faults >= Status.dead_channel, 0, np.where(silent, -1e-6, np.maximum(signals, 0)))
            thresholds = np.full(len(signals), -1e-7, np.float32)
        # Two signals have only a ratio, which can be odd only by belonging to no scanned position.
        can_be_odd = len(signals) > 2 or (hits.times is not None and self.posterior.timing is not None)
        limits = np.array([self.most_chi2, *self.light.reach, self.least_total, can_be_odd], np.float32)
        signals, usual = np.ascontiguousarray(signals, np.float32), np.array(self.spectrum.usual)
        return statuses(signals, thresholds, (x, chi2, excess), usual, limits)


class NetworkLocator(Locator):
    """For an estimator that takes the light model's features, and is as good as the posterior but much quicker."""

    def __init__(self, bar: Bar, calibration: Json, state: Arrays, estimator: Estimator) -> None:
        super().__init__(bar, calibration, state)
        self.estimator = estimator

    def estimate(self, hits: Hits) -> Answer | None:
        if hits.times is not None and self.posterior.timing:
            return None
        features = self.light.features(hits.signals)
        x, sigma = self.estimator(features)
        chi2, excess = self.light.misfit(features, x)
        answer = Answer(x, sigma, self.light_of(excess), self.statuses(hits, x, chi2, excess))
        if len(self.posterior.unscanned_nodes):
            nodes, near = self.posterior.nodes, self.posterior.near_unscanned
            node = np.rint((x - nodes[0]) / (nodes[1] - nodes[0])).astype(np.intp)
            doubtful = np.flatnonzero(near.take(node, mode="clip") & (answer.status < Status.out_of_range))
            answer.status[doubtful[self.posterior(hits[doubtful]).unscanned > MOST_UNSCANNED]] = Status.out_of_range
        return answer


class BaselineLocator(Locator):
    """For an estimator that takes signals. Its position must agree with the posterior's, within the error it claims."""

    def __init__(self, bar: Bar, calibration: Json, state: Arrays, estimator: Estimator) -> None:
        super().__init__(bar, calibration, state)
        self.estimator = estimator

    def estimate(self, hits: Hits) -> Answer:
        hits = replace(hits, times=None)
        answer = self.judged(hits, self.posterior(hits))
        x, sigma = self.estimator(np.nan_to_num(hits.signals, posinf=0, neginf=0))
        sigma = np.maximum(sigma, np.float32(0.8) * answer.sigma)
        answer.flag(Status.poor_fit, ~(np.hypot(x - answer.x, answer.sigma) <= DISAGREEING_SIGMAS * sigma))
        return replace(answer, x=x, sigma=sigma)
