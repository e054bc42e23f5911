"""Bias, resolution and errors along the bar, and at scan points that a fit has never seen."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rayrec.core.arrays import Json, column
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.detectors.psd.methods.evaluation import Residuals
from rayrec.detectors.psd.methods.fitting import HELD_OUT
from rayrec.detectors.psd.quality.status import Status
from rayrec.detectors.psd.report.drawing import COLOURS, MARKERS, TRUE_X, WIDTH, bins_for, panels, title
from rayrec.detectors.psd.report.study import Study
from rayrec.detectors.psd.selection.scan import held_out_spots
from rayrec.detectors.psd.statistics import ONE_SIGMA, Peak


def along_bar_section(study: Study) -> Section:
    rows = [row for name, found in study.found.items() for row in _profile(study, name, found)]
    if not rows:
        return Section("Along the bar", [Paragraph("No scan point has enough test events.")])
    profile = (
        "Bias and resolution at each scan point, for test events with status `ok` and without the paper's ratio and "
        "energy cuts. Bars are statistical errors."
    )
    pulls = (
        "Whether `x_sigma` can be trusted, for the same events: (a) pulls against a unit Gaussian; (b) the share of "
        "events within `x_sigma`, which should be near 68.3%."
    )
    return Section(
        "Along the bar",
        [
            Plot("bias_and_resolution", profile, partial(_draw_profile, rows), (WIDTH, 4.8)),
            Plot("pulls", pulls, partial(_draw_pulls, study, rows), (WIDTH, 3.1)),
            *_held_out(study),
            Table("along_the_bar", "The points of these figures.", rows),
        ],
    )


def _estimates(found: Residuals) -> Json:
    within, error = found.within(found.sigma)
    estimates = {
        "bias (mm)": found.bias(),
        "RMS (mm)": found.rms(),
        "68% half-width (mm)": found.half_width(),
        "within x_sigma (%)": (100 * within, 100 * error),
    }
    row: Json = {"events": len(found)}
    for label, (value, error) in estimates.items():
        row |= {label: value, _error_of(label): float(f"{error:.2g}")}
    return row


def _error_of(label: str) -> str:
    return f"± {label.partition(' (')[0]}"


def _profile(study: Study, name: str, found: Residuals) -> list[Json]:
    parts = (found[members[found.status[members] == Status.ok]] for members in study.points)
    return [{"method": name, "x (mm)": float(np.median(p.true_x))} | _estimates(p) for p in parts if len(p) > 1]


def _series(rows: list[Json], label: str) -> dict[str, list[list[float]]]:
    """Per method: the positions, the values and their errors."""
    names = dict.fromkeys(row["method"] for row in rows)
    keys = ("x (mm)", label, _error_of(label))
    return {name: [[row[key] for row in rows if row["method"] == name] for key in keys] for name in names}


def _draw_profile(rows: list[Json], figure: Figure) -> None:
    bias, resolution = panels(figure, 2, 1, sharex=True)
    for axes, label in ((bias, "bias (mm)"), (resolution, "68% half-width (mm)")):
        for name, (x, values, errors) in _series(rows, label).items():
            axes.errorbar(x, values, errors, color=COLOURS[name], label=name, **MARKERS)
        axes.set_ylabel(label[0].upper() + label[1:])
    bias.axhline(0, color="0.6", linewidth=0.7)
    resolution.set(xlabel=TRUE_X, ylim=(0, None))
    figure.legend(*bias.get_legend_handles_labels(), loc="outside upper center", ncols=4)


def _draw_pulls(study: Study, rows: list[Json], figure: Figure) -> None:
    shapes, coverage = panels(figure, 2, 2)
    edges, fine = np.linspace(-5, 5, bins_for(len(study.rows) // 4, 60)), np.linspace(-5, 5, 200)
    for name, found in study.found.items():
        pulls = found.pulls[found.status == Status.ok]
        density = np.histogram(pulls, edges)[0] / (max(len(pulls), 1) * (edges[1] - edges[0]))
        shapes.stairs(density, edges, color=COLOURS[name], label=name)
    shapes.plot(fine, Peak(0, np.ones(1), np.ones(1)).density(fine), "k--", linewidth=0.9, label="unit Gaussian")
    shapes.set(xlabel="Deviation / x_sigma", ylabel="Density", xlim=(-5, 5))
    for name, (x, values, errors) in _series(rows, "within x_sigma (%)").items():
        coverage.errorbar(x, values, errors, color=COLOURS[name], **MARKERS)
    coverage.axhline(100 * ONE_SIGMA, color="k", linestyle="--", linewidth=0.9)
    coverage.set(xlabel=TRUE_X, ylabel="Within x_sigma (%)", ylim=(0, 105))
    title(shapes, 0, "Pulls")
    title(coverage, 1, "Coverage")
    figure.legend(loc="outside upper center", ncols=5)


def _held_out(study: Study) -> list[Paragraph | Table]:
    studied = [name for name in study.found if name + HELD_OUT in study.model.fits]
    unseen = np.isin(column(study.rows, "spot"), np.array(held_out_spots(study.bar, study.record.sample.train), "f4"))
    if not (studied and unseen.any()):
        return [Paragraph("No scan point was held out: the job turns that off, or the scan is too short to spare any.")]
    rows = []
    for name in studied:
        seen, blind = study.found[name][unseen], Residuals.of(study.model, name + HELD_OUT, study.rows.filter(unseen))
        ok = seen.status == Status.ok
        for split, found in (("random split", seen), ("points held out", blind)) if ok.any() else ():
            rows.append({"method": name, "trained on": split} | _estimates(found[ok]))
    places = [np.median(column(study.rows, "x")[members]) for members in study.points if unseen[members[0]]]
    caption = (
        f"The same test events at x = {', '.join(f'{x:.0f}' for x in places[:12])}{', ...' * (len(places) > 12)} mm, "
        "from the usual fit and from one that saw none of those scan points. A method that has learned the beam spots "
        "and not the bar does much worse when they are held out."
    )
    return [Table("held_out_points", caption, rows)]
