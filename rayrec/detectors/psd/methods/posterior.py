"""Where along the bar an event was, by Bayes' rule, from whichever of its signals and times are sound.

Each channel's √light is about Gaussian around the light model's, for a deposit that the spectrum says is likely. The
times are about Gaussian around the timing model's. Before the event is seen, every position is as likely.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.detectors.psd.answer import Hits
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.light import LightModel
from rayrec.detectors.psd.calibration.spectrum import Spectrum
from rayrec.detectors.psd.calibration.timing import Timing
from rayrec.detectors.psd.statistics import less_mean

NODES_PER_RESOLUTION = 1.3
FEWEST_NODES = 48
MOST_UNSCANNED_NODES = 96
UNSCANNED_ERROR = 0.1
"""The relative error of each channel's light, where that is extrapolated by over a tenth of the bar."""
MOST_WIDTHS = 2.0
"""An error of the model may have carried a hit this many times its size, to where that error is smaller."""


@dataclass(frozen=True)
class Located:
    """For each event. Lengths are in mm."""

    x: Array
    sigma: Array
    """The posterior's mean and standard deviation, over the scanned part of the bar."""
    peak_x: Array
    chi2: Array
    """Of signals and times together, at the peak."""
    excess: Array
    unscanned: Array
    """The probability that the hit lay in the part that was not scanned."""
    is_timed: Array
    freedom: Array
    """The differences among its sound signals and among its times: how many things it says about x."""


class Posterior:
    def __init__(self, bar: Bar, state: Arrays) -> None:
        from rayrec.detectors.psd.methods.posterior_kernel import MOST_NODES, ZOOM

        self.bar, self.light = bar, LightModel.from_state(state)
        self.spectrum, self.timing = Spectrum.from_state(state), Timing.from_state(state)
        (first, last), ends = self.light.lit, self.light.extent(bar)
        information = self.information(np.linspace(first, last, 200), np.ones(len(bar.names), bool), True)[1]
        resolutions = (last - first) * np.median(information) ** 0.5
        count = 16 * round(np.clip(NODES_PER_RESOLUTION * resolutions, FEWEST_NODES, MOST_NODES) / 16)
        step = (last - first) / count
        outer_step = max(step, (np.ptp(ends) - (last - first)) / MOST_UNSCANNED_NODES)
        below, above = (np.arange(outer_step / 2, room, outer_step) for room in (first - ends[0], ends[1] - last))
        self.nodes, self.unscanned_nodes = first + step * (np.arange(count) + 0.5), np.r_[first - below, last + above]
        fine = first + step / ZOOM * (np.arange(count * ZOOM) + 0.5)
        self._tables = self._tabulate(np.r_[self.nodes, fine, self.unscanned_nodes])
        self._grid = np.array([first, step, count, outer_step], np.float32)

    def amplitudes(self, x: Array) -> tuple[Array, Array]:
        """The light model's, carried on to the unscanned part of the bar by its curve of attenuation."""
        edge = x.clip(*self.light.lit)
        means, variances = self.light.amplitudes(edge)
        if len(self.unscanned_nodes):
            falling = self.light.attenuation(self.bar)
            means = means * np.exp((falling(self.bar.distances(x)) - falling(self.bar.distances(edge))) / 2)
            variances += (means / 2 * UNSCANNED_ERROR * np.minimum(10 * abs(x - edge) / self.bar.span, 1)) ** 2
        return means, variances

    def _tabulate(self, x: Array) -> Array:
        means, variances = self.amplitudes(x)
        travel = self.timing.travel(self.bar, x) if self.timing else np.zeros_like(means)
        return np.array([means, 1 / variances, -np.log(variances), travel - travel.mean()], np.float32)

    def __call__(self, hits: Hits, weigh_deposit: bool = True) -> Located:
        """Without `weigh_deposit`, any total light is as likely as another."""
        from rayrec.detectors.psd.methods.posterior_kernel import locate

        lights = np.multiply(hits.signals, self.light.scale, dtype=np.float32, order="C")
        faults = np.zeros(lights.shape, np.int8) if hits.faults is None else np.ascontiguousarray(hits.faults)
        times, weights = self.times_of(hits) or np.empty((2, 0, len(hits)), np.float32)
        log_spectrum = np.array(self.spectrum.log_density if weigh_deposit else [], np.float32)
        priors = log_spectrum, np.r_[self.light.narrowing, self.light.narrowest].astype(np.float32)
        found = np.empty((6, len(hits)), np.float32)
        locate((lights, faults, times, weights), self._tables, self._grid, priors, found)
        sound, timed = np.count_nonzero(faults == 0, axis=0), np.count_nonzero(weights, axis=0)
        x, sigma, peak_x, chi2, excess, unscanned = found
        freedom = (sound - 1 + np.maximum(timed - 1, 0)) * (sound > 0)
        return Located(x, sigma, peak_x, chi2, excess, unscanned, timed > 1, freedom)

    def node_of(self, x: Array) -> Array:
        """The nearest of `nodes`, to be clipped to their range."""
        return np.asarray((x - self._grid[0]) / self._grid[1], np.intp)

    def times_of(self, hits: Hits) -> tuple[Array, Array] | None:
        if self.timing is None or hits.times is None:
            return None
        return self.timing.prepared(self.bar, hits, self.light.scale)

    def slopes(self, x: Array) -> tuple[Array, Array]:
        """d/dx of each channel's ln(light), and of its time, over about a hundredth of the bar."""
        reach = np.ptp(self.light.lit) / 200
        before, after = ((x + step).clip(*self.light.lit) for step in (-reach, reach))
        light = 2 * np.log(self.light.amplitudes(after)[0] / self.light.amplitudes(before)[0])
        time = self.timing.travel(self.bar, after) - self.timing.travel(self.bar, before) if self.timing else 0 * light
        return light / (after - before), time / (after - before)

    def information(self, x: Array, sound: Array, with_times: bool) -> tuple[Array, Array]:
        """At the usual brightness: how far each channel's ln(gain) moves an event at x, and Fisher's 1/σ² for it."""
        means, variances = self.light.amplitudes(x)
        light_slopes, time_slopes = self.slopes(x)
        weights = sound[:, None] * means**2 / (4 * variances)
        light_slopes = less_mean(light_slopes, weights)
        information = (weights * light_slopes**2).sum(axis=0) + 1 / self.light.spread**2
        if self.timing and with_times:
            time_weights = sound[:, None] / (self.timing.variance[0] / means**2 + self.timing.variance[1])
            information += (time_weights * less_mean(time_slopes, time_weights) ** 2).sum(axis=0)
        return weights * light_slopes / information, information

    def where_placed(self, errors: Array) -> Array:
        """From errors in mm at the nodes where hits were, the largest for hits that are placed at each node."""
        could_be_from = abs(self.nodes[:, None] - self.nodes) <= MOST_WIDTHS * errors
        return np.asarray((errors * could_be_from).max(axis=1))

    @cached_property
    def near_unscanned(self) -> Array:
        """For each of `nodes`, whether an event there could scatter into looking like one from the unscanned part."""
        typical = self.light.amplitudes(self.nodes)[0] ** 2 / self.light.scale
        return np.asarray(self(Hits(typical / 1.5), weigh_deposit=False).unscanned > 1e-6)
