"""A plain ReLU autoencoder that starts from given weights, and takes steps of a fitting size in each layer."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rayrec.core.arrays import Array
from rayrec.networks.mlp import MLP


class Correction(nn.Module):
    """A dense layer, learned as a change to its first weights.

    The change acts on standardised inputs and is scaled by `step` per output, so that one learning rate suits layers
    whose values differ a thousandfold.
    """

    weight: Tensor
    bias: Tensor
    centre: Tensor
    spread: Tensor
    step: Tensor

    def __init__(self, weight: Array, bias: Array, centre: Array, spread: Array, step: Array) -> None:
        super().__init__()
        for name, value in {"weight": weight, "bias": bias, "centre": centre, "spread": spread, "step": step}.items():
            self.register_buffer(name, torch.tensor(value, dtype=torch.float32))
        self.weight_change = nn.Parameter(torch.zeros(weight.shape))
        self.bias_change = nn.Parameter(torch.zeros(bias.shape))

    def plain(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of the dense layer that this is."""
        change = self.weight_change * (self.step[:, None] / self.spread)
        return self.weight + change, self.bias + self.step * self.bias_change - change @ self.centre

    def forward(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, *self.plain())


class Autoencoder(MLP):
    """An `MLP` whose layers are `Correction`s. Each entry of `layers` holds the arguments of one."""

    def __init__(self, layers: Sequence[dict[str, Array]]) -> None:
        super().__init__(widths=())
        self.corrections = [Correction(**layer) for layer in layers]
        self.layers.extend(self.corrections)

    @torch.no_grad()
    def plain(self) -> list[tuple[Array, Array]]:
        return [(weight.numpy(), bias.numpy()) for weight, bias in (layer.plain() for layer in self.corrections)]
