"""The fitted surface as it is stored, and the statuses that follow from it.

`grid` maps six wires and a 1 to a place in `cells`. A cell holds three rows that map the same seven numbers to unit
residuals, and then the three values named below. `linear.py` describes `guess`, `whitening` and `pairs`.
"""

import numpy as np

from rayrec.core.arrays import Array, Arrays

Row = tuple[float, ...]
Frame = tuple[tuple[Row, ...], tuple[Row, ...], Row]

LOG_DENSITY, RARITY, KNOWN = 21, 22, 23
"""Tracks per wire⁶ at zero residual, less the Student-t's own factor; how much rarer than usual such tracks are, as a
logarithm; and 1 where the training tracks reach."""
CELL_SIZE = 24
OFF_THE_GRID = 0
"""The cell of wires that lie outside all cells: a corner, which is never known."""

STATUSES = ("ok", "poor_fit", "outside_chamber", "no_track", "too_many_missing", "wire_out_of_range")
OK, POOR_FIT, OUTSIDE_CHAMBER, NO_TRACK, TOO_MANY_MISSING, WIRE_OUT_OF_RANGE = range(len(STATUSES))

POOR_CHI2, NO_TRACK_CHI2 = 50.0, 250.0
"""Five wires have two degrees of freedom, with tails far longer than a Gaussian's."""
POOR_RARITY = 9.0
"""A fit is poor too where tracks are e⁹, or 8,000, times rarer than usual."""


def for_kernels(surface: Arrays) -> tuple[Array, Frame]:
    """A row per cell, and `guess`, `grid` and the grid's shape as tuples, which compiled loops keep in registers."""
    cells = surface["cells"].copy()  # numba would compile anew for a read-only array.
    guess, grid = (tuple(map(tuple, surface[name])) for name in ("guess", "grid"))
    return cells.reshape(-1, CELL_SIZE), (guess, grid, tuple(np.array(cells.shape[:3], np.float32)))


def chi2_of(surface: Arrays, wires: Array) -> Array:
    """Of complete tracks, (track, superlayer), from the surface. NaN where that is unknown."""
    points, shape = np.column_stack([wires, np.ones(len(wires))]), surface["cells"].shape[:3]
    place = np.floor(points @ surface["grid"].T).astype(int)
    inside = ((place >= 0) & (place < shape)).all(axis=1)
    cells = surface["cells"][tuple(np.where(inside, place.T, OFF_THE_GRID))]
    residuals = np.einsum("nij,nj->ni", cells[:, :LOG_DENSITY].reshape(-1, 3, 7), points)
    return np.where(cells[:, KNOWN] > 0, (residuals**2).sum(axis=1), np.nan)
