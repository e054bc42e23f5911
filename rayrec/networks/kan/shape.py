"""The size of a `ResidualNetwork`."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Self

import numpy as np

from rayrec.core.arrays import Arrays
from rayrec.networks.kan.grid import Grid

LEAK = 0.01
"""The slope of the head's leaky ReLUs below zero."""


@dataclass(frozen=True)
class Shape:
    """By default PSD-KAN's."""

    widths: tuple[int, ...] = (100, 200, 100, 200)
    """Of the layers in the residual blocks, two to a block."""
    head: tuple[int, ...] = (100, 100, 50)
    """Of the dense layers between the last block and the one output."""
    grid: Grid | None = field(default_factory=Grid)
    """None makes it the MLP."""

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        """Of a trained network."""
        blocks = range(sum(name.endswith(".shortcut.bias") for name in state))
        layers = [f"network.blocks.{block}.{layer}" for block in blocks for layer in ("first", "second")]
        depth = sum(name.startswith("network.head.") for name in state) // 2
        head = tuple(len(state[f"network.head.{k}.bias"]) for k in range(depth - 1))
        if f"{layers[0]}.edges" not in state:
            return cls(tuple(len(state[f"{layer}.bias"]) for layer in layers), head, None)
        widths = tuple(state[f"{layer}.edges"].shape[2] for layer in layers)
        return cls(widths, head, Grid(*map(int, state.get("grid", ()))))

    @property
    def state(self) -> Arrays:
        """What the weights do not tell."""
        return {"grid": np.array([self.grid.intervals, self.grid.degree])} if self.grid and self.grid != Grid() else {}

    def blocks(self, inputs: int) -> list[tuple[int, int, int]]:
        """The inputs, inner width and outputs of each."""
        return list(zip((inputs, *self.widths[1::2]), self.widths[::2], self.widths[1::2], strict=False))

    @property
    def head_layers(self) -> list[tuple[int, int]]:
        return list(pairwise((self.widths[-1], *self.head, 1)))

    def weights(self, inputs: int) -> int:
        layers, shortcuts = pairwise((inputs, *self.widths)), [(a, b) for a, _, b in self.blocks(inputs)]
        branches = sum(a * b * (self.grid.splines + 2) if self.grid else (a + 1) * b for a, b in layers)
        return branches + sum((a + 1) * b for a, b in shortcuts + self.head_layers)
