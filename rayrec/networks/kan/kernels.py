"""A KAN layer's values and gradients on a CPU, in float32.

Only four of an edge's splines are non-zero at any point, and between the outer knots the SiLU is a spline too.
So these kernels add four rows of weights per input, where a matrix product would add nine. They work on a few inputs
and `LANES` outputs at a time, whose weights stay in the first-level cache. Indices are cast to unsigned where numba
would otherwise test them for being negative. Every array must be C-contiguous, and the number of outputs a multiple
of `LANES`.
"""

from typing import Any

import numba
import numpy as np
from numpy import float32

from rayrec.core.arrays import Array
from rayrec.networks.kan import grid
from rayrec.networks.kan.grid import BASE, DEGREE, SCALE, SPANS, SPLINES, WINDOW
from rayrec.networks.vector_lanes import LANES, add_product, dot, filled, load, store, zeroed_rows
from rayrec.networks.vector_math import exp, kernel

ROWS = 512
"""Callers pass at most so many events at once, to stay in the second-level cache."""
BLOCK = 5
"""Inputs in work at once."""

# An input's rows in the table are the coefficients of its whole function, and last its base. Span s takes the four rows
# from s on. A point beyond the knots counts as in span SPANS, and takes only the last.
TABLE_ROWS = SPANS + WINDOW
_SHARE_OF_BASE = np.append(grid.SILU, 1).astype(float32)
_VALUES = grid.CUBICS.astype(float32)
_SLOPES = np.roll(grid.CUBICS * np.arange(WINDOW) * grid.PER_UNIT, -1, axis=1).astype(float32)
_SIGMOID_CUTOFF = -40
"""Below it the sigmoid counts as 0, since `exp` levels off."""

inlined = numba.njit(inline="always")


@inlined
def _fill_window(factors: Array, cubics: Array, spans: Array, fractions: Array, beyond: Array) -> None:
    """A loop for each row, since LLVM does not vectorise one that writes to many."""
    for k in range(WINDOW):
        row = factors[k]
        for j in range(len(spans)):
            u, last = fractions[j], beyond[j]
            cubic = cubics[k, 0] + u * (cubics[k, 1] + u * (cubics[k, 2] + u * cubics[k, 3]))
            row[j] = cubic if spans[j] < SPANS else (last if k == DEGREE else float32(0))


@kernel
def _basis(x: Array, first: int, spans: Array, values: Array, slopes: Array | None) -> None:
    """For a block of inputs, event by event: the span, the factors of its rows, and perhaps their slopes."""
    scratch = np.zeros((3, len(spans)), float32)
    points, fractions, gates = scratch[0], scratch[1], scratch[2]
    for slot in range(min(BLOCK, x.shape[1] - first)):
        for event in range(len(x)):
            points[np.uintp(event * BLOCK + slot)] = x[event, np.uintp(first + slot)]
    for j in range(len(spans)):
        place = (points[j] - float32(grid.FIRST_KNOT)) * float32(grid.PER_UNIT)
        place = place if (place >= 0) & (place < SPANS) else float32(SPANS)  # NaN too must stay inside the table.
        spans[j], fractions[j] = np.int32(place), place - np.floor(place)
    for j in range(len(spans)):
        gates[j] = float32(1) / (float32(1) + exp(-points[j])) if points[j] > _SIGMOID_CUTOFF else float32(0)
        points[j] *= gates[j]
    _fill_window(values, _VALUES, spans, fractions, points)
    if slopes is not None:
        for j in range(len(spans)):
            gates[j] += points[j] * (float32(1) - gates[j])
        _fill_window(slopes, _SLOPES, spans, fractions, gates)


@kernel
def _fill(table: Array, block: Array, start: int) -> None:
    """Lays out the weights of a block of inputs, for the outputs from `start`."""
    for slot in range(len(block)):
        for row in range(TABLE_ROWS):
            total = add_product(filled(0), _SHARE_OF_BASE[row], load(block, (slot, BASE, start)))
            if DEGREE <= row < DEGREE + SPLINES:
                total = add_product(total, load(block, (slot, SCALE, start)), load(block, (slot, row - DEGREE, start)))
            store(table, (slot * TABLE_ROWS + row, 0), total)


@inlined
def _add_edges(total: Any, table: Array, spans: Array, factors: Array, event: int, slot: int) -> Any:
    j = np.uintp(event * BLOCK + slot)
    for k in range(WINDOW):
        total = add_product(total, factors[k, j], load(table, (slot * TABLE_ROWS + spans[j] + k, 0)))
    return total


