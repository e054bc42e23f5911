"""The columns that reconstruction writes."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, described
from rayrec.detectors.dc.geometry import CLUSTER_COLUMNS, WIRE_COLUMNS
from rayrec.detectors.dc.methods.completion import Completed
from rayrec.detectors.dc.methods.surface_table import STATUSES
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
    ]
)


def _completion(done: Completed) -> list[pa.Array]:
    return [
        *(to_arrow(wires, wires == wires) for wires in done.wires),
        to_arrow(done.missing),
        to_arrow(done.sigma, done.missing > 0),
        pa.DictionaryArray.from_arrays(to_arrow(done.status), pa.array(STATUSES), safe=False),
    ]


def tracks_table(event: Array, done: Completed) -> pa.Table:
    return pa.Table.from_arrays([to_arrow(event), *_completion(done)], schema=TRACKS)


def found_table(event: Array, sector: Array, done: Completed, ids: Array, present: Array, score: Array) -> pa.Table:
    clusters = [to_arrow(*pair) for pair in zip(ids, present, strict=True)]
    columns = [to_arrow(event), to_arrow(sector), *_completion(done), *clusters, to_arrow(score.astype(np.float32))]
    return pa.Table.from_arrays(columns, schema=FOUND)


def with_entries(rows: pa.Table, entry: Array) -> pa.Table:
    return rows.append_column(_ENTRY, to_arrow(entry))
