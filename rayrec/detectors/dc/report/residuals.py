"""The Gaussian fit to the core of a residual, and its picture."""

import math
from typing import TYPE_CHECKING

import numpy as np

from rayrec.core.arrays import Array
from rayrec.core.statistics import Gaussian, fit_core

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def fit_gaussian(values: Array) -> Gaussian:
    values = values[np.isfinite(values)]
    if len(values) < 3:
        return Gaussian(math.nan, math.nan, 0)
    mean = float(np.median(values))
    fit = fit_core(values, mean, float(np.quantile(abs(values - mean), 0.6827)), rounds=20)
    return fit._replace(sigma=max(fit.sigma, 1e-9))


def draw_residuals(axes: "Axes", values: Array, edges: Array) -> None:
    fit = fit_gaussian(values)
    counts = np.histogram(values[np.isfinite(values)], edges)[0]
    axes.stairs(counts, edges, fill=True, color="C0", alpha=0.25)
    axes.stairs(counts, edges, color="C0")
    x = np.linspace(edges[0], edges[-1], 300)
    peak = fit.entries * (edges[1] - edges[0]) / (fit.sigma * math.sqrt(2 * math.pi))
    axes.plot(x, peak * np.exp(-0.5 * ((x - fit.mean) / fit.sigma) ** 2), color="C1", linewidth=1.2)
    text = f"μ = {fit.mean:+.3f}\nσ = {fit.sigma:.3f}\nRMS = {np.sqrt(np.nanmean(values**2)):.3f}".replace("-", "−")
    axes.text(0.96, 0.94, text, transform=axes.transAxes, ha="right", va="top", size=8.5)
    axes.set_xlim(edges[0], edges[-1])
