"""The columns that reconstruction writes."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, described
from rayrec.core.contract import SOURCE_ROW
from rayrec.detectors.psd.answer import Answer, Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.plane import Plane
from rayrec.io.buffers import to_arrow

_NAMES = pa.dictionary(pa.int32(), pa.string())
SCHEMA = pa.schema(
    [
        described("event", pa.int64(), "The trigger number", nullable=False),
        described("x", pa.float32(), "The position along the bar; null where the status allows none", "mm"),
        described("x_sigma", pa.float32(), "The error of x: 68% of true positions lie within it", "mm"),
        described("status", pa.dictionary(pa.int8(), pa.string()), "ok, or why x is doubtful or null", nullable=False),
        described("light", pa.float32(), "Corrected for x and gains; 1 is a singly charged particle's most probable"),
        described("left_out", _NAMES, "The channels that were dead, stuck or clipped, and not used; null for none"),
    ]
)
_STATUSES = [status.name for status in Status]
_BAR = described("bar", _NAMES, "The bar's name in the channel map", nullable=False)


def output_rows(plane: Plane, events: Array, rows_by_bar: list[Array], answers: list[Answer]) -> pa.Table:
    """A row for each event or, with a channel map, for each bar that it lit. `rows_by_bar` then says which."""
    names: dict[str, int] = {}
    codes = [_left_out(bar, answer, names) for bar, answer in zip(plane.bars, answers, strict=True)]
    if not plane.is_mapped:
        return _table(events, answers[0], codes[0], list(names))
    rows = np.concatenate(rows_by_bar)
    order = np.argsort(rows, kind="stable")
    x, sigma, light, status = (
        np.concatenate([getattr(own, key) for own in answers])[order] for key in ("x", "sigma", "light", "status")
    )
    bars = np.repeat(np.arange(len(answers), dtype=np.int32), list(map(len, rows_by_bar)))[order]
    table = _table(events[rows[order]], Answer(x, sigma, light, status), np.concatenate(codes)[order], list(names))
    table = table.add_column(1, _BAR, _named(bars, [bar.name for bar in plane.bars]))
    return table.append_column(SOURCE_ROW, to_arrow(rows[order]))


def _table(events: Array, answer: Answer, left_out: Array, names: list[str]) -> pa.Table:
    answered = answer.status < np.int8(Status.dead_channel)
    x, sigma, light = (to_arrow(values, answered) for values in (answer.x, answer.sigma, answer.light))
    status, left = _named(answer.status, _STATUSES), _named(left_out, names, left_out >= 0)
    return pa.Table.from_arrays([to_arrow(events), x, sigma, status, light, left], schema=SCHEMA)


def _named(codes: Array, names: list[str], valid: Array | None = None) -> pa.Array:
    return pa.DictionaryArray.from_arrays(to_arrow(codes, valid), pa.array(names, pa.string()), safe=False)


def _left_out(bar: Bar, answer: Answer, names: dict[str, int]) -> Array:
    """Each event's code in `names`, to which this adds its lists of channels; -1 where none was left out."""
    codes = np.full(len(answer.x), -1, np.int32)
    for damaged, faults in answer.damage:
        is_out = faults > 0
        bits = np.ascontiguousarray(np.packbits(is_out, axis=0).T)
        keys = bits[:, 0] if bits.shape[1] == 1 else bits.view(f"V{bits.shape[1]}")[:, 0]
        _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
        lists = (",".join(np.array(bar.names)[is_out[:, event]]) for event in first)
        codes[damaged] = np.array([names.setdefault(own, len(names)) for own in lists])[kind]
    return codes
