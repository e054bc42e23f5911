"""A Kolmogorov-Arnold layer (Liu et al. 2024, arXiv:2404.19756): a learned function on every edge."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad, silu

from rayrec.networks.kan import cpu
from rayrec.networks.kan.grid import (
    BASE,
    CUBICS,
    DEGREE,
    EDGE,
    FIRST_KNOT,
    PER_UNIT,
    SCALE,
    SILU,
    SPANS,
    SPLINES,
    WINDOW,
)
from rayrec.networks.kan.kernels import ROWS
from rayrec.networks.vector_lanes import LANES


class KANLayer(nn.Module):
    """y[n, o] = sum over i of base[i, o] silu(x[n, i]) + scale[i, o] sum over k of spline[i, k, o] B_k(x[n, i]).

    The three share one parameter, `edges`, since the optimiser pays for each tensor.
    """

    cubics: Tensor
    silu_spline: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        bounds = torch.full((EDGE, 1), inputs**-0.5)
        bounds[:SPLINES] = 0.02
        self.edges = nn.Parameter(torch.empty(inputs, EDGE, outputs).uniform_(-1, 1) * bounds)
        self.register_buffer("cubics", torch.tensor(CUBICS), persistent=False)
        self.register_buffer("silu_spline", torch.tensor(SILU), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        inputs, _, outputs = self.edges.shape
        if not suits_kernels(x, inputs, self.edges):
            return self.dense(x)
        edges = pad(self.edges, (0, -outputs % LANES)) if outputs % LANES else self.edges
        return through_kernels(cpu.kan, x, edges)[:, :outputs]

    def dense(self, x: Tensor) -> Tensor:
        """The same values from torch's own operations, for any device and precision."""
        place = ((x - FIRST_KNOT) * PER_UNIT).nan_to_num().clamp(0, SPANS)[..., None]
        span, steps = place.detach().floor(), torch.arange(WINDOW, device=x.device)
        window = (place - span) ** steps @ self.cubics.T.to(x.dtype)
        padded = x.new_zeros(*x.shape, SPANS + WINDOW).scatter(2, span.long() + steps, window)
        splines = padded[..., DEGREE : DEGREE + SPLINES]
        scaled = self.edges[:, :SPLINES] * self.edges[:, SCALE, None]
        base = torch.where(x.abs() < -FIRST_KNOT, padded[..., :-1] @ self.silu_spline.to(x.dtype), silu(x))
        return base @ self.edges[:, BASE] + splines.flatten(1) @ scaled.flatten(0, 1)


def suits_kernels(x: Tensor, inputs: int, parameter: Tensor) -> bool:
    """The kernels check no bounds, so any other shape is left to torch, which refuses it."""
    return x.is_cpu and x.shape[1:] == (inputs,) and x.dtype == parameter.dtype == torch.float32


def through_kernels(layer: cpu.Layer, x: Tensor, *parameters: Tensor) -> Tensor:
    """Runs a function of `kan_cpu` as one step of torch's autograd."""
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
