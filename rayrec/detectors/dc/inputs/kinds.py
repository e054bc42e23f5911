"""The columns of each kind of input, and how their wires are read."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.errors import DataError
from rayrec.core.inputs import Banks, EventShape, InputKind
from rayrec.detectors.dc.geometry import HIGHEST_WIRE, LOWEST_WIRE, WIRE_COLUMNS, WIRES
from rayrec.detectors.dc.inputs import banks

_WIRES = dict.fromkeys(WIRE_COLUMNS, pa.float32())
_ROW = {"sector": pa.int32(), "superlayer": pa.int32(), "cluster": pa.int64(), "wire": pa.float32()}
_LABEL = pa.float64()  # So that the cell may be empty.


def _kinds(stored: Mapping[str, Banks], **labels: pa.DataType) -> dict[str, InputKind]:
    whole_events = partial(InputKind, _ROW, grouped=True, shape=EventShape("sector", "superlayer"))
    return {
        "tracks": InputKind(_WIRES, shares_events=True, banks=stored["tracks"]),
        "clusters": whole_events({"slope": pa.float32()} | labels, banks=stored["clusters"]),
        "hits": whole_events({"layer": pa.float32()} | labels, banks=stored["hits"]),
    }


RECONSTRUCTION = _kinds(banks.RECONSTRUCTION)
TRAINING = _kinds(banks.TRAINING, true_track=_LABEL)
EVALUATION = _kinds(banks.EVALUATION, true_track=_LABEL, ai_track=_LABEL)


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
