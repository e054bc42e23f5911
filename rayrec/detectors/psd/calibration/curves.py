"""Smooth curves through noisy points, with the smoothness chosen by the data."""

import numpy as np

from rayrec.core.arrays import Array

COST_OF_FREEDOM = 3.0
"""What a further degree of freedom must gain in chi2. Mallows' Cp has 2; a little more avoids stray wiggles."""
POINTS_PER_FREEDOM = 6


def interpolate(curves: Array, grid: Array, x: Array) -> Array:
    """Each row of `curves`, given on an even grid, at `x`."""
    steps = np.clip((x - grid[0]) / (grid[1] - grid[0]), 0, len(grid) - 1)
    node = np.minimum(steps.astype(np.intp), len(grid) - 2)
    beyond = steps - node
    return np.asarray(curves.take(node, axis=1) * (1 - beyond) + curves.take(node + 1, axis=1) * beyond)


def smooth(grid: Array, x: Array, values: Array, weights: Array | None = None) -> Array:
    """For each row of `values`, the f on an even grid that minimises Σ weight · (value − f(x))² + stiffness · Σ (f″)².

    Mallows' Cp picks the stiffness. It bridges gaps in x as a cubic spline does.
    """
    from scipy.interpolate import BSpline
    from scipy.linalg import eigh

    roots = np.ones(len(x)) if weights is None else np.sqrt(weights / weights.mean())
    design = BSpline.design_matrix(x.clip(grid[0], grid[-1]), np.r_[grid[0], grid, grid[-1]], k=1) * roots[:, None]
    overlap, bend = (design.T @ design).toarray(), np.diff(np.eye(len(grid)), 2, axis=0)
    # In this basis the overlap is diag(seen) and the penalty diag(1 - seen), so every stiffness is solved at once.
    seen, basis = eigh(overlap, overlap + len(x) * (bend.T @ bend + 1e-12 * np.eye(len(grid))))
    seen = np.clip(seen, 0, 1)
    gains = 1 / (seen + np.geomspace(1e-5, 1e6, 45)[:, None] * (1 - seen))
    freedom = gains @ seen
    allowed = freedom <= max(len(x) / POINTS_PER_FREEDOM, freedom.min())
    gains, freedom = gains[allowed], freedom[allowed]
    curves = []
    for row in values.astype(np.float64):
        mean = row.mean()
        amounts = basis.T @ (design.T @ (centred := (row - mean) * roots))
        misfit = np.square(centred).sum() - (2 * gains - gains**2 * seen) @ amounts**2
        variance = max(misfit[0], 0) / max(len(x) - freedom[0], 1)
        best = np.argmin(misfit + COST_OF_FREEDOM * variance * freedom)
        curves.append(mean + basis @ (gains[best] * amounts))
    return np.array(curves)
