"""How the light and the beam have moved from run to run."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from rayrec.core.arrays import Json
from rayrec.core.contract import Tally
from rayrec.core.method import Model
from rayrec.core.page import Plot, Section, Table
from rayrec.detectors.psd.quality.model_summary import light_of
from rayrec.detectors.psd.quality.run_warnings import POSITION_BINS, gains
from rayrec.detectors.psd.report.drawing import GUIDE_LINE, MARKERS, MOST_IN_LEGEND, WIDTH

TOTAL = "total light"


def monitoring_sections(runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
    runs = {run: tally for run, tally in runs.items() if "examined" in tally.counts}
    if not runs:
        return []
    rows = []
    for run, tally in runs.items():
        names, measured = [TOTAL, *(f"{name} share" for name in model_of(run).layout["channels"])], gains(tally)
        values = [None] * len(names) if measured is None else np.roll(measured, 1).tolist()
        examined = int(tally.counts["matched"][0])
        rows.append({"run": run, "events examined": examined, **dict(zip(names, values, strict=True))})
    stability = (
        "The total light and each channel's share of it, as multiples of what training saw at the same position, from "
        "a sample of each run's events. A drifting gain shows here before it shows in the statuses."
    )
    positions = "Reconstructed positions with status `ok`, of all runs."
    blocks: list[Plot | Table] = [
        Plot("light_stability", stability, partial(_draw_gains, rows), (WIDTH, 3.0)),
        Plot("positions", positions, partial(_draw_positions, runs, model_of), (WIDTH, 2.8)),
        Table("light_by_run", "The light, run by run.", rows),
    ]
    return [Section("Light and positions", blocks)]


def _draw_gains(rows: list[Json], figure: Figure) -> None:
    axes, runs = figure.add_subplot(), [row["run"] for row in rows]
    names = list(dict.fromkeys(name for row in rows for name in list(row)[2:]))
    for name in names:
        values = [row.get(name) or np.nan for row in rows]
        axes.errorbar(runs, values, label=name, color="k" if name == TOTAL else None, **MARKERS)
    axes.axhline(1, **GUIDE_LINE)
    low, high = axes.get_ylim()
    axes.set(xlabel="Run", ylabel="Relative to training", ylim=(min(low, 0.9), max(high, 1.1)))
    axes.set_xlim(min(runs) - 1, max(runs) + 1)
    axes.locator_params(axis="x", integer=True)
    axes.ticklabel_format(useOffset=False, style="plain")
    if len(names) <= MOST_IN_LEGEND:
        figure.legend(loc="outside right center")


def _draw_positions(runs: Mapping[int, Tally], model_of: Callable[[int], Model], figure: Figure) -> None:
    axes = figure.add_subplot()
    models = {model_of(run).id: model_of(run) for run in runs}
    for identity, model in models.items():
        counts = sum(tally.counts["positions"] for run, tally in runs.items() if model_of(run).id == identity)
        grid = light_of(model).grid
        axes.stairs(counts, np.linspace(grid[0], grid[-1], POSITION_BINS + 1), label=f"model {identity[:12]}")
    axes.set(xlabel="Reconstructed x (mm)", ylabel="Events per bin")
    if len(models) > 1:
        axes.legend()
