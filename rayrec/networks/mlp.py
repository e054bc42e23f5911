"""A plain ReLU network, for training. `rayrec.networks.dense` runs it without torch."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn


class MLP(nn.Module):
    """Linear layers between the given widths, with a ReLU after all but the last."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))

    def forward(self, values: Tensor) -> Tensor:
        for depth, layer in enumerate(self.layers):
            values = layer(values.relu() if depth else values)
        return values
