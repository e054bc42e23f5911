"""The methods side by side on the test set: the paper's Table 3 and Figures 9 to 11."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rayrec.core.arrays import Json, column
from rayrec.core.method import Model
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.detectors.psd.methods.evaluation import Estimate, Residuals
from rayrec.detectors.psd.report import drawing
from rayrec.detectors.psd.report.drawing import DEVIATION, TRUE_X, WIDTH, bins_for, colours, letter, panels
from rayrec.detectors.psd.report.study import PAPER_LIMITS, Study, cells, percent
from rayrec.detectors.psd.settings import HERD_CHANNELS, NETWORKS
from rayrec.networks.dense import layers_of
from rayrec.networks.kan.shape import Shape
from rayrec.networks.names import kind_of

FWHM_CAUTION = (
    "FWHM describes only the core of the deviations. Quote it with the containment, the RMS or the 68% half-width."
)
SPOT_CAUTION = (
    " The test events lie on the same beam spots as the training events. `mlp` and `kan` learn those spots, which "
    "helps them here and harms them between the spots; `held_out: all` in the job measures how much."
)
PUBLISHED = (
    " On their own measured data, the paper's authors have 32.20% (ratio), 72.86% (MLP) and 73.94% (PSD-KAN) within "
    "±5 mm, and FWHMs of 28.19, 5.01 and 4.04 mm."
)


def comparison_section(study: Study) -> Section:
    events = f"{study.behind_cuts.sum():,} test events behind the paper's cuts"
    is_herd = sorted(study.bar.positions) == sorted(HERD_CHANNELS.values())
    caution = FWHM_CAUTION + PUBLISHED * is_herd + SPOT_CAUTION * bool({"mlp", "kan"} & set(map(kind_of, study.found)))
    tables = _table_3(study, events), Paragraph(caution), _in_production(study)
    return Section("Methods compared", [*tables, *_shapes(study.model), *_plots(study, events)])


def _shapes(model: Model) -> list[Table]:
    rows: list[Json] = []
    for name in (name for name in model.methods if kind_of(name) in NETWORKS):
        state = model.fits[name].state
        if kind_of(name) == "lightnet":
            row: Json = {"widths": " ".join(str(len(bias)) for _, bias in layers_of(state)[:-1])}
        else:
            shape = Shape.from_state(state)
            row = {"widths": " ".join(map(str, shape.widths)), "head": " ".join(map(str, shape.head))}
            row |= {"grid": shape.grid.intervals, "order": shape.grid.degree} if shape.grid else {}
        weights = sum(array.size for key, array in state.items() if key.startswith("network."))
        rows.append({"network": name, "weights": weights} | row)
    return [Table("networks", "The shape of each network.", rows)] if rows else []


def _table_3(study: Study, events: str) -> Table:
    rows = _accuracy(study, study.paper)
    for index, fit in enumerate(("single", "double")):
        peaks = {name: both[index] for name, both in study.peaks.items()}
        fwhms = {name: (peak.fwhm, peak.fwhm_error) if peak else None for name, peak in peaks.items()}
        rows.append(_row(f"FWHM, {fit} Gaussian (mm)", fwhms))
    caption = f"Deviations of the {events}, whatever their status, with statistical errors (the paper's Table 3)."
    return Table("table_3_deviations", caption, rows)


def _in_production(study: Study) -> Table:
    ok = {name: found[found.is_ok] for name, found in study.found.items() if found.is_ok.any()}
    rows = [
        *_accuracy(study, ok),
        _row("within ±x_sigma (%)", {name: percent(found.within(found.sigma)) for name, found in ok.items()}),
        _row("status ok (%)", {name: percent(found.is_ok) for name, found in study.found.items()}),
        _row("RMS with flagged events (mm)", {name: found.rms() for name, found in study.found.items()}),
    ]
    caption = (
        f"What to expect in production: all {len(study.rows):,} test events, without the paper's ratio and "
        "energy cuts. The figures are of those with status `ok`, but for the last two rows."
    )
    return Table("deviations_in_production", caption, rows)


def _row(figure: str, estimates: Mapping[str, Estimate | None]) -> Json:
    return {"figure": figure} | cells(estimates)


def _accuracy(study: Study, results: dict[str, Residuals]) -> list[Json]:
    rows = [
        _row(f"within ±{limit:g} mm (%)", {name: percent(found.within(limit)) for name, found in results.items()})
        for limit in sorted({*PAPER_LIMITS, *study.limits})
    ]
    sizes = {"RMS (mm)": Residuals.rms, "68% half-width (mm)": Residuals.half_width_68, "bias (mm)": Residuals.bias}
    return rows + [_row(label, {name: size(found) for name, found in results.items()}) for label, size in sizes.items()]


def _plots(study: Study, events: str) -> list[Plot]:
    count = len(study.found)
    positions = f"True and reconstructed positions of the {events} (the paper's Figure 9)."
    maps = "The deviation against the true position, for the same events (the paper's Figure 10)."
    peaks = "The deviations at all positions, with single and double Gaussian fits (the paper's Figure 11)."
    return [
        Plot("figure_09_positions", positions, partial(_draw_positions, study), (WIDTH, 0.6 + 1.45 * (count + 1))),
        Plot("figure_10_deviation_along_bar", maps, partial(_draw_maps, study), drawing.inches(count, 2, 2.6)),
        Plot("figure_11_deviations", peaks, partial(_draw_peaks, study), drawing.inches(count, 2, 2.7)),
    ]


def _draw_positions(study: Study, figure: Figure) -> None:
    positions = {"True": column(study.rows, "x")[study.behind_cuts]} | {n: found.x for n, found in study.paper.items()}
    has_y = bool(np.isfinite(column(study.rows, "y")).any())
    grid = panels(figure, len(positions), 1, sharex=True, sharey=has_y)
    if has_y:
        y, y_range = column(study.rows, "y")[study.behind_cuts], study.model.calibration["y_range"]
        y_range = max(y_range[0], 1.1 * np.nanmin(y) - 1), min(y_range[1], 1.1 * np.nanmax(y) + 1)
        bins = (3 * bins_for(len(y) // 3, 70), bins_for(len(y), 240) // 10)
        maps = [np.histogram2d(x, y, bins, [study.x_range, y_range])[0] for x in positions.values()]
        drawing.density_maps(figure, grid, maps, (*study.x_range, *y_range))
    for axes, (name, x) in zip(grid, positions.items(), strict=True):
        if not has_y:
            counts, edges = np.histogram(x, 2 * bins_for(len(x)), study.x_range)
            axes.stairs(counts, edges, fill=True, color=colours(study.paper).get(name, "0.4"))
        axes.set_ylabel("True y (mm)" if has_y else drawing.per_bin(edges, "mm"))
    letter(grid, positions)
    grid[-1].set_xlabel("x (mm)")


def _draw_maps(study: Study, figure: Figure) -> None:
    grid, limits = panels(figure, len(study.paper), 2, sharey=True), (-study.plot_limit, study.plot_limit)
    bins = bins_for(int(study.behind_cuts.sum()))
    maps = [
        np.histogram2d(found.true_x, found.errors, (3 * bins // 2, bins), [study.x_range, limits])[0]
        for found in study.paper.values()
    ]
    drawing.density_maps(figure, grid, maps, (*study.x_range, *limits))
    for place, axes in enumerate(grid):
        axes.axhline(0, color="0.3", linewidth=0.5)
        axes.set(xlabel=TRUE_X, ylabel="" if place % 2 else DEVIATION)
    letter(grid, study.paper)


def _draw_peaks(study: Study, figure: Figure) -> None:
    edges = np.linspace(-study.plot_limit, study.plot_limit, bins_for(int(study.behind_cuts.sum()), 120) + 1)
    grid, fine = panels(figure, len(study.paper), 2), np.linspace(edges[0], edges[-1], 400)
    for axes, (name, found) in zip(grid, study.paper.items(), strict=True):
        axes.stairs(*np.histogram(found.errors, edges), fill=True, color=colours(study.paper)[name], alpha=0.45)
        for peak, fit, style in zip(study.peaks[name], ("Single", "Double"), ("--", "-"), strict=True):
            if peak:
                curve = peak.density(fine) * len(found) * (edges[1] - edges[0])
                axes.plot(fine, curve, style, color="k", linewidth=0.9, label=f"{fit}: FWHM {peak.fwhm:.3g} mm")
        axes.set(xlabel=DEVIATION, ylabel=drawing.per_bin(edges, "mm"))
        axes.set(xlim=edges[[0, -1]], ylim=(0, 1.25 * axes.get_ylim()[1]))
        if any(study.peaks[name]):
            axes.legend(loc="upper left")
    letter(grid, [f"{name}: RMS {found.rms()[0]:.3g} mm" for name, found in study.paper.items()])
