"""Robust estimates, and Gaussian fits to histograms."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, run_starts
from rayrec.core.statistics import fit_core

MAD_TO_SIGMA = 1.4826
FEWEST_TO_FIT = 50


def between(values: Array, limits: Array | tuple[float, float]) -> Array:
    return np.asarray((values >= limits[0]) & (values <= limits[1]))


def evenly(limits: Array, count: int) -> Array:
    return np.linspace(float(limits[0]), float(limits[1]), count)


def known_median(values: Array, known: Array) -> Array:
    """Of each row's known values, as a column; 0 for a row without any."""
    return np.array([[np.median(row[own]) if own.any() else 0.0] for row, own in zip(values, known, strict=True)])


def median(values: Array) -> float:
    """For the few values of a small file, NumPy's own takes ten times as long."""
    rising = np.sort(values)
    return float(rising[(len(rising) - 1) // 2] / 2 + rising[len(rising) // 2] / 2) if len(rising) else np.nan


def centre_and_width(values: Array) -> tuple[float, float]:
    """The median, and the σ of a Gaussian with the same median absolute deviation."""
    centre = median(values)
    return centre, MAD_TO_SIGMA * median(abs(values - centre))


def less_mean(values: Array, weights: Array) -> Array:
    """[channel, event] values, less each event's weighted mean over its channels."""
    return np.asarray(values - (values * weights).sum(axis=0) / np.maximum(weights.sum(axis=0), 1e-37))


def rare_chi2(freedom: Array | int, sigmas: float = 3.9) -> Array:
    """The chi2 that is as rare as a Gaussian's `sigmas` (Wilson and Hilferty): at 3.9, one in about 20,000."""
    spread = 2 / (9 * np.asarray(freedom))
    return np.asarray(freedom * (1 - spread + sigmas * np.sqrt(spread)) ** 3)


def nearest_of(rising: Array, values: Array) -> Array:
    """For each value, the index of the nearest among some in rising order."""
    passed = np.zeros(np.shape(values), np.intp)
    for middle in (rising[1:] + rising[:-1]) / 2:  # For a few, a search would take five times as long.
        passed += ~(values <= middle)
    return passed


def blurred(counts: Array, sigma: float) -> Array:
    """A histogram convolved with a Gaussian, whose σ is in bins."""
    reach = min(int(4 * sigma) + 1, (len(counts) - 1) // 2)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    return np.convolve(counts, weights / weights.sum(), "same")


def histogram_peaks(counts: Array, sigma: float, least_drop: float, significance: float = 4) -> Array:
    """The bins at which the `blurred` histogram peaks, and falls by `least_drop` of its height before a higher one."""
    curve = np.r_[0, blurred(counts, sigma), 0]
    peaks = []
    for top in np.flatnonzero((curve[1:-1] > curve[:-2]) & (curve[1:-1] >= curve[2:])) + 1:
        higher = np.flatnonzero(curve > curve[top])
        left, right = higher[higher < top].max(initial=0), higher[higher > top].min(initial=len(curve))
        valley = max(curve[left:top].min(), curve[top:right].min())
        noise = np.sqrt((curve[top] + valley) / (2 * np.sqrt(np.pi) * sigma))
        if curve[top] - valley > max(least_drop * curve[top], significance * noise):
            peaks.append(top - 1)
    return np.array(peaks, np.intp)


def correlation(a: Array, b: Array) -> float:
    """Spearman's rank correlation; 0 where either side is constant."""
    if len(a) < 3 or np.ptp(a) == 0 or np.ptp(b) == 0:
        return 0.0
    return float(np.corrcoef(ranks(a), ranks(b))[0, 1])


def ranks(values: Array) -> Array:
    """Between 0 and 1. Equal values share a rank, so that their order does not matter."""
    order, found = np.argsort(values), np.empty(len(values))
    starts = run_starts(values.take(order))
    counts = np.diff(starts, append=len(values))
    found[order] = ((starts + counts / 2) / len(values)).repeat(counts)
    return found


def groups(labels: Array) -> list[Array]:
    """The indices of each distinct label, in rising order of label."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(labels[order])) + 1) if len(labels) else []


def gaussian_core(values: Array) -> tuple[float, float]:
    """The mean and σ of the values' core, starting from the median and its deviation. Too few get no fit."""
    mean, sigma = centre_and_width(values)
    if len(values) < FEWEST_TO_FIT or sigma == 0:
        return mean, sigma
    return fit_core(values, mean, sigma, rounds=6)[:2]


@dataclass(frozen=True)
class Peak:
    """One Gaussian, or two about one mean: Σ area · exp(−(x − mean)² / 2σ²) / (σ √2π), per unit of x."""

    mean: float
    areas: Array
    sigmas: Array
    fwhm_error: float = 0.0

    def density(self, at: Array) -> Array:
        pulls = (at[:, None] - self.mean) / self.sigmas
        return np.asarray(np.exp(-(pulls**2) / 2) @ (self.areas / self.sigmas) / np.sqrt(2 * np.pi))

    @property
    def fwhm(self) -> float:
        distances = np.geomspace(1.1 * self.sigmas.min(), 1.2 * self.sigmas.max(), 500)
        half = self.density(np.array([self.mean]))[0] / 2
        return 2 * float(np.interp(-half, -self.density(self.mean + distances), distances))


def fit_peak(values: Array, gaussians: int) -> Peak | None:
    """Fits the histogram within five widths of the median, by Poisson likelihood. None if there is too little."""
    from scipy.optimize import minimize

    if len(values) < FEWEST_TO_FIT * gaussians:
        return None
    centre, width = centre_and_width(values)
    if width == 0:
        return None
    counts, edges = np.histogram((values - centre) / width, 100, (-5, 5))
    middles, per_bin = (edges[1:] + edges[:-1]) / 2, len(values) * (edges[1] - edges[0])

    def peak(p: Array) -> Peak:
        return Peak(p[0], np.exp(p[1 : 1 + gaussians]), np.exp(p[1 + gaussians :]))

    def expected(p: Array) -> Array:
        # The floor keeps stray events from widening the fit.
        return np.asarray(per_bin * (peak(p).density(middles) + 1e-3))

    def deviance(p: Array) -> float:
        means = expected(p)
        return float((means - counts * np.log(means)).sum()) / len(values)

    start = [0, *np.log([1 / gaussians] * gaussians), *np.log([1] if gaussians == 1 else [0.5, 1.6])]
    bounds = [(-2, 2), *[(-3, 0.5)] * gaussians, *[(-2, 2)] * gaussians]
    best = minimize(deviance, start, bounds=bounds, method="L-BFGS-B", tol=1e-12).x
    nudged = best + 1e-3 * np.eye(len(best))
    slopes = np.array([expected(p) - expected(best) for p in nudged]) / np.sqrt(expected(best))
    changes = np.array([peak(p).fwhm - peak(best).fwhm for p in nudged])
    error = np.sqrt(changes @ np.linalg.pinv(slopes @ slopes.T, rcond=1e-6) @ changes)  # From Fisher's information.
    return Peak(centre + width * best[0], peak(best).areas, width * peak(best).sigmas, width * float(error))
