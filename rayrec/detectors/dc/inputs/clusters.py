"""Checks rows of clusters or hits, and puts them in an order that does not depend on the file's."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column, run_starts
from rayrec.core.errors import DataError
from rayrec.core.inputs import event_identity
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS
from rayrec.detectors.dc.inputs.kinds import in_chamber, refuse_scaled

REPEATED = "a cluster id is repeated"
WIDEST_CLUSTER = 20
"""Hits that have one id and lie more wires apart than this belong to two clusters."""


@dataclass(frozen=True)
class Clusters:
    """Sorted by `plane`, then wire, then id."""

    events: Array
    """The number of each event that has any row."""
    entries: Array | None
    """Each event's place in its file, where numbers may repeat."""
    repeated: Array
    """Per event: two clusters of one superlayer have the same id, as when two events have one number. None is kept."""
    bad_wires: int
    """Rows left out for a wire that is empty or outside the chamber."""
    plane: Array
    """(index in `events` × 6 + sector) × 6 + superlayer, the last two counted from 0."""
    id: Array
    wire: Array
    track: Array
    """The true track, or 0."""

    def events_with(self, sectors: Array) -> Array:
        """Per event: whether it holds any of these sectors, each given as `plane // 6`."""
        return np.bincount(sectors // SECTORS, minlength=len(self.events)) > 0


def _from_zero(table: pa.Table, name: str, count: int) -> Array:
    values = column(table, name)
    if len(wrong := np.flatnonzero((values < 1) | (values > count))):
        event = column(table, "event")[wrong[0]]
        raise DataError(f"event {event} has {name} {values[wrong[0]]}, but {name}s are numbered from 1 to {count}")
    return values - 1


def tidy(table: pa.Table, hits: bool) -> Clusters:
    """With `hits`, a cluster's wire is the mean of its N rows, Σ wᵢ / N: equation 2 of Gavalian's paper."""
    identities, first_rows, index = np.unique(event_identity(table), return_index=True, return_inverse=True)
    events, entries = column(table, "event")[first_rows], identities if "entry" in table.column_names else None
    plane = (index * SECTORS + _from_zero(table, "sector", SECTORS)) * SUPERLAYERS
    plane += _from_zero(table, "superlayer", SUPERLAYERS)
    ids, wire = column(table, "cluster"), refuse_scaled(column(table, "wire"))
    track = np.zeros(len(table))
    if "true_track" in table.column_names:
        track = np.fmax(column(table, "true_track"), 0)

    used = ids >= 0 if hits else np.ones(len(table), dtype=bool)  # CLAS12 gives hits outside any cluster the id -1.
    sound = in_chamber(wire)
    rows = np.flatnonzero(used & sound)
    # True tracks may share a cluster, which then has a row for each.
    rows = rows[np.lexsort((ids[rows], plane[rows]) if hits else (track[rows], ids[rows], plane[rows]))]
    plane, ids, wire, track = plane[rows], ids[rows], wire[rows], track[rows]
    starts = run_starts(plane, ids) if hits else run_starts(plane, ids, track)
    sizes = np.diff(starts, append=len(rows))
    repeated = np.zeros(len(events), dtype=bool)
    if hits:
        twice = np.maximum.reduceat(wire, starts) - np.minimum.reduceat(wire, starts) > WIDEST_CLUSTER
        repeated[plane[starts[twice]] // (SECTORS * SUPERLAYERS)] = True
        wire = (np.add.reduceat(wire, starts, dtype=np.float64) / sizes).astype(np.float32)
        plane, ids, track = plane[starts], ids[starts], np.maximum.reduceat(track, starts)
    else:
        repeated[plane[starts[sizes > 1]] // (SECTORS * SUPERLAYERS)] = True

    # One key sorts by plane and then wire, since the 31 bits of a positive float32 sort as the float does.
    order = np.argsort(plane << 31 | wire.view(np.int32), kind="stable")
    order = order[~repeated[plane[order] // (SECTORS * SUPERLAYERS)]]
    bad_wires = int(np.count_nonzero(used & ~sound))
    return Clusters(events, entries, repeated, bad_wires, plane[order], ids[order], wire[order], track[order])
