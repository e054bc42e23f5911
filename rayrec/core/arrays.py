"""The array types that physics code passes around."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = dict[str, Array]
Json: TypeAlias = dict[str, Any]


def column(table: pa.Table, name: str) -> Array:
    """One column, without a copy where Arrow allows. A null float becomes NaN. Treat it as read-only."""
    return np.asarray(table.column(name).to_numpy())


def opens_run(*keys: Array) -> Array:
    """Whether each row is the first of a stretch over which all the keys stay the same."""
    new = np.empty(len(keys[0]), dtype=bool)
    new[:1] = True
    np.not_equal(keys[0][1:], keys[0][:-1], out=new[1:])
    for key in keys[1:]:
        new[1:] |= key[1:] != key[:-1]
    return new


def run_starts(*keys: Array) -> Array:
    return np.flatnonzero(opens_run(*keys))


def described(name: str, kind: pa.DataType, description: str, unit: str = "", nullable: bool = True) -> pa.Field:
    """An output column that carries its description and unit. One that cannot be null is quicker to write."""
    return pa.field(name, kind, nullable, metadata={"description": description} | ({"unit": unit} if unit else {}))