@kernel
def add_layer(x: Array, edges: Array, y: Array) -> None:
    """Adds the layer's values to `y`."""
    table = zeroed_rows(BLOCK * TABLE_ROWS)
    spans, values = np.empty(len(x) * BLOCK, np.int32), np.empty((WINDOW, len(x) * BLOCK), float32)
    for first in range(0, len(edges), BLOCK):
        block = edges[first : first + BLOCK]
        _basis(x, first, spans, values, None)
        if len(block) < BLOCK:
            table[:] = 0  # The loop over slots has a fixed length, so that it is unrolled.
        for tile in range(y.shape[1] // LANES):
            _fill(table, block, tile * LANES)
            for event in range(len(x)):
                total = load(y, (event, tile * LANES))
                for slot in range(BLOCK):
                    total = _add_edges(total, table, spans, values, event, slot)
                store(y, (event, tile * LANES), total)


@kernel
def _sort_by_span(spans: Array, order: Array, bounds: Array) -> None:
    """For each input of a block, the events in span s become order[slot, bounds[slot, s] : bounds[slot, s + 1]]."""
    bounds[:] = 0
    for event in range(order.shape[1]):
        for slot in range(BLOCK):
            bounds[slot, np.uintp(spans[event * BLOCK + slot])] += 1
    for slot in range(BLOCK):
        for span in range(SPANS + 1):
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
    for row in range(TABLE_ROWS):
        total = filled(0)
        for place in range(bounds[slot, max(row - DEGREE, 0)], bounds[slot, min(row, SPANS) + 1]):
            event = order[slot, np.uintp(place)]
            j = np.uintp(event * BLOCK + slot)
            total = add_product(total, values[np.uintp(row - spans[j]), j], load(above, (event, 0)))
        store(of_table, (row, 0), total)


@inlined
def _share_out(of_table: Array, of_block: Array, block: Array, slot: int, start: int) -> None:
    """The way back through `_fill`."""
    total = filled(0)
    for row in range(TABLE_ROWS):
        total = add_product(total, _SHARE_OF_BASE[row], load(of_table, (row, 0)))
    store(of_block, (slot, BASE, start), total)
    total = filled(0)
    for k in range(SPLINES):
        total = add_product(total, load(of_table, (DEGREE + k, 0)), load(block, (slot, k, start)))
    store(of_block, (slot, SCALE, start), total)
    for k in range(SPLINES):
        scaled = add_product(filled(0), load(of_table, (DEGREE + k, 0)), load(block, (slot, SCALE, start)))
        store(of_block, (slot, k, start), scaled)


@kernel
def gradients(x: Array, edges: Array, upstream: Array) -> tuple[Array, Array]:
    """The gradients of the first two arguments, given that of the layer's values."""
    of_x, of_edges = np.zeros_like(x), np.empty_like(edges)
    table, of_table = zeroed_rows(BLOCK * TABLE_ROWS), zeroed_rows(TABLE_ROWS)
    above = zeroed_rows(upstream.size // LANES)
    for tile in range(upstream.shape[1] // LANES):
        for event in range(len(x)):
            store(above, (tile * len(x) + event, 0), load(upstream, (event, tile * LANES)))
    spans, values = np.empty(len(x) * BLOCK, np.int32), np.empty((WINDOW, len(x) * BLOCK), float32)
    slopes = np.empty_like(values)
    order, bounds = np.empty((BLOCK, len(x)), np.uint32), np.empty((BLOCK, SPANS + 2), np.uint32)
    for first in range(0, len(edges), BLOCK):
        block, of_block = edges[first : first + BLOCK], of_edges[first : first + BLOCK]
        _basis(x, first, spans, values, slopes)
        _sort_by_span(spans, order, bounds)
        for tile in range(upstream.shape[1] // LANES):
            rows, start = above[tile * len(x) : (tile + 1) * len(x)], tile * LANES
            _fill(table, block, start)
            for event in range(len(x)):
                for slot in range(len(block)):
                    row = _add_edges(filled(0), table, spans, slopes, event, slot)
                    of_x[event, np.uintp(first + slot)] += dot(row, load(rows, (event, 0)))
            for slot in range(len(block)):
                _add_up_by_row(of_table, rows, spans, values, order, bounds, slot)
                _share_out(of_table, of_block, block, slot, start)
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
