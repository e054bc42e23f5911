"""Blocks of events as Ray Data carries them.

Between two stages, Ray joins and cuts tables by their size alone. That would mix runs and part events. So a block is
one row, whose columns are lists of the events' columns, and no data is copied.
"""

import pickle
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rayrec.io.buffers import to_arrow
from rayrec.workflow.pipeline import Block, Failure

_NOTE = "note"


@dataclass(frozen=True)
class Message:
    unit: int | None
    """None after a task's last unit."""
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
