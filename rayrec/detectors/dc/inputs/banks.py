"""Turns the banks of CLAS12's HIPO files into rows. An event takes nothing from its neighbours."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.inputs import Bank, Banks, Batch
from rayrec.detectors.dc.geometry import SUPERLAYERS, WIRE_COLUMNS

CONFIG, AI_TRACKS = "RUN::config", "ai::tracks"
ALL_CLUSTERS, HB_CLUSTERS, ALL_HITS = (f"HitBasedTrkg::{name}" for name in ("Clusters", "HBClusters", "Hits"))
TB_TRACKS, TB_CLUSTERS, TB_HITS = (f"TimeBasedTrkg::TB{name}" for name in ("Tracks", "Clusters", "Hits"))
MEMBERS = tuple(f"Cluster{k}_ID" for k in range(1, SUPERLAYERS + 1))
AI_MEMBERS = tuple(f"c{k}" for k in range(1, SUPERLAYERS + 1))
_COOKINGS = {
    ALL_CLUSTERS: "unfiltered cooking alone, with no stock schema",
    HB_CLUSTERS: "unfiltered cooking and the schemas dchv and level3",
    ALL_HITS: "unfiltered cooking and the schema dchv",
    TB_CLUSTERS: "unfiltered cooking and the schemas dcalign, dchv and level3",
    TB_HITS: "unfiltered cooking and the schemas calib, mon, dcalign and dchv",
}
KEPT_BY = {bank: f"{cooking}; DSTs and decoded files lack it" for bank, cooking in _COOKINGS.items()}

STAND_IN = "stand_in"
"""The column that marks rows from a later bank, which may hold only the clusters of tracks that coatjava has found."""
DISAGREE = "a track names a cluster that the event lacks"
IDS_PER_EVENT = 2**16
"""A cluster's id has 16 bits, so entry × this + id is a key for the whole file."""

Tables = Mapping[str, pa.Table]
Rows = tuple[Array, Arrays, dict[str, Array]]
"""Each row's entry, the columns, and the entries that cannot be used, by cause."""


def _banks(to_rows: Callable[[Tables], Rows], **parts: Bank) -> Banks:
    def decode(parts: Mapping[str, Bank], events: int, tables: Tables) -> Iterator[Batch]:
        config = column(tables["config"], "entry")
        run, event = np.zeros((2, events), dtype=np.int64)
        run[config], event[config] = column(tables["config"], "run"), column(tables["config"], "event")
        entry, values, faults = to_rows(tables)

        def among(entries: Array) -> Array:
            return np.bincount(entries, minlength=events) > 0

        causes = {f"no {CONFIG}": ~among(config), "run 0": run <= 0}
        needed = {role: part for role, part in parts.items() if part.needed}
        causes |= {f"no {part.names[0]}": ~among(column(tables[role], "entry")) for role, part in needed.items()}
        causes |= {name: among(entries) for name, entries in faults.items()}
        cause = np.select(list(causes.values()), range(len(causes)), len(causes))
        run = np.maximum(run, 0)
        table = pa.table({"event": event[entry], **values, "entry": entry})
        for number in np.unique(run):
            counts = np.bincount(cause[run == number], minlength=len(causes))
            skipped = {name: int(count) for name, count in zip(causes, counts, strict=False) if count}
            kept = ((run == number) & (cause == len(causes)))[entry]
            yield Batch(int(number), table if kept.all() else table.filter(kept), skipped)

    return Banks({"config": Bank((CONFIG,), ("run", "event")), **parts}, decode, KEPT_BY)


def _rows(bank: pa.Table, cluster: str, wire: str, **optional: str) -> tuple[Array, Arrays]:
    values = {name: column(bank, name).astype(np.int32) for name in ("sector", "superlayer")}
    values |= {"cluster": column(bank, cluster).astype(np.int64), "wire": column(bank, wire).astype(np.float32)}
    values |= {name: column(bank, source) for name, source in optional.items()}
    return column(bank, "entry"), values | {STAND_IN: column(bank, "choice") > 0}


def _cluster_rows(tables: Tables) -> Rows:
    entry, values = _rows(tables["clusters"], "id", "avgWire", slope="fitSlope")
    values["slope"] = np.where(values["slope"] == 0, np.float32(np.nan), values["slope"])  # Never filled.
    keys = entry * IDS_PER_EVENT + values["cluster"]
    if (keys[1:] <= keys[:-1]).any():  # A bank that is filled track by track lists a shared cluster twice.
        order = np.argsort(keys, kind="stable")
        same = np.all([np.diff(own[order]) == 0 for own in (keys, values["superlayer"], values["sector"])], axis=0)
        rows = np.delete(np.arange(len(keys)), order[1:][same])
        entry, values = entry[rows], {name: own[rows] for name, own in values.items()}
    return entry, values, {}


def _hit_rows(tables: Tables) -> Rows:
    return *_rows(tables["hits"], "clusterID", "wire", layer="layer"), {}


def _members(tracks: pa.Table, names: tuple[str, ...]) -> tuple[Array, Array]:
    """For each cluster that a track names, the track's row and the cluster's key."""
    ids = np.column_stack([column(tracks, name) for name in names]).astype(np.int64)
    track = np.nonzero(ids > 0)[0]
    return track, column(tracks, "entry")[track] * IDS_PER_EVENT + ids[ids > 0]


