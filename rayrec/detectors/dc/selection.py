"""Picks the tracks to train on: those with a segment in each of the six superlayers."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, run_starts
from rayrec.core.contract import Selected, Tally
from rayrec.core.cuts import Cuts
from rayrec.core.inputs import event_identity
from rayrec.core.split import identity_key
from rayrec.detectors.dc.geometry import SUPERLAYERS, WIRE_COLUMNS
from rayrec.detectors.dc.inputs.clusters import REPEATED, tidy
from rayrec.detectors.dc.inputs.kinds import in_chamber, wire_rows


def select(rows: pa.Table, kind: str) -> Selected:
    wires, cuts, notes = _from_tracks(rows) if kind == "tracks" else _from_clusters(rows, kind == "hits")
    # A track is known by its wires, so that copies of it fall on one side of every split.
    key = identity_key(*np.rint(wires * 1000).astype(np.int64))
    table = pa.table({"key": key} | dict(zip(WIRE_COLUMNS, wires, strict=True))) if wires.shape[1] else None
    return Selected(table, Tally(cuts.flow, notes=notes))


def _from_tracks(table: pa.Table) -> tuple[Array, Cuts, tuple[str, ...]]:
    wires, events = wire_rows(table), run_starts(event_identity(table))
    inside = in_chamber(wires).all(axis=0)
    complete = np.all((wires != 0) & ~np.isnan(wires), axis=0)
    cuts = Cuts(len(events))  # An event passes if any of its tracks does.
    cuts.require("a segment is missing", np.logical_or.reduceat(complete, events))
    cuts.require("a wire is outside 1 to 112", np.logical_or.reduceat(inside, events))
    return wires[:, inside], cuts, ()


def _from_clusters(table: pa.Table, hits: bool) -> tuple[Array, Cuts, tuple[str, ...]]:
    clusters = tidy(table, hits)
    rows = np.flatnonzero(clusters.track)
    rows = rows[np.lexsort((clusters.track[rows], clusters.plane[rows] // SUPERLAYERS))]
    sector, layer = np.divmod(clusters.plane[rows], SUPERLAYERS)
    starts = run_starts(sector, clusters.track[rows])
    members = starts[np.diff(starts, append=len(rows)) == SUPERLAYERS, None] + np.arange(SUPERLAYERS)
    members = members[(layer[members] == np.arange(SUPERLAYERS)).all(axis=1)]

    cuts = Cuts(len(clusters.events))
    cuts.require(REPEATED, ~clusters.repeated)
    cuts.require("no true track", clusters.events_with(sector))
    cuts.require("no true track has six segments", clusters.events_with(sector[members[:, 0]]))
    notes = ("rows whose wire is empty or outside 1 to 112 were left out",) if clusters.bad_wires else ()
    return clusters.wire[rows[members]].T, cuts, notes
