"""Regroups streams of rows: into even batches, by run, and into whole events."""

from collections.abc import Iterable, Iterator
from itertools import chain, count, groupby, islice
from operator import itemgetter
from pathlib import Path

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, opens_run, run_starts
from rayrec.core.errors import InputError
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.formats.datafile import BATCH_ROWS
from rayrec.io.storage.temporary import temporary_folder

MOST_EVENT_ROWS = 1_000_000
_FAN_IN = 64
_MOST_HELD_BYTES = 16 << 20

Key = tuple[int, ...]


def gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small tables into contiguous ones of about BATCH_ROWS. A short rest goes with the one before it."""
    full: list[pa.Table] = []
    rest: list[pa.Table] = []
    rows = 0
    for table in tables:
        rest.append(table)
        rows += table.num_rows
        if full and rows >= BATCH_ROWS // 16:
            joined, full = pa.concat_tables(full).combine_chunks(), []
            yield joined
        if rows >= BATCH_ROWS * 3 // 4:
            full, rest, rows = rest, [], 0
    if full or rows:
        yield pa.concat_tables(full + rest).combine_chunks()


def in_windows(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Contiguous tables of exactly `size` rows. A rest of under half as many goes with the last."""
    held: list[pa.Table] = []
    rows = 0
    for table in tables:
        held.append(table)
        rows += table.num_rows
        while rows >= size + size // 2:
            joined = pa.concat_tables(held)
            held, rows = [joined.slice(size)], rows - size
            yield _contiguous(joined.slice(0, size))
    if rows:
        yield _contiguous(pa.concat_tables(held))


def _contiguous(table: pa.Table) -> pa.Table:
    """A slice keeps empty chunks, for which Arrow would copy the rest."""
    return pa.Table.from_batches(filter(len, table.to_batches()), table.schema).combine_chunks()


def by_run(table: pa.Table) -> Iterator[tuple[int, pa.Table]]:
    """Splits on the `run` column, which it drops. Each run's rows keep their order."""
    runs, table = to_numpy(table["run"]), table.drop_columns("run")
    if (runs[1:] < runs[:-1]).any():
        order = np.argsort(runs, kind="stable")
        runs, table = runs[order], table.take(to_arrow(order))
    starts = run_starts(runs).tolist()
    for start, stop in zip(starts, [*starts[1:], len(runs)], strict=True):
        yield int(runs[start]), table.slice(start, stop - start)


def event_keys(table: pa.Table) -> list[str]:
    return ["run", "event"] if "run" in table.column_names else ["event"]


def _key(table: pa.Table, row: int) -> Key:
    return tuple(table[name][row].as_py() for name in event_keys(table))


def _rows_up_to(table: pa.Table, key: Key) -> int:
    """Where the rows of one event stop in a sorted table."""
    low, high = 0, table.num_rows
    for name, value in zip(event_keys(table), key, strict=True):
        values = to_numpy(table[name])[low:high]
        low, high = low + int(values.searchsorted(value, "left")), low + int(values.searchsorted(value, "right"))
    return int(high)


def in_order(tables: Iterable[pa.Table]) -> bool:
    """Whether rows never go back in run, nor in event within a run."""
    last: Key = ()
    for table in tables:
        events = to_numpy(table["event"])
        back = events[1:] < events[:-1]
        if "run" in table.column_names:
            runs = to_numpy(table["run"])
            back = (runs[1:] < runs[:-1]) | (back & (runs[1:] == runs[:-1]))
        if back.any() or _key(table, 0) < last:
            return False
        last = _key(table, -1)
    return True


def sort_rows(table: pa.Table) -> pa.Table:
    if in_order([table]):
        return table
    return table.take(to_arrow(np.lexsort([to_numpy(table[name]) for name in reversed(event_keys(table))])))


