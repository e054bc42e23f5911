"""The monitoring report: dead regions, the closure test, and a few events."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Tally
from rayrec.core.method import Model
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.detectors.dc.geometry import BEND_EDGES, SUPERLAYERS, WIRES
from rayrec.detectors.dc.methods.held_out import HeldOut
from rayrec.detectors.dc.monitoring.checks import bend_ratio, dead_regions
from rayrec.detectors.dc.monitoring.tally import RESIDUAL_BINS, RESIDUAL_STEP, Closure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FEWEST_PER_BIN = 3
RATE = "Tracks that lack the segment, %"
RATE_TICKS = (0, 2, 10, 25, 50, 75, 100)
Blocks = list[Paragraph | Table | Plot]


def sections(tallies: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
    runs = {run: tally.counts for run, tally in sorted(tallies.items()) if "crossed" in tally.counts}
    if not runs:
        return []
    # An output that is being redone from another kind of input holds maps of two shapes for a while.
    shape = max(counts["crossed"].shape for counts in runs.values())
    runs = {run: counts for run, counts in runs.items() if counts["crossed"].shape == shape}
    names = ("crossed", "inferred", "closure", "closure_sums", "bend")
    total = {name: np.sum([counts[name] for counts in runs.values()], axis=0) for name in names}
    surfaces = {run: model_of(run).fits["surface"].state for run in runs}
    found = [Section("Missing segments", _missing(runs, total)), Section("Closure", _closure(runs, total, surfaces))]
    if shown := [(run, example) for run in reversed(runs) for example in tallies[run].examples][:4]:
        caption = (
            "As the paper's Figure 1: sectors with a complete track, and with an inferred segment. Dashed lines part "
            "the superlayers; the target is below."
        )
        found.append(Section("Events", [Plot("figure_1_events", caption, partial(_draw_events, shown), (7.0, 4.8))]))
    return found


def _rate(inferred: Array, crossed: Array) -> Array:
    return np.where(crossed >= FEWEST_PER_BIN, 100 * inferred / np.maximum(crossed, 1), np.nan)


def _missing(runs: dict[int, Arrays], total: Arrays) -> Blocks:
    sectors = len(total["crossed"])
    caption = (
        "How often a track with status ok lacks its segment, where it crosses each superlayer, over all runs. "
        f"Grey: fewer than {FEWEST_PER_BIN} tracks."
    )
    blocks: Blocks = [Plot("dead_regions", caption, partial(_draw_map, total), (7.0, 5.4 if sectors > 1 else 2.6))]
    if len(runs) > 1:
        height = min(1.5 + 0.2 * len(runs), 7.0)
        caption = "The same map for each run, unrolled into a row: wires 1 to 112 of each superlayer in turn."
        blocks.append(Plot("dead_regions_by_run", caption, partial(_draw_map_by_run, runs), (8.5, height)))
    dead: list[Json] = [
        {"run": run, "sector": region.sector or "any", "superlayer": region.superlayer}
        | {"first wire": region.wires[0], "last wire": region.wires[1], "tracks": region.tracks}
        | {"missing, %": 100 * region.missing / region.tracks}
        for run, counts in runs.items()
        for region in dead_regions(counts["crossed"], counts["inferred"])
    ]
    caption = "Stretches of wires that lack their segment far more often than the rest of their run."
    blocks.append(Table("dead_regions", caption, dead) if dead else Paragraph("No run has a dead region."))
    rates: list[Json] = [
        {"run": run, "sector": sector + 1 if sectors > 1 else "any", "tracks": int(crossed[0].sum())}
        | {f"superlayer {k}, %": float(rate) for k, rate in enumerate(_rate(inferred.sum(1), crossed.sum(1)), 1)}
        for run, counts in runs.items()
        for sector, (crossed, inferred) in enumerate(zip(counts["crossed"], counts["inferred"], strict=True))
    ]
    return [*blocks, Table("missing_rates", "Tracks that lack each segment, by run and sector.", rates)]


def _closure(runs: dict[int, Arrays], total: Arrays, surfaces: dict[int, Arrays]) -> Blocks:
    rows: list[Json] = []
    for run, counts in runs.items():
        test, (fits, loose, _) = Closure.of(counts), counts["misfit"]
        bend = bend_ratio(surfaces[run]["bend"], counts["bend"])
        rows.append(
            {"run": run, "good tracks": int(counts["bend"].sum()), "tested": test.tracks, "RMS, wires": test.rms}
            | {"mean, wires": round(test.mean, 4), "within 1 σ, %": 100 * test.within_1_sigma}
            | {"loose fits, %": 100 * loose / fits if fits else None, "bend / training's": bend and bend[0]}
        )
    trained = surfaces[max(runs)]
    blocks: Blocks = [
        Paragraph(
            "One wire of complete tracks is hidden, and inferred again. Where the model fits the run, about 68% lie "
            "within 1 σ, about 10% of five-wire fits are loose (chi² over 6), and tracks bend as much as in training. "
            "Found tracks include some fakes and particles from outside the target, which widen these figures."
        ),
        Table("closure", "The closure test, and the fit of the model, per run.", rows),
        Plot(
            "closure",
            "All runs, against the tracks that trained the last run's model. Left: closure residuals, beside the "
            "held-out ones of `surface`; the outer bins hold all that lies beyond. Right: the distance in region 3 "
            "from a straight track.",
            partial(_draw_closure, total, trained),
            (7.0, 3.0),
        ),
    ]
    if not total["closure"].any():
        blocks.insert(1, Paragraph("These runs have no complete track to test."))
    elif len(runs) > 2:
        blocks.append(Plot("closure_by_run", "The same figures by run.", partial(_draw_trend, rows), (7.0, 4.2)))
    return blocks


def _show_rates(axes: "Axes", rates: Array, extent: tuple[float, float, float, float]) -> None:
    from matplotlib import colormaps
    from matplotlib.colors import PowerNorm

    colours = colormaps["YlOrRd"].with_extremes(bad="0.85")
    axes.imshow(
        rates, colours, PowerNorm(0.5, 0, 100), aspect="auto", origin="lower", extent=extent, interpolation="none"
    )


def _draw_map(total: Arrays, figure: "Figure") -> None:
    rates = _rate(total["inferred"], total["crossed"])
    panels = figure.subplots(*((3, 2) if len(rates) > 1 else (1, 1)), sharex=True, sharey=True, squeeze=False)
    for sector, (axes, rate) in enumerate(zip(panels.flat, rates, strict=True), 1):
        _show_rates(axes, rate, (0.5, WIRES + 0.5, 0.5, SUPERLAYERS + 0.5))
        axes.set(xlabel="Wire", ylabel="Superlayer", yticks=range(1, SUPERLAYERS + 1))
        axes.set_title(f"Sector {sector}" if len(rates) > 1 else "All sectors")
        axes.label_outer()
    figure.colorbar(axes.images[0], ax=panels, label=RATE, aspect=30, ticks=RATE_TICKS)


def _draw_map_by_run(runs: dict[int, Arrays], figure: "Figure") -> None:
    rates = np.array([_rate(counts["inferred"], counts["crossed"]) for counts in runs.values()])
    axes, sectors = figure.subplots(), rates.shape[1]
    _show_rates(axes, rates.reshape(len(runs), -1), (0.5, 6.5, -0.5, len(runs) - 0.5))
    for edge in np.arange(1, sectors * SUPERLAYERS) / sectors:
        axes.axvline(edge + 0.5, color="0.2", linewidth=0.9 if edge.is_integer() else 0.25)
    _label_runs(axes.set_yticks, list(runs))
    axes.set(xlabel="Sector, with superlayers 1 to 6 within each" if sectors > 1 else "Superlayer", ylabel="Run")
    axes.tick_params(length=0)
    figure.colorbar(axes.images[0], label="Missing, %", aspect=12, ticks=RATE_TICKS[::2], pad=0.015)


def _label_runs(set_ticks: Callable[..., object], runs: list[int]) -> None:
    places = range(0, len(runs), -(-len(runs) // 10))
    set_ticks(places, [str(runs[place]) for place in places])


def _draw_closure(total: Arrays, trained: Arrays, figure: "Figure") -> None:
    left, right = figure.subplots(1, 2)
    edges = (np.arange(RESIDUAL_BINS + 1) - RESIDUAL_BINS / 2) * RESIDUAL_STEP
    error = HeldOut.of(trained).error
    held_out = np.histogram(np.clip(error[np.isfinite(error)], edges[0], edges[-1]), edges)[0]
    for axes, bins, now, then, label in (
        (left, edges, total["closure"].sum(axis=0), held_out, "Inferred − measured wire"),
        (right, BEND_EDGES, total["bend"], trained["bend"], "Bend, wires"),
    ):
        axes.stairs(100 * then / then.sum(), bins, fill=True, color="0.82", label="training")
        axes.stairs(100 * now / max(now.sum(), 1), bins, color="C0", linewidth=1.2, label="these runs")
        axes.set(xlabel=label, ylabel="Tracks per bin, %", xlim=(bins[0], bins[-1]))
    left.legend(loc="upper left", handlelength=1.2)


def _draw_trend(rows: list[Json], figure: "Figure") -> None:
    figures = {"RMS, wires": None, "within 1 σ, %": 68.3, "loose fits, %": 10.0, "bend / training's": 1.0}
    panels = figure.subplots(2, 2, sharex=True)
    for axes, (name, expected) in zip(panels.flat, figures.items(), strict=True):
        axes.plot(np.array([row[name] for row in rows], dtype=float), "o", markersize=3)
        if expected:
            axes.axhline(expected, color="0.4", linewidth=0.8, linestyle="--")
        axes.set_ylabel(name[0].upper() + name[1:])
        axes.set_ylim(0, 1.15 * axes.get_ylim()[1])
    for axes in panels[-1]:
        _label_runs(axes.set_xticks, [row["run"] for row in rows])
        axes.tick_params(axis="x", rotation=45)
        axes.set_xlabel("Run")


def _draw_events(shown: list[tuple[int, Json]], figure: "Figure") -> None:
    panels = figure.subplots((len(shown) + 1) // 2, min(len(shown), 2), sharex=True, sharey=True, squeeze=False)
    layers, legend = np.arange(1, SUPERLAYERS + 1), {}
    for axes, (run, event) in zip(panels.flat, shown, strict=False):
        for edge in layers[:-1] + 0.5:
            axes.axhline(edge, color="0.6", linestyle="--", linewidth=0.6)
        if event["wires"]:
            (legend["other cluster"],) = axes.plot(event["wires"], event["superlayers"], "s", color="0.6", ms=4)
        for wires, missing in zip(np.array(event["tracks"]), event["missing"], strict=True):
            seen = layers != missing
            axes.plot(wires, layers, color="C1", linewidth=0.8)
            (legend["cluster on a track"],) = axes.plot(wires[seen], layers[seen], "s", color="C1", ms=4.5)
            if missing:
                (legend["inferred segment"],) = axes.plot(wires[~seen], [missing], "o", color="C0", mfc="w", mew=1.5)
        axes.set(xlim=(0, WIRES + 1), ylim=(0.5, SUPERLAYERS + 0.5), yticks=layers, xlabel="Wire", ylabel="Superlayer")
        axes.set_title(f"Run {run}, event {event['event']}" + (f", sector {event['sector']}" * bool(event["sector"])))
        axes.label_outer()
    for axes in panels.flat[len(shown) :]:
        axes.set_visible(False)
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=3)
