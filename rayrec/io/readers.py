"""Input files of any format as streams of typed Arrow batches."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from rayrec.core.errors import InputError, LayoutError
from rayrec.core.inputs import AS_STORED, KEPT, Banks, Batch, InputKind
from rayrec.core.settings.inputs import Input, checked_input
from rayrec.io.buffers import empty_table, to_arrow, to_numpy
from rayrec.io.counter_wrap import regrouped
from rayrec.io.formats.columns import Column, typed_tables
from rayrec.io.formats.datafile import BATCH_ROWS, DataFile, IndexedFile, ranges_between
from rayrec.io.formats.memory import MemoryTable
from rayrec.io.formats.opening import format_of, open_table, open_tables
from rayrec.io.formats.request import Request, settled
from rayrec.io.grouping import (
    by_run,
    event_starts,
    gathered,
    in_order,
    in_windows,
    sort_rows,
    sorted_on_disk,
    whole_events,
)
from rayrec.io.hits.by_time import TIME, Coincidences
from rayrec.io.hits.by_trigger import check_layout, events_by_trigger
from rayrec.io.hits.channels import Hits


@dataclass(frozen=True)
class Probe:
    has_event: bool
    has_run: bool
    simulated: bool


def read_batches(
    url: str,
    source: Input,
    kind: InputKind,
    run: int | None,
    entries: range | None = None,
    more: Sequence[str] = (),
    trusts_order: bool = False,
) -> Iterator[Batch]:
    """Streams a file as at least one batch, or else one of the ranges that `split_entries` gave.

    `run` is the number in its path; without one, the file says, or it is 0. With `coincidence`, the run may have
    `more` files. For `trusts_order`, see `events_by_trigger`.
    """
    if banks := _banks(url, source, kind):
        from rayrec.io.formats.hipo import read_banks

        batches = read_banks(url, banks, entries, kind.kept)
        if entries is None:
            last = dict.fromkeys(["entry", *(KEPT + name for name in kind.kept)], pa.int64())
            nothing = empty_table({"event": pa.int64(), **kind.required, **last})
            yield next(batches, Batch(run or 0, nothing))
        yield from batches
        return
    request = _request(url, source, kind, with_run=run is None)
    if source.coincidence:
        yield from _by_time(Coincidences(partial(open_tables, [url, *more], request), request), kind, run or 0)
        return
    with open_table(url, request) as file:
        yield from _batches(file, request, kind, run or 0, entries, trusts_order)


def split_entries(url: str, source: Input, kind: InputKind, run: int | None, most: int) -> list[range]:
    """Ranges of whole events, of about equal length. Empty for text, rows of hits, or events that are out of order."""
    if _banks(url, source, kind):
        from rayrec.io.formats.hipo import sections

        return _joined(sections(url), most)
    request = _request(url, source, kind, with_run=run is None)
    with open_table(url, request) as file:
        columns = request.find(file)
        keys = _keys(columns)
        if source.coincidence or (source.channel and not check_layout(file, request, columns)):
            return []
        if not isinstance(file, IndexedFile) or (kind.grouped and not in_order(typed_tables(file, keys))):
            return []
        edges = [part.start for part in _joined(file.sections(column.stored for column in columns.values()), most)[1:]]
        if size := kind.window:
            edges = sorted({min(round(edge / size), file.entries.stop // size - 1) * size for edge in edges})
            edges = [edge for edge in edges if edge > 0]
        elif "event" in columns and (kind.grouped or kind.shares_events):
            edges = sorted({_next_event(file, keys, edge) for edge in edges} - {0})
        return ranges_between([0, *edges, file.entries.stop])


def _joined(sections: list[range], most: int) -> list[range]:
    starts = [group[0] for group in np.array_split([section.start for section in sections], most) if len(group)]
    return ranges_between([*map(int, starts), *(section.stop for section in sections[-1:])])


def _next_event(file: IndexedFile, keys: dict[str, Column], entry: int) -> int:
    """The first entry, from this one on, at which an event starts. 0 if none is near."""
    near = range(entry - 1, min(entry + BATCH_ROWS, file.entries.stop))
    starts = event_starts(pa.concat_tables(typed_tables(file.within(near), keys)))
    return near[starts[1]] if len(starts) > 1 else 0


def probe(url: str, source: Input, kind: InputKind) -> Probe:
    """Checks that a file has the columns, from its footer or first lines."""
    if banks := _banks(url, source, kind):
        from rayrec.io.formats.hipo import check_banks

        check_banks(url, banks)
        return Probe(has_event=True, has_run=True, simulated=False)
    request = _request(url, source, kind, with_run=True)
    with open_table(url, request) as file:
        columns = request.find(file)
        if source.coincidence:
            Hits(request, columns).places(file)
        elif source.channel:
            check_layout(file, request, columns)
        return Probe("event" in columns, "run" in columns, file.simulated)


def table_batches(table: pa.Table, kind: InputKind, columns: Mapping[str, str], **keys: Any) -> Iterator[Batch]:
    """What `read_batches` would give for a file that held this table, and an input with these keys."""
    file = MemoryTable(table)
    source = checked_input(file.url, {"path": "/", "columns": columns, **keys})
    request = _request(file.url, source, kind, with_run=True)
    if keys.get("coincidence"):
        return _by_time(Coincidences(lambda: iter([file]), request), kind, 0)
    return _batches(file, request, kind, 0)


def _banks(url: str, source: Input, kind: InputKind) -> Banks | None:
    banks = kind.banks if format_of(url, source) == "hipo" else None
    if banks and source.columns:
        raise LayoutError(url, "the banks of a HIPO file have fixed names, so `columns` does not apply")
    if source.banks and not banks:
        raise LayoutError(url, "`banks` applies to HIPO files alone")
    return banks.picking(source.banks) if banks and source.banks else banks


def _request(url: str, source: Input, kind: InputKind, with_run: bool) -> Request:
    event = {"event": pa.int64()}
    required = {**(event if kind.grouped else {}), **kind.required, **{KEPT + name: AS_STORED for name in kind.kept}}
    optional = {**kind.optional, **({} if kind.grouped else event), **({"run": pa.int64()} if with_run else {})}
    if source.channel and kind.grouped:
        raise LayoutError(url, "this input has several rows for an event as it is, so `channel` does not apply")
    if source.coincidence:
        if "event" not in source.columns:
            del optional["event"]  # Each channel may count for itself.
        required[TIME] = AS_STORED
        source = source.model_copy(update={"columns": source.columns | {TIME: source.coincidence.time}})
    return Request(source, required, optional, kind.lengths, kind.gaps)


def _keys(columns: dict[str, Column]) -> dict[str, Column]:
    return {name: column for name, column in columns.items() if name in ("run", "event")}


def _tables(file: DataFile, columns: dict[str, Column]) -> Iterator[pa.Table]:
    wanted = [column.stored for column in columns.values()]
    for section in map(file.within, file.sections(wanted)) if isinstance(file, IndexedFile) else [file]:
        yield from gathered(typed_tables(section, columns))


def _batches(
    file: DataFile,
    request: Request,
    kind: InputKind,
    run: int,
    entries: range | None = None,
    trusts_order: bool = False,
) -> Iterator[Batch]:
    columns = settled(file, request.find(file))
    tables: Iterable[pa.Table]
    if entries is not None:
        assert isinstance(file, IndexedFile)
        file = file.within(entries)
    if request.source.channel:
        tables = _evened(events_by_trigger(file, request, columns, trusts_order), kind)
    elif kind.window:
        tables = in_windows(typed_tables(file, columns), kind.window)
    elif entries is None:
        tables = _events(file, columns, kind) if kind.grouped else _tables(file, columns)
    else:
        tables = _tables(file, columns)
        tables = whole_events(file.url, tables) if kind.grouped else tables
    if kind.shares_events and "event" in columns:
        tables = whole_events(file.url, tables, needed=False)
    yield from _numbered(file.url, tables, columns, run, entries.start if entries else 0)


def _by_time(built: Coincidences, kind: InputKind, run: int) -> Iterator[Batch]:
    return _numbered(built.url, _evened(built.events(), kind), built.columns, run, 0)


def _evened(events: Iterable[pa.Table], kind: InputKind) -> Iterator[pa.Table]:
    return in_windows(events, kind.window) if kind.window else gathered(events)


def _numbered(url: str, tables: Iterable[pa.Table], columns: dict[str, Column], run: int, rows: int) -> Iterator[Batch]:
    """Batches of one run each. Without event numbers, the count goes on from the `rows` before them."""
    names = ["event", *(name for name in columns if name not in ("event", "run"))]
    for table in tables:
        if "event" not in columns:
            table = table.append_column("event", to_arrow(np.arange(rows, rows + table.num_rows, dtype=np.int64)))
        rows += table.num_rows
        if "run" in columns and (lowest := to_numpy(table["run"]).min()) < 0:
            raise InputError(url, f"'{columns['run'].stored}' holds {lowest}, but a run number cannot be negative")
        for number, part in by_run(table) if "run" in columns else [(run, table)]:
            yield Batch(number, part.select(names))
    if not rows:
        yield Batch(run, empty_table({"event": pa.int64()} | {name: columns[name].type for name in names[1:]}))


def _events(file: DataFile, columns: dict[str, Column], kind: InputKind) -> Iterable[pa.Table]:
    """Whole events, by run and number. Only a pass over those columns can show that a large file is safe to stream."""
    start = list(islice(_tables(file, columns), 2))
    is_small = len(start) < 2
    ordered = in_order(start) and (is_small or in_order(typed_tables(file, _keys(columns))))
    tables = start if is_small else _tables(file, columns)
    if ordered:
        return whole_events(file.url, tables)

    def regroup(tables: Iterable[pa.Table]) -> Iterable[pa.Table]:
        return whole_events(file.url, map(sort_rows, tables) if is_small else sorted_on_disk(tables))

    return regrouped(file.url, tables, kind.shape, regroup) if kind.shape else regroup(tables)
