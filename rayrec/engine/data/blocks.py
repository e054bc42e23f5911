"""Blocks of events as Ray Data carries them.

Between two stages, Ray joins and cuts tables by their size alone. That would mix runs and part events. So a block is
one row, whose columns are lists of the events' columns, and no data is copied.

A row costs Ray about as much as a small file does, so small blocks travel together, in the row's note.
"""

import io
import pickle
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rayrec.io.buffers import to_arrow
from rayrec.workflow.pipeline import Block, Failure

_NOTE = "note"
SMALL_BYTES, NOTE_BYTES = 1 << 17, 1 << 20
NOTE_SECONDS = 0.05
"""After this long, what has gathered goes on with the next message."""


@dataclass(frozen=True)
class Message:
    unit: int | None
    """None asks for a report, as after a task's last unit."""
    content: Block | Failure | None = None
    """None after the unit's last block."""


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """As Arrow's own stream, a table goes four times as fast as column by column."""
        if not isinstance(value, pa.Table):
            return NotImplemented
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), value.schema) as writer:
            writer.write_table(value)
        return _table_from, (sink.getvalue().to_pybytes(),)


def _table_from(stream: bytes) -> pa.Table:
    return pa.ipc.open_stream(stream).read_all()


def to_rows(messages: Iterable[Message]) -> Iterator[pa.Table]:
    gathered, size, since = [], 0, time.monotonic()
    for message in messages:
        tables = message.content.tables if isinstance(message.content, Block) else {}
        own = sum(table.get_total_buffer_size() for table in tables.values())
        gathered.append(message)
        size += own
        if own > SMALL_BYTES or size > NOTE_BYTES or message.unit is None or time.monotonic() - since > NOTE_SECONDS:
            yield _row(gathered, last_is_large=own > SMALL_BYTES)
            gathered, size, since = [], 0, time.monotonic()
    if gathered:
        yield _row(gathered, last_is_large=False)


def _row(messages: list[Message], last_is_large: bool) -> pa.Table:
    columns = {}
    if last_is_large and isinstance(block := messages[-1].content, Block):
        messages[-1] = replace(messages[-1], content=replace(block, tables={}))
        for name, table in block.tables.items():
            arrays = [own.chunk(0) if own.num_chunks == 1 else own.combine_chunks() for own in table.columns]
            events = pa.StructArray.from_arrays(arrays, fields=list(table.schema))
            columns[name] = pa.LargeListArray.from_arrays(to_arrow(np.array([0, len(table)])), events)
    _Pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL).dump(messages)
    note = buffer.getbuffer()
    notes = pa.Array.from_buffers(pa.binary(len(note)), 1, [None, pa.py_buffer(note)])
    return pa.Table.from_arrays([notes, *columns.values()], [_NOTE, *columns])


def from_row(row: pa.Table) -> list[Message]:
    [note] = row[_NOTE].to_pylist()
    messages: list[Message] = pickle.loads(note)
    if isinstance(block := messages[-1].content, Block):
        for name in row.column_names[1:]:
            block.tables[name] = pa.Table.from_struct_array(row[name].chunk(0).values)
    return messages


def to_report(results: list[tuple[int, Any]], rows: int) -> pa.Table:
    """A task's output. Its last has an empty row for each that the task wrote, so that Ray's statistics count those."""
    if rows > 1:
        return pa.table({_NOTE: pa.nulls(rows)}, metadata={_NOTE: pickle.dumps(results)})
    return pa.table({_NOTE: pa.array([pickle.dumps(results)], pa.large_binary())})


def from_report(report: pa.Table) -> list[tuple[int, Any]]:
    note = report.schema.metadata[_NOTE.encode()] if len(report) > 1 else report[_NOTE][0].as_py()
    return list(pickle.loads(note))
