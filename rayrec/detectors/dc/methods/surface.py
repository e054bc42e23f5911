"""Fits the surface on which tracks lie, and tabulates it.

Three broad directions of the six wires say where a track points and how it bends. The three narrow ones follow from
them, up to scattering, the target's length and wire pitch. The fit is stored as a grid over the broad directions, each
of whose cells holds the tangent plane there: applying it costs the same however many tracks it has learned from.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from rayrec.core.arrays import Array, Arrays
from rayrec.core.errors import DataError
from rayrec.detectors.dc.methods import surface_table
from rayrec.detectors.dc.methods.linear import inliers, linear_guess, pair_lines, principal_axes, whitening
from rayrec.detectors.dc.methods.regression import Ridge, exponents, fit_ridge, monomials

CELLS = np.array([32, 40, 24])
MARGIN = np.array([0.15, 0.3, 0.2])
"""How far the grid reaches beyond the training tracks, as a share of their span."""
TUNING_TRACKS = 20_000
"""Widths are fitted to this many tracks. The shape is then fitted to all of them."""
CHUNK = 4096
STUDENT_DOF = 6.0
"""Degrees of freedom of the residuals' Student-t, which keeps wrong training tracks from pulling the fit."""
WIDTH_STIFFNESS = 30.0
"""The penalty that keeps a residual's width from varying over the surface."""
MIN_WIDTH = 0.01
"""In wires."""
MAX_FIT_ERROR = 1.0
"""Where the fit's own error passes this many wires, the surface counts as unknown."""
TILTS = 4
"""A residual leans on the earlier ones by a linear function of the broad coordinates: this many terms."""
QUADRATIC, CUBIC = len(exponents(2)), len(exponents(3))
FEWEST_FOR_QUARTIC_WIDTH = 3000
MAX_NARROW_WIDTH, MAX_NARROW_RATIO = 2.0, 0.5
"""Rows are no tracks if their fourth direction is wider than both: in wires, and against the third."""


@dataclass(frozen=True)
class _Direction:
    """One narrow direction: its mean, given the broad coordinates and the earlier residuals, and its width."""

    mean: Ridge
    log_width: Array
    width_range: tuple[float, float]

    def width(self, terms: Array) -> Array:
        return np.asarray(np.exp(np.clip(terms[:, : len(self.log_width)] @ self.log_width, *self.width_range)))


def _unexplained(terms: Array, target: Array) -> Array:
    """The residuals of plain least squares."""
    return np.asarray(target - terms @ np.linalg.lstsq(terms, target)[0])


def _design(terms: Array, earlier: list[Array]) -> Array:
    return np.column_stack([terms, *(terms[:, :TILTS] * residual[:, None] for residual in earlier)])


def _traits(powers: Array, earlier: int) -> tuple[Array, Array]:
    """The powers and the family of each column of `_design`."""
    family = np.repeat(np.arange(earlier + 1), [len(powers)] + [TILTS] * earlier)
    return np.vstack([powers, *[powers[:TILTS]] * earlier]), family


def _student_weights(residual: Array, width: Array) -> Array:
    """(dof + 1) / (dof σ² + r²), for residuals r and widths σ in wires. Least squares with them fits a Student-t."""
    return np.asarray((STUDENT_DOF + 1) / (STUDENT_DOF * width**2 + residual**2))


