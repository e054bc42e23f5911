"""From a bar's hits to answers, for any method. What a method's own estimator cannot take, the posterior answers."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.detectors.psd.answer import Answer, Hits, Status
from rayrec.detectors.psd.bar import Bar, thresholds
from rayrec.detectors.psd.methods.posterior import Located, Posterior
from rayrec.detectors.psd.statistics import rare_chi2

BLOCK, GPU_BLOCK = 16_000, 262_144
"""Events per pass. On a CPU, the intermediate arrays then stay in cache."""
MOST_UNSCANNED = 0.1
"""An event that is more likely than this to come from the unscanned part of the bar is out of range."""
PILE_UP_SIGMAS = 2.5
"""An event with too much light is pile-up, and not an ion, if its chi2 is as rare as this."""
DISAGREEING_SIGMAS = 2.5
USUAL_SIGMA_SCALE = 0.95
"""For models of format 1, which lack their own: a posterior's tails make its σ hold over 68%."""
SOUND_ENOUGH = 3
"""So many channels have a pattern that can fail to fit."""

Estimator = Callable[[Array], tuple[Array, Array]]
"""Gives x and its error in mm, for events whose channels are all sound."""


class Locator:
    """The `likelihood` method as it stands. Its subclasses put another estimator first."""

    block = BLOCK

    def __init__(self, bar: Bar, calibration: Json, state: Arrays) -> None:
        self.posterior = Posterior(bar, state)
        self.light, self.spectrum = self.posterior.light, self.posterior.spectrum
        self.thresholds, self.least_total = thresholds(calibration).ravel(), calibration["total_threshold"]
        self.most_chi2 = state["limits"][-1]
        self.most_bright_chi2 = rare_chi2(len(bar.names), PILE_UP_SIGMAS)
        # Without times and with them, for each charge.
        self.sigma_scales = state.get("posterior.sigma_scales", np.full((2, 1), USUAL_SIGMA_SCALE))

    def __call__(self, hits: Hits, gains: Array | None = None, answer: Answer | None = None) -> Answer:
        """The signals are divided by the `gains`. It fills in `answer`, if that is given."""
        answer, damaged = answer or Answer.blank(len(hits)), hits.damaged
        gains, whole = np.ones(len(hits.signals)) if gains is None else gains, hits
        if is_by_estimator := self.can_estimate(hits) and len(damaged) <= len(hits) / 2:
            whole = replace(hits, faults=None)
        for start in range(0, len(hits), self.block):
            own = whole[start : start + self.block].corrected(gains)
            answer.put(
                slice(start, start + self.block), self.estimate(own) if is_by_estimator else self._by_posterior(own)
            )
        if is_by_estimator and len(damaged):
            answer.put(damaged, self._by_posterior(hits[damaged].corrected(gains)))
        # One channel may be dead for a few events only. They are tried again, if the others can confirm the answer.
        silent = np.flatnonzero(answer.status == np.int8(Status.dead_channel))
        is_silent = hits.signals[:, silent] / gains[:, None] <= self.thresholds[:, None]
        is_silent &= hits[silent].sound
        is_one = (is_silent.sum(axis=0) == 1) & (hits[silent].sound.sum(axis=0) > SOUND_ENOUGH)
        if len(silent := silent[is_one]):
            again = hits[silent].corrected(gains).with_faults(is_silent[:, is_one] * np.int8(Status.dead_channel))
            second = self._by_posterior(again)
            if again.faults is not None and len(mended := np.flatnonzero(second.status == Status.ok)):
                answer.put(silent[mended], second[mended])
                answer.damage.append((silent[mended], again.faults[:, mended]))
                damaged = np.setdiff1d(damaged, silent[mended], assume_unique=True)
        if hits.faults is not None and len(damaged):
            answer.damage.append((damaged, hits.faults.take(damaged, axis=1)))
        return answer

    def can_estimate(self, hits: Hits) -> bool:
        return False

    def estimate(self, hits: Hits) -> Answer:
        """By the method's own estimator, for hits without faults."""
        raise NotImplementedError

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
        answer = Answer(found.x, sigma, self.light_of(found.excess), status)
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
        limits = np.array(
            [self.most_chi2, self.most_bright_chi2, *self.light.reach, self.least_total, can_be_odd], np.float32
        )
        signals, usual = np.ascontiguousarray(signals, np.float32), np.array(self.spectrum.usual)
        return statuses(signals, thresholds, (x, chi2, excess), usual, limits)


class NetworkLocator(Locator):
    """For an estimator that takes the light model's features, and is as good as the posterior but much quicker."""

    def __init__(self, bar: Bar, calibration: Json, state: Arrays, estimator: Estimator) -> None:
        super().__init__(bar, calibration, state)
        self.estimator = estimator

    def can_estimate(self, hits: Hits) -> bool:
        return hits.times is None or self.posterior.timing is None

    def estimate(self, hits: Hits) -> Answer:
        features = self.light.features(hits.signals)
        x, sigma = self.estimator(features)
        chi2, excess = self.light.misfit(features, x)
        answer = Answer(x, sigma, self.light_of(excess), self.statuses(hits, x, chi2, excess))
        if len(self.posterior.unscanned_nodes):
            is_near = self.posterior.near_unscanned.take(self.posterior.node_of(x), mode="clip")
            doubtful = np.flatnonzero(is_near & (answer.status < np.int8(Status.out_of_range)))
            answer.status[doubtful[self.posterior(hits[doubtful]).unscanned > MOST_UNSCANNED]] = Status.out_of_range
        return answer


class BaselineLocator(Locator):
    """For an estimator that takes signals. Its position must agree with the posterior's, within the error it claims."""

    def __init__(self, bar: Bar, calibration: Json, state: Arrays, estimator: Estimator) -> None:
        super().__init__(bar, calibration, state)
        self.estimator = estimator

    def can_estimate(self, hits: Hits) -> bool:
        return True

    def estimate(self, hits: Hits) -> Answer:
        hits = replace(hits, times=None)
        answer = self.judged(hits, self.posterior(hits))
        x, sigma = self.estimator(np.nan_to_num(hits.signals, posinf=0, neginf=0))
        answer.flag(Status.poor_fit, ~(np.hypot(x - answer.x, answer.sigma) <= DISAGREEING_SIGMAS * sigma))
        return replace(answer, x=x, sigma=sigma)
