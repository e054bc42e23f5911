"""The compiled loops that apply the surface to rows of wires.

A fit has three steps: `cell_of`, `residuals_in` and `solve`. Rows take them a block at a time, each step in a loop of
its own, so that the first and last run on vectors.
"""

import math
from typing import Any, cast

import numpy as np
from numba import njit

from rayrec.core.arrays import Array
from rayrec.core.compiling import F, compiled_with
from rayrec.detectors.dc.geometry import HIGHEST_WIRE, LOWEST_WIRE, WIRES
from rayrec.detectors.dc.methods import surface_table as table
from rayrec.detectors.dc.methods.surface_table import Frame, Row

STUDENT_DOF = np.float32(12)
"""A poor fit of five wires widens the sixth's error as for a Student-t: σ² = variance (dof + chi²) / (dof + 2)."""
GAP, BAD_WIRE = 32, 256
"""A row's faults add up to one number, so that the loops run on vectors. A missing wire adds GAP and its superlayer,
from 0, and a wire outside the chamber adds BAD_WIRE. Six of one kind stay below the next."""
SUPERLAYER_BITS = GAP - 1
BLOCK = 512
ZERO, ONE, TINY, UNKNOWN = np.array([0, 1, 1e-30, np.inf], np.float32)
"""A Python number would turn float32 arithmetic into float64."""

# These loops allocate nothing. Counting references to their arrays would take more time than their arithmetic.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}


def compiled(function: F) -> F:
    return compiled_with(**_OPTIONS)(function)


def inlined(function: F) -> F:
    """For a part of a compiled loop, which Python cannot call."""
    options: dict[str, Any] = _OPTIONS | {"forceinline": True, "no_cpython_wrapper": True}
    return cast(F, njit(**options)(function))


@inlined
def affine(m: Row | Array, w: Row) -> float:
    return m[6] + m[0] * w[0] + m[1] * w[1] + m[2] * w[2] + (m[3] * w[3] + m[4] * w[4] + m[5] * w[5])


@inlined
def cell_of(frame: Frame, w: Row) -> int:
    """Where six wires lie on the grid. A linear guess stands in for one that is 0."""
    guess, grid, (nx, ny, nz) = frame
    w = (
        w[0] + (w[0] == ZERO) * affine(guess[0], w),
        w[1] + (w[1] == ZERO) * affine(guess[1], w),
        w[2] + (w[2] == ZERO) * affine(guess[2], w),
        w[3] + (w[3] == ZERO) * affine(guess[3], w),
        w[4] + (w[4] == ZERO) * affine(guess[4], w),
        w[5] + (w[5] == ZERO) * affine(guess[5], w),
    )
    x, y, z = np.floor(affine(grid[0], w)), np.floor(affine(grid[1], w)), np.floor(affine(grid[2], w))
    inside = (x >= ZERO) & (x < nx) & (y >= ZERO) & (y < ny) & (z >= ZERO) & (z < nz)
    return int(np.int32((x * ny + y) * nz + z if inside else np.float32(table.OFF_THE_GRID)))


@inlined
def residuals_in(cell: Array, w: Row, k: int) -> Row:
    """The three residuals of wires `w` from a cell's plane, in σ, and their slopes in wire k, in σ per wire."""
    first, second, third, at = cell, cell[7:], cell[14:], np.uint64(k)
    return affine(first, w), affine(second, w), affine(third, w), first[at], second[at], third[at]


@inlined
def solve(a: float, b: float, c: float, da: float, db: float, dc: float) -> tuple[float, float, float]:
    """The wire x that minimises chi² = |r + x d|², its variance in wires², and that chi².

    r = (a, b, c) and d = (da, db, dc) are `residuals_in` with that wire at 0. x = −r·d / d², with variance 1 / d².
    """
    variance = ONE / (TINY + da * da + db * db + dc * dc)
    wire = -(a * da + b * db + c * dc) * variance
    a, b, c = a + wire * da, b + wire * db, c + wire * dc
    return wire, variance, a * a + b * b + c * c