def _tune(terms: Array, powers: Array, earlier: list[Array], target: Array, width_terms: int) -> _Direction:
    """Fits a narrow coordinate's mean by weighted least squares and its log width by Fisher scoring, in turn."""
    design, basis = _design(terms, earlier), terms[:, :width_terms]
    traits = _traits(powers, len(earlier))
    first = max(float(np.std(_unexplained(terms[:, :QUADRATIC], target))), MIN_WIDTH)
    weights, smoothness = np.full(len(target), first**-2), None
    log_width = np.log(first) * np.eye(width_terms)[0]
    stiffness = WIDTH_STIFFNESS * np.diag(np.arange(width_terms) > 0)
    information = 2 * STUDENT_DOF / (STUDENT_DOF + 3) * basis.T @ basis + stiffness
    for _ in range(3):
        mean = fit_ridge((design.T * weights) @ design, design.T @ (weights * target), *traits, smoothness)
        leverage = weights * ((design @ mean.covariance) * design).sum(axis=1)
        residual = (target - design @ mean.coefficients) / np.sqrt(np.maximum(1 - leverage, 0.05))
        for _ in range(4):
            width = np.maximum(np.exp(basis @ log_width), MIN_WIDTH)
            gradient = basis.T @ (_student_weights(residual, width) * residual**2 - 1) - stiffness @ log_width
            log_width = log_width + np.linalg.solve(information, gradient)
        weights, smoothness = _student_weights(residual, width), mean.smoothness
    low, high = np.maximum(np.quantile(basis @ log_width, [0.01, 0.999]), np.log(MIN_WIDTH))
    return _Direction(mean, log_width, (low, high))


def _refit(directions: list[_Direction], powers: Array, broad: Array, narrow: Array) -> _Direction:
    """The last direction's mean, fitted anew to all tracks, a chunk at a time."""
    last, size = directions[-1], len(directions[-1].mean.coefficients)
    gram, moment = np.zeros((size, size)), np.zeros(size)
    for start in range(0, len(broad), CHUNK):
        terms, targets = monomials(broad[start : start + CHUNK], powers), narrow[start : start + CHUNK].T
        residuals: list[Array] = []
        for direction, target in zip(directions, targets, strict=False):
            design = _design(terms, residuals)
            residuals.append(target - design @ direction.mean.coefficients)
        root = np.sqrt(_student_weights(residuals[-1], last.width(terms)))
        design *= root[:, None]
        gram += design.T @ design
        moment += design.T @ (root * target)
    return replace(last, mean=fit_ridge(gram, moment, *_traits(powers, len(directions) - 1), last.mean.smoothness))


