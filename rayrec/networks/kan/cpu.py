"""The layers of `ResidualNetwork` and `MLP` on float32 arrays, without torch.

Each function gives its value and a way back: from the gradient of that value to those of its array arguments.
`network` is one such function, since torch's cost per operation would slow a small batch by a fifth.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial

import numpy as np

from rayrec.core.arrays import Array
from rayrec.networks.kan import kernels
from rayrec.networks.kan.grid import Grid
from rayrec.networks.kan.shape import LEAK
from rayrec.networks.vector_lanes import LANES

Back = Callable[[Array], list[Array]]
Layer = Callable[..., tuple[Array, Back]]


@cache
def _warm_up() -> None:
    # OpenBLAS prefetches past the part of its buffer that small products use. While those pages are untouched, that
    # makes it three times slower in a virtual machine. One large product touches them.
    np.matmul(*np.ones((2, 512, 512), np.float32))


def dense(x: Array, weight: Array, bias: Array, slope: float) -> tuple[Array, Back]:
    """A linear layer and a leaky ReLU. Its slope is 0 for a plain ReLU and 1 for none."""
    _warm_up()
    y = x @ weight.T
    kernels.activate(y, bias, slope)

    def back(upstream: Array) -> list[Array]:
        inner, of_bias = kernels.activation_gradients(y, slope, upstream)
        return [inner @ weight, inner.T @ x, of_bias]

    return y, back


def _padded(array: Array) -> Array:
    """The kernels take whole lanes of outputs."""
    spare = -array.shape[-1] % LANES
    return np.concatenate([array, np.zeros((*array.shape[:-1], spare), np.float32)], axis=-1) if spare else array


def kan(grid: Grid, x: Array, edges: Array, onto: Array | None = None) -> tuple[Array, Back]:
    """A KAN layer, whose value is added to a copy of `onto`."""
    if edges.shape[:2] != (x.shape[1], grid.splines + 2):  # The kernels check no bounds.
        raise ValueError(f"weights of the shape {edges.shape} do not suit {x.shape[1]} inputs and {grid}")
    outputs, edges, basis = edges.shape[2], _padded(edges), kernels.basis_of(grid)
    y = np.zeros((len(x), edges.shape[2]), np.float32) if onto is None else _padded(onto.copy())
    kernels.add_layer(basis, x, edges, y)

    def back(upstream: Array) -> list[Array]:
        of_x, of_edges = kernels.gradients(basis, x, edges, _padded(upstream))
        return [of_x, of_edges[..., :outputs]]

    return np.ascontiguousarray(y[:, :outputs]), back


def block(grid: Grid, x: Array, first: Array, second: Array, weight: Array, bias: Array) -> tuple[Array, Back]:
    shortcut, back_shortcut = dense(x, weight, bias, 0.0)
    hidden, back_first = kan(grid, x, first)
    y, back_second = kan(grid, hidden, second, shortcut)

    def back(upstream: Array) -> list[Array]:
        of_hidden, of_second = back_second(upstream)
        of_x, of_first = back_first(of_hidden)
        also_of_x, *of_shortcut = back_shortcut(upstream)
        return [of_x + also_of_x, of_first, of_second, *of_shortcut]

    return y, back


def _in_turn(x: Array, layers: list[tuple[Layer, Sequence[Array]]]) -> tuple[Array, Back]:
    """Each layer comes with its parameters."""
    ways_back = []
    for layer, parameters in layers:
        x, way_back = layer(x, *parameters)
        ways_back.append(way_back)

    def back(upstream: Array) -> list[Array]:
        gradients = [upstream]
        for way_back in reversed(ways_back):
            gradients[:1] = way_back(gradients[0])
        return gradients

    return x, back


def mlp(x: Array, *parameters: Array, slope: float = 0.0) -> tuple[Array, Back]:
    """Dense layers, from the weight and bias of each. The last is linear."""
    *hidden, last = zip(parameters[::2], parameters[1::2], strict=True)
    return _in_turn(x, [*((partial(dense, slope=slope), own) for own in hidden), (partial(dense, slope=1.0), last)])


def network(grid: Grid, blocks: int, x: Array, *parameters: Array) -> tuple[Array, Back]:
    """A KAN, from the parameters of `ResidualNetwork` in their order."""
    body = [(partial(block, grid), parameters[4 * k : 4 * k + 4]) for k in range(blocks)]
    return _in_turn(x, [*body, (partial(mlp, slope=LEAK), parameters[4 * blocks :])])
