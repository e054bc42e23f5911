"""Numbers between Arrow and NumPy. `pa.array` and `to_numpy` would import pandas, at 0.3 s a process."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array


def to_arrow(values: Array, valid: Array | None = None) -> pa.Array:
    """Null wherever `valid` is False."""
    bitmap = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    values = np.ascontiguousarray(values, np.uint8 if values.dtype == bool else values.dtype.newbyteorder("="))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(values)])


def to_numpy(column: pa.ChunkedArray | pa.Array) -> Array:
    """A read-only view of a column that has no nulls."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.from_dlpack(column)


def empty_table(types: Mapping[str, pa.DataType]) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(0, kind) for kind in types.values()], names=list(types))
