"""The columns that reconstruction writes."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, described
from rayrec.core.contract import SOURCE_ROW
from rayrec.detectors.dc.geometry import CLUSTER_COLUMNS, WIRE_COLUMNS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.methods.completion import Completed
from rayrec.detectors.dc.methods.surface_table import STATUSES
from rayrec.detectors.dc.tracking.finding import Found
from rayrec.io.buffers import to_arrow

_EVENT = described("event", pa.int64(), "The event's number", nullable=False)
_ENTRY = described("entry", pa.int64(), "The event's place in its HIPO file, from 0", nullable=False)
_COMPLETION = [
    *(
        described(name, pa.float32(), f"Average wire in superlayer {k}, measured or inferred", "wire")
        for k, name in enumerate(WIRE_COLUMNS, 1)
    ),
    described("missing", pa.int8(), "The superlayer whose wire was inferred, or 0 for none", nullable=False),
    described("wire_sigma", pa.float32(), "Error of the inferred wire: 68% lie within it", "wire"),
    described(
        "status",
        pa.dictionary(pa.int8(), pa.string()),
        "ok, or why the inferred wire is doubtful or null",
        nullable=False,
    ),
]
TRACKS = pa.schema([_EVENT, *_COMPLETION])
FOUND = pa.schema(
    [
        _EVENT,
        described("sector", pa.int8(), "The track's sector", nullable=False),
        *_COMPLETION,
        *(
            described(name, pa.int64(), f"The track's cluster in superlayer {k}, or null where it has none")
            for k, name in enumerate(CLUSTER_COLUMNS, 1)
        ),
        described("score", pa.float32(), "Log odds that these clusters are a track, and not noise or other tracks'"),
        described("prob", pa.float32(), "The probability that exactly these clusters are one particle's"),
    ]
)


def _completion(done: Completed) -> list[pa.Array]:
    return [
        *(to_arrow(wires, wires == wires) for wires in done.wires),
        to_arrow(done.missing),
        to_arrow(done.sigma, done.missing > 0),
        pa.DictionaryArray.from_arrays(to_arrow(done.status), pa.array(STATUSES), safe=False),
    ]


def _table(schema: pa.Schema, columns: list[pa.Array], entry: Array | None) -> pa.Table:
    rows = pa.Table.from_arrays(columns, schema=schema)
    return rows if entry is None else rows.append_column(_ENTRY, to_arrow(entry))


def tracks_table(event: Array, entry: Array | None, done: Completed) -> pa.Table:
    return _table(TRACKS, [to_arrow(event), *_completion(done)], entry)


def found_table(clusters: Clusters, found: Found, event: Array, sector: Array, done: Completed) -> pa.Table:
    """Per track, `event` is an index in `clusters.events`, and `sector` counts from 0."""
    ids = [to_arrow(clusters.id[rows], rows >= 0) for rows in found.members]
    columns = [to_arrow(clusters.events[event]), to_arrow(sector + 1), *_completion(done), *ids]
    columns += [to_arrow(found.score), to_arrow(found.prob)]
    rows = _table(FOUND, columns, None if clusters.entries is None else clusters.entries[event])
    innermost = np.where(found.members[0] >= 0, found.members[0], found.members[1])
    return rows.append_column(SOURCE_ROW, to_arrow(clusters.row[innermost]))
