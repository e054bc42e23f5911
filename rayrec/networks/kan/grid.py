"""The spline grid of a KAN layer: cubic B-splines on five equal intervals of [-1, 1], extended by three each side."""

import numpy as np

from rayrec.core.arrays import Array

INTERVALS = 5
DEGREE = 3
SPLINES = INTERVALS + DEGREE
SPANS = SPLINES + DEGREE
"""The intervals between all knots."""
PER_UNIT = INTERVALS / 2
FIRST_KNOT = -1 - DEGREE / PER_UNIT
"""Every spline is zero beyond the knots, which end at ±2.2: scale the inputs first."""

WINDOW = DEGREE + 1
CUBICS = np.array([[1, -3, 3, -1], [4, 0, -6, 3], [1, 3, 3, -3], [0, 0, 0, 1]]) / 6
"""At the fraction u of span s, spline s - DEGREE + k is CUBICS[k] @ (1, u, u², u³), and all others are zero."""

BASE, SCALE = SPLINES, SPLINES + 1
EDGE = SPLINES + 2
"""A layer's weights have the shape (inputs, EDGE, outputs): each edge's spline coefficients, its base and its scale."""


def _silu_coefficients() -> Array:
    """A least-squares fit. Pairs of heavy points at both ends make it join the SiLU in value and slope."""
    ends = np.array([0, 1e-4, SPANS - 1e-4, SPANS - 1e-9])
    places = np.r_[ends, np.linspace(0, SPANS, 200, endpoint=False)]
    weights = np.where(np.arange(len(places)) < len(ends), 1e7, 1)
    splines, x = np.zeros((len(places), SPANS + DEGREE)), FIRST_KNOT + places / PER_UNIT
    windows = np.vander(places % 1, WINDOW, increasing=True) @ CUBICS.T
    np.put_along_axis(splines, places.astype(int)[:, None] + np.arange(WINDOW), windows, axis=1)
    return np.asarray(np.linalg.lstsq(splines * weights[:, None], x / (1 + np.exp(-x)) * weights, rcond=None)[0])


SILU = _silu_coefficients()
"""Between the outer knots, a layer's SiLU is this spline, which has DEGREE more B-splines at each end. It is within
2e-5 of the true SiLU, and lets an edge's whole function be one spline."""
