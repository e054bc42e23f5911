"""The figures of an evaluation on whole events, each with its statistical error."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import EvaluationRecord, Tally
from rayrec.detectors.dc.evaluation import mixing
from rayrec.detectors.dc.evaluation.matching import AXES, BINS, among, bin_names, bins_of, contained, histogram
from rayrec.detectors.dc.evaluation.scoring import MILLION, PROB_EDGES, finders_of
from rayrec.detectors.dc.inputs.banks import AI_TRACKS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.settings import ChamberEvaluation
from rayrec.detectors.dc.tracking.finding import Finder


def _share(name: str, passed: float, tried: float, independent: float | None = None) -> Json:
    """The error is that of a binomial with a flat prior, so it does not vanish at 0 or 1."""
    if not tried:
        return {name: math.nan, f"{name}_error": math.nan}
    n = tried if independent is None else min(independent, tried)
    mean = (passed / tried * n + 1) / (n + 2)
    return {name: passed / tried, f"{name}_error": math.sqrt(mean * (1 - mean) / (n + 3))}


def _rate(name: str, count: float, scale: float) -> Json:
    """A Poisson count times a factor."""
    return {name: count * scale, f"{name}_error": math.sqrt(max(count, 1)) * scale}


def _in_bins(total: Tally, name: str, bins: slice, fakes: tuple[Array, float] | None) -> Json:
    """`fakes` is their histogram in the mixed sectors, and how many searched sectors each of those stands for."""

    def count(quantity: str) -> int:
        return int(total.counts[quantity if quantity == "labelled" else f"{name}/{quantity}"][bins].sum())

    labelled, events = count("labelled"), total.cuts.events_out
    figures = {quantity: count(quantity) for quantity in ("labelled", "contained", "exact", "found", "gained")}
    figures |= _share("efficiency", count("contained"), labelled) | _share("exact_efficiency", count("exact"), labelled)
    figures |= _rate("gain", count("gained"), 1 / labelled if labelled else math.nan)
    figures |= _rate("tracks_per_event", count("found"), 1 / events)
    in_mixed, weight = (int(fakes[0][bins].sum()), fakes[1]) if fakes else (0, math.nan)
    return figures | _rate("fakes_per_event", in_mixed, weight / events)


def _of_finder(total: Tally, name: str, fakes: tuple[Array, float] | None) -> Json:
    everything = BINS["sector"]
    figures = _in_bins(total, name, everything, fakes) | {"events": total.cuts.events_out}
    figures["against_first"] = {key: int(total.counts[f"{name}/{key}"][everything].sum()) for key in ("won", "lost")}
    for axis in AXES:
        bins = enumerate(bin_names(axis), BINS[axis].start)
        figures[f"by_{axis}"] = [{axis: text} | _in_bins(total, name, slice(k, k + 1), fakes) for k, text in bins]
    return figures


def _by_probability(counts: Array) -> list[Json]:
    edges = [0.0, *PROB_EDGES, 1.0]
    return [
        {"from": edges[k], "to": edges[k + 1], "found": found, "mean_prob": prob / MILLION / found}
        | _share("labelled_share", labelled, found)
        for k, (found, prob, labelled) in enumerate(counts.T.tolist())
        if found
    ]


def _scan(
    finders: Mapping[str, Finder], events: Clusters, luminosities: Sequence[int]
) -> tuple[dict[str, list[Json]], dict[str, tuple[Array, int]]]:
    """By finder: the luminosity scan; and the histogram of fakes in mixed sectors, with the number of those."""
    scans, fakes = {name: list[Json]() for name in finders}, {}
    distinct = events.labelled_tracks("true_track").shape[1]
    for layers in sorted({1, *luminosities}):
        crowded, empty = mixing.overlaid(events, layers), mixing.mixed(events, layers)
        true = crowded.labelled_tracks("true_track") if crowded else np.zeros((6, 0), np.int64)
        for name, finder in finders.items():
            tracks = finder(crowded).members if crowded else true
            point: Json = {"luminosity": layers, "trials": true.shape[1]}
            point |= _share("efficiency", contained(true, tracks).sum(), true.shape[1], distinct)
            point |= _share("exact_efficiency", among(true, tracks).sum(), true.shape[1], distinct)
            made_up = finder(empty).members if empty else true[:, :0]
            point |= _rate("fakes_per_sector", made_up.shape[1], 1 / len(empty.events) if empty else math.nan)
            if crowded or empty:
                scans[name].append(point)
            if empty and layers == 1:
                fakes[name] = histogram(bins_of(empty, made_up)), len(empty.events)
    return scans, fakes


def event_figures(settings: ChamberEvaluation, record: EvaluationRecord) -> Json:
    """Under `models`, each contender's. Under `ai::tracks`, that bank's, in the runs that have it."""
    total, finders = sum(record.runs.values(), Tally()), finders_of(record.contenders, settings.finding)
    scans, fakes = _scan(finders, mixing.events_of(record.rows), settings.luminosities) if record.rows else ({}, {})
    counts: Arrays = total.counts
    models = {}
    for name, each in record.contenders.items():
        weighted = (fakes[name][0], int(counts["searched"]) / fakes[name][1]) if name in fakes else None
        models[name] = _of_finder(total, name, weighted) | {
            "uses_slopes": bool(counts["slopes"]) and "slopes.tracks" in each.model.fits["surface"].state,
            "sectors_too_crowded": int(counts[f"{name}/too crowded"]),
            "by_prob": _by_probability(counts[f"{name}/prob"]),
            "luminosity_scan": scans.get(name, []),
        }
    with_bank = [tally for tally in record.runs.values() if np.any(tally.counts.get(f"{AI_TRACKS}/found", 0))]
    other = {AI_TRACKS: _of_finder(sum(with_bank, Tally()), AI_TRACKS, None)} if with_bank else {}
    return {"models": models, "searched_sectors": int(counts["searched"])} | other
