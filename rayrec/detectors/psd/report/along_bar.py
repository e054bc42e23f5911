"""Bias, resolution and errors along the bar, and at scan points that a fit has never seen."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayrec.core.arrays import Array, Json, column
from rayrec.core.page import PageBlock, Paragraph, Plot, Section, Table
from rayrec.core.statistics import ONE_SIGMA
from rayrec.detectors.psd.methods.evaluation import Residuals
from rayrec.detectors.psd.methods.fitting import HELD_OUT
from rayrec.detectors.psd.report.drawing import GUIDE_LINE, MARKERS, TRUE_X, WIDTH, bins_for, colours, letter, panels
from rayrec.detectors.psd.report.study import Study, cells, error_heading, percent
from rayrec.detectors.psd.selection.scan import held_out_spots
from rayrec.detectors.psd.statistics import Peak


def along_bar_section(study: Study) -> Section:
    return Section("Along the bar", [*profile_blocks(study.found, study.points), _held_out(study)])


def profile_blocks(answers: dict[str, Residuals], points: list[Array]) -> list[PageBlock]:
    """`points` has the events at each place along the bar."""
    if not (rows := [row for name, found in answers.items() for row in _profile(points, name, found)]):
        return [Paragraph("No place along the bar has enough events.")]
    profile = (
        "Bias and resolution along the bar, for events with status `ok` and without the paper's ratio and energy "
        "cuts. Bars are statistical errors."
    )
    pulls = (
        "Whether `x_sigma` can be trusted, for the same events: (a) pulls against a unit Gaussian; (b) the share of "
        "events within `x_sigma`, which should be near 68.3%."
    )
    return [
        Plot("bias_and_resolution", profile, partial(_draw_profile, rows), (WIDTH, 4.8)),
        Plot("pulls", pulls, partial(_draw_pulls, answers, rows), (WIDTH, 3.1)),
        Table("along_the_bar", "The points of these figures.", rows),
    ]


def estimates(found: Residuals) -> Json:
    sizes = {"bias (mm)": found.bias(), "RMS (mm)": found.rms(), "68% half-width (mm)": found.half_width_68()}
    return {"events": len(found)} | cells(sizes | {"within x_sigma (%)": percent(found.within(found.sigma))})


def _profile(points: list[Array], name: str, found: Residuals) -> list[Json]:
    parts = (found[members[found.is_ok[members]]] for members in points)
    return [{"method": name, "x (mm)": float(np.median(p.true_x))} | estimates(p) for p in parts if len(p) > 1]


def _draw_column(axes: Axes, rows: list[Json], heading: str) -> None:
    """One column of the table against x, with a curve for each method."""
    keys = ("x (mm)", heading, error_heading(heading))
    for name, colour in colours(dict.fromkeys(row["method"] for row in rows)).items():
        x, values, errors = ([row[key] for row in rows if row["method"] == name] for key in keys)
        axes.errorbar(x, values, errors, color=colour, label=name, **MARKERS)
    axes.set_ylabel(heading[0].upper() + heading[1:])


def _draw_profile(rows: list[Json], figure: Figure) -> None:
    bias, resolution = panels(figure, 2, 1, sharex=True)
    _draw_column(bias, rows, "bias (mm)")
    _draw_column(resolution, rows, "68% half-width (mm)")
    bias.axhline(0, **GUIDE_LINE)
    resolution.set(xlabel=TRUE_X, ylim=(0, None))
    figure.legend(*bias.get_legend_handles_labels(), loc="outside upper center", ncols=4)


def _draw_pulls(answers: dict[str, Residuals], rows: list[Json], figure: Figure) -> None:
    shapes, coverage = panels(figure, 2, 2)
    edges, fine = np.linspace(-5, 5, bins_for(min(map(len, answers.values())) // 4, 60)), np.linspace(-5, 5, 200)
    for name, found in answers.items():
        pulls = found.pulls[found.is_ok]
        density = np.histogram(pulls, edges)[0] / (max(len(pulls), 1) * (edges[1] - edges[0]))
        shapes.stairs(density, edges, color=colours(answers)[name], label=name)
    shapes.plot(fine, Peak(0, np.ones(1), np.ones(1)).density(fine), "k--", linewidth=0.9, label="unit Gaussian")
    shapes.set(xlabel="Deviation / x_sigma", ylabel=f"Density, in bins of {edges[1] - edges[0]:.2g}", xlim=(-5, 5))
    _draw_column(coverage, rows, "within x_sigma (%)")
    coverage.axhline(100 * ONE_SIGMA, color="k", linestyle="--", linewidth=0.9)
    coverage.set(xlabel=TRUE_X, ylim=(0, 105))
    letter((shapes, coverage), ("Pulls", "Coverage"))
    figure.legend(*shapes.get_legend_handles_labels(), loc="outside upper center", ncols=5)


def _held_out(study: Study) -> Paragraph | Table:
    studied = [name for name in study.found if name + HELD_OUT in study.model.fits]
    unseen = np.isin(column(study.rows, "spot"), held_out_spots(study.bar, study.record.sample.train))
    if not (studied and unseen.any()):
        return Paragraph("No scan point was held out: the job turns that off, or the scan is too short to spare any.")
    rows = []
    for name in studied:
        seen, blind = study.found[name][unseen], Residuals.of(study.model, name + HELD_OUT, study.rows.filter(unseen))
        for split, found in (("random split", seen), ("points held out", blind)) if seen.is_ok.any() else ():
            rows.append({"method": name, "trained on": split} | estimates(found[seen.is_ok]))
    places = [np.median(column(study.rows, "x")[members]) for members in study.points if unseen[members[0]]]
    caption = (
        f"The same test events at x = {', '.join(f'{x:.0f}' for x in places[:12])}{', ...' * (len(places) > 12)} mm, "
        "from the usual fit and from one that saw none of those scan points. A method that has learned the beam spots "
        "and not the bar does much worse when they are held out."
    )
    return Table("held_out_points", caption, rows)