def _log_density(broad: Array, low: Array, step: Array) -> Array:
    """The log of each cell's density of tracks: a blend of four kernel widths, by leave-one-out likelihood."""
    cells = np.ravel_multi_index(tuple(np.clip((broad - low) // step, 0, CELLS - 1).astype(int).T), tuple(CELLS))
    counts = np.bincount(cells, minlength=CELLS.prod()).astype(float)
    impulse, filled = np.zeros(CELLS), counts > 0
    impulse[tuple(CELLS // 2)] = 1
    widths = [0.4 * len(broad) ** (-1 / 7) / step * factor for factor in (1, 2, 4)] + [1.0 / step]
    smooth = np.array([gaussian_filter(counts.reshape(CELLS), width, mode="constant").ravel() for width in widths])
    own = np.array([gaussian_filter(impulse, width, mode="constant").max() for width in widths])
    others, blend = np.maximum(smooth[:, filled] - own[:, None], 1e-12), np.full(len(widths), 1 / len(widths))
    for _ in range(30):
        blend *= others @ (counts[filled] / (blend @ others)) / len(broad)
    blend = 0.95 * blend + 0.05 * np.eye(len(widths))[-1]  # Other runs hold other mixes of particles.
    return np.asarray(np.log(blend @ smooth / (len(broad) * step.prod()) + 1e-9))


def _planes(directions: list[_Direction], powers: Array, centres: Array, axes: Array) -> tuple[Array, Array, Array]:
    """Per cell: the map from centred wires to three unit residuals, their widths and the fit's own error in wires."""
    terms, size = monomials(centres, powers), len(powers)
    shape = np.array([direction.mean.coefficients[:size] for direction in directions]).T
    slopes = [monomials(centres, np.maximum(powers - np.eye(3, dtype=int)[i], 0)) * powers[:, i] for i in range(3)]
    gradient = np.stack([slope @ shape for slope in slopes], axis=2)
    planes = axes[3:] - gradient @ axes[:3]
    offsets = np.einsum("cji,ci->cj", gradient, centres) - terms @ shape
    fit_errors, widths = np.empty((2, len(centres), 3))
    for j, direction in enumerate(directions):
        for i, tilt in enumerate(direction.mean.coefficients[size:].reshape(j, TILTS)):
            lean = terms[:, :TILTS] @ tilt
            planes[:, j] -= lean[:, None] * planes[:, i]
            offsets[:, j] -= lean * offsets[:, i]
        fit_errors[:, j] = np.sqrt(abs(((terms @ direction.mean.covariance[:size, :size]) * terms).sum(axis=1)))
        widths[:, j] = np.hypot(direction.width(terms), fit_errors[:, j])
    return np.dstack([planes, offsets]) / widths[:, :, None], widths, fit_errors.max(axis=1)


def fit_surface(wires: Array) -> Arrays:
    """The arrays that `surface_table` describes, from complete tracks: (track, superlayer) in wires, well mixed."""
    given, wires = len(wires), inliers(wires)
    middle, (widths, axes) = wires.mean(axis=0), principal_axes(wires)
    if widths[3] > max(MAX_NARROW_WIDTH, MAX_NARROW_RATIO * widths[2]):
        raise DataError("the six wires of many rows do not line up as a track's do; check the columns and the labels")
    axes[:3] /= widths[:3, None]
    broad = (wires - middle) @ axes[:3].T
    powers = exponents(int(np.clip(np.log10(len(wires)) + 1.5, 3, 7)))
    terms = monomials(broad[:TUNING_TRACKS], powers)

    # Turn the narrow axes so that the loosest residual comes first, and the others may lean on it.
    narrow = (wires[:TUNING_TRACKS] - middle) @ axes[3:].T
    axes[3:] = principal_axes(_unexplained(terms[:, :CUBIC], narrow))[1] @ axes[3:]
    narrow = (wires - middle) @ axes[3:].T
    width_terms = len(exponents(2 if len(terms) < FEWEST_FOR_QUARTIC_WIDTH else 4))
    directions, residuals = list[_Direction](), list[Array]()
    for target in narrow[:TUNING_TRACKS].T:
        directions.append(_tune(terms, powers, residuals, target, width_terms))
        if len(wires) > TUNING_TRACKS:
            directions[-1] = _refit(directions, powers, broad, narrow)
        residuals.append(target - _design(terms, residuals) @ directions[-1].mean.coefficients)

    low, high = np.quantile(broad, [0.0001, 0.9999], axis=0)
    low, step = low - MARGIN * (high - low), (1 + 2 * MARGIN) * (high - low) / CELLS
    centres = low + step * (np.indices(tuple(CELLS)).reshape(3, -1).T + 0.5)
    planes, scales, fit_error = _planes(directions, powers, centres, axes)
    planes[:, :, -1] -= planes[:, :, :-1] @ middle
    log_density = _log_density(broad, low, step)

    cells = np.zeros((len(centres), surface_table.CELL_SIZE), dtype=np.float32)
    cells[:, : surface_table.LOG_DENSITY] = planes.reshape(len(centres), -1)
    cells[:, surface_table.LOG_DENSITY] = log_density - np.log(scales).sum(axis=1) - np.log(widths[:3]).sum()
    cells[:, surface_table.RARITY] = np.average(log_density, weights=np.exp(log_density)) - log_density
    cells[:, surface_table.KNOWN] = fit_error < MAX_FIT_ERROR
    cells[surface_table.OFF_THE_GRID, surface_table.KNOWN] = 0
    return {
        "cells": cells.reshape(*CELLS, -1),
        "grid": (np.column_stack([axes[:3], -axes[:3] @ middle - low]) / step[:, None]).astype(np.float32),
        "guess": linear_guess(wires).astype(np.float32),
        "whitening": whitening(middle, np.cov(wires.T)),
        "pairs": pair_lines(wires),
        "left_out": np.array([given - len(wires)]),
    }
