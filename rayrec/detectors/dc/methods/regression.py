"""Polynomials whose smoothness is chosen by the Bayesian evidence, so that one fit suits any number of tracks."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.polynomial.polynomial import polyvander
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize
from scipy.special import factorial

from rayrec.core.arrays import Array


def exponents(degree: int) -> Array:
    """The powers of each monomial in three variables, lowest total degree first."""
    return np.array(sorted((p for p in product(range(degree + 1), repeat=3) if sum(p) <= degree), key=sum))


def monomials(points: Array, powers: Array) -> Array:
    x, y, z = polyvander(points.T, powers.max())
    return np.asarray(x[:, powers[:, 0]] * y[:, powers[:, 1]] * z[:, powers[:, 2]])


@dataclass(frozen=True)
class Ridge:
    coefficients: Array
    covariance: Array
    smoothness: Array


def fit_ridge(gram: Array, moment: Array, powers: Array, family: Array, start: Array | None = None) -> Ridge:
    """Solves the normal equations XᵀX c = Xᵀy, given as `gram` and `moment`, where the noise of y has unit variance.

    A term's prior variance falls with its power of each variable, at a rate per variable, from a height per `family`
    of terms. Those heights and rates are the `smoothness`.
    """
    traits = np.column_stack([powers, np.eye(family.max() + 1)[family]])
    base = -np.log(factorial(powers).prod(axis=1))

    def posterior(smoothness: Array) -> tuple[Array, Array, float]:
        width = np.exp((base + traits @ smoothness) / 2)
        factor = cho_factor(gram * np.outer(width, width) + np.eye(len(width)))
        return width, cho_solve(factor, np.eye(len(width))), 2 * float(np.log(np.diag(factor[0])).sum())

    def minus_2_log_evidence(smoothness: Array) -> tuple[float, Array]:
        width, inverse, log_determinant = posterior(smoothness)
        scaled = inverse @ (width * moment)
        return log_determinant - scaled @ (width * moment), traits.T @ (1 - np.diag(inverse) - scaled**2)

    start = np.full(traits.shape[1], -2.0) if start is None else start
    bounds = [(-8.0, 0.5)] * 3 + [(-14.0, 3.0)] * (len(start) - 3)
    best = minimize(minus_2_log_evidence, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxfun": 20}).x
    width, inverse, _ = posterior(best)
    covariance = inverse * np.outer(width, width)
    return Ridge(covariance @ moment, covariance, best)
