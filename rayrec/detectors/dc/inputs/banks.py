"""Turns the banks of CLAS12's HIPO files into rows. An event takes nothing from its neighbours."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.inputs import Banks, Batch
from rayrec.detectors.dc.geometry import SUPERLAYERS, WIRE_COLUMNS

CONFIG = "RUN::config"
HB_CLUSTERS, HB_HITS = "HitBasedTrkg::Clusters", "HitBasedTrkg::Hits"
TB_TRACKS, TB_CLUSTERS, TB_HITS = (f"TimeBasedTrkg::TB{name}" for name in ("Tracks", "Clusters", "Hits"))
MEMBERS = tuple(f"Cluster{k}_ID" for k in range(1, SUPERLAYERS + 1))
_COOKINGS = {
    HB_CLUSTERS: "unfiltered cooking alone, with no stock schema",
    HB_HITS: "unfiltered cooking and the schema dchv",
    TB_CLUSTERS: "unfiltered cooking and the schemas dcalign, dchv and level3",
    TB_HITS: "unfiltered cooking and the schemas calib, mon, dcalign and dchv",
}
KEPT_BY = {bank: f"{cooking}; DSTs and decoded files lack it" for bank, cooking in _COOKINGS.items()}

IDS_PER_EVENT = 2**16
"""A cluster's id has 16 bits, so entry × this + id is a key for the whole file."""

Rows = tuple[Array, Arrays, dict[str, Array]]
"""Each row's entry, the columns, and the entries that cannot be used, by cause."""


def _banks(columns: Mapping[str, tuple[str, ...]], to_rows: Callable[[Mapping[str, pa.Table]], Rows]) -> Banks:
    def decode(events: int, tables: Mapping[str, pa.Table]) -> Iterator[Batch]:
        config = column(tables[CONFIG], "entry")
        run, event = np.zeros((2, events), dtype=np.int64)
        run[config], event[config] = column(tables[CONFIG], "run"), column(tables[CONFIG], "event")
        entry, values, faults = to_rows(tables)

        def lacks(bank: str) -> Array:
            return np.logical_not(np.bincount(column(tables[bank], "entry"), minlength=events))

        causes = {f"no {CONFIG}": lacks(CONFIG), "run 0": run <= 0}
        causes |= {f"no {bank}": lacks(bank) for bank in columns}
        causes |= {name: np.bincount(entries, minlength=events) > 0 for name, entries in faults.items()}
        cause = np.select(list(causes.values()), range(len(causes)), len(causes))
        run = np.maximum(run, 0)
        table = pa.table({"event": event[entry], **values, "entry": entry})
        for number in np.unique(run):
            counts = np.bincount(cause[run == number], minlength=len(causes))
            skipped = {name: int(count) for name, count in zip(causes, counts, strict=False) if count}
            kept = ((run == number) & (cause == len(causes)))[entry]
            yield Batch(int(number), table if kept.all() else table.filter(kept), skipped)

    return Banks({CONFIG: ("run", "event"), **columns}, decode, KEPT_BY)


def _plain(bank: str, cluster: str, wire: str, true_track: str | None = None) -> Banks:
    """A bank with a row per cluster, or per hit."""
    sources: dict[str, tuple[str, type]] = {name: (name, np.int32) for name in ("sector", "superlayer")}
    sources |= {"cluster": (cluster, np.int64), "wire": (wire, np.float32)}
    if true_track:
        sources["true_track"] = (true_track, np.float64)

    def to_rows(tables: Mapping[str, pa.Table]) -> Rows:
        values: Arrays = {name: column(tables[bank], source).astype(kind) for name, (source, kind) in sources.items()}
        return column(tables[bank], "entry"), values, {}

    return _banks({bank: tuple(source for source, _ in sources.values())}, to_rows)


def _joined(tables: Mapping[str, pa.Table]) -> tuple[Array, Array, Array, dict[str, Array]]:
    """Per track: its entry, and its cluster and wire in each superlayer, where a wire of 0 means none."""
    tracks, clusters = tables[TB_TRACKS], tables[TB_CLUSTERS]
    entry = column(tracks, "entry")
    members = np.column_stack([column(tracks, name) for name in MEMBERS]).astype(np.int64)
    keys = np.append(column(clusters, "entry") * IDS_PER_EVENT + column(clusters, "id"), np.iinfo(np.int64).max)
    order, wanted = np.argsort(keys, kind="stable"), entry[:, None] * IDS_PER_EVENT + members
    rows = order[np.searchsorted(keys, wanted, sorter=order)]
    found = (members > 0) & (keys[rows] == wanted)
    layer = np.append(column(clusters, "superlayer"), 0)[rows] - 1
    found &= (layer >= 0) & (layer < SUPERLAYERS)

    # A cluster's own superlayer counts, and not its place in the track's list.
    ids, wires = np.zeros_like(members), np.zeros(members.shape, dtype=np.float32)
    place = np.nonzero(found)[0], layer[found]
    ids[place], wires[place] = members[found], column(clusters, "avgWire")[rows[found]]
    broken = np.count_nonzero(ids, axis=1) != np.count_nonzero(members > 0, axis=1)
    return entry, ids, wires, {"TBTracks and TBClusters disagree": entry[broken]}


def _track_rows(tables: Mapping[str, pa.Table]) -> Rows:
    entry, _, wires, faults = _joined(tables)
    return entry, dict(zip(WIRE_COLUMNS, wires.T, strict=True)), faults


def _true_cluster_rows(tables: Mapping[str, pa.Table]) -> Rows:
    entry, ids, wires, faults = _joined(tables)
    track, layer = np.nonzero(ids)
    values = {
        "sector": column(tables[TB_TRACKS], "sector")[track].astype(np.int32),
        "superlayer": (layer + 1).astype(np.int32),
        "cluster": ids[track, layer],
        "wire": wires[track, layer],
        "true_track": (track - np.searchsorted(entry, entry[track]) + 1).astype(np.float64),
    }
    return entry[track], values, faults | {"no cluster on a track": np.setdiff1d(entry, entry[track])}


_TRUE = {TB_TRACKS: ("sector", *MEMBERS), TB_CLUSTERS: ("id", "superlayer", "avgWire")}
TRACKS = _banks(_TRUE, _track_rows)
TRUE_CLUSTERS = _banks(_TRUE, _true_cluster_rows)
TRUE_HITS = _plain(TB_HITS, "clusterID", "wire", "trkID")
CLUSTERS = _plain(HB_CLUSTERS, "id", "avgWire")
HITS = _plain(HB_HITS, "clusterID", "wire")
