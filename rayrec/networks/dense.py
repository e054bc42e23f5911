"""Runs a trained `MLP`: on a CPU without torch, or on a torch device."""

from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np

from rayrec.core.arrays import Array, Arrays

Layer = tuple[Array, Array]


def layers_of(state: Arrays, prefix: str = "network.layers.") -> list[Layer]:
    """The weight and bias of each layer, from an `MLP`'s stored arrays."""
    depth = sum(name.startswith(prefix) for name in state) // 2
    return [(state[f"{prefix}{k}.weight"], state[f"{prefix}{k}.bias"]) for k in range(depth)]


def fold_scaling(layers: Sequence[Layer], before: Layer, after: Layer) -> list[Layer]:
    """Merges an affine map of the inputs, and one of the outputs, into the first and last layer."""

    def then(first: Layer, second: Layer) -> Layer:
        weight = second[0].astype(np.float64)
        return weight @ first[0], weight @ first[1] + second[1]

    folded = [then(before, layers[0]), *layers[1:]]
    return [*folded[:-1], then(folded[-1], after)]


def dense(layers: Sequence[Layer], device: str | None = None) -> Callable[[Array], Array]:
    """A function from float32 (inputs, events) to (outputs, events). Threads may call it at once.

    `device` is a torch device, or None for the CPU without torch.
    """
    layers = [(weight.astype(np.float32), bias.astype(np.float32)) for weight, bias in layers]
    return _on_torch(layers, device) if device else _on_cpu(layers)


def _on_cpu(layers: Sequence[Layer]) -> Callable[[Array], Array]:
    from rayrec.networks.dense_kernel import forward

    widths = np.array([layers[0][0].shape[1], *(len(bias) for _, bias in layers)])
    packed = np.zeros((len(layers), widths.max(), widths.max() + 1), np.float32)
    for depth, layer in enumerate(layers):
        packed[depth, : widths[depth + 1], : widths[depth] + 1] = np.column_stack(layer)

    def run(inputs: Array) -> Array:
        if len(inputs) != widths[0]:
            raise ValueError(f"the network takes {widths[0]} inputs, not {len(inputs)}")
        outputs = np.empty((widths[-1], inputs.shape[1]), np.float32)
        forward(packed, widths, np.ascontiguousarray(inputs, np.float32), outputs)
        return outputs

    return run


def _on_torch(layers: Sequence[Layer], device: str) -> Callable[[Array], Array]:
    import torch

    from rayrec.networks.mlp import MLP

    module = MLP([layers[0][0].shape[1], *(len(bias) for _, bias in layers)]).requires_grad_(False)
    for parameter, values in zip(module.parameters(), chain(*layers), strict=True):
        parameter.copy_(torch.from_numpy(values))
    module.to(device)
    return lambda inputs: module(torch.from_numpy(inputs).to(device).T).T.contiguous().cpu().numpy()
