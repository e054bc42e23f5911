"""Tells an event counter that wrapped or restarted from rows that are merely out of order.

Both make a number come back after others. But a stretch of neighbouring rows with one number is a whole event where
the counter wrapped, and a fragment where the rows were shuffled or sorted by another column.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, run_starts
from rayrec.core.errors import InputError
from rayrec.core.inputs import EventShape
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.grouping import event_keys

FEWEST_LAYERS = 3
"""A stretch of rows in fewer layers is a fragment."""
_STRETCH = "stretch of rows"
Tables = Iterable[pa.Table]


def regrouped(url: str, tables: Tables, shape: EventShape, regroup: Callable[[Tables], Tables]) -> Iterator[pa.Table]:
    """What `regroup` gives, unless it would fuse events. It takes all its tables before it gives whole events."""
    sections: dict[tuple[int, ...], None] = {}
    by_section, steps, stretch = True, 0, 0

    def marked() -> Iterator[pa.Table]:
        nonlocal by_section, steps, stretch
        last = None
        for table in tables:
            keys = [to_numpy(table[name]) for name in event_keys(table)]
            is_new = np.zeros(len(table), np.int64)
            is_new[run_starts(*keys)] = 1
            is_new[0] = [key[0] for key in keys] != last
            stretches = stretch + np.cumsum(is_new)
            steps += len(run_starts(stretches, to_numpy(table[shape.layer])))
            stretch, last = stretches[-1], [key[-1] for key in keys]
            by_section = by_section and _are_new(sections, [*keys[:-1], to_numpy(table[shape.section])])
            yield table.append_column(_STRETCH, to_arrow(stretches))

    for table in regroup(marked()):
        # A file that goes section by section has each event once in every section.
        identity = [*event_keys(table), *([shape.section] if by_section else [])]
        is_shuffled = steps < FEWEST_LAYERS * stretch  # The file's average stretch is a fragment.
        number = _twice_whole(table, identity, shape.layer, is_shuffled)
        if number is not None:
            raise InputError(
                url,
                f"event {number} comes back after other events, as a whole event again: its counter wraps or restarts. "
                "Give each event a number of its own or, if those rows are one event, sort the file by event",
            )
        yield table.drop_columns(_STRETCH)


def _are_new(seen: dict[tuple[int, ...], None], keys: list[Array]) -> bool:
    """Whether no value of the keys comes back after another. It adds them to `seen`."""
    for row in run_starts(*keys):
        value = tuple(int(key[row]) for key in keys)
        if value in seen and value != next(reversed(seen)):
            return False
        seen[value] = None
    return True


def _twice_whole(table: pa.Table, identity: list[str], layer_name: str, is_shuffled: bool) -> int | None:
    """The number of an event whose rows lie mostly in several whole stretches. Shuffling makes some by chance."""
    columns = [to_numpy(table[name]) for name in (*identity, _STRETCH, layer_name)]
    order = np.lexsort(columns[::-1])
    *keys, stretch, layer = (values[order] for values in columns)
    starts = run_starts(*keys, stretch)
    layers = np.diff(np.searchsorted(run_starts(*keys, stretch, layer), np.append(starts, len(table))))
    rows, is_whole = np.diff(starts, append=len(table)), layers >= FEWEST_LAYERS + is_shuffled
    events = run_starts(*(key[starts] for key in keys))
    wholes, rows_in_wholes, all_rows = (np.add.reduceat(n, events) for n in (1 * is_whole, rows * is_whole, rows))
    fused = np.flatnonzero((wholes > 1) & (rows_in_wholes >= all_rows * (1 if is_shuffled else 0.5)))
    return int(table["event"][order[starts[events[fused[0]]]]].as_py()) if len(fused) else None
