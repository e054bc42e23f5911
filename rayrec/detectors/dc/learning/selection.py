"""Turns inputs into training rows, and a sample of those rows back into tracks and sectors.

A row has a wire for each superlayer, or 0. Where whole events are given, it also has their slopes and a `role`.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column, run_starts
from rayrec.core.contract import Selected, Tally
from rayrec.core.cuts import Cuts
from rayrec.core.inputs import event_identity
from rayrec.core.split import Sample, identity_key
from rayrec.detectors.dc.geometry import SECTORS, SLOPE_COLUMNS, SUPERLAYERS, WIRE_COLUMNS
from rayrec.detectors.dc.inputs.clusters import REPEATED, Clusters, tidy
from rayrec.detectors.dc.inputs.kinds import in_chamber, wire_rows
from rayrec.detectors.dc.tracking.finding import sectors_to_search

LISTED, LABELLED, FOUND, SECTOR = range(4)
"""A track from `tracks`; one with `true_track`; one that training found itself; and a part of a whole sector, whose
n-th row has the n-th cluster of each superlayer. The rows of a sector share a key."""


def track_rows(wires: Array, slopes: Array | None = None, role: int = LISTED, key: Array | None = None) -> pa.Table:
    """From (superlayer, row). A track is known by its wires, so that copies of it fall on one side of every split."""
    key = identity_key(*np.rint(wires * 1000).astype(np.int64)) if key is None else key
    columns = {"key": key} | dict(zip(WIRE_COLUMNS, wires, strict=True))
    if slopes is not None:
        columns |= dict(zip(SLOPE_COLUMNS, slopes, strict=True)) | {"role": np.full(len(key), role, np.int8)}
    return pa.table(columns)


def rows_of(clusters: Clusters, members: Array, role: int, key: Array | None = None) -> pa.Table:
    slopes = np.where(members >= 0, clusters.slope[members], np.float32(np.nan))
    return track_rows(clusters.wire[members] * (members >= 0), slopes, role, key)


def select(table: pa.Table, kind: str, beside_events: bool = False) -> Selected:
    """With `beside_events`, tracks get the columns that the rows of whole events have."""
    rows, tally = _from_tracks(table, beside_events) if kind == "tracks" else _from_clusters(table, kind == "hits")
    return Selected(rows if len(rows) else None, tally)


def _from_tracks(table: pa.Table, beside_events: bool) -> tuple[pa.Table, Tally]:
    wires, events = wire_rows(table), run_starts(event_identity(table))
    inside = in_chamber(wires).all(axis=0)
    complete = np.all((wires != 0) & ~np.isnan(wires), axis=0)
    cuts = Cuts(len(events))  # An event passes if any of its tracks does.
    cuts.require("a segment is missing", np.logical_or.reduceat(complete, events))
    cuts.require("a wire is outside 1 to 112", np.logical_or.reduceat(inside, events))
    wires = wires[:, inside]
    return track_rows(wires, np.full_like(wires, np.nan) if beside_events else None), Tally(cuts.flow)


def _from_clusters(table: pa.Table, hits: bool) -> tuple[pa.Table, Tally]:
    clusters = tidy(table, hits)
    sectors, bounds = sectors_to_search(clusters)
    depth = np.diff(bounds).max(axis=1)
    owner = np.arange(len(sectors)).repeat(depth)
    members = bounds[owner, :-1] + (np.arange(len(owner)) - (np.cumsum(depth) - depth)[owner])[:, None]
    members = np.where(members < bounds[owner, 1:], members, -1).T
    key = clusters.content_keys(bounds[:, 0], bounds[:, -1])[owner]
    rows = rows_of(clusters, clusters.labelled_tracks("true_track"), LABELLED), rows_of(clusters, members, SECTOR, key)

    cuts = Cuts(len(clusters.events))
    cuts.require(REPEATED, ~clusters.repeated)
    cuts.require("no sector has clusters in five superlayers", clusters.events_with(sectors))
    return pa.concat_tables(rows), Tally(cuts.flow, notes=clusters.notes)


def with_role(sample: Sample, *roles: int) -> pa.Table:
    rows = pa.concat_tables([sample.train, sample.validation, sample.test])
    return rows.filter(np.isin(column(rows, "role"), roles))


def sectors_of(sample: Sample) -> Clusters:
    """Each as the first sector of an event whose number is its key, the lowest first. Copies of one count once."""
    rows = with_role(sample, SECTOR)
    keys, index = np.unique(column(rows, "key"), return_inverse=True)
    wires, slopes = (np.array([column(rows, name) for name in names]) for names in (WIRE_COLUMNS, SLOPE_COLUMNS))
    layer, row = np.nonzero(wires)
    clusters = Clusters.of(keys, index[row] * SECTORS * SUPERLAYERS + layer, wires[layer, row], slopes[layer, row])
    return clusters.take(run_starts(clusters.plane, clusters.wire))


def complete_tracks(rows: pa.Table, found: pa.Table | None) -> pa.Table:
    """Those among some training rows, and those that training has found in the sectors among them."""
    if "role" not in rows.column_names:
        return rows
    tracks = [rows.filter(column(rows, "role") != SECTOR)]
    if found is not None:
        tracks.append(found.filter(np.isin(column(found, "key"), column(rows, "key"))))
    rows = pa.concat_tables(tracks)
    return rows.filter(np.all([column(rows, name) > 0 for name in WIRE_COLUMNS], axis=0)).sort_by("key")


def tracks_of(sample: Sample, found: pa.Table | None) -> Sample:
    """The sample of complete tracks."""
    if "role" not in sample.train.column_names:
        return sample
    train, validation, test = (complete_tracks(part, found) for part in (sample.train, sample.validation, sample.test))
    given = np.count_nonzero(column(train, "role") != FOUND)
    beyond = round(given * (sample.train_rows / len(sample.train) - 1))
    return replace(sample, train=train, validation=validation, test=test, train_rows=len(train) + beyond)
