"""The columns of each kind of input."""

import pyarrow as pa

from rayrec.core.inputs import EventShape, InputKind
from rayrec.detectors.dc.geometry import WIRE_COLUMNS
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
