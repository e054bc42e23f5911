"""PSD-KAN: the residual network of the HERD PSD paper's Table 2 and Figures 6 and 7."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import leaky_relu

from rayrec.networks.kan import cpu
from rayrec.networks.kan.grid import Grid
from rayrec.networks.kan.kernels import ROWS
from rayrec.networks.kan.layer import KANLayer
from rayrec.networks.kan.shape import LEAK, Shape


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int, grid: Grid | None) -> None:
        super().__init__()
        layer: Callable[[int, int], nn.Module] = partial(KANLayer, grid=grid) if grid else nn.Linear
        self.splines = grid is not None
        self.first = layer(inputs, hidden)
        self.second = layer(hidden, outputs)
        self.shortcut = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.first(x)
        y: Tensor = self.second(hidden if self.splines else hidden.relu()) + self.shortcut(x).relu()
        return y


class ResidualNetwork(nn.Module):
    """Scaled inputs (n, inputs) to one value each (n,)."""

    def __init__(self, inputs: int, shape: Shape) -> None:
        super().__init__()
        self.inputs, self.shape = inputs, shape
        self.blocks = nn.Sequential(*(ResidualBlock(*sizes, shape.grid) for sizes in shape.blocks(inputs)))
        self.head = nn.ModuleList(nn.Linear(*sizes) for sizes in shape.head_layers)

    def forward(self, x: Tensor) -> Tensor:
        parameters = list(self.parameters())
        # The kernels check no bounds, so any other shape is left to torch, which refuses it.
        suits_kernels = x.is_cpu and x.shape[1:] == (self.inputs,) and x.dtype == parameters[0].dtype == torch.float32
        if self.shape.grid and suits_kernels:
            return through_kernels(partial(cpu.network, self.shape.grid, len(self.blocks)), x, *parameters)[:, 0]
        return self.layer_by_layer(x)

    def layer_by_layer(self, x: Tensor) -> Tensor:
        """The same values on any device. On a CPU, they take several times as long as the kernels."""
        x = self.blocks(x)
        # The last layer stays linear: the paper's leaky ReLU there would squash negative positions.
        *hidden, last = self.head
        for layer in hidden:
            x = leaky_relu(layer(x), LEAK)
        y: Tensor = last(x)
        return y[:, 0]


def through_kernels(layer: cpu.Layer, x: Tensor, *parameters: Tensor) -> Tensor:
    """Runs a function of `cpu` as one step of torch's autograd."""
    if len(x) > ROWS:
        return torch.cat([through_kernels(layer, part, *parameters) for part in x.split(ROWS)])
    y: Tensor = _Kernels.apply(layer, x, *parameters)  # type: ignore[no-untyped-call]
    return y


class _Kernels(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, layer: cpu.Layer, *tensors: Tensor) -> Tensor:
        y, ctx.back = layer(*(tensor.contiguous().numpy() for tensor in tensors))
        ctx.save_for_backward(*tensors)
        return torch.from_numpy(y)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # Raises if one of them has been changed in place since.
        return None, *map(torch.from_numpy, ctx.back(gradients[0].contiguous().numpy()))
