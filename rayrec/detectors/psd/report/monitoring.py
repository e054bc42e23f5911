"""The gains against time, and where the hits lay."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rayrec.core.arrays import Array, Json
from rayrec.core.contract import Tally
from rayrec.core.method import Model
from rayrec.core.page import Link, PageBlock, Plot, Section, Table
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration import spectrum
from rayrec.detectors.psd.plane import Plane, bar_models, fit_name
from rayrec.detectors.psd.quality.model_summary import light_of
from rayrec.detectors.psd.quality.tally import POSITION_BINS, map_limits
from rayrec.detectors.psd.quality.verdict import MEASURED, stretch_rows, stretches_of
from rayrec.detectors.psd.report import drawing
from rayrec.detectors.psd.report.drawing import GUIDE_LINE, MOST_IN_LEGEND, WIDTH, letter, panels
from rayrec.detectors.psd.statistics import evenly

MOST_RUNS_NAMED = 10
GAINS_CAPTION = (
    "(a) Each channel's gain against training, with its error, for each stretch of each run. A run's stretches are "
    "spread over its unit of the axis. Positions and light are corrected for a gain that has clearly moved. "
    "(b) The positions with status `ok`."
)
Stretches = dict[int, list[Json]]
Histogram = tuple[Array, Array]


def monitoring_sections(runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
    models = {model_of(run).id: model_of(run) for run in runs}
    runs_of = {key: {run: tally for run, tally in runs.items() if model_of(run).id == key} for key in models}
    stretches: dict[Bar, Stretches] = {}
    positions: dict[Bar, list[Histogram]] = {}
    for key, model in models.items():
        for bar, own in bar_models(model).items():
            bar = next((known for known in stretches if (known.name, known.names) == (bar.name, bar.names)), bar)
            stretches.setdefault(bar, {}).update({run: stretches_of(tally, bar) for run, tally in runs_of[key].items()})
            edges = evenly(light_of(own).grid[[0, -1]], POSITION_BINS + 1)
            counts = _summed(runs_of[key], fit_name("positions", bar)) + np.zeros(POSITION_BINS)
            positions.setdefault(bar, []).append((counts, edges))
    sections = [_bar_section(bar, dict(sorted(own.items())), positions[bar]) for bar, own in stretches.items()]
    plane = Plane.from_layout(next(iter(models.values())).layout)
    if not plane.is_mapped:
        return sections
    rows: list[Json] = [
        {"bar": Link(bar.name, f"Bar {bar.name}"), "hits with status ok": int(sum(counts.sum() for counts, _ in own))}
        for bar, own in positions.items()
    ]
    blocks: list[PageBlock] = [Table("bars", "Each bar has a page with its gains against time.", rows)]
    if (limits := map_limits(plane)) and np.any(counts := _summed(runs, "hit map")):
        blocks.append(drawing.hit_map(counts, limits, "events of all runs"))
    if np.any(counts := _summed(runs, "light")):
        caption = "The corrected light of all hits with status `ok`."
        blocks.append(Plot("charge_spectrum", caption, partial(_draw_spectrum, counts), (WIDTH, 2.8)))
    return [Section("Bars", blocks), *sections]


def _summed(runs: Mapping[int, Tally], name: str) -> Array:
    return np.asarray(sum(tally.counts.get(name, 0) for tally in runs.values()))


def _bar_section(bar: Bar, stretches: Stretches, positions: list[Histogram]) -> Section:
    page, prefix = (f"Bar {bar.name}", f"bar_{bar.name}_") if bar.name else ("", "")
    rows = [{"run": run} | row for run, own in stretches.items() for row in stretch_rows(bar, own)]
    plot = Plot(f"{prefix}gains", GAINS_CAPTION, partial(_draw_bar, bar, stretches, positions), (WIDTH, 5.2))
    return Section("Gains and positions", [plot, Table(f"{prefix}gains", "The points of (a).", rows)], page)


def _draw_bar(bar: Bar, stretches: Stretches, positions: list[Histogram], figure: Figure) -> None:
    axes, along = grid = panels(figure, 2, 1, height_ratios=[3, 2])
    middles, halves, measured = [], [], []
    for place, own in enumerate(stretches.values()):
        ends = np.cumsum([0, *(stretch["events"] for stretch in own)]) / (sum(s["events"] for s in own) or 1)
        for stretch, first, last in zip(own, ends, ends[1:], strict=False):
            if stretch["state"] in MEASURED:
                middles.append(place + (first + last) / 2)
                halves.append((last - first) / 2)
                measured.append(stretch)
    for channel, name in enumerate(bar.names):
        gains, errors = (np.array([own[key][channel] or np.nan for own in measured]) for key in ("gains", "errors"))
        axes.errorbar(middles, gains, gains * errors, halves, fmt="o", markersize=2, elinewidth=0.7, label=name)
    axes.axhline(1, **GUIDE_LINE)
    (low, high), step = axes.get_ylim(), len(stretches) // MOST_RUNS_NAMED + 1
    axes.set(
        xlabel="Run", ylabel="Gain against training", xlim=(0, len(stretches)), ylim=(min(low, 0.9), max(high, 1.1))
    )
    axes.set_xticks(np.arange(0, len(stretches), step) + 0.5, list(map(str, stretches))[::step])
    if len(bar.names) <= MOST_IN_LEGEND:
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper")
    for counts, edges in positions:
        along.stairs(counts, edges)
    along.set(xlabel="Reconstructed x (mm)", ylabel=drawing.per_bin(positions[0][1], "mm", "Hits"))
    letter(grid, ("Gains", "Positions" if len(positions) == 1 else "Positions, by model"))


def _draw_spectrum(counts: Array, figure: Figure) -> None:
    axes, filled = figure.add_subplot(), np.flatnonzero(counts)
    edges = np.exp(spectrum.FIRST + spectrum.STEP * np.arange(filled[0], filled[-1] + 2))
    axes.stairs(counts[filled[0] : filled[-1] + 1], edges, fill=True)
    axes.set(xscale="log", xlabel="Light", ylabel=f"Hits / {spectrum.STEP:.0%} in light")
