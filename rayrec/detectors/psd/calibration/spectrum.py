"""The spectrum of a bar's light once that is corrected for position: a peak for each charge.

All is in terms of the excess, ln(light / usual light), so that a change of gain is a shift.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.detectors.psd.statistics import between, blurred, centre_and_width, histogram_peaks, nearest_of

FIRST, STEP, BINS = -3.0, 0.02, 520
CENTRES = FIRST + STEP * (np.arange(BINS) + 0.5)
BLUR_BINS = 2.0
LEAST_DROP = 0.2
LOWEST_FIRST_PEAK = 0.1
"""As a share of the highest. A lower peak at less light is taken for a background."""
PILE_UP = np.log([1.7, 2.4])
"""Where two particles of the first peak would lie."""
HELIUM_FROM = np.log(2.8)
CORE_SIGMAS = 3
FLOOR = 0.01
"""The density's least, as a share of its most: a particle that training did not see is unlikely, not impossible."""
SHIFTS = (-1.0, 0.55)
"""The changes of gain that are looked for. Twice the light could be pile-up, and more than that an ion."""
BRIGHT_SHARE = 0.01
"""The share of single particles, in the Landau tail, that may be given up to flag pile-up."""
LOWEST_BRIGHT_LIMIT = 1.45  # times the median light


def histogram(excess: Array) -> Array:
    return np.bincount(np.fmin(np.fmax((excess - FIRST) / STEP, 0), BINS - 1).astype(np.intp), minlength=BINS)


def charge_peaks(excess: Array) -> Array:
    """The excess at which each charge peaks, the lowest first."""
    counts = histogram(excess)
    if not len(bins := histogram_peaks(counts, BLUR_BINS, LEAST_DROP)):
        return np.array([np.median(excess)])
    heights = blurred(counts, BLUR_BINS)[bins]
    first = int(np.argmax(heights >= LOWEST_FIRST_PEAK * heights.max()))
    peaks, heights = CENTRES[bins[first:]], heights[first:]
    return np.asarray(peaks[~(between(peaks - peaks[0], PILE_UP) & (heights < heights[0] / 4))])


def peak_cores(excess: Array, peaks: Array) -> tuple[Array, Array]:
    """Each event's nearest peak, and its weight: 1/σ² of that peak within the peak's core, and 0 in its tails."""
    nearest, weights = nearest_of(peaks, excess), np.zeros(len(excess))
    for peak in np.flatnonzero(np.bincount(nearest) > 4):
        own = np.flatnonzero(nearest == peak)
        centre, width = centre_and_width(excess[own])
        weights[own] = (abs(excess[own] - centre) <= CORE_SIGMAS * width) / max(width, STEP) ** 2
    return nearest, weights


