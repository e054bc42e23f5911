"""The ratio method's curves: the paper's Figure 5 and Table 1."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import TrainingRecord
from rayrec.core.page import Plot, Section, Table
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.ratio import Segment, pair_ratios, segments_of
from rayrec.detectors.psd.report.drawing import MARKERS, MOST_PAIRS_DRAWN, TRUE_X, WIDTH, bins_for, letter, per_bin
from rayrec.detectors.psd.selection.rows import passes_paper_cuts, signals_of
from rayrec.detectors.psd.selection.scan import scan_points
from rayrec.detectors.psd.statistics import Peak, between


def ratio_section(record: TrainingRecord) -> Section:
    bar, state = Bar.from_layout(record.model.layout), record.model.fits["ratio"].state
    points: list[Json] = [{"x (mm)": x} for x in state["points.x"].tolist()]
    for pair, means, sigmas in zip(bar.pairs, state["points.mean"], state["points.sigma"], strict=True):
        for row, mean, sigma in zip(points, means.tolist(), sigmas.tolist(), strict=True):
            row |= {f"{bar.ratio_name(pair)} mean": mean, f"{bar.ratio_name(pair)} σ": sigma}
    caption = (
        "Left/right ratios of the training events behind the paper's cuts (the paper's Figure 5): (a) at one scan "
        "point, with Gaussian fits; (b) the fitted means and σ along the bar; (c) the curves that are inverted."
    )
    parameters = [_parameters(bar, segment) for segment in segments_of(state)]
    blocks: list[Plot | Table] = [
        Plot("figure_05_ratios", caption, partial(_draw, bar, record), (WIDTH, 5.4)),
        Table("table_1_ratio_curves", "The fitted curves, with x in mm (the paper's Table 1).", parameters),
        Table("ratio_points", "The Gaussian fits at each scan point.", points),
    ]
    return Section("The ratio method", blocks)


def _parameters(bar: Bar, segment: Segment) -> Json:
    distance = f"(x − {segment.origin:.6g})" if segment.origin else "x"
    curve, names = (f"a·exp(−{distance}/t) + b", "atb") if segment.place == "middle" else ("ax³ + bx² + cx + d", "abcd")
    place = {"from (mm)": float(segment.start), "to (mm)": float(segment.end)}
    formula = {"ratio": bar.ratio_name(bar.pairs[segment.pair]), "curve": curve}
    return place | formula | dict.fromkeys("abcdt") | dict(zip(names, segment.parameters.tolist(), strict=True))


def _draw(bar: Bar, record: TrainingRecord, figure: Figure) -> None:
    state, train = record.model.fits["ratio"].state, record.sample.train
    grid = figure.subplot_mosaic([["point", "along"], ["segments", "segments"]])
    drawn = sorted({*range(min(len(bar.pairs), MOST_PAIRS_DRAWN - 1)), len(bar.pairs) - 1})
    rows = train.filter(passes_paper_cuts(train))
    points, x = scan_points(bar, rows), state["points.x"]
    point = max(len(points) // 2 - 1, 0)
    _draw_one_point(grid["point"], pair_ratios(bar, signals_of(rows.take(points[point]))), state, point, drawn)
    for colour, index in enumerate(drawn):
        means, sigmas = state["points.mean"][index], state["points.sigma"][index]
        grid["along"].errorbar(x, means, sigmas, color=f"C{colour}", label=bar.ratio_name(bar.pairs[index]), **MARKERS)
    grid["along"].set(xlabel=TRUE_X, ylabel="Ratio")
    grid["along"].legend()
    _draw_segments(grid["segments"], bar, state, len(drawn) - 1)
    letter(grid.values(), (f"At x = {x[point]:.0f} mm".replace("-", "−"), "Along the bar", "Segmented fits"))


def _draw_one_point(axes: Axes, ratios: Array, state: Arrays, point: int, drawn: list[int]) -> None:
    means, sigmas = state["points.mean"][drawn, point], np.maximum(state["points.sigma"][drawn, point], 1e-6)
    edges = np.linspace((means - 4 * sigmas).min(), (means + 4 * sigmas).max(), bins_for(ratios.shape[1], 60))
    fine = np.linspace(edges[0], edges[-1], 200)
    for colour, (index, mean, sigma) in enumerate(zip(drawn, means, sigmas, strict=True)):
        axes.stairs(*np.histogram(ratios[index], edges), color=f"C{colour}", alpha=0.6)
        peak = Peak(mean, np.array([ratios.shape[1] * (edges[1] - edges[0])]), np.array([sigma]))
        axes.plot(fine, peak.density(fine), color=f"C{colour}", linewidth=1.1)
    axes.set(xlabel="Ratio", ylabel=per_bin(edges))


def _draw_segments(axes: Axes, bar: Bar, state: Arrays, inner_colour: int) -> None:
    x = state["points.x"]
    for segment in segments_of(state):
        inside, fine = between(x, (segment.start, segment.end)), np.linspace(segment.start, segment.end, 100)
        colour, form = (f"C{inner_colour}", "exponential") if segment.place == "middle" else ("C0", "cubic")
        label = f"{bar.ratio_name(bar.pairs[segment.pair])}, {form}"
        axes.plot(x[inside], state["points.mean"][segment.pair, inside], "o", color=colour, markersize=4)
        in_legend = label in axes.get_legend_handles_labels()[1]
        axes.plot(fine, segment.ratio(fine), color=colour, label=None if in_legend else label)
    axes.set(xlabel=TRUE_X, ylabel="Mean ratio")
    axes.legend()
