"""Cuts a window of one bar's hits into stretches, says what held in each, and reconstructs them accordingly."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Answer, Hits, Status
from rayrec.detectors.psd.drift import swaps
from rayrec.detectors.psd.drift.gains import GainFitter
from rayrec.detectors.psd.drift.state import Correction, State, Stretch
from rayrec.detectors.psd.drift.steps import find_steps
from rayrec.detectors.psd.methods.gaps import GapErrors
from rayrec.detectors.psd.methods.locator import SOUND_ENOUGH, Locator
from rayrec.detectors.psd.statistics import centre_and_width, less_mean

STEP_EVENTS = 16_400
CHECK_EVENTS, FIT_EVENTS = 1200, 6000
"""The most events that are searched for steps; that show whether gains have changed; and that then measure them."""
DIMMEST = 0.2
"""Events with less than this share of the usual light say too little."""
PEAK_SIGMAS = 1.5


class DriftFollower:
    def __init__(self, locator: Locator) -> None:
        self.locator, self.posterior = locator, locator.posterior
        self.fitter, light = GainFitter(locator.posterior), locator.light
        usual = (light.amplitudes(self.posterior.nodes)[0] ** 2 / light.scale).sum(axis=0)
        self.gaps = GapErrors(self.posterior)
        self.least_total = np.float32(max(DIMMEST * usual.min(), locator.least_total))

    def stretches(self, hits: Hits, true_x: Array | None, pedestals: Array) -> list[Stretch]:
        """The hits are in the order of their events. `true_x` is from a tracker, and NaN where that has no track."""
        lit, sample = self._sample(hits)
        sample_x = None if true_x is None else true_x[lit]
        steps = find_steps(self._features(sample))
        starts, stops = [0, *(step.latest for step in steps)], [*(step.earliest for step in steps), len(lit)]
        found, last_sound = list[Stretch](), None
        for start, stop in zip(starts, stops, strict=True):
            own, own_x = sample[start:stop], None if sample_x is None else sample_x[start:stop]
            if not (state := self._explain(own, own_x, pedestals)).fit:
                continue
            if state.status == Status.ok and last_sound and self._is_swap_between(last_sound, own, pedestals):
                state = replace(state, status=Status.swapped_channels)
            last_sound = own if state.status == Status.ok else last_sound
            rows = slice(lit[start] if start else 0, lit[stop - 1] + 1 if stop < len(lit) else len(hits))
            found.append(Stretch(rows, state))
        return _with_gaps_filled(found, hits, lit[[step.at for step in steps]])

    def _sample(self, hits: Hits) -> tuple[Array, Hits]:
        """Evenly spaced events that have enough light. All are searched only where most have none."""
        for step in (-(-len(hits) // STEP_EVENTS) or 1, 1):
            total = (spaced := hits[np.arange(0, len(hits), step)] if step > 1 else hits).total
            if (
                len(lit := np.flatnonzero((total > self.least_total) & (total < np.inf))) > STEP_EVENTS // 4
                or step == 1
            ):
                break
        lit = lit[:: len(lit) // STEP_EVENTS + 1]
        return lit * step, spaced[lit]

    def _is_swap_between(self, before: Hits, after: Hits, pedestals: Array) -> bool:
        return swaps.is_swap_between(self.posterior.bar, self.locator.light, self._features, before, after, pedestals)

    def _features(self, hits: Hits) -> Array:
        features = self.locator.light.features(hits.unstuck)
        if len(peaks := self.locator.spectrum.peaks) > 1:  # Among ions, a change shows in the distance from a peak.
            excess = features[-1] - self.locator.light.means[-1].mean()
            features[-1] = excess - peaks[self.locator.spectrum.nearest(excess)]
        if len(hits):  # Pile-up and grazing hits would hide a change of the peak.
            centre, width = centre_and_width(features[-1, :: len(hits) // CHECK_EVENTS + 1])
            features[-1].clip(centre - PEAK_SIGMAS * width, centre + PEAK_SIGMAS * width, out=features[-1])
        if times := self.posterior.times_of(hits):
            features = np.vstack([features, less_mean(*times)[1:] * (times[1][1:] > 0)])
        return features

    def _explain(self, hits: Hits, true_x: Array | None, pedestals: Array) -> State:
        """The simplest explanation first: changed gains; swapped cables; wrong tracks or times; a wild channel."""
        every = slice(None, None, len(hits) // CHECK_EVENTS + 1)
        few, few_x = hits[every], None if true_x is None else true_x[every]
        fit, channels = self.fitter(few, few_x), len(hits.signals)
        if true_x is not None and not (fit and fit.fits):
            return self._explain(hits, None, pedestals)
        if fit is None:
            return State(None, np.zeros(channels, np.int8))
        state = State(fit, fit.dead * np.int8(Status.dead_channel))
        compare = partial(self.fitter.compare, true_x=few_x)
        if channels >= SOUND_ENOUGH and swaps.has_swapped_pair(self.posterior.bar, compare, few, fit, pedestals):
            return replace(state, status=Status.swapped_channels)
        if fit.is_steady and fit.fits:
            return state
        # Two signals alone fit as well either way round.
        can_tell = channels >= SOUND_ENOUGH or fit.events.shift_weights is not None
        other_way = swaps.exchanged(few, self.posterior.bar.mirror, pedestals) if can_tell else ()
        if any(swaps.explains_better(self.fitter(own, few_x), fit) for own in other_way):
            return replace(state, status=Status.swapped_channels)
        if fit.fits:
            more = slice(None, None, len(hits) // FIT_EVENTS + 1)
            more_x = None if true_x is None else true_x[more]
            return replace(state, fit=self.fitter.refined(hits[more], more_x, fit)) if more != every else state
        sound = np.count_nonzero(hits.sound.any(axis=1) & ~fit.dead)
        if self.posterior.times_of(few) and sound >= SOUND_ENOUGH:
            return replace(self._explain(replace(hits, times=None), None, pedestals), has_times=False)
        if sound > SOUND_ENOUGH:
            wild = (np.arange(channels) == fit.events.scatter.argmax()) * np.int8(Status.dead_channel)
            if (rest := self.fitter(few.with_faults(wild))) and rest.fits and rest.is_steady:
                return State(rest, np.maximum(wild, rest.dead * np.int8(Status.dead_channel)))
        return replace(state, status=Status.uncalibrated)

    def locate(self, hits: Hits, stretches: list[Stretch]) -> Answer:
        answer = Answer.blank(len(hits))
        for stretch in stretches:
            state, correction, part = stretch.state, stretch.state.correction, answer[stretch.rows]
            own = hits[stretch.rows].with_faults(state.faults)
            self.locator(own if state.has_times else replace(own, times=None), np.exp(correction.log_gains), part)
            if correction.covariance.any() or correction.shift_error:
                errors = self._shift_errors(state, correction).take(self.posterior.node_of(part.x), mode="clip")
                np.sqrt(part.sigma**2 + errors**2, out=part.sigma)
            if self.gaps.is_coarse:
                is_timed = state.has_times and hits.times is not None
                errors = np.interp(part.x, self.posterior.nodes, self.gaps.at_nodes(state.faults == 0, is_timed))
                np.sqrt(part.sigma**2 + errors**2, out=part.sigma)
            if state.status != Status.ok:
                part.flag(state.status)
            answer.damage += [(events + stretch.rows.start, faults) for events, faults in part.damage]
        return answer

    def _shift_errors(self, state: State, correction: Correction) -> Array:
        """At each node, the error in mm that the gains' errors give: √(dx/dg · covariance · dx/dg)."""
        response = self.posterior.information(self.posterior.nodes, state.faults == 0, state.has_times)[0]
        errors = np.sqrt(np.maximum(np.einsum("cn,cd,dn->n", response, correction.covariance, response), 0))
        return np.asarray(np.hypot(self.posterior.where_placed(errors), correction.shift_error), np.float32)


def _with_gaps_filled(measured: list[Stretch], hits: Hits, steps: Array) -> list[Stretch]:
    """Events around a step, or in a stretch that is too short to measure, may be in the state of either neighbour."""
    filled = []
    for before, after in pairwise([None, *measured, None]):
        first, stop = before.rows.stop if before else 0, after.rows.start if after else len(hits)
        states = [each.state for each in (before, after) if each] or [State(None, np.zeros(len(hits.signals), np.int8))]
        step = int(steps[(steps >= first) & (steps <= stop)].min(initial=stop))
        filled.append(Stretch(slice(first, step), states[0].or_perhaps(states[-1])))
        filled.append(Stretch(slice(step, stop), states[-1].or_perhaps(states[0])))
        filled += [after] if after else []
    return [stretch for stretch in filled if stretch.rows.stop > stretch.rows.start]