@inlined
def row_of(block: Array, i: int) -> Row:
    a, b, c = block[i], block[i + BLOCK], block[i + 2 * BLOCK]
    return a, b, c, block[i + 3 * BLOCK], block[i + 4 * BLOCK], block[i + 5 * BLOCK]


def completing_space() -> tuple[Array, Array, Array]:
    """The `space` of `complete_rows`."""
    return np.empty(6 * BLOCK, np.float32), np.empty((2, BLOCK), np.int32), np.zeros(8 * BLOCK, np.float32)


@compiled
def complete_rows(
    cells: Array,
    frame: Frame,
    sigma_scale: Array,
    space: tuple[Array, Array, Array],
    wires: Array,
    missing: Array,
    sigma: Array,
    status: Array,
    chi2: Array,
) -> None:
    """Fills in `wires`, of shape (6, rows), in place, and the four arrays after it. An unknown value becomes NaN."""
    block, numbers, fit = space
    faults, places = numbers[0], numbers[1]
    for start in range(0, wires.shape[1], BLOCK):
        n = min(BLOCK, wires.shape[1] - start)
        for i in range(n):
            faults[i] = 0
        for j in range(6):
            given, kept = wires[j, start:], block[j * BLOCK :]
            for i in range(n):
                empty = (given[i] == ZERO) | (given[i] != given[i])  # As a function, it would not run on vectors.
                sound = (given[i] >= np.float32(LOWEST_WIRE)) & (given[i] <= np.float32(HIGHEST_WIRE))
                kept[i] = ZERO if empty else given[i]
                faults[i] += np.int32(GAP + j if empty else 0 if sound else BAD_WIRE)
        for i in range(n):
            places[i] = cell_of(frame, row_of(block, i))

        rarity, scale = fit[6 * BLOCK :], fit[7 * BLOCK :]
        for i in range(n):
            if faults[i]:
                cell, k = cells[np.uint64(places[i])], min(faults[i] & SUPERLAYER_BITS, 5)
                residuals = residuals_in(cell, row_of(block, i), k)
                rarity[i], scale[i] = cell[table.RARITY] if cell[table.KNOWN] else UNKNOWN, sigma_scale[np.uint64(k)]
                fit[i], fit[i + BLOCK], fit[i + 2 * BLOCK] = residuals[:3]
                fit[i + 3 * BLOCK], fit[i + 4 * BLOCK], fit[i + 5 * BLOCK] = residuals[3:]

        filled, errors, misfits = block, sigma[start:], chi2[start:]
        for i in range(n):
            wire, variance, misfit = solve(*row_of(fit, i))
            errors[i] = scale[i] * math.sqrt(variance * (STUDENT_DOF + misfit) * np.float32(1 / (STUDENT_DOF + 2)))
            filled[i], misfits[i] = wire, misfit if rarity[i] < UNKNOWN else UNKNOWN
        _assign_status(faults[:n], rarity, filled, misfits, missing[start:], status[start:])
        for j in range(6):
            given = wires[j, start:]
            for i in range(n):
                given[i] = filled[i] if (given[i] == ZERO) | (given[i] != given[i]) else given[i]


@inlined
def _assign_status(faults: Array, rarity: Array, filled: Array, chi2: Array, missing: Array, status: Array) -> None:
    for i in range(len(faults)):
        one_gap = (faults[i] & ~SUPERLAYER_BITS) == GAP
        answered = one_gap & (chi2[i] <= table.NO_TRACK_CHI2)
        verdict = table.POOR_FIT if (chi2[i] > table.POOR_CHI2) | (rarity[i] > table.POOR_RARITY) else table.OK
        verdict = table.OUTSIDE_CHAMBER if (filled[i] < 1) | (filled[i] > WIRES) else verdict
        fault = table.WIRE_OUT_OF_RANGE if faults[i] >= BAD_WIRE else table.TOO_MANY_MISSING if faults[i] else table.OK
        status[i] = verdict if answered else table.NO_TRACK if one_gap else fault
        missing[i] = (faults[i] & SUPERLAYER_BITS) + 1 if answered else 0
        filled[i] = filled[i] if answered else np.float32(np.nan)
        chi2[i] = chi2[i] if one_gap else np.float32(np.nan)
