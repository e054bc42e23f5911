"""What the tracks' mean and covariance alone can say. `wires` is always (track, superlayer), in wires."""

import numpy as np

from rayrec.core.arrays import Array
from rayrec.core.errors import DataError
from rayrec.detectors.dc.geometry import SUPERLAYERS

MAX_MAHALANOBIS2 = 150.0
"""The squared Mahalanobis distance past which six wires are no track. Real tracks reach about 80."""
MOST_TRIMMED = 100_000
"""The core of the tracks is found among this many."""

TRIMMING = (0.9, 0.9, 0.9, 0.9, 0.97, 0.99)
"""The share of tracks that each step keeps in the core."""

SEARCH_ORDER = np.array([[j for j in range(SUPERLAYERS) if j // 2 != k // 2] + [k ^ 1, k] for k in range(SUPERLAYERS)])
"""Row k lists the superlayers with k last, after the other one of its region."""


def principal_axes(points: Array) -> tuple[Array, Array]:
    """Widths, the largest first, and a unit axis per row."""
    variances, axes = np.linalg.eigh(np.cov(points.T))
    if variances[0] < 1e-8:
        raise DataError("the tracks hardly differ, or one wire column repeats another")
    axes = axes.T[::-1]
    return np.sqrt(variances[::-1]), axes * np.sign(axes[:, -1:] + 1e-12)


def mahalanobis2(wires: Array, reference: Array) -> Array:
    """(w − μ)ᵀ C⁻¹ (w − μ) for each track w, with the mean μ and the covariance C of the reference tracks."""
    widths, axes = principal_axes(reference)
    return np.asarray((((wires - reference.mean(axis=0)) @ (axes.T / widths)) ** 2).sum(axis=1))


def inliers(wires: Array, trimming: tuple[float, ...] = TRIMMING) -> Array:
    """Without the wrong tracks, even a few of which would swamp the narrow directions."""
    sample = core = wires[:MOST_TRIMMED]
    for share_kept in trimming:
        distance = mahalanobis2(sample, core)
        core = sample[distance <= min(np.quantile(distance, share_kept), MAX_MAHALANOBIS2)]
    return np.asarray(wires[mahalanobis2(wires, core) < 2 * MAX_MAHALANOBIS2])


def linear_guess(wires: Array) -> Array:
    """Row k gives wire k by least squares: weights −Pₖⱼ / Pₖₖ, with P = C⁻¹ and 0 for itself, then a constant."""
    precision = np.linalg.inv(np.cov(wires.T))
    weights = np.eye(SUPERLAYERS) - precision / np.diag(precision)[:, None]
    return np.column_stack([weights, wires.mean(axis=0) - weights @ wires.mean(axis=0)])


def whitening(middle: Array, covariance: Array) -> Array:
    """Row k gives the unit residual of wire k, from it, the wires before it and a constant."""
    chain = np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))
    return np.column_stack([chain, -chain @ middle])


def moments_of(chain: Array) -> tuple[Array, Array]:
    """The mean and the covariance behind a `whitening`."""
    root = np.linalg.inv(chain[:, :-1])
    return -root @ chain[:, -1], root @ root.T


def search_windows(middle: Array, covariance: Array) -> Array:
    """[k] is the `whitening` of the wires in the order `SEARCH_ORDER[k]`."""
    return np.array([whitening(middle[row], covariance[np.ix_(row, row)]) for row in SEARCH_ORDER], order="C")


def pair_lines(wires: Array) -> Array:
    """Per region, as two straight lines in its first wire: its second wire, and that one's spread."""
    lines = []
    for inner, outer in zip(wires.T[::2], wires.T[1::2], strict=True):
        middle = np.polyfit(inner, outer, 1)
        spread = np.polyfit(inner, abs(outer - np.polyval(middle, inner)), 1)
        # A little wider than the mean deviation, and never under 0.3 wires.
        lines.append([*middle[::-1], *(1.15 * np.maximum(spread[::-1], 0) + [0.3, 0])])
    return np.array(lines)
