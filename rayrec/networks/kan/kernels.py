"""A KAN layer's values and gradients on a CPU, in float32.

Only four of an edge's cubic splines are non-zero at any point, and between the outer knots the SiLU is a spline too.
So these kernels add four rows of weights per input, where a matrix product would add nine. They work on a few inputs
and `LANES` outputs at a time, whose weights stay in the first-level cache. Indices are cast to unsigned where numba
would otherwise test them for being negative. Every array must be C-contiguous, and the number of outputs a multiple
of `LANES`.
"""

from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy import float32

from rayrec.core.arrays import Array
from rayrec.networks.kan.grid import Grid
from rayrec.networks.vector_lanes import LANES, STRIDE, add_product, dot, filled, load, store, zeroed_rows
from rayrec.networks.vector_math import exp, kernel

ROWS = 512
"""Callers pass at most so many events at once, to stay in the second-level cache."""
BLOCK = 5
"""Inputs in work at once."""

_SIGMOID_CUTOFF = -40
"""Below it the sigmoid counts as 0, since `exp` levels off."""

inlined = numba.njit(inline="always")
Polynomials = tuple[tuple[float32, ...], ...]
"""Highest power first. A tuple's length is part of its type, so each degree gets loops of its own, unrolled."""


class Basis(NamedTuple):
    """A `Grid`, as the kernels take it.

    An input's rows in the table are the coefficients of its whole function, and last its base. Span s takes
    degree + 1 rows from s on. A point beyond the knots counts as in the span after the last, and takes only the base.
    """

    values: Polynomials
    slopes: Polynomials
    spans: int
    first_knot: float32
    per_unit: float32
    share_of_base: Array
    """For each row of the table."""


@cache
def basis_of(grid: Grid) -> Basis:
    derivatives = (grid.polynomials * np.arange(grid.degree + 1) * grid.per_unit)[:, 1:]
    values, slopes = (tuple(map(tuple, own[:, ::-1].astype(float32))) for own in (grid.polynomials, derivatives))
    shares = np.append(grid.silu, 1).astype(float32)
    return Basis(values, slopes, grid.spans, float32(grid.first_knot), float32(grid.per_unit), shares)


@inlined
def _fill_window(factors: Array, polynomials: Polynomials, inside: Array, fractions: Array, beyond: Array) -> None:
    """A loop for each row, since LLVM does not vectorise one that writes to many."""
    for k in range(len(polynomials)):
        row, coefficients = factors[k], polynomials[k]
        for j in range(len(row)):
            u, last, value = fractions[j], beyond[j], coefficients[0]
            for power in range(1, len(coefficients)):
                value = value * u + coefficients[power]
            row[j] = value if inside[j] else (last if k == len(polynomials) - 1 else float32(0))


@kernel
def _basis(basis: Basis, x: Array, first: int, spans: Array, values: Array, slopes: Array | None) -> None:
    """For a block of inputs, event by event: the span, the factors of its rows, and perhaps their slopes."""
    scratch, outside = np.zeros((4, len(spans)), float32), float32(basis.spans)
    points, fractions, gates, inside = scratch[0], scratch[1], scratch[2], scratch[3]
    for slot in range(min(BLOCK, x.shape[1] - first)):
        for event in range(len(x)):
            points[np.uintp(event * BLOCK + slot)] = x[event, np.uintp(first + slot)]
    for j in range(len(spans)):
        place = (points[j] - basis.first_knot) * basis.per_unit
        place = place if (place >= 0) & (place < outside) else outside  # NaN too must stay inside the table.
        spans[j], fractions[j], inside[j] = np.int32(place), place - np.floor(place), outside - place
    for j in range(len(spans)):
        gates[j] = float32(1) / (float32(1) + exp(-points[j])) if points[j] > _SIGMOID_CUTOFF else float32(0)
        points[j] *= gates[j]
    _fill_window(values, basis.values, inside, fractions, points)
    if slopes is not None:
        for j in range(len(spans)):
            gates[j] += points[j] * (float32(1) - gates[j])
        _fill_window(slopes, basis.slopes, inside, fractions, gates)


@kernel
def _fill(basis: Basis, table: Array, block: Array, start: int) -> None:
    """Lays out the weights of a block of inputs, for the outputs from `start`."""
    shares, degree, splines = basis.share_of_base, len(basis.values) - 1, block.shape[1] - 2
    for slot in range(len(block)):
        for row in range(len(shares)):
            total = add_product(filled(0), shares[row], load(block, (slot, splines, start)))
            if degree <= row < degree + splines:
                scale = load(block, (slot, splines + 1, start))
                total = add_product(total, scale, load(block, (slot, row - degree, start)))
            store(table, (row * BLOCK + slot, 0), total)


@inlined
def _add_edges(total: Any, table: Array, spans: Array, factors: Array, window: int, event: int, slot: int) -> Any:
    j = np.uintp(event * BLOCK + slot)
    for k in range(window):
        total = add_product(total, factors[k, j], load(table, (0, ((spans[j] + k) * BLOCK + slot) * STRIDE)))
    return total


