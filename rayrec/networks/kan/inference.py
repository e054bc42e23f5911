"""Runs a trained `ResidualNetwork`. On a CPU it needs no torch."""

from collections.abc import Callable

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.networks.kan import cpu
from rayrec.networks.kan.grid import BASE, SCALE
from rayrec.networks.kan.kernels import ROWS, activate
from rayrec.networks.kan.shape import LEAK, Shape

Predictor = Callable[[Array], Array]
DEVICE_ROWS = 32_768


def predictor(state: Arrays, device: str = "cpu") -> Predictor:
    """From scaled inputs (n, inputs) to float32 values (n,), given the `network.*` arrays. Threads may share it."""
    inputs = state["network.blocks.0.shortcut.weight"].shape[1]
    shape = Shape.from_state(state)
    if device == "cpu":
        network, rows = _on_cpu(state, shape), ROWS
    else:
        network, rows = _on_torch(state, inputs, shape, device), DEVICE_ROWS

    def predict(x: Array) -> Array:
        if x.ndim != 2 or x.shape[1] != inputs:
            raise ValueError(f"the network takes rows of {inputs} inputs, not the shape {x.shape}")
        y = np.empty(len(x), np.float32)
        with np.errstate(invalid="ignore", over="ignore"):
            for start in range(0, len(x), rows):
                y[start : start + rows] = network(_own(x[start : start + rows]))
        return y

    return predict


def _own(array: Array) -> Array:
    """The one array type that the kernels are compiled for."""
    return np.array(array, np.float32, order="C")


def _on_torch(state: Arrays, inputs: int, shape: Shape, device: str) -> Predictor:
    import torch

    from rayrec.networks.kan.network import ResidualNetwork
    from rayrec.networks.training import load_weights

    network = ResidualNetwork(inputs, shape).requires_grad_(False)
    load_weights(network, state)
    network.to(device)
    return lambda x: network(torch.from_numpy(x).to(device)).cpu().numpy()


def _on_cpu(state: Arrays, shape: Shape) -> Predictor:
    weights = {
        name.removeprefix("network."): _own(value) for name, value in state.items() if name.startswith("network.")
    }
    grid, (*blocks, last) = shape.grid, (f"blocks.{k}" for k in range(len(shape.widths) // 2))
    # Nothing but a sum lies between the last block and the head. So the head's first matrix is folded into that
    # block's last layer, which in PSD-KAN halves its width.
    mix, bias = weights["head.0.weight"], weights["head.0.bias"]
    if grid:
        edges = weights[f"{last}.second.edges"].astype(np.float64)
        edges[:, :BASE] *= edges[:, SCALE, None]
        weights[f"{last}.second.edges"] = _own(edges @ mix.T)
        weights[f"{last}.second.edges"][:, SCALE] = 1
    else:
        for name in (f"{last}.second.weight", f"{last}.second.bias"):
            weights[name] = _own(mix.astype(np.float64) @ weights[name])

    def dense(x: Array, layer: str, slope: float) -> Array:
        return cpu.dense(x, weights[f"{layer}.weight"], weights[f"{layer}.bias"], slope)[0]

    def add_branch(x: Array, block: str, shortcut: Array) -> Array:
        if grid:
            hidden = cpu.kan(grid, x, weights[f"{block}.first.edges"])[0]
            return cpu.kan(grid, hidden, weights[f"{block}.second.edges"], shortcut)[0]
        shortcut += dense(dense(x, f"{block}.first", 0.0), f"{block}.second", 1.0)
        return shortcut

    def network(x: Array) -> Array:
        for block in blocks:
            x = add_branch(x, block, dense(x, f"{block}.shortcut", 0.0))
        x = add_branch(x, last, dense(x, f"{last}.shortcut", 0.0) @ mix.T)
        activate(x, bias, LEAK)
        for depth in range(1, len(shape.head)):
            x = dense(x, f"head.{depth}", LEAK)
        return dense(x, f"head.{len(shape.head)}", 1.0)[:, 0]

    return network
