"""When each sensor fires. For a hit at x (mm), and light L at sensor c in units of its typical signal,

    t_c = t_0 + delay_c + |x − position_c| / speed + walk_c / √L + slew / L + bend_c(x),   variance = a_c / L + b_c.

The event's own t_0 is unknown, so only differences count. Times keep the unit of their columns.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.curves import interpolate, smooth
from rayrec.detectors.psd.calibration.light import FEWEST_EVENTS, FIT_NODES, LightModel
from rayrec.detectors.psd.statistics import MAD_TO_SIGMA, between, evenly, known_median, less_mean

MOST_TIMES = 100_000
ROUNDS = 8
OUTLIER_SIGMAS = 4
WILD_SIGMAS = 15
"""A time this much further from the others than the bar's length allows belongs to something else."""
LEAST_LIGHT = 0.02
LEAST_TRAVEL_SIGMAS = 0.7
"""Times that move by less than this along the whole scan say nothing, and are not used."""


@dataclass(frozen=True)
class Timing:
    delays: Array
    slowness: Array
    """1 / speed, in time per mm."""
    walk: Array
    variance: Array
    """Like `walk`, two coefficients for each channel. They are infinite for a channel without times."""
    grid: Array
    bends: Array

    @classmethod
    def from_state(cls, state: Arrays) -> Self | None:
        return cls(*(state[f"timing.{name}"] for name in cls.__annotations__)) if "timing.walk" in state else None

    @property
    def state(self) -> Arrays:
        return {f"timing.{name}": value for name, value in vars(self).items()}

    def travel(self, bar: Bar, x: Array) -> Array:
        """The part of each channel's time that depends on x."""
        return np.asarray(self.slowness * bar.distances(x) + interpolate(self.bends, self.grid, x))

    def prepared(self, bar: Bar, hits: Hits, scale: Array) -> tuple[Array, Array]:
        """The times without delay and walk, about 0 in each event; and their weights, 1/variance, or 0 for none."""
        from rayrec.detectors.psd.methods.posterior_kernel import prepare_times

        times, light = (np.ascontiguousarray(own) for own in _times_and_light(hits, scale))
        constants = np.hstack([self.delays, *self.walk, *self.variance])
        prepared = np.empty((2, *times.shape), np.float32)
        longest = float(abs(self.slowness[0]) * bar.span + np.ptp(self.bends))
        prepare_times(times, light, constants, (longest, WILD_SIGMAS), prepared)
        return prepared[0], prepared[1]

    @classmethod
    def fit(cls, bar: Bar, model: LightModel, hits: Hits, x: Array) -> Self | None:
        """By least squares, in rounds that each refit the variances and drop outliers. None if times say nothing."""
        if hits.times is None:
            return None
        rows = np.flatnonzero((np.isfinite(hits.times).sum(axis=0) > 1) & between(x, model.lit))
        rows, channels = rows[: MOST_TIMES // len(bar.names)], len(bar.names)
        times, light = _times_and_light(hits[rows], model.scale)
        timed = np.isfinite(times).sum(axis=1, keepdims=True) >= FEWEST_EVENTS
        if timed.sum() < 2:
            return None
        # The cables' delays may dwarf all else, so they go first, roughly.
        first = np.argmax(np.isfinite(times).sum(axis=1))
        rough = known_median(times - times[first], np.isfinite(times - times[first]))
        times, x = _centred(np.where(timed, times - rough, np.nan)), x[rows]
        known, times = np.isfinite(times), np.nan_to_num(times)
        if not times.any():
            return None
        spread = MAD_TO_SIGMA * np.median(abs(times[times != 0]))
        # A hit that lies off its true x has both more light and an earlier time at one end, and that is no walk. So the
        # walk is found from how the total light varies alone, with the usual shares as instrumental variables.
        shares = model.amplitudes(x)[0] ** 2
        design, instruments = (_terms(bar, x, own) for own in (light, shares * light.sum(axis=0) / shares.sum(axis=0)))
        variance = np.stack([np.zeros((channels, 1)), np.full((channels, 1), spread**2)])
        kept = known & (abs(times) < WILD_SIGMAS * spread)
        for _ in range(ROUNDS):
            weights = kept / (variance[0] / light + variance[1])
            weighed = (less_mean(instruments, weights[..., None]) * weights[..., None]).reshape(times.size, -1).T
            amounts = np.linalg.lstsq(weighed @ design.reshape(times.size, -1), weighed @ times.ravel(), 1e-10)[0]
            residuals = less_mean(times - design @ amounts, weights)
            variance, kept = _refit_variance(residuals, light, weights, known, least=(spread * 1e-3) ** 2)
        grid, bends = evenly(model.lit, FIT_NODES), np.zeros((channels, FIT_NODES))
        for channel in np.flatnonzero(kept.sum(axis=1) >= FEWEST_EVENTS):
            used = kept[channel] & (weights[channel] > 0)
            bends[channel] = smooth(grid, x[used], residuals[channel, used][None], weights[channel, used])[0]
        walk = np.stack([amounts[channels:-2, None], np.full((channels, 1), amounts[-2])])
        delays, slowness = rough + amounts[:channels, None], amounts[-1:] / bar.span
        timing = cls(delays, slowness, walk, np.where(timed, variance, np.inf), grid, bends)
        moved = np.ptp(timing.travel(bar, grid), axis=1) / np.sqrt(timing.variance.sum(axis=0)[:, 0])
        return timing if moved.max() > LEAST_TRAVEL_SIGMAS else None


def _terms(bar: Bar, x: Array, light: Array) -> Array:
    """[channel, event, term]: what each delay, each walk, the slew and the slowness multiply."""
    own = np.broadcast_to(np.eye(len(light))[:, None], (*light.shape, len(light)))
    return np.dstack([own, own / np.sqrt(light)[..., None], 1 / light, bar.distances(x) / bar.span])


def _times_and_light(hits: Hits, scale: Array) -> tuple[Array, Array]:
    """A discriminator sees the signal as it is, whatever the gain. That of a dead or stuck channel is not trusted."""
    assert hits.times is not None
    times = hits.times if hits.faults is None else np.where(hits.faults >= Status.dead_channel, np.nan, hits.times)
    return times, np.fmax(hits.signals * hits.gains * scale, LEAST_LIGHT)


def _centred(times: Array) -> Array:
    """Less each event's median. NaN sorts last."""
    middle = np.maximum(np.isfinite(times).sum(axis=0, keepdims=True) - 1, 0) // 2
    return np.asarray(times - np.take_along_axis(np.sort(times, axis=0), middle, axis=0))


def _refit_variance(residuals: Array, light: Array, weights: Array, known: Array, least: float) -> tuple[Array, Array]:
    """a_c and b_c, and which times are no outliers. Fitting t_0 hid the share weight / Σ weights of each variance."""
    from scipy.optimize import nnls

    shown = 1 - weights / np.maximum(weights.sum(axis=0), 1e-300)
    used = known & (shown > 1e-3) & weights.any(axis=0)
    squares = residuals**2 / np.maximum(shown, 1e-3)
    terms = np.stack([1 / light, np.ones_like(light)])
    variance = np.full((2, len(light), 1), least)
    for channel in np.flatnonzero(used.sum(axis=1) >= 3):
        own, own_terms = squares[channel, used[channel]], terms[:, channel, used[channel]]
        expected = np.full(len(own), MAD_TO_SIGMA**2 * np.median(own) + least)
        for _ in range(3):
            core = own <= OUTLIER_SIGMAS**2 * expected
            variance[:, channel, 0] = nnls((own_terms / expected).T[core], (own / expected)[core])[0] + least
            expected = variance[:, channel, 0] @ own_terms
    return variance, used & (squares < OUTLIER_SIGMAS**2 * (terms * variance).sum(axis=0))
