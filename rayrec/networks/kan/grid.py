"""The spline grid of a KAN layer: B-splines on equal intervals of [-1, 1], extended by `degree` intervals each side.

A layer's weights have the shape (inputs, splines + 2, outputs): each edge's spline coefficients, base and scale.
"""

from dataclasses import dataclass
from functools import cached_property
from math import comb, factorial

import numpy as np

from rayrec.core.arrays import Array

BASE, SCALE = -2, -1


@dataclass(frozen=True)
class Grid:
    """By default the paper's: cubic splines on five intervals."""

    intervals: int = 5
    degree: int = 3

    @property
    def splines(self) -> int:
        return self.intervals + self.degree

    @property
    def spans(self) -> int:
        """The intervals between all knots."""
        return self.intervals + 2 * self.degree

    @property
    def per_unit(self) -> float:
        return self.intervals / 2

    @property
    def first_knot(self) -> float:
        """Every spline is zero beyond the knots, which end at ±2.2 in the paper: scale the inputs first."""
        return -1 - self.degree / self.per_unit

    @cached_property
    def polynomials(self) -> Array:
        """At the fraction u of span s, spline s − degree + k is row k @ (1, u, u², ...), and all others are zero."""
        p = self.degree

        def coefficient(k: int, power: int) -> int:
            terms = ((-1) ** (s - k) * comb(p + 1, s - k) * (p - s) ** (p - power) for s in range(k, p + 1))
            return int(comb(p, power) * sum(terms))

        return np.array([[coefficient(k, power) / factorial(p) for power in range(p + 1)] for k in range(p + 1)])

    @cached_property
    def silu(self) -> Array:
        """Between the outer knots, a layer's SiLU is this spline, which has `degree` more B-splines at each end.

        It lets an edge's whole function be one spline, and on the paper's grid it is within 2e-5 of the true SiLU.
        In this least-squares fit, heavy points at both ends make it join the SiLU in value and, if it can bend, slope.
        """
        spans, window = self.spans, self.degree + 1
        ends = np.array([0, 1e-4, spans - 1e-4, spans - 1e-9] if self.degree > 1 else [0, spans - 1e-9])
        places = np.r_[ends, np.linspace(0, spans, max(200, 8 * spans), endpoint=False)]
        weights = np.where(np.arange(len(places)) < len(ends), 1e7, 1)
        splines, x = np.zeros((len(places), spans + self.degree)), self.first_knot + places / self.per_unit
        windows = np.vander(places % 1, window, increasing=True) @ self.polynomials.T
        np.put_along_axis(splines, places.astype(int)[:, None] + np.arange(window), windows, axis=1)
        return np.asarray(np.linalg.lstsq(splines * weights[:, None], x / (1 + np.exp(-x)) * weights, rcond=None)[0])
