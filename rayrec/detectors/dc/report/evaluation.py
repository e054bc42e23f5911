"""The report of an evaluation on whole events, from its figures."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rayrec.core.arrays import Json
from rayrec.core.contract import Scorecard
from rayrec.core.page import PageBlock, Paragraph, Plot, Section, Table
from rayrec.detectors.dc.evaluation.matching import AXES
from rayrec.detectors.dc.inputs.banks import AI_TRACKS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_AXIS_TITLES = {
    "sector": "Sector",
    "angle": "Angle from the beam, degrees",
    "bend": "Bend in region 3, wires",
    "occupancy": "Clusters in the sector",
}
_HEADINGS = {
    "efficiency": ("efficiency, %", 100),
    "exact_efficiency": ("exact, %", 100),
    "gain": ("gained, % of labelled", 100),
    "fakes_per_event": ("fakes per event", 1),
    "fakes_per_sector": ("fakes per sector", 1),
    "labelled_share": ("labelled, %", 100),
}
_TERMS = (
    "A labelled track counts towards the efficiency if a found track holds all its clusters, and as exact if that "
    "holds no other. A found track is gained if at most two of its clusters have a label; fakes are among those. Fakes "
    "are counted in sectors whose three regions come from different events; that errs high, since in a real event "
    "tracks take their own clusters. Errors are statistical."
)


def _cells(figures: Json, *plain: str) -> Json:
    cells = {name: figures[name] for name in plain}
    for name, (heading, factor) in _HEADINGS.items():
        if name in figures:
            cells |= {
                heading: factor * figures[name],
                f"± {heading.partition(',')[0]}": factor * figures[f"{name}_error"],
            }
    return cells


def _line(name: str, own: Json, first: str) -> str:
    parts = [f"{own['found']:,} tracks in {own['events']:,} events"]
    if own["labelled"]:
        parts.append(
            f"efficiency {own['efficiency']:.1%} ± {own['efficiency_error']:.1%} of {own['labelled']:,} labelled"
        )
        parts.append(f"{own['gained']:,} gained")
    if math.isfinite(own["fakes_per_event"]):
        parts.append(f"{own['fakes_per_event']:.2g} ± {own['fakes_per_event_error']:.1g} fakes per event")
    if own["labelled"] and name != first:
        parts.append(
            f"against {first}, it wins {own['against_first']['won']:,} and loses {own['against_first']['lost']:,}"
        )
    return f"{name}: {'; '.join(parts)}"


def _warnings(models: Json) -> list[str]:
    first = next(iter(models.values()))
    found = [] if first["labelled"] else ["no track of five or six clusters is labelled, so there is no efficiency"]
    found += (
        [] if math.isfinite(first["fakes_per_event"]) else ["there are too few events to mix, so fakes are not counted"]
    )
    crowded = {name: own["sectors_too_crowded"] for name, own in models.items() if own["sectors_too_crowded"]}
    return found + [f"{name}: {count:,} sector(s) were too crowded to search" for name, count in crowded.items()]


def scorecard(figures: Json) -> Scorecard:
    models = figures["models"]
    finders, first = models | ({AI_TRACKS: figures[AI_TRACKS]} if AI_TRACKS in figures else {}), next(iter(models))
    overall = [
        {"finder": name, "slopes": {True: "used", False: "not used", None: None}[own.get("uses_slopes")]}
        | _cells(own, "events", "labelled", "found")
        for name, own in finders.items()
    ]
    blocks: list[PageBlock] = [Paragraph(_TERMS), Table("finders", "Every finder, on the same events.", overall)]
    if len(finders) > 1:
        rows = [{"finder": name} | own["against_first"] for name, own in finders.items() if name != first]
        caption = f"Labelled tracks that a finder has and `{first}` lacks, and the reverse."
        blocks.append(Table("against_first", f"{caption} A difference is real if it is over 2 √(won + lost).", rows))
    sections = [Section("Finding tracks", blocks), _binned_section(finders)]

    scans = {name: own["luminosity_scan"] for name, own in models.items() if own["luminosity_scan"]}
    if scans:
        caption = (
            "Events laid over each other, as at a higher luminosity; clusters that touch are not merged. The errors of "
            "the efficiency count each labelled track once, however often it is used."
        )
        rows = [{"finder": name} | _cells(point, "luminosity", "trials") for name in scans for point in scans[name]]
        plot = Plot("luminosity", caption, partial(_draw_scan, scans), (7.0, 3.0))
        sections.append(Section("Luminosity scan", [plot, Table("luminosity", "The points of the scan.", rows)]))
    rows = [{"finder": n} | _cells(b, "from", "to", "found", "mean_prob") for n in models for b in models[n]["by_prob"]]
    caption = (
        "Found tracks by `prob`. Where every track has a label, as in simulation, the labelled share should equal it."
    )
    sections.append(Section("Probabilities", [Table("prob", caption, rows)]))
    return Scorecard(figures, [_line(name, own, first) for name, own in finders.items()], sections, _warnings(models))


def _binned_section(finders: Json) -> Section:
    caption = "The fakes of a bin are per event of the whole sample, so that the bins of an axis add up."
    blocks: list[PageBlock] = [Plot("by_bin", caption, partial(_draw_bins, finders), (9.0, 7.0))]
    for axis in AXES:
        rows = [{"finder": n} | _cells(b, axis, "labelled", "found") for n in finders for b in finders[n][f"by_{axis}"]]
        blocks.append(Table(f"by_{axis}", f"{_AXIS_TITLES[axis]}.", rows))
    return Section("By sector, angle, bend and occupancy", blocks)


def _draw_points(axes: "Axes", points: dict[str, list[Json]], x: list[int], quantity: str) -> None:
    heading, factor = _HEADINGS[quantity]
    for k, (name, own) in enumerate(points.items()):
        values, errors = (factor * np.array([p[key] for p in own], float) for key in (quantity, f"{quantity}_error"))
        shift = 0.12 * (k - (len(points) - 1) / 2)
        above = np.minimum(errors, 100 - values) if quantity == "efficiency" else errors
        axes.errorbar(
            np.add(x, shift), values, [np.minimum(errors, values), above], fmt="o", ms=3.5, color=f"C{k}", label=name
        )
    axes.set(ylabel=heading.capitalize(), xlim=(x[0] - 0.5, x[-1] + 0.5))


def _draw_bins(finders: Json, figure: "Figure") -> None:
    panels = figure.subplots(3, len(AXES), sharex="col", sharey="row")
    for row, quantity in zip(panels, ("efficiency", "gain", "fakes_per_event"), strict=True):
        for axes, axis in zip(row, AXES, strict=True):
            bins = np.arange(len(AXES[axis]) + 1)
            _draw_points(axes, {name: own[f"by_{axis}"] for name, own in finders.items()}, bins.tolist(), quantity)
            ticks = (bins, bins + 1) if axis == "sector" else (bins[1:] - 0.5, AXES[axis])
            axes.set_xticks(ticks[0], [str(edge).replace("-", "−") for edge in ticks[1]])
            axes.set(xlabel=_AXIS_TITLES[axis])
            axes.label_outer()
    figure.legend(panels[0, 0].containers, list(finders), loc="outside upper center", ncols=4)


def _draw_scan(scans: dict[str, list[Json]], figure: "Figure") -> None:
    x = [point["luminosity"] for point in next(iter(scans.values()))]
    for axes, quantity in zip(figure.subplots(1, 2), ("efficiency", "fakes_per_sector"), strict=True):
        _draw_points(axes, scans, x, quantity)
        axes.set(xlabel="Events laid over each other", xticks=x)
    axes.legend(axes.containers, list(scans), loc="upper left")
