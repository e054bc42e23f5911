"""A Gaussian fitted to the core of a distribution, whatever its tails."""

import math
from typing import NamedTuple

from rayrec.core.arrays import Array

WINDOW = 2.5
_HELD = math.erf(WINDOW / math.sqrt(2))
_NARROWING = math.sqrt(1 - WINDOW * math.sqrt(2 / math.pi) * math.exp(-(WINDOW**2) / 2) / _HELD)


class Gaussian(NamedTuple):
    mean: float
    sigma: float
    entries: float


def fit_core(values: Array, mean: float, sigma: float, rounds: int) -> Gaussian:
    """By maximum likelihood within 2.5 of its own sigmas, from a first guess."""
    for _ in range(rounds):
        core = values[abs(values - mean) <= WINDOW * sigma]
        mean, sigma = float(core.mean()), float(core.std()) / _NARROWING
        if not sigma:
            break
    return Gaussian(mean, sigma, len(core) / _HELD)
