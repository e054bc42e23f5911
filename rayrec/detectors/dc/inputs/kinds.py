"""The columns of each kind of input, and how their wires are read."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.errors import DataError
from rayrec.core.inputs import EventShape, InputKind
from rayrec.detectors.dc.geometry import HIGHEST_WIRE, LOWEST_WIRE, WIRE_COLUMNS, WIRES
from rayrec.detectors.dc.inputs import banks

TRACKS = InputKind(dict.fromkeys(WIRE_COLUMNS, pa.float32()), shares_events=True, banks=banks.TRACKS)

_ROW = {"sector": pa.int32(), "superlayer": pa.int32(), "cluster": pa.int64(), "wire": pa.float32()}
_LABELLED = _ROW | {"true_track": pa.float64()}  # A float, so that the cell may be empty.
_SHAPE = EventShape("sector", "superlayer")

TRAINING = {
    "tracks": TRACKS,
    "clusters": InputKind(_LABELLED, grouped=True, shape=_SHAPE, banks=banks.TRUE_CLUSTERS),
    "hits": InputKind(_LABELLED, grouped=True, shape=_SHAPE, banks=banks.TRUE_HITS),
}
RECONSTRUCTION = {
    "tracks": TRACKS,
    "clusters": InputKind(_ROW, grouped=True, shape=_SHAPE, banks=banks.CLUSTERS),
    "hits": InputKind(_ROW, grouped=True, shape=_SHAPE, banks=banks.HITS),
}


def wire_rows(table: pa.Table) -> Array:
    """A copy of the wire columns of tracks, as float32 (superlayer, row)."""
    return refuse_scaled(np.stack([column(table, name) for name in WIRE_COLUMNS], dtype=np.float32))


def refuse_scaled(wires: Array) -> Array:
    """Gives the wires back, unless they were divided by 112, as networks often take them."""
    all_small = not (wires[..., :64] > 2).any() and not (wires > 2).any()  # The first rows nearly always settle it.
    if all_small and np.count_nonzero((wires > 0) & (wires < LOWEST_WIRE)) > 3:
        raise DataError(f"the wires look scaled to 0..1; multiply them by {WIRES}, so that they run from 1 to {WIRES}")
    return wires


def in_chamber(wires: Array) -> Array:
    return (wires >= LOWEST_WIRE) & (wires <= HIGHEST_WIRE)
