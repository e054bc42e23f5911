"""Each measure by run, with the limits that its verdict uses, and the changes of model."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array
from rayrec.core.contract import Tally
from rayrec.core.page import Download, PageBlock, Plot, Section
from rayrec.core.verdicts.judging import Judged
from rayrec.core.verdicts.measures import Measure
from rayrec.report.sections import statuses

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PANELS_PER_FIGURE = 6
MOST_LINES = 8
"""A measure with more parts is drawn as a map."""
MOST_LABELS = 8
_MARKS = {"suspect": "#E69F00", "bad": "#C00000"}


@dataclass(frozen=True)
class _Timeline:
    measure: Measure
    """The last run's, for its name and limits."""
    parts: list[str]
    values: Array
    """By (part, run)."""


def timeline_section(runs: Mapping[int, Judged], tallies: Mapping[int, Tally]) -> Section:
    timelines = _timelines([[*judged.measures, _share_ok(tallies[run])] for run, judged in runs.items()])
    columns = {"run": list(runs), "events": [tallies[run].cuts.events_in for run in runs]}
    columns |= {key: [getattr(judged, key) for judged in runs.values()] for key in ("verdict", "reasons", "model")}
    figures = {
        f"{line.measure.name}{': ' * bool(part)}{part}": values
        for line in timelines
        for part, values in zip(line.parts, line.values, strict=True)
    }
    caption = (
        "Marks above: runs that are suspect (orange) or bad (red). Upright lines: a change of model. Dashed: the value "
        "where a run is like the training data, and grey: what is normal, where a verdict depends on that."
    )
    blocks: list[PageBlock] = []
    for first in range(0, len(timelines) if len(runs) > 1 else 0, PANELS_PER_FIGURE):
        own = timelines[first : first + PANELS_PER_FIGURE]
        draw = partial(_draw, own, runs)
        blocks.append(Plot("timelines", "As above." if first else caption, draw, (8.5, 0.6 + 1.55 * len(own))))
    return Section("Timelines", [*blocks, Download("runs", "Every run's figures.", pa.table(columns | figures))])


def _share_ok(tally: Tally) -> Measure:
    rows = sum((counts := statuses(tally)).values())
    return Measure("rows with status ok, %", np.array([100 * counts.get("ok", 0) / (rows or np.nan)]), np.zeros(1))


def _timelines(runs: list[list[Measure]]) -> list[_Timeline]:
    """Models may differ in their parts, and older outputs may lack a measure."""
    by_name = defaultdict(list)
    for place, measures in enumerate(runs):
        for measure in measures:
            by_name[measure.name].append((place, measure))
    timelines = []
    for own in by_name.values():
        rows = {part: row for row, part in enumerate(dict.fromkeys(p for _, measure in own for p in measure.parts))}
        values = np.full((len(rows), len(runs)), np.nan)
        for place, measure in own:
            values[[rows[part] for part in measure.parts], place] = measure.values
        timelines.append(_Timeline(own[-1][1], list(rows), values))
    return timelines


def _draw(timelines: list[_Timeline], runs: Mapping[int, Judged], figure: "Figure") -> None:
    panels, numbers = figure.subplots(len(timelines), sharex=True, squeeze=False)[:, 0], list(runs)
    models = np.array([judged.model for judged in runs.values()])
    changes = np.flatnonzero(models[1:] != models[:-1]) + 0.5
    for axes, line in zip(panels, timelines, strict=True):
        (_draw_lines if len(line.parts) <= MOST_LINES else _draw_map)(axes, line)
        axes.set_title(line.measure.name[0].upper() + line.measure.name[1:], loc="left", pad=8)
        axes.vlines(changes, 0, 1, transform=axes.get_xaxis_transform(), color="0.1", linewidth=1)
        for verdict, colour in _MARKS.items():
            places = [place for place, judged in enumerate(runs.values()) if judged.verdict == verdict]
            top = axes.get_xaxis_transform()
            axes.plot(places, [1] * len(places), "v", color=colour, ms=4, transform=top, clip_on=False, in_layout=False)
    ticks = range(0, len(numbers), -(-len(numbers) // 10))
    panels[-1].set_xticks(ticks, [str(numbers[place]) for place in ticks])
    panels[-1].set(xlabel="Run", xlim=(-0.5, len(numbers) - 0.5))


def _draw_lines(axes: "Axes", line: _Timeline) -> None:
    measure, normal, size = line.measure, line.measure.normal, 3.0 if line.values.shape[1] < 300 else 1.3
    for part, values in zip(line.parts, line.values, strict=True):
        axes.plot(values, "o", markersize=size, markeredgewidth=0, label=part)
    if measure.trained is not None:
        axes.axhline(measure.trained, color="0.4", linewidth=0.8, linestyle="--")
        if measure.near_training:
            normal = measure.trained * measure.near_training[0], measure.trained * measure.near_training[1]
    if normal:
        axes.axhspan(*np.where(np.isinf(normal), axes.get_ylim(), normal), color="0.92", zorder=0)
    axes.ticklabel_format(axis="y", useOffset=False)
    if len(line.parts) > 1:
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.1, handletextpad=0, markerscale=4 / size)


def _draw_map(axes: "Axes", line: _Timeline) -> None:
    from matplotlib.colors import CenteredNorm

    is_centred = line.measure.trained is not None
    colours, norm = ("coolwarm", CenteredNorm(line.measure.trained or 0)) if is_centred else ("viridis", None)
    image = axes.imshow(line.values, colours, norm, aspect="auto", interpolation="none")
    ticks = range(0, len(line.parts), -(-len(line.parts) // MOST_LABELS))
    axes.set_yticks(ticks, [line.parts[row] for row in ticks], size=7)
    axes.figure.colorbar(image, cax=axes.inset_axes((1.01, 0, 0.015, 1)))
