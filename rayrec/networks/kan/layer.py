"""A Kolmogorov-Arnold layer (Liu et al. 2024, arXiv:2404.19756): a learned function on every edge."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from rayrec.networks.kan import grid
from rayrec.networks.kan.grid import BASE, DEGREE, EDGE, FIRST_KNOT, SCALE, SPANS, SPLINES, WINDOW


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
        self.register_buffer("cubics", torch.tensor(grid.CUBICS), persistent=False)
        self.register_buffer("silu_spline", torch.tensor(grid.SILU), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """For any device and precision. `kernels` gives the same values faster, in float32 on a CPU."""
        place = ((x - FIRST_KNOT) * grid.PER_UNIT).nan_to_num().clamp(0, SPANS)[..., None]
        span, steps = place.detach().floor(), torch.arange(WINDOW, device=x.device)
        window = (place - span) ** steps @ self.cubics.T.to(x.dtype)
        padded = x.new_zeros(*x.shape, SPANS + WINDOW).scatter(2, span.long() + steps, window)
        splines = padded[..., DEGREE : DEGREE + SPLINES]
        scaled = self.edges[:, :SPLINES] * self.edges[:, SCALE, None]
        base = torch.where(x.abs() < -FIRST_KNOT, padded[..., :-1] @ self.silu_spline.to(x.dtype), silu(x))
        return base @ self.edges[:, BASE] + splines.flatten(1) @ scaled.flatten(0, 1)
