"""A Gaussian fitted to the core of a distribution, whatever its tails."""

import math
from typing import NamedTuple

import numpy as np

from rayrec.core.arrays import Array

ONE_SIGMA = 0.6827
"""The share of a Gaussian within 1 σ of its mean."""
WINDOW = 2.5
_SHARE_IN_WINDOW = math.erf(WINDOW / math.sqrt(2))
_RMS_IN_WINDOW = math.sqrt(1 - WINDOW * math.sqrt(2 / math.pi) * math.exp(-(WINDOW**2) / 2) / _SHARE_IN_WINDOW)


class Gaussian(NamedTuple):
    mean: float
    sigma: float
    entries: float

    def density(self, x: Array) -> Array:
        """Entries per unit of x."""
        peak = self.entries / (self.sigma * math.sqrt(2 * math.pi))
        return np.asarray(peak * np.exp(-0.5 * ((x - self.mean) / self.sigma) ** 2))


def half_width(errors: Array) -> float:
    """The distance from zero that holds 68.27% of the errors."""
    return float(np.quantile(abs(errors), ONE_SIGMA))


def fit_core(values: Array, mean: float, sigma: float, rounds: int) -> Gaussian:
    """By maximum likelihood within 2.5 of its own sigmas, from a first guess."""
    for _ in range(rounds):
        core = values[abs(values - mean) <= WINDOW * sigma]
        mean, sigma = float(core.mean()), float(core.std()) / _RMS_IN_WINDOW
        if not sigma:
            break
    return Gaussian(mean, sigma, len(core) / _SHARE_IN_WINDOW)


def fit_gaussian(values: Array) -> Gaussian:
    """`fit_core` of the finite values, starting from their median and half-width. NaN if there are under three."""
    values = values[np.isfinite(values)]
    if len(values) < 3:
        return Gaussian(math.nan, math.nan, 0)
    median = float(np.median(values))
    fit = fit_core(values, median, half_width(values - median), rounds=20)
    return fit._replace(sigma=max(fit.sigma, 1e-9))
