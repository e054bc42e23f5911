"""A small ReLU network on a CPU. A tile of events goes through every layer while it is in the first-level cache."""

from numpy import uintp

from rayrec.core.arrays import Array
from rayrec.core.compiling import compiled_with
from rayrec.networks.vector_lanes import LANES, STRIDE, add_product, filled, load, relu, store, zeroed_rows


@compiled_with()
def forward(weights: Array, widths: Array, inputs: Array, outputs: Array) -> None:
    """`weights[layer, output]` holds a weight per input, then the bias. Arrays of events have one per column."""
    # Unsigned indices spare numba its test for negative ones, and indexing spares it the upkeep of views.
    most = widths.max()
    rows = zeroed_rows(2 * most).reshape(-1)
    for start in range(0, inputs.shape[1], LANES):
        count = min(LANES, inputs.shape[1] - start)
        below, above = 0, most * STRIDE
        for row in range(widths[0]):
            for event in range(count):
                rows[uintp(row * STRIDE + event)] = inputs[uintp(row), uintp(start + event)]
        for layer in range(len(weights)):
            sources = widths[layer]
            for row in range(widths[layer + 1]):
                total = filled(weights[uintp(layer), uintp(row), uintp(sources)])
                for source in range(sources):
                    weight = weights[uintp(layer), uintp(row), uintp(source)]
                    total = add_product(total, weight, load(rows, (below + source * STRIDE,)))
                store(rows, (above + row * STRIDE,), relu(total) if layer < len(weights) - 1 else total)
            below, above = above, below
        for row in range(widths[-1]):
            for event in range(count):
                outputs[uintp(row), uintp(start + event)] = rows[uintp(below + row * STRIDE + event)]
