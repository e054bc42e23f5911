"""The tables that a notebook holds, as Arrow tables."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from rayrec.core.errors import DataError


def is_table(value: Any) -> bool:
    """A dict counts only if it holds arrays alone, since a block of a job is a dict too."""
    if isinstance(value, Mapping):
        return bool(value) and all(getattr(column, "ndim", 0) > 0 and not is_table(column) for column in value.values())
    if _is_awkward(value):
        return bool(value.fields)
    if isinstance(value, np.ndarray):
        return value.dtype.names is not None
    return hasattr(value, "columns") or isinstance(value, pa.Table | pa.RecordBatch)


def as_arrow(table: Any) -> pa.Table:
    """From pandas, Arrow, awkward's or NumPy's records, or a dict of columns. A record's member is `record.member`."""
    if isinstance(table, str | os.PathLike):
        raise DataError(
            f"{table}: this is a path, and no table; read it first, or name it in a job for `rayrec.submit`"
        )
    try:
        if hasattr(table, "iloc"):
            if table.ndim == 1:
                raise DataError("a Series is no table; for one event, pass `frame.iloc[[0]]`")
            return _from_pandas(table)
        if _is_awkward(table) or isinstance(table, np.ndarray):
            names = table.fields if _is_awkward(table) else table.dtype.names
            if not names:
                raise DataError("the array has no named fields; pass records, or a dict of columns")
            table = {name: table[name] for name in names}
        if isinstance(table, Mapping):
            table = {str(name): _column(values) for name, values in table.items()}
        rows = pa.table(table)
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise DataError(f"this {type(table).__name__} cannot be read as a table: {error}") from error
    while any(map(pa.types.is_struct, rows.schema.types)):
        rows = rows.flatten()
    return rows


def _is_awkward(value: Any) -> bool:
    return "awkward" in sys.modules and isinstance(value, sys.modules["awkward"].Array)


def _from_pandas(frame: Any) -> pa.Table:
    """uproot fills a frame with its own vectors, which Arrow does not know."""
    vectors = {
        name: _as_lists(values)
        for name, values in frame.items()
        if values.dtype.kind == "O" and len(values) and _is_foreign_vector(values.iloc[0])
    }
    rows = pa.Table.from_pandas(frame.drop(columns=list(vectors)) if vectors else frame, preserve_index=None)
    for name, values in vectors.items():
        rows = rows.append_column(str(name), values)
    return rows


def _is_foreign_vector(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 1 or not value.dtype.isnative
    return hasattr(value, "tolist") and hasattr(value, "__len__")


def _as_lists(vectors: Any) -> pa.Array:
    return pa.array([vector.tolist() for vector in vectors])


def _column(values: Any) -> Any:
    if _is_awkward(values):
        import awkward

        if values.fields:  # Lists of records become a list for each member.
            members = [_column(values[name]) for name in values.fields]
            return pa.StructArray.from_arrays(members, values.fields)
        return awkward.to_arrow(values, extensionarray=False)
    if not isinstance(values, np.ndarray) or isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.names:
        return pa.StructArray.from_arrays([_column(values[name]) for name in values.dtype.names], values.dtype.names)
    if values.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(_column(values.reshape(-1, *values.shape[2:])), values.shape[1])
    if values.dtype.kind == "O" and len(values) and _is_foreign_vector(values[0]):
        return _as_lists(values)
    return pa.array(values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("=")))
