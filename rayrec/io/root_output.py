"""Writes results as a ROOT TTree, which has neither nulls nor dates."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.core.errors import DataError
from rayrec.core.export import ExportSource
from rayrec.io.formats.columns import is_array
from rayrec.io.parquet_output import FOOTER_KEY

TREE = "results"


def write_root(source: ExportSource, path: str) -> None:
    import uproot

    with open(path, "w+b") as stream, uproot.recreate(stream, compression=uproot.LZ4(1)) as file:
        tree = None
        for table in source.rows(None):
            branches = dict(zip(_branch_names(table), map(_branch, table.schema, table.columns), strict=True))
            if tree is None:
                tree = file.mktree(TREE, {name: _type_of(values) for name, values in branches.items()})
            if len(table):
                tree.extend(branches)
        file[FOOTER_KEY] = json.dumps(source.provenance)


def _branch_names(table: pa.Table) -> list[str]:
    """ROOT reads brackets, dots and slashes in a name as structure."""
    names: list[str] = []
    for column in table.column_names:
        name = re.sub(r"\W+", "_", column, flags=re.ASCII).rstrip("_") or "column"
        while name in names:
            name += "_"
        names.append(name)
    return names


def _type_of(values: Any) -> Any:
    if isinstance(values, np.ndarray):
        return values.dtype
    return "string" if str(values.type.content) == "string" else values.type.content


def _branch(field: pa.Field, column: pa.ChunkedArray) -> Any:
    import awkward as ak

    values = column.combine_chunks()
    if pa.types.is_string(field.type) or pa.types.is_large_string(field.type):
        return ak.drop_none(ak.from_arrow(values.fill_null("")))
    if is_array(field.type):
        lengths = pc.list_value_length(values).fill_null(0).to_numpy()
        return ak.unflatten(_numbers(field, values.flatten()), lengths)
    return _numbers(field, values)


def _numbers(field: pa.Field, values: pa.Array) -> np.ndarray:
    """A time becomes a count of its unit. A null becomes NaN, false, or an integer with every bit set."""
    kind = values.type
    if pa.types.is_temporal(kind):
        values = values.view(kind := pa.int64() if kind.bit_width == 64 else pa.int32())
    if pa.types.is_boolean(kind):
        values = values.fill_null(False)
    elif pa.types.is_integer(kind) and values.null_count:
        values = values.fill_null(pa.scalar(-1 if pa.types.is_signed_integer(kind) else 2**kind.bit_width - 1, kind))
    elif pa.types.is_float16(kind):
        values = values.cast(pa.float32())
    elif not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        raise DataError(f"a TTree cannot hold the column '{field.name}', which is {field.type}; take it out of `keep`")
    return np.asarray(values.to_numpy(zero_copy_only=False))
