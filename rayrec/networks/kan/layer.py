"""A Kolmogorov-Arnold layer (Liu et al. 2024, arXiv:2404.19756): a learned function on every edge."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from rayrec.networks.kan.grid import BASE, SCALE, Grid


class KANLayer(nn.Module):
    """y[n, o] = sum over i of base[i, o] silu(x[n, i]) + scale[i, o] sum over k of spline[i, k, o] B_k(x[n, i]).

    The three share one parameter, `edges`, since the optimiser pays for each tensor.
    """

    polynomials: Tensor
    silu_spline: Tensor

    def __init__(self, inputs: int, outputs: int, grid: Grid) -> None:
        super().__init__()
        self.grid, bounds = grid, torch.full((grid.splines + 2, 1), inputs**-0.5)
        bounds[:BASE] = 0.02
        self.edges = nn.Parameter(torch.empty(inputs, len(bounds), outputs).uniform_(-1, 1) * bounds)
        self.register_buffer("polynomials", torch.tensor(grid.polynomials), persistent=False)
        self.register_buffer("silu_spline", torch.tensor(grid.silu), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """For any device and precision. `kernels` gives the same values faster, in float32 on a CPU."""
        grid = self.grid
        place = ((x - grid.first_knot) * grid.per_unit).nan_to_num().clamp(0, grid.spans)[..., None]
        span, steps = place.detach().floor(), torch.arange(grid.degree + 1, device=x.device)
        window = (place - span) ** steps @ self.polynomials.T.to(x.dtype)
        padded = x.new_zeros(*x.shape, grid.spans + len(steps)).scatter(2, span.long() + steps, window)
        splines = padded[..., grid.degree : grid.degree + grid.splines]
        scaled = self.edges[:, :BASE] * self.edges[:, SCALE, None]
        base = torch.where(x.abs() < -grid.first_knot, padded[..., :-1] @ self.silu_spline.to(x.dtype), silu(x))
        return base @ self.edges[:, BASE] + splines.flatten(1) @ scaled.flatten(0, 1)
