"""What the tracks' mean and covariance alone can say."""

import numpy as np

from rayrec.core.arrays import Array
from rayrec.core.errors import DataError
from rayrec.detectors.dc.geometry import SUPERLAYERS

FARTHEST = 150.0
"""The squared Mahalanobis distance past which six wires are no track. Real tracks reach about 80."""

SEARCH_ORDER = np.array([[j for j in range(SUPERLAYERS) if j != k] + [k] for k in range(SUPERLAYERS)])
"""Row k lists the superlayers with k last."""


def principal_axes(points: Array) -> tuple[Array, Array]:
    """Widths, the largest first, and a unit axis per row."""
    variances, axes = np.linalg.eigh(np.cov(points.T))
    if variances[0] < 1e-8:
        raise DataError("the tracks hardly differ, or one wire column repeats another")
    axes = axes.T[::-1]
    return np.sqrt(variances[::-1]), axes * np.sign(axes[:, -1:] + 1e-12)


def inliers(wires: Array) -> Array:
    """Without the wrong tracks, even a few of which would swamp the narrow directions."""
    core = wires[:100_000]
    for keep in (0.9, 0.9, 0.9, 0.9, 0.97, 0.99):
        widths, axes = principal_axes(core)
        middle = core.mean(axis=0)
        distance = (((wires[:100_000] - middle) @ (axes.T / widths)) ** 2).sum(axis=1)
        core = wires[:100_000][distance <= min(np.quantile(distance, keep), FARTHEST)]
    return np.asarray(wires[(((wires - middle) @ (axes.T / widths)) ** 2).sum(axis=1) < 2 * FARTHEST])


def linear_guess(wires: Array) -> Array:
    """Row k gives wire k by least squares: a weight for each other wire, 0 for itself, then a constant."""
    precision = np.linalg.inv(np.cov(wires.T))
    weights = np.eye(SUPERLAYERS) - precision / np.diag(precision)[:, None]
    return np.column_stack([weights, wires.mean(axis=0) - weights @ wires.mean(axis=0)])


def search_windows(wires: Array) -> Array:
    """[k, d] gives the unit residual of wire `SEARCH_ORDER[k, d]`, from it, those before it and a constant."""
    covariance, middle = np.cov(wires.T), wires.mean(axis=0)
    chains = [np.tril(np.linalg.inv(np.linalg.cholesky(covariance[np.ix_(row, row)]))) for row in SEARCH_ORDER]
    return np.array([np.column_stack([c, -c @ middle[row]]) for c, row in zip(chains, SEARCH_ORDER, strict=True)])


def pair_lines(wires: Array) -> Array:
    """Per region, as two straight lines in its first wire: its second wire, and that one's spread."""
    lines = []
    for inner, outer in zip(wires.T[::2], wires.T[1::2], strict=True):
        middle = np.polyfit(inner, outer, 1)
        spread = np.polyfit(inner, abs(outer - np.polyval(middle, inner)), 1)
        lines.append([*middle[::-1], *(1.15 * np.maximum(spread[::-1], 0) + [0.3, 0])])
    return np.array(lines)
