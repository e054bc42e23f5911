"""The layers of `ResidualNetwork` on float32 arrays, without torch.

Each function gives its value and a way back: from the gradient of that value to those of its array arguments.
`network` is one such function, since torch's cost per operation would slow a small batch by a fifth.
"""

from collections.abc import Callable
from functools import cache

import numpy as np

from rayrec.core.arrays import Array
from rayrec.networks.kan import kernels

Back = Callable[[Array], list[Array]]
Layer = Callable[..., tuple[Array, Back]]
LEAK = 0.01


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


def kan(x: Array, edges: Array, onto: Array | None = None) -> tuple[Array, Back]:
    """A KAN layer, whose value is added to a copy of `onto`."""
    y = np.zeros((len(x), edges.shape[2]), np.float32) if onto is None else onto.copy()
    kernels.add_layer(x, edges, y)
    return y, lambda upstream: list(kernels.gradients(x, edges, upstream))


def block(x: Array, first: Array, second: Array, weight: Array, bias: Array) -> tuple[Array, Back]:
    shortcut, back_shortcut = dense(x, weight, bias, 0.0)
    hidden, back_first = kan(x, first)
    y, back_second = kan(hidden, second, shortcut)

    def back(upstream: Array) -> list[Array]:
        of_hidden, of_second = back_second(upstream)
        of_x, of_first = back_first(of_hidden)
        also_of_x, *of_shortcut = back_shortcut(upstream)
        return [of_x + also_of_x, of_first, of_second, *of_shortcut]

    return y, back


def network(x: Array, *parameters: Array) -> tuple[Array, Back]:
    """PSD-KAN, from the parameters of `ResidualNetwork` in their order."""
    ways_back = []
    for start in (0, 4):
        x, way_back = block(x, *parameters[start : start + 4])
        ways_back.append(way_back)
    for start, slope in zip(range(8, 16, 2), (LEAK, LEAK, LEAK, 1.0), strict=True):
        x, way_back = dense(x, parameters[start], parameters[start + 1], slope)
        ways_back.append(way_back)

    def back(upstream: Array) -> list[Array]:
        gradients = [upstream]
        for way_back in reversed(ways_back):
            gradients[:1] = way_back(gradients[0])
        return gradients

    return x, back
