"""The methods side by side on the test set: the paper's Table 3 and Figures 9 to 11."""

from collections.abc import Callable
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rayrec.core.arrays import Json, column
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.detectors.psd.methods.evaluation import Residuals
from rayrec.detectors.psd.quality.status import Status
from rayrec.detectors.psd.report.drawing import (
    COLOURS,
    DEVIATION,
    TRUE_X,
    WIDTH,
    bins_for,
    density_maps,
    inches,
    panels,
    title,
)
from rayrec.detectors.psd.report.study import PAPER_LIMITS, Study
from rayrec.detectors.psd.settings import HERD_CHANNELS

Estimate = tuple[float | None, float | None]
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
    count, is_herd = len(study.found), sorted(study.bar.positions) == sorted(HERD_CHANNELS.values())
    fwhms = [
        _row(f"FWHM, {fit} Gaussian (mm)", {name: _fwhm(study, name, index) for name in study.paper})
        for index, fit in enumerate(("single", "double"))
    ]
    events = f"{study.behind_cuts.sum():,} test events behind the paper's cuts"
    ok = {name: found[found.status == Status.ok] for name, found in study.found.items() if found.ok()[0]}
    production = [
        *_figures(study, ok),
        _row("within ±x_sigma (%)", {name: _percent(found.within(found.sigma)) for name, found in ok.items()}),
        _row("status ok (%)", {name: _percent(found.ok()) for name, found in study.found.items()}),
        _row("RMS with flagged events (mm)", {name: found.rms() for name, found in study.found.items()}),
    ]
    return Section(
        "Methods compared",
        [
            Table(
                "table_3_deviations",
                f"Deviations of the {events}, whatever their status, with statistical errors (the paper's Table 3).",
                _figures(study, study.paper) + fwhms,
            ),
            Paragraph(FWHM_CAUTION + PUBLISHED * is_herd + SPOT_CAUTION * bool({"mlp", "kan"} & set(study.found))),
            Table(
                "deviations_in_production",
                f"What to expect in production: all {len(study.rows):,} test events, without the paper's ratio and "
                "energy cuts. The figures are of those with status `ok`, but for the last two rows.",
                production,
            ),
            Plot(
                "figure_09_positions",
                f"True and reconstructed positions of the {events} (the paper's Figure 9).",
                partial(_draw_positions, study),
                (WIDTH, 0.6 + 1.45 * (count + 1)),
            ),
            Plot(
                "figure_10_deviation_along_bar",
                "The deviation against the true position, for the same events (the paper's Figure 10).",
                partial(_draw_deviation_maps, study),
                inches(count, 2, 2.6),
            ),
            Plot(
                "figure_11_deviations",
                "The deviations at all positions, with single and double Gaussian fits (the paper's Figure 11).",
                partial(_draw_deviations, study),
                inches(count, 2, 2.7),
            ),
        ],
    )


def _row(figure: str, estimates: dict[str, Estimate]) -> Json:
    row: Json = {"figure": figure}
    for name, (value, error) in estimates.items():
        row |= {name: value, f"± {name}": None if error is None else float(f"{error:.2g}")}
    return row


def _percent(estimate: tuple[float, float]) -> Estimate:
    return 100 * estimate[0], 100 * estimate[1]


def _fwhm(study: Study, name: str, fit: int) -> Estimate:
    peak = study.peaks[name][fit]
    return (peak.fwhm, peak.fwhm_error) if peak else (None, None)


def _figures(study: Study, results: dict[str, Residuals]) -> list[Json]:
    rows = [
        _row(f"within ±{limit:g} mm (%)", {name: _percent(found.within(limit)) for name, found in results.items()})
        for limit in sorted({*PAPER_LIMITS, *study.limits})
    ]
    sizes: dict[str, Callable[[Residuals], Estimate]] = {
        "RMS (mm)": Residuals.rms,
        "68% half-width (mm)": Residuals.half_width,
        "bias (mm)": Residuals.bias,
    }
    return rows + [_row(label, {name: size(found) for name, found in results.items()}) for label, size in sizes.items()]


def _draw_positions(study: Study, figure: Figure) -> None:
    positions = {"True": column(study.rows, "x")[study.behind_cuts]} | {n: found.x for n, found in study.paper.items()}
    grid = panels(figure, len(positions), 1, sharex=True, sharey=study.has_y)
    if study.has_y:
        y, y_range = column(study.rows, "y")[study.behind_cuts], study.model.calibration["y_range"]
        y_range = max(y_range[0], 1.1 * np.nanmin(y) - 1), min(y_range[1], 1.1 * np.nanmax(y) + 1)
        bins = (3 * bins_for(len(y) // 3, 70), bins_for(len(y), 240) // 10)
        maps = [np.histogram2d(x, y, bins, [study.x_range, y_range])[0] for x in positions.values()]
        density_maps(figure, grid, maps, (*study.x_range, *y_range))
    for place, (axes, (name, x)) in enumerate(zip(grid, positions.items(), strict=True)):
        if not study.has_y:
            counts, edges = np.histogram(x, 2 * bins_for(len(x)), study.x_range)
            axes.stairs(counts, edges, fill=True, color=COLOURS.get(name, "0.4"))
        axes.set_ylabel("True y (mm)" if study.has_y else "Events per bin")
        title(axes, place, name)
    grid[-1].set_xlabel("x (mm)")


def _draw_deviation_maps(study: Study, figure: Figure) -> None:
    grid, limits = panels(figure, len(study.paper), 2, sharey=True), (-study.widest, study.widest)
    bins = bins_for(int(study.behind_cuts.sum()))
    maps = [
        np.histogram2d(found.true_x, found.errors, (3 * bins // 2, bins), [study.x_range, limits])[0]
        for found in study.paper.values()
    ]
    density_maps(figure, grid, maps, (*study.x_range, *limits))
    for place, (axes, name) in enumerate(zip(grid, study.paper, strict=True)):
        axes.axhline(0, color="0.3", linewidth=0.5)
        axes.set(xlabel=TRUE_X, ylabel="" if place % 2 else DEVIATION)
        title(axes, place, name)


def _draw_deviations(study: Study, figure: Figure) -> None:
    edges = np.linspace(-study.widest, study.widest, bins_for(int(study.behind_cuts.sum()), 120) + 1)
    fine = np.linspace(edges[0], edges[-1], 400)
    for place, (axes, (name, found)) in enumerate(
        zip(panels(figure, len(study.paper), 2), study.paper.items(), strict=True)
    ):
        counts = np.histogram(found.errors, edges)[0]
        axes.stairs(counts, edges, fill=True, color=COLOURS[name], alpha=0.45)
        for peak, fit, style in zip(study.peaks[name], ("Single", "Double"), ("--", "-"), strict=True):
            if peak:
                curve = peak.density(fine) * len(found) * (edges[1] - edges[0])
                axes.plot(fine, curve, style, color="k", linewidth=0.9, label=f"{fit}: FWHM {peak.fwhm:.3g} mm")
        axes.set(xlabel=DEVIATION, ylabel="Events per bin", xlim=edges[[0, -1]], ylim=(0, 1.25 * axes.get_ylim()[1]))
        title(axes, place, f"{name}: RMS {found.rms()[0]:.3g} mm")
        if any(study.peaks[name]):
            axes.legend(loc="upper left")
