"""Counts, for a batch of events, what each finder makes of the labelled tracks."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays
from rayrec.core.contract import Contender, Selected, Tables, Tally
from rayrec.core.cuts import Cuts
from rayrec.core.split import identity_key
from rayrec.detectors.dc.evaluation.matching import among, bins_of, contained, histogram, is_gained
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS
from rayrec.detectors.dc.inputs.banks import AI_TRACKS
from rayrec.detectors.dc.inputs.clusters import REPEATED, Clusters, tidy
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking.finding import Finder

PROB_EDGES = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
MILLION = 10**6


def finders_of(contenders: Mapping[str, Contender], settings: Finding) -> dict[str, Finder]:
    return {name: Finder(each.model.fits["surface"].state, settings) for name, each in contenders.items()}


def score_events(finders: Mapping[str, Finder], kind: str, run: int, tables: Tables) -> Selected:
    """Counts are named `finder/quantity`. The rows are the clusters, for the studies that mix events."""
    clusters = tidy(tables[kind], kind == "hits")
    true = clusters.labelled_tracks("true_track")
    found = {name: finder(clusters) for name, finder in finders.items()}
    tracks = {name: own.members for name, own in found.items()} | {AI_TRACKS: clusters.labelled_tracks("ai_track")}
    bins, by_first = bins_of(clusters, true), contained(true, next(iter(tracks.values())))
    counts = {"labelled": histogram(bins), "searched": np.array(len(next(iter(found.values())).sectors))}
    counts["slopes"] = np.array(np.count_nonzero(np.isfinite(clusters.slope)))
    for name, own in tracks.items():
        has, own_bins = contained(true, own), bins_of(clusters, own)
        quantities = {"contained": has, "exact": among(true, own), "won": has & ~by_first, "lost": ~has & by_first}
        counts |= {f"{name}/{quantity}": histogram(bins[:, which]) for quantity, which in quantities.items()}
        counts[f"{name}/found"] = histogram(own_bins)
        counts[f"{name}/gained"] = histogram(own_bins[:, is_gained(clusters, own)])
    for name, result in found.items():
        counts |= _by_probability(name, result.prob, among(result.members, true))
        counts[f"{name}/too crowded"] = np.array(np.count_nonzero(result.crowded))
    cuts = Cuts(len(clusters.events))
    cuts.require(REPEATED, ~clusters.repeated)
    return Selected(_rows(clusters, true, run), Tally(cuts.flow, counts, notes=clusters.notes))


def _by_probability(name: str, prob: Array, is_labelled: Array) -> Arrays:
    """Per bin of `prob`: tracks, their `prob` in millionths, and those that are a labelled track."""
    weights = None, np.rint(prob.astype(float) * MILLION), is_labelled
    sums = [np.bincount(np.digitize(prob, PROB_EDGES), own, len(PROB_EDGES) + 1) for own in weights]
    return {f"{name}/prob": np.array(sums, np.int64)}


def _rows(clusters: Clusters, true: Array, run: int) -> pa.Table | None:
    """An event's rows share a key. Labelled tracks that share a cluster go without their label."""
    event, plane = np.divmod(clusters.plane, SECTORS * SUPERLAYERS)
    ends = np.searchsorted(event, np.arange(len(clusters.events) + 1))
    key = identity_key(run, clusters.events, clusters.content_keys(ends[:-1], ends[1:]))
    uses = np.bincount(true[true >= 0], minlength=len(plane))
    true = true[:, ((uses[true] == 1) | (true < 0)).all(axis=0)]
    track, last = np.zeros(len(plane), np.int32), true.max(axis=0)
    number = last - ends[event[last]]  # The place of its last cluster in the event, which no batch changes.
    track[true[true >= 0]] = number[np.nonzero(true >= 0)[1]]
    columns = {"key": key[event], "plane": plane.astype(np.int8), "wire": clusters.wire, "slope": clusters.slope}
    return pa.table(columns | {"track": track}) if len(plane) else None
