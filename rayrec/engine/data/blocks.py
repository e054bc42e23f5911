"""Blocks of events as Ray Data carries them.

Between two stages, Ray joins and cuts tables by their size alone. That would mix runs and part events. So a block is
one row, whose columns are lists of the events' columns, and no data is copied.
"""

import pickle
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from rayrec.io.buffers import to_arrow
from rayrec.workflow.pipeline import Block, Failure

_NOTE = "note"


@dataclass(frozen=True)
class Message:
    unit: int | None
    """None asks for a report, as after a task's last unit."""
    content: Block | Failure | None = None
    """None after the unit's last block."""


def to_row(message: Message) -> pa.Table:
    columns = {}
    if isinstance(block := message.content, Block):
        message = replace(message, content=replace(block, tables={}))
        for name, table in block.tables.items():
            arrays = [own.chunk(0) if own.num_chunks == 1 else own.combine_chunks() for own in table.columns]
            events = pa.StructArray.from_arrays(arrays, fields=list(table.schema))
            columns[name] = pa.LargeListArray.from_arrays(to_arrow(np.array([0, len(table)])), events)
    note = pickle.dumps(message)
    notes = pa.Array.from_buffers(pa.binary(len(note)), 1, [None, pa.py_buffer(note)])
    return pa.Table.from_arrays([notes, *columns.values()], [_NOTE, *columns])


def from_row(row: pa.Table) -> Message:
    [note] = row[_NOTE].to_pylist()
    message: Message = pickle.loads(note)
    if isinstance(block := message.content, Block):
        for name in row.column_names[1:]:
            block.tables[name] = pa.Table.from_struct_array(row[name].chunk(0).values)
    return message


def to_report(results: list[tuple[int, Any]], rows: int) -> pa.Table:
    """A task's output. Its last has an empty row for each that the task wrote, so that Ray's statistics count those."""
    if rows > 1:
        return pa.table({_NOTE: pa.nulls(rows)}, metadata={_NOTE: pickle.dumps(results)})
    return pa.table({_NOTE: pa.array([pickle.dumps(results)], pa.large_binary())})


def from_report(report: pa.Table) -> list[tuple[int, Any]]:
    note = report.schema.metadata[_NOTE.encode()] if len(report) > 1 else report[_NOTE][0].as_py()
    return list(pickle.loads(note))
