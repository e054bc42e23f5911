"""The monitoring report: dead regions, the closure test, and a few events."""

from collections.abc import Callable, Mapping
from dataclasses import astuple
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Tally
from rayrec.core.method import Model
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.detectors.dc.geometry import BEND_EDGES, SUPERLAYERS, WIRES, WIRES_PER_BIN
from rayrec.detectors.dc.methods.held_out import HeldOut
from rayrec.detectors.dc.monitoring import dead_wires, model_fit
from rayrec.detectors.dc.monitoring.tally import RESIDUAL_BINS, RESIDUAL_STEP, Closure
from rayrec.detectors.dc.monitoring.verdict import WIDE_STRETCH, stretch_row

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
    total: Json = {name: sum(counts[name] for counts in runs.values()) for name in names}
    surfaces = {run: model_of(run).fits["surface"].state for run in runs}
    if all("clusters" in counts for counts in runs.values()):
        total |= {name: sum(counts[name] for counts in runs.values()) for name in ("clusters", "planes")}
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
    stretches = (each for each in dead_wires.all_stretches(total) if each.tracks and each.width > WIRES_PER_BIN)
    dead = [stretch_row(stretch) for stretch in sorted(stretches, key=astuple)]
    caption = (
        "Stretches of wires that are dead in all runs taken together. One that its neighbouring runs have too counts "
        f"against a run only from a width of {WIDE_STRETCH} wires."
    )
    blocks.append(
        Table("dead_regions", caption, dead) if dead else Paragraph("No stretch of wires is dead throughout.")
    )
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
        test, (bend, _) = Closure.of(counts), model_fit.bend_ratio(surfaces[run], counts)
        rows.append(
            {"run": run, "good tracks": int(counts["bend"].sum()), "tested": test.tracks, "RMS, wires": test.rms}
            | {"mean, wires": round(test.mean, 4), "within 1 σ, %": 100 * test.within_1_sigma}
            | {"loose fits, %": 100 * model_fit.fit_shares(counts)[0].value, "bend / training's": bend}
        )
    trained = surfaces[max(runs)]
    blocks: Blocks = [
        Paragraph(
            "One wire of complete tracks is hidden, and inferred again. On clean tracks about 68% lie within 1 σ. "
            "Found tracks include fakes and particles from outside the target, which widen the residuals. A "
            f"model that fits has under {model_fit.MOST_LOOSE_FITS:.0%} of loose fits (chi² over 6) in quiet sectors, "
            "and tracks bend {} to {} times as much as in training.".format(*model_fit.NORMAL_BEND)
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
    inferred, crossed = (np.array([counts[name] for counts in runs.values()]) for name in ("inferred", "crossed"))
    # Short runs need wider bins.
    merged = next((n for n in (1, 4, 14) if n * crossed.mean() >= 3 * FEWEST_PER_BIN), 28)
    rates = _rate(*(each.reshape(*each.shape[:3], -1, merged).sum(axis=-1) for each in (inferred, crossed)))
    axes, sectors = figure.subplots(), rates.shape[1]
    _show_rates(axes, rates.reshape(len(runs), -1), (0.5, 6.5, -0.5, len(runs) - 0.5))
    for edge in np.arange(1, sectors * SUPERLAYERS) / sectors:
        axes.axvline(edge + 0.5, color="0.2", linewidth=0.9 if edge.is_integer() else 0.25)
    _label_runs(axes.set_yticks, list(runs))
    axes.set(xlabel="Sector, with superlayers 1 to 6 within each" if sectors > 1 else "Superlayer", ylabel="Run")
    axes.tick_params(length=0)
    figure.colorbar(
        axes.images[0], label="Missing, %", aspect=12 if len(runs) < 15 else 30, ticks=RATE_TICKS[::2], pad=0.015
    )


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
