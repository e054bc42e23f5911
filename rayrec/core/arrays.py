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


def run_starts(*keys: Array) -> Array:
    """The first row of each stretch over which all the keys stay the same."""
    new = np.zeros(len(keys[0]), dtype=bool)
    new[:1] = True
    for key in keys:
        new[1:] |= key[1:] != key[:-1]
    return np.flatnonzero(new)


def described(name: str, kind: pa.DataType, description: str, unit: str = "", nullable: bool = True) -> pa.Field:
    """An output column that carries its description and unit. One that cannot be null is quicker to write."""
    return pa.field(name, kind, nullable, metadata={"description": description} | ({"unit": unit} if unit else {}))
