"""What the bar's figures have in common."""

from collections.abc import Iterable
from functools import partial
from itertools import cycle
from math import ceil
from string import ascii_lowercase
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from rayrec.core.arrays import Array
from rayrec.core.page import Plot

COLOURS = {"lightnet": "C0", "likelihood": "C5", "ratio": "C1", "kan": "C2", "mlp": "C3"}
SPARE_COLOURS = ("C4", "C6", "C7", "#882255", "#332288", "#999933", "#44AA99", "#AA4499", "#661100", "#117733")
TRUE_X, DEVIATION = "True x (mm)", "Reconstructed − true x (mm)"
MARKERS: dict[str, Any] = {"marker": "o", "markersize": 3, "linewidth": 0.9, "elinewidth": 0.8}
GUIDE_LINE: dict[str, Any] = {"color": "0.6", "linewidth": 0.7}
WIDTH = 7.4
MOST_IN_LEGEND, MOST_PAIRS_DRAWN = 12, 4


def colours(names: Iterable[str]) -> dict[str, Any]:
    """Each method keeps its colour from report to report. Networks with names of their own take the spare ones."""
    spare = cycle(SPARE_COLOURS)
    return {name: COLOURS.get(name) or next(spare) for name in names}


def panels(figure: Figure, count: int, columns: int, **shared: Any) -> list[Axes]:
    columns = min(columns, count)
    grid = list(figure.subplots(ceil(count / columns), columns, squeeze=False, **shared).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def inches(count: int, columns: int, row_height: float) -> tuple[float, float]:
    return WIDTH if count > 1 else 0.65 * WIDTH, 0.5 + row_height * ceil(count / columns)


def letter(grid: Iterable[Axes], titles: Iterable[str]) -> None:
    for axes, title, place in zip(grid, titles, ascii_lowercase, strict=False):
        axes.set_title(f"({place}) {title}", loc="left")


def density_maps(figure: Figure, grid: list[Axes], counts: list[Array], extent: Any) -> None:
    """Two-dimensional histograms on one logarithmic colour scale."""
    norm = LogNorm(1, max(10, *(one.max() for one in counts)))
    for axes, one in zip(grid, counts, strict=True):
        image = axes.imshow(one.T, norm=norm, origin="lower", extent=extent, aspect="auto", interpolation="none")
    width, height = np.diff(extent)[::2] / counts[0].shape
    figure.colorbar(image, ax=grid, label=f"Events / ({width:.3g} × {height:.3g} mm²)", pad=0.015, aspect=30)


def per_bin(edges: Array, unit: str = "", counted: str = "Events") -> str:
    return f"{counted} / {edges[1] - edges[0]:.3g} {unit}".strip()


def hit_map(counts: Array, limits: list[list[float]], events: str) -> Plot:
    caption = f"The {events} with one `ok` hit in each layer: x from the bars along x, and y from those along y."
    return Plot("hit_map", caption, partial(_draw_hit_map, counts, limits), (0.7 * WIDTH, 4.2))


def _draw_hit_map(counts: Array, limits: list[list[float]], figure: Figure) -> None:
    density_maps(figure, [axes := figure.add_subplot()], [counts], np.ravel(limits))
    axes.set(xlabel="Reconstructed x (mm)", ylabel="Reconstructed y (mm)")


def bins_for(events: int, most: int = 80) -> int:
    return int(np.clip(1.5 * np.sqrt(events), 20, most))