def _with_labels(rows: Rows, name: str, tracks: pa.Table, members: tuple[str, ...]) -> Rows:
    """Numbers each event's tracks from 1. A row is repeated for each track that names its cluster."""
    (entry, values, faults), (track, wanted) = rows, _members(tracks, members)
    number = track - np.searchsorted(column(tracks, "entry"), column(tracks, "entry")[track]) + 1
    keys, order = entry * IDS_PER_EVENT + values["cluster"], np.argsort(wanted, kind="stable")
    first, stop = (np.searchsorted(wanted[order], keys, side) for side in ("left", "right"))
    row = np.arange(len(keys)).repeat(np.maximum(stop - first, 1))
    match = first[row] + np.arange(len(row)) - np.searchsorted(row, row)
    label = np.where(match < stop[row], np.append(number[order], 0)[match], 0).astype(np.float64)
    broken = wanted[~np.isin(wanted, keys)] // IDS_PER_EVENT
    values = {key: own[row] for key, own in values.items()} | {name: label}
    return entry[row], values, faults | ({DISAGREE: broken} if name == "true_track" else {})


def _labelled(to_rows: Callable[[Tables], Rows]) -> Callable[[Tables], Rows]:
    def labelled(tables: Tables) -> Rows:
        entry, values, faults = to_rows(tables)
        if "hits" in tables:
            # Time-based hits name their track, so they need no bank of tracks.
            alone = ~np.isin(entry, column(tables["tracks"], "entry"))
            values["own_track"] = np.where(alone, np.nan_to_num(column(tables["hits"], "trkID")), 0)
        rows = _with_labels((entry, values, faults), "true_track", tables["tracks"], MEMBERS)
        rows[1]["true_track"] += rows[1].pop("own_track", 0)
        return _with_labels(rows, "ai_track", tables["ai"], AI_MEMBERS) if "ai" in tables else rows

    return labelled


def _track_rows(tables: Tables) -> Rows:
    """A cluster's own superlayer counts, and not its place in the track's list. A wire of 0 means none."""
    entry, clusters = column(tables["tracks"], "entry"), tables["clusters"]
    track, wanted = _members(tables["tracks"], MEMBERS)
    keys = np.append(column(clusters, "entry") * IDS_PER_EVENT + column(clusters, "id"), np.iinfo(np.int64).max)
    order = np.argsort(keys, kind="stable")
    rows = order[np.searchsorted(keys, wanted, sorter=order)]
    layer = np.append(column(clusters, "superlayer"), 0)[rows] - 1
    found = (keys[rows] == wanted) & (layer >= 0) & (layer < SUPERLAYERS)
    wires, filled = np.zeros((SUPERLAYERS, len(entry)), np.float32), np.zeros((SUPERLAYERS, len(entry)), bool)
    place = layer[found], track[found]
    wires[place], filled[place] = column(clusters, "avgWire")[rows[found]], True
    broken = filled.sum(axis=0) != np.bincount(track, minlength=len(entry))
    return entry, dict(zip(WIRE_COLUMNS, wires, strict=True)), {DISAGREE: entry[broken]}


_TRACKS = Bank((TB_TRACKS,), MEMBERS)
_CLUSTERS = Bank((ALL_CLUSTERS, HB_CLUSTERS), ("id", "sector", "superlayer", "avgWire"), ("fitSlope",))
_HITS = Bank((ALL_HITS,), ("sector", "superlayer", "clusterID", "wire"), ("layer",))
_LABELS, _OTHER_FINDER = replace(_TRACKS, needed=False), Bank((AI_TRACKS,), AI_MEMBERS, needed=False)
# Time-based clusters lack one hit of some doubles, so their wires are cleaner than those that a finder meets.
_ANY_CLUSTERS = replace(_CLUSTERS, names=(*_CLUSTERS.names, TB_CLUSTERS))
_ANY_HITS = replace(_HITS, names=(ALL_HITS, TB_HITS), optional=("layer", "trkID"))
_WIRES = Bank((TB_CLUSTERS,), ("id", "superlayer", "avgWire"))

RECONSTRUCTION = {
    "tracks": _banks(_track_rows, tracks=_TRACKS, clusters=_WIRES),
    "clusters": _banks(_cluster_rows, clusters=_CLUSTERS),
    "hits": _banks(_hit_rows, hits=_HITS),
}
TRAINING = {
    "tracks": _banks(_track_rows, tracks=_TRACKS, clusters=replace(_WIRES, names=_ANY_CLUSTERS.names)),
    "clusters": _banks(_labelled(_cluster_rows), clusters=_ANY_CLUSTERS, tracks=_LABELS),
    "hits": _banks(_labelled(_hit_rows), hits=_ANY_HITS, tracks=_LABELS),
}
EVALUATION = {
    "tracks": RECONSTRUCTION["tracks"],
    "clusters": _banks(_labelled(_cluster_rows), clusters=_CLUSTERS, tracks=_LABELS, ai=_OTHER_FINDER),
    "hits": _banks(_labelled(_hit_rows), hits=_ANY_HITS, tracks=_LABELS, ai=_OTHER_FINDER),
}