@dataclass(frozen=True)
class Spectrum:
    peaks: Array
    """The mean of each peak's core. The first is 0, and is taken for that of singly charged particles."""
    most_probable: Array
    """The excess of their most probable deposit."""
    log_density: Array
    """At CENTRES, less its highest value."""
    usual: Array
    """Rows of a lowest and a highest excess, between which training saw single particles."""

    @classmethod
    def fit(cls, excess: Array, peaks: Array) -> Self:
        ions = peaks[peaks > HELIUM_FROM]
        lightest = excess[excess < ions[0] - np.log(1.3)] if len(ions) else excess
        counts, width = histogram(excess), centre_and_width(lightest)[1]
        density = blurred(counts, max(BLUR_BINS / 1.5, width / STEP * len(lightest) ** -0.2))
        usual = [[np.quantile(excess, 0.002) - np.log(2), bright_limit(lightest)], *_ion_ranges(counts, peaks)]
        log_density = np.log(density / density.max() + FLOOR).astype(np.float32)
        return cls(peaks, np.array([_most_probable(lightest)]), log_density, np.array(usual, np.float32))

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        if "spectrum.peaks" in state:
            return cls(*(state[f"spectrum.{name}"] for name in cls.__annotations__))
        # Model format 1 has only the limits. The upper one lies about five widths above the peak.
        log_density = np.log((1 + (5 * CENTRES / state["limits"][1]) ** 2 / 4) ** -2.5 + FLOOR).astype(np.float32)
        return cls(np.zeros(1), np.zeros(1), log_density, state["limits"][None, :2].copy())

    @property
    def state(self) -> Arrays:
        return {f"spectrum.{name}": value for name, value in vars(self).items()}

    def nearest(self, excess: Array) -> Array:
        return nearest_of(self.peaks, excess)

    def is_usual(self, excess: Array) -> Array:
        return np.asarray(np.any([between(excess, limits) for limits in self.usual], axis=0))

    def shift(self, excess: Array, as_good: float = 1.0, poorest: float = 2.0) -> float | None:
        """By how much some events' spectrum lies above this one, roughly. None if it fits at no likely change of gain.

        The beam may hold other shares of each charge, so of the shifts that fit about `as_good`, the smallest is taken.
        Fits are mean log densities.
        """
        shifts = np.arange(round(SHIFTS[0] / STEP), round(SHIFTS[1] / STEP) + 1)
        counts = histogram(excess)
        bins = np.flatnonzero(counts)
        fits = (self.log_density.take(bins - shifts[:, None], mode="clip") * counts[bins]).sum(axis=1) / len(excess)
        expected = np.average(self.log_density, weights=np.exp(self.log_density) - FLOOR / 1.01)
        is_top = np.r_[False, (fits[1:-1] >= fits[:-2]) & (fits[1:-1] > fits[2:]), False]
        good = shifts[is_top & (fits > max(fits.max() - as_good, expected - poorest))]
        return float(STEP * good[abs(good).argmin()]) if len(good) else None


def _ion_ranges(counts: Array, peaks: Array, least_share: float = 4e-4, reach: int = 8) -> list[list[float]]:
    """About each further peak, and wherever heavier ions are common but unresolved, for `reach` bins on either side."""
    common = (blurred(counts, BLUR_BINS) > max(least_share * counts.sum(), 1)) & (CENTRES > HELIUM_FROM)
    seen = (common & (peaks[-1] > HELIUM_FROM)) | (histogram(peaks[1:]) > 0)
    edges = np.flatnonzero(np.diff(np.r_[False, np.convolve(seen, np.ones(2 * reach + 1), "same") > 0, False]))
    return list((FIRST + STEP * edges.reshape(-1, 2)).tolist())


def _most_probable(excess: Array, fewest: int = 300) -> float:
    """ln of the peak of a Landau, in Moyal's form exp(−(λ + e^−λ) / 2), fitted together with a Gaussian blur."""
    from scipy.optimize import least_squares

    centre, width = centre_and_width(light := np.exp(excess))
    if len(light) < fewest or width == 0:
        return float(np.log(centre))
    counts, edges = np.histogram((light - centre) / width, 120, (-6, 6))
    middles = (edges[1:] + edges[:-1]) / 2
    fitted = between(middles, (-3, 4))

    def pulls(parameters: Array) -> Array:
        height, peak, landau_width, blur = parameters
        landau = np.maximum((middles - peak) / landau_width, -20)
        expected = height * blurred(np.exp(-(landau + np.exp(-landau)) / 2), blur / (edges[1] - edges[0]))
        return np.asarray(np.sqrt(expected[fitted] + 0.5) - np.sqrt(counts[fitted] + 0.5))

    bounds = ([0, -1.5, 0.05, 0.05], [np.inf, 0.5, 2, 2])
    peak = least_squares(pulls, [2 * counts.max(), -0.4, 0.4, 0.5], bounds=bounds, x_scale="jac").x[1]
    return float(np.log(max(centre + peak * width, centre / 2)))


def bright_limit(excess: Array) -> float:
    """The excess that BRIGHT_SHARE of single particles pass, once pile-up is taken out."""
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
