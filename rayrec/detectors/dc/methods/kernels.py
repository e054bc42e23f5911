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
from rayrec.detectors.dc.geometry import HIGHEST_WIRE, LOWEST_WIRE, STRAIGHT_OFFSET, STRAIGHT_SLOPE, WIRES
from rayrec.detectors.dc.methods.surface_table import (
    HOPELESS_CHI2,
    KNOWN,
    NO_TRACK,
    OFF_THE_GRID,
    OK,
    OUTSIDE_CHAMBER,
    POOR_CHI2,
    POOR_FIT,
    RARE,
    RARITY,
    TOO_MANY_MISSING,
    WIRE_BINS,
    WIRE_OUT_OF_RANGE,
    WIRES_PER_BIN,
    Frame,
    Row,
)

SIGMA_TAILS = np.float32(12)
"""The fewer, the more that a poor fit of five wires widens the error of the sixth."""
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
def _affine(m: Row | Array, w: Row) -> float:
    return m[6] + m[0] * w[0] + m[1] * w[1] + m[2] * w[2] + (m[3] * w[3] + m[4] * w[4] + m[5] * w[5])


@inlined
def cell_of(frame: Frame, w: Row) -> int:
    """Where six wires lie on the grid. A linear guess stands in for one that is 0."""
    guess, grid, (nx, ny, nz) = frame
    w = (
        w[0] + (w[0] == ZERO) * _affine(guess[0], w),
        w[1] + (w[1] == ZERO) * _affine(guess[1], w),
        w[2] + (w[2] == ZERO) * _affine(guess[2], w),
        w[3] + (w[3] == ZERO) * _affine(guess[3], w),
        w[4] + (w[4] == ZERO) * _affine(guess[4], w),
        w[5] + (w[5] == ZERO) * _affine(guess[5], w),
    )
    x, y, z = np.floor(_affine(grid[0], w)), np.floor(_affine(grid[1], w)), np.floor(_affine(grid[2], w))
    inside = (x >= ZERO) & (x < nx) & (y >= ZERO) & (y < ny) & (z >= ZERO) & (z < nz)
    return int(np.int32((x * ny + y) * nz + z if inside else np.float32(OFF_THE_GRID)))


@inlined
def residuals_in(cell: Array, w: Row, k: int) -> Row:
    """Three residuals, and their slopes in wire k."""
    first, second, third, at = cell, cell[7:], cell[14:], np.uint64(k)
    return _affine(first, w), _affine(second, w), _affine(third, w), first[at], second[at], third[at]


@inlined
def solve(a: float, b: float, c: float, da: float, db: float, dc: float) -> tuple[float, float, float]:
    """The wire that makes the residuals least, its variance, and the chi² that is left."""
    variance = ONE / (TINY + da * da + db * db + dc * dc)
    wire = -(a * da + b * db + c * dc) * variance
    a, b, c = a + wire * da, b + wire * db, c + wire * dc
    return wire, variance, a * a + b * b + c * c


@inlined
def _row(block: Array, i: int) -> Row:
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
    gaps, places = numbers[0], numbers[1]
    for start in range(0, wires.shape[1], BLOCK):
        n = min(BLOCK, wires.shape[1] - start)
        # A gap adds 32 and its superlayer, and a wire outside the chamber adds 256.
        for i in range(n):
            gaps[i] = 0
        for j in range(6):
            given, kept = wires[j, start:], block[j * BLOCK :]
            for i in range(n):
                empty = (given[i] == ZERO) | (given[i] != given[i])
                sound = (given[i] >= np.float32(LOWEST_WIRE)) & (given[i] <= np.float32(HIGHEST_WIRE))
                kept[i] = ZERO if empty else given[i]
                gaps[i] += np.int32(32 + j if empty else 0 if sound else 256)
        for i in range(n):
            places[i] = cell_of(frame, _row(block, i))

        rarity, scale = fit[6 * BLOCK :], fit[7 * BLOCK :]
        for i in range(n):
            if gaps[i]:
                cell, k = cells[np.uint64(places[i])], min(gaps[i] & 31, 5)
                residuals = residuals_in(cell, _row(block, i), k)
                rarity[i], scale[i] = cell[RARITY] if cell[KNOWN] else UNKNOWN, sigma_scale[np.uint64(k)]
                fit[i], fit[i + BLOCK], fit[i + 2 * BLOCK] = residuals[:3]
                fit[i + 3 * BLOCK], fit[i + 4 * BLOCK], fit[i + 5 * BLOCK] = residuals[3:]

        filled, errors, misfits = block, sigma[start:], chi2[start:]
        for i in range(n):
            wire, variance, misfit = solve(*_row(fit, i))
            errors[i] = scale[i] * math.sqrt(variance * (SIGMA_TAILS + misfit) * np.float32(1 / (SIGMA_TAILS + 2)))
            filled[i], misfits[i] = wire, misfit if rarity[i] < UNKNOWN else UNKNOWN
        _judge(n, gaps, rarity, filled, misfits, missing[start:], status[start:])
        for j in range(6):
            given = wires[j, start:]
            for i in range(n):
                given[i] = filled[i] if (given[i] == ZERO) | (given[i] != given[i]) else given[i]


@inlined
def _judge(n: int, gaps: Array, rarity: Array, filled: Array, chi2: Array, missing: Array, status: Array) -> None:
    for i in range(n):
        one_gap = gaps[i] >> 5 == 1
        answered = one_gap & (chi2[i] <= HOPELESS_CHI2)
        verdict = POOR_FIT if (chi2[i] > POOR_CHI2) | (rarity[i] > RARE) else OK
        verdict = OUTSIDE_CHAMBER if (filled[i] < 1) | (filled[i] > WIRES) else verdict
        unanswered = WIRE_OUT_OF_RANGE if gaps[i] >= 256 else TOO_MANY_MISSING if gaps[i] else OK
        status[i] = verdict if answered else NO_TRACK if one_gap else unanswered
        missing[i] = (gaps[i] & 31) + 1 if answered else 0
        filled[i] = filled[i] if answered else np.float32(np.nan)
        chi2[i] = chi2[i] if one_gap else np.float32(np.nan)


@compiled
def count_tracks(
    wires: Array, missing: Array, status: Array, sector: Array, places: Array, counts: Array, bend_bins: int
) -> None:
    """Adds good tracks to `counts`: a bin for the other tracks, then the bend's, then the maps'.

    The maps are by sector, superlayer, wire and whether it was inferred. `places` is working space for a block.
    """
    for start in range(0, wires.shape[1], BLOCK):
        n = min(BLOCK, wires.shape[1] - start)
        lacks, verdict, side = missing[start:], status[start:], sector[start:]
        for j in range(7):
            if j < 6:
                given = wires[j, start:]
                for i in range(n):
                    wire = np.int32((given[i] - np.float32(0.5)) * np.float32(1 / WIRES_PER_BIN))
                    place = 1 + bend_bins + ((side[i] * 6 + j) * WIRE_BINS + wire) * 2 + (lacks[i] == j + 1)
                    places[i] = place if verdict[i] == OK else 0
            else:
                w1, w2, w5, w6 = wires[0, start:], wires[1, start:], wires[4, start:], wires[5, start:]
                for i in range(n):
                    bend = (w5[i] + w6[i] - STRAIGHT_SLOPE * (w1[i] + w2[i])) / 2 - STRAIGHT_OFFSET
                    place = 1 + min(max(int(np.int32(bend / WIRES_PER_BIN + bend_bins / 2)), 0), bend_bins - 1)
                    places[i] = place if verdict[i] == OK else 0
            for i in range(n):
                counts[places[i]] += 1
