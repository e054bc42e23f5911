"""What selection did to each run."""

from functools import partial

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from rayrec.core.arrays import Json, column
from rayrec.core.contract import Tally, TrainingRecord
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.detectors.psd.report import drawing
from rayrec.detectors.psd.report.drawing import GUIDE_LINE, MARKERS, TRUE_X, WIDTH, letter, panels
from rayrec.detectors.psd.selection.rows import passes_paper_cuts
from rayrec.detectors.psd.selection.steps import MAP_BINS, PAPER_CUTS
from rayrec.detectors.psd.settings import BarTrain


def selection_section(settings: BarTrain, record: TrainingRecord) -> Section:
    runs = {run: tally for run, tally in record.runs.items() if "map" in tally.counts}
    rows = [_run_row(run, tally) for run, tally in runs.items()]
    caption = (
        "Each run. The match rate is the share of DAQ events that found their track. The correlation is Spearman's, "
        "between the left/right ratio and the true x: right pairs give a negative one, unless the beam is very narrow "
        "or lies at a sensor. In a plane, x and the correlation are those of the run's busiest bar."
    )
    height = 4.4 if record.model.calibration["y_range"] else 3.0
    beam = "Where the events lie, before the cuts on position and after all the paper's cuts (the paper's Figure 4)."
    draw_beam = partial(_draw_beam, record)
    blocks: list[Paragraph | Table | Plot] = [
        Paragraph(_cuts_in_words(settings, record.model.calibration)),
        Table("paper_cut_flow", "The paper's cuts on the light, applied after those of the cut flow.", _flow(runs)),
        *([] if "bars" in record.model.layout else [Plot("figure_04_beam", beam, draw_beam, (WIDTH, height))]),
        Table("runs", caption if settings.truth == "tracker" else "Each run.", rows),
    ]
    if settings.truth == "tracker":
        blocks.append(Plot("matching", "Trigger matching, run by run.", partial(_draw_matching, rows), (WIDTH, 2.7)))
    return Section("Selection", blocks)


def _cuts_in_words(settings: BarTrain, calibration: Json) -> str:
    cuts, steps = settings.cuts, ["every channel above its threshold and below saturation"]
    if settings.truth == "tracker":
        steps.append("a track with the same trigger number")
        steps += [f"chi2 up to {calibration['max_chi2']:.3g}"] if calibration["max_chi2"] else []
        limits = zip("xy", calibration["max_slope"], strict=True)
        steps += [f"a slope in {axis} within {limit:.2g} of the run's median" for axis, limit in limits if limit]
    if settings.bar.half_width and settings.truth != "run_table":
        steps.append(f"a hit within {settings.bar.half_width:g} mm of the bar's axis")
    elif not isinstance(settings.bar.channels, dict) and settings.truth != "run_table":
        steps.append("a hit within the bar's half-width")
    if settings.truth == "tracker" and cuts.beam_spot_sigmas:
        steps.append(f"an x within {cuts.beam_spot_sigmas:g}σ of the run's beam spot")
    paper = [f"a left/right ratio within {cuts.ratio_sigmas:g}σ of its scan point's"] if cuts.ratio_sigmas else []
    if cuts.energy:
        paper.append(f"every signal from {cuts.energy[0]:g} to {cuts.energy[1]:g} times its scan point's median")
    return f"A selected hit has {'; '.join(steps)}." + bool(paper) * (
        f" The paper's methods are fitted only to events that also have {' and '.join(paper)}. These last cuts use "
        "the known beam position, so they flatter every method and cannot run in production; `lightnet` and "
        "`likelihood` are fitted without them."
    )


def _flow(runs: dict[int, Tally]) -> list[Json]:
    left = sum(tally.counts["selected"].sum() for tally in runs.values())
    rejected = np.sum([tally.counts.get("paper_cuts", np.zeros(2)) for tally in runs.values()], axis=0)
    steps = zip(("selected", *PAPER_CUTS), (0, *rejected), left - np.cumsum([0, *rejected]), strict=True)
    return [{"cut": name, "rejected": int(lost), "left": int(kept)} for name, lost, kept in steps]


def _run_row(run: int, tally: Tally) -> Json:
    counts = tally.counts
    row: Json = {"run": run, "DAQ events": tally.cuts.events_in}
    if "triggers" in counts:
        tracks, matched = map(int, counts["triggers"])
        row |= {"tracks": tracks, "match rate (%)": 100 * matched / tally.cuts.events_in}
    if "beam" in counts:
        x, width = map(float, counts["beam"])
        row["x (mm)"] = x
        row |= {"σ of x (mm)": width, "correlation": float(counts["correlation"][0])} if width else {}
        row["selected"] = tally.cuts.events_out
        row |= {f"fail {name} cut": int(lost) for name, lost in zip(PAPER_CUTS, counts["paper_cuts"], strict=True)}
    return row


def _draw_matching(rows: list[Json], figure: Figure) -> None:
    runs = [row["run"] for row in rows]
    labels = {"match rate (%)": "Match rate (%)", "correlation": "Signal-to-track correlation"}
    grid = panels(figure, 2, 2)
    for axes, (key, label) in zip(grid, labels.items(), strict=True):
        axes.errorbar(runs, [row.get(key, np.nan) for row in rows], **MARKERS, linestyle="none")
        axes.set(xlabel="Run", ylabel=label)
        axes.locator_params(axis="x", integer=True, nbins=5)
    grid[0].set_ylim(min(row["match rate (%)"] for row in rows) - 5, 101)
    grid[1].axhline(0, **GUIDE_LINE)


def _draw_beam(record: TrainingRecord, figure: Figure) -> None:
    calibration, sample = record.model.calibration, record.sample
    before = np.sum([tally.counts["map"] for tally in record.runs.values() if "map" in tally.counts], axis=0)
    rows = pa.concat_tables([sample.train, sample.validation, sample.test])
    kept, x_range, y_range = passes_paper_cuts(rows), calibration["x_range"], calibration["y_range"]
    x, y = column(rows, "x")[kept], np.nan_to_num(column(rows, "y")[kept])
    after = np.histogram2d(x, y, MAP_BINS, [x_range, y_range or [-1, 1]])[0] * sample.train_rows / len(sample.train)
    if not y_range:
        axes, edges = figure.add_subplot(), np.linspace(x_range[0], x_range[1], MAP_BINS[0] + 1)
        axes.stairs(before.sum(axis=1), edges, fill=True, color="0.75", label="Before")
        axes.stairs(after.sum(axis=1), edges, fill=True, label="After")
        axes.set(xlabel=TRUE_X, ylabel=drawing.per_bin(edges, "mm"))
        figure.legend(loc="outside right center")
        return
    grid = panels(figure, 2, 1, sharex=True)
    drawing.density_maps(figure, grid, [before, after], (*x_range, *y_range))
    letter(grid, ("Before", "After"))
    grid[0].set(ylabel="True y (mm)")
    grid[1].set(xlabel=TRUE_X, ylabel="True y (mm)")
