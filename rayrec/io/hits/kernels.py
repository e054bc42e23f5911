"""The loops over every hit."""

import numpy as np
from numpy import uint64

from rayrec.core.arrays import Array
from rayrec.core.compiling import compiled_with


@compiled_with()
def look_up(keys: Array, table: Array) -> Array:
    """The table's last entry stands for every key outside it."""
    found, last = np.empty(len(keys), table.dtype), uint64(len(table) - 1)
    for row in range(len(keys)):
        found[row] = table[min(uint64(keys[row]), last)]
    return found


@compiled_with()
def scatter(values: Array, slots: Array, opens: Array, table: Array) -> None:
    """Puts each hit's value at [slot, event]. `opens` is what each hit adds to the count of events."""
    event = -1
    for row in range(len(values)):
        event += opens[row]
        table[uint64(slots[row]), uint64(event)] = values[row]