def whole_events(url: str, tables: Iterable[pa.Table], needed: bool = True) -> Iterator[pa.Table]:
    """Moves the edges between tables to the edges between events. An endless event is cut, unless it is `needed`."""
    held = None
    for table in tables:
        if held is not None:
            if _key(table, 0) == (last := _key(held, -1)):
                stop = int(np.append(event_starts(table), table.num_rows)[1])
                if held.num_rows - event_starts(held)[-1] + stop <= MOST_EVENT_ROWS:
                    held, table = pa.concat_tables([held, table.slice(0, stop)]).combine_chunks(), table.slice(stop)
                elif needed:
                    cause = f"event {last[-1]} has over {MOST_EVENT_ROWS:,} rows"
                    raise InputError(url, f"{cause}; is the `event` column really the event number?")
            if not table.num_rows:
                continue
            yield held
        held = table
    if held is not None:
        yield held


def opens_event(table: pa.Table) -> Array:
    return opens_run(*(to_numpy(table[name]) for name in event_keys(table)))


def event_starts(table: pa.Table) -> Array:
    return np.flatnonzero(opens_event(table))


def sorted_on_disk(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """A merge sort by run and event, through temporary files, that holds about one batch in memory."""
    with temporary_folder("rayrec-sort-") as folder:
        paths = (Path(folder, str(number)) for number in count())
        stretches = groupby(_ascending(map(sort_rows, tables)), itemgetter(0))
        files = [_spill(map(itemgetter(1), stretch), next(paths), _block_rows()) for _, stretch in stretches]
        while len(files) > _FAN_IN:
            groups = [files[start : start + _FAN_IN] for start in range(0, len(files), _FAN_IN)]
            files = [_spill(_merged(group), next(paths), _block_rows()) for group in groups]
        yield from gathered(_merged(files))


def in_key_order(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Sorts by run and event, in memory if there is only about one batch."""
    rest = gathered(tables)
    start = list(islice(rest, 2))
    yield from map(sort_rows, start) if len(start) < 2 else sorted_on_disk(chain(start, rest))


def look_ahead(tables: Iterable[pa.Table]) -> tuple[list[pa.Table], Iterator[pa.Table]]:
    """As many as may wait in memory, and the rest."""
    rest, start, size = iter(tables), [], 0
    while size <= _MOST_HELD_BYTES and (table := next(rest, None)) is not None:
        start.append(table)
        size += table.nbytes
    return start, rest


def after_the_last(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Gives nothing before all tables are made, so that their maker may still give up. Most then wait on disk."""
    start, rest = look_ahead(tables)
    if (more := next(rest, None)) is None:
        yield from start
        return
    with temporary_folder("rayrec-events-") as folder:
        yield from chain(start, _unspilled(_spill(chain([more], rest), Path(folder, "0"), None)))


def _ascending(tables: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """Numbers sorted tables by the stretch, which goes on while they follow each other in order."""
    stretch = 0
    last: Key = ()
    for table in tables:
        stretch += _key(table, 0) < last
        last = _key(table, -1)
        yield stretch, table


def _block_rows() -> int:
    return max(1, BATCH_ROWS // _FAN_IN)


def _spill(tables: Iterator[pa.Table], path: Path, block_rows: int | None) -> Path:
    first = next(tables)
    with path.open("wb") as file, pa.ipc.new_stream(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table, max_chunksize=block_rows)
    return path


def _unspilled(path: Path) -> Iterator[pa.Table]:
    with pa.OSFile(str(path)) as file:
        for batch in pa.ipc.open_stream(file):
            yield pa.Table.from_batches([batch])
    path.unlink()


def _merged(files: list[Path]) -> Iterator[pa.Table]:
    heads = {stream: next(stream) for stream in map(_unspilled, files)}
    while heads:
        bound = min(_key(head, -1) for head in heads.values())
        parts = []
        for stream, head in list(heads.items()):
            stop = _rows_up_to(head, bound)
            parts.append(head.slice(0, stop))
            heads[stream] = rest = head.slice(stop)
            # Topping up every head, and not only the empty one, lets each round take a block from all of them.
            if rest.num_rows < _block_rows() and (more := next(stream, None)) is not None:
                heads[stream] = pa.concat_tables([rest, more]).combine_chunks()
            elif not rest.num_rows:
                del heads[stream]
        yield sort_rows(pa.concat_tables(parts).combine_chunks())