@kernel
def add_layer(basis: Basis, x: Array, edges: Array, y: Array) -> None:
    """Adds the layer's values to `y`."""
    table, window = zeroed_rows(BLOCK * len(basis.share_of_base)), len(basis.values)
    spans, values = np.empty(len(x) * BLOCK, np.int32), np.empty((window, len(x) * BLOCK), float32)
    for first in range(0, len(edges), BLOCK):
        block = edges[first : first + BLOCK]
        _basis(basis, x, first, spans, values, None)
        if len(block) < BLOCK:
            table[:] = 0  # The loop over slots has a fixed length, so that it is unrolled.
        for tile in range(y.shape[1] // LANES):
            _fill(basis, table, block, tile * LANES)
            for event in range(len(x)):
                total = load(y, (event, tile * LANES))
                for slot in range(BLOCK):
                    total = _add_edges(total, table, spans, values, window, event, slot)
                store(y, (event, tile * LANES), total)


@kernel
def _sort_by_span(spans: Array, order: Array, bounds: Array) -> None:
    """For each input of a block, the events in span s become order[slot, bounds[slot, s] : bounds[slot, s + 1]]."""
    bounds[:] = 0
    for event in range(order.shape[1]):
        for slot in range(BLOCK):
            bounds[slot, np.uintp(spans[event * BLOCK + slot])] += 1
    for slot in range(BLOCK):
        for span in range(bounds.shape[1] - 1):
            bounds[slot, span + 1] += bounds[slot, span]
    for event in range(order.shape[1]):
        for slot in range(BLOCK):
            own = np.uintp(spans[event * BLOCK + slot])
            bounds[slot, own] -= 1
            order[slot, bounds[slot, own]] = event


@inlined
def _add_up_by_row(
    of_table: Array, above: Array, spans: Array, values: Array, order: Array, bounds: Array, slot: int
) -> None:
    """The gradients of one input's rows in the table."""
    degree, beyond = len(values) - 1, bounds.shape[1] - 2
    for row in range(len(of_table)):
        total = filled(0)
        for place in range(bounds[slot, max(row - degree, 0)], bounds[slot, min(row, beyond) + 1]):
            event = order[slot, np.uintp(place)]
            j = np.uintp(event * BLOCK + slot)
            total = add_product(total, values[np.uintp(row - spans[j]), j], load(above, (event, 0)))
        store(of_table, (row, 0), total)


@inlined
def _share_out(
    shares: Array, degree: int, of_table: Array, of_block: Array, block: Array, slot: int, start: int
) -> None:
    """The way back through `_fill`."""
    total, splines = filled(0), block.shape[1] - 2
    for row in range(len(shares)):
        total = add_product(total, shares[row], load(of_table, (row, 0)))
    store(of_block, (slot, splines, start), total)
    total = filled(0)
    for k in range(splines):
        total = add_product(total, load(of_table, (degree + k, 0)), load(block, (slot, k, start)))
    store(of_block, (slot, splines + 1, start), total)
    for k in range(splines):
        scaled = add_product(filled(0), load(of_table, (degree + k, 0)), load(block, (slot, splines + 1, start)))
        store(of_block, (slot, k, start), scaled)


@kernel
def gradients(basis: Basis, x: Array, edges: Array, upstream: Array) -> tuple[Array, Array]:
    """The gradients of `x` and `edges`, given that of the layer's values."""
    of_x, of_edges, shares, window = np.zeros_like(x), np.empty_like(edges), basis.share_of_base, len(basis.values)
    table, of_table = zeroed_rows(BLOCK * len(shares)), zeroed_rows(len(shares))
    above = zeroed_rows(upstream.size // LANES)
    for tile in range(upstream.shape[1] // LANES):
        for event in range(len(x)):
            store(above, (tile * len(x) + event, 0), load(upstream, (event, tile * LANES)))
    spans, values = np.empty(len(x) * BLOCK, np.int32), np.empty((window, len(x) * BLOCK), float32)
    slopes = np.empty_like(values)
    order, bounds = np.empty((BLOCK, len(x)), np.uint32), np.empty((BLOCK, basis.spans + 2), np.uint32)
    for first in range(0, len(edges), BLOCK):
        block, of_block = edges[first : first + BLOCK], of_edges[first : first + BLOCK]
        _basis(basis, x, first, spans, values, slopes)
        _sort_by_span(spans, order, bounds)
        for tile in range(upstream.shape[1] // LANES):
            rows, start = above[tile * len(x) : (tile + 1) * len(x)], tile * LANES
            _fill(basis, table, block, start)
            for event in range(len(x)):
                for slot in range(len(block)):
                    row = _add_edges(filled(0), table, spans, slopes, window, event, slot)
                    of_x[event, np.uintp(first + slot)] += dot(row, load(rows, (event, 0)))
            for slot in range(len(block)):
                _add_up_by_row(of_table, rows, spans, values, order, bounds, slot)
                _share_out(shares, window - 1, of_table, of_block, block, slot, start)
    return of_x, of_edges


@kernel
def activate(y: Array, bias: Array, slope: float) -> None:
    """Adds the bias and applies a leaky ReLU, in place and in one pass. NaN stays NaN."""
    for event in range(len(y)):
        for output in range(len(bias)):
            value = y[event, output] + bias[output]
            y[event, output] = value * float32(slope) if value < 0 else value


@kernel
def activation_gradients(y: Array, slope: float, upstream: Array) -> tuple[Array, Array]:
    """The gradients of the arguments of `activate`, given its result and that result's gradient."""
    inner, of_bias = np.empty_like(y), np.zeros(y.shape[1], float32)
    for event in range(len(y)):
        for output in range(len(of_bias)):
            inner[event, output] = upstream[event, output] * (float32(1) if y[event, output] > 0 else float32(slope))
            of_bias[output] += inner[event, output]
    return inner, of_bias
