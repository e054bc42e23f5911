"""Input files of any format as streams of typed Arrow batches."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from types import MappingProxyType

import numpy as np
import pyarrow as pa

from rayrec.core.errors import InputError, LayoutError
from rayrec.core.inputs import Banks, Batch, InputKind
from rayrec.core.settings import Input
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.counter_wrap import regrouped
from rayrec.io.formats.columns import Column, Request, typed_tables
from rayrec.io.formats.datafile import BATCH_ROWS, Chunk, DataFile, IndexedFile, entries_from, ranges_between
from rayrec.io.formats.parquet import open_parquet
from rayrec.io.formats.text import open_text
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
from rayrec.io.storage.urls import without_query

MOST_SIDE_TABLE_ROWS = 10_000_000
_TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".tab")
ENDINGS = {
    "parquet": (".parquet", ".parq", ".pq"),
    "csv": (*_TEXT_ENDINGS, *(f"{ending}.gz" for ending in _TEXT_ENDINGS)),
    "root": (".root",),
    "hipo": (".hipo",),
}


@dataclass(frozen=True)
class Probe:
    has_event: bool
    has_run: bool
    simulated: bool


def read_batches(
    url: str, source: Input, kind: InputKind, run: int | None, entries: range | None = None
) -> Iterator[Batch]:
    """Streams a file as at least one batch, or else one of the ranges that `split_entries` gave.

    `run` is the number in its path; without one, the file says, or it is 0.
    """
    if banks := _banks(url, source, kind):
        from rayrec.io.formats.hipo import read_banks

        batches = read_banks(url, banks, entries)
        if entries is None:
            nothing = _empty({"event": pa.int64(), **kind.required, "entry": pa.int64()})
            yield next(batches, Batch(run or 0, nothing))
        yield from batches
        return
    request = _request(kind, source.columns, with_run=run is None)
    with _open(url, request, source) as file:
        yield from _batches(file, request.find(file), kind, run or 0, entries)


def split_entries(url: str, source: Input, kind: InputKind, run: int | None, most: int) -> list[range]:
    """Ranges of whole events, of about equal length. Empty for a text file, or one whose events are out of order."""
    if _banks(url, source, kind):
        from rayrec.io.formats.hipo import sections

        return _joined(sections(url), most)
    request = _request(kind, source.columns, with_run=run is None)
    with _open(url, request, source) as file:
        columns = request.find(file)
        keys = _keys(columns)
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
    request = _request(kind, source.columns, with_run=True)
    with _open(url, request, source) as file:
        columns = request.find(file)
        return Probe("event" in columns, "run" in columns, file.simulated)


def table_batches(table: pa.Table, kind: InputKind, columns: Mapping[str, str]) -> Iterator[Batch]:
    """What `read_batches` would give for a file that held this table."""
    file = _MemoryTable(table)
    return _batches(file, _request(kind, columns, with_run=True).find(file), kind, 0)


def read_side_table(
    url: str,
    required: Mapping[str, pa.DataType],
    optional: Mapping[str, pa.DataType] = MappingProxyType({}),
    columns: Mapping[str, str] = MappingProxyType({}),
) -> pa.Table:
    """A whole run table or pedestal file. It has the required columns, and those optional ones that the file has."""
    request = Request(required, optional, columns)
    with _open(url, request, None) as file:
        found = request.find(file)
        tables, rows = [_empty({name: column.type for name, column in found.items()})], 0
        for table in typed_tables(file, found) if found else ():
            tables.append(table)
            rows += table.num_rows
            if rows > MOST_SIDE_TABLE_ROWS:
                raise InputError(url, f"it has over {MOST_SIDE_TABLE_ROWS:,} rows, too many for a table of conditions")
        return pa.concat_tables(tables).combine_chunks()


def format_of(url: str, source: Input | None = None) -> str:
    if source and source.format:
        return source.format
    for name, endings in ENDINGS.items():
        if without_query(url).lower().endswith(endings):
            return name
    fix = f"set `format` to one of {', '.join(ENDINGS)}" if source else "end it in .csv, .parquet or .root"
    raise LayoutError(url, f"its name does not tell its format; {fix}")


def _banks(url: str, source: Input, kind: InputKind) -> Banks | None:
    banks = kind.banks if format_of(url, source) == "hipo" else None
    if banks and source.columns:
        raise LayoutError(url, "the banks of a HIPO file have fixed names, so `columns` does not apply")
    if source.banks and not banks:
        raise LayoutError(url, "`banks` applies to HIPO files alone")
    return banks.picking(source.banks) if banks and source.banks else banks


def _open(url: str, request: Request, source: Input | None) -> AbstractContextManager[DataFile]:
    match format_of(url, source):
        case "parquet":
            return open_parquet(url)
        case "csv" if source:
            fix = 'set `decimal: ","` or `decimal: "."` for this input'
            return open_text(url, request, source.decimal, fix)
        case "csv":
            return open_text(url, request, None, "add a 0 to a decimal, or take the mark out of a thousand")
        case "root":
            from rayrec.io.formats.root import open_tree

            return open_tree(url, source.tree if source else None)
        case _:
            raise LayoutError(url, "this input cannot be read from a HIPO file")


class _MemoryTable(DataFile):
    def __init__(self, table: pa.Table) -> None:
        self.url = "the table"
        self.names = table.column_names
        self._table = table

    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        table = self._table.select(list(wanted))
        for first in range(0, table.num_rows, BATCH_ROWS):
            yield Chunk(table.slice(first, BATCH_ROWS), entries_from(first, "row"))


def _request(kind: InputKind, renamed: Mapping[str, str], with_run: bool) -> Request:
    event = {"event": pa.int64()}
    run = {"run": pa.int64()} if with_run else {}
    if kind.grouped:
        return Request({**event, **kind.required}, {**kind.optional, **run}, renamed)
    return Request(kind.required, {**kind.optional, **event, **run}, renamed)


def _empty(types: Mapping[str, pa.DataType]) -> pa.Table:
    return pa.Table.from_arrays([pa.nulls(0, kind) for kind in types.values()], names=list(types))


def _keys(columns: dict[str, Column]) -> dict[str, Column]:
    return {name: column for name, column in columns.items() if name in ("run", "event")}


def _tables(file: DataFile, columns: dict[str, Column]) -> Iterator[pa.Table]:
    wanted = [column.stored for column in columns.values()]
    for section in map(file.within, file.sections(wanted)) if isinstance(file, IndexedFile) else [file]:
        yield from gathered(typed_tables(section, columns))


def _batches(
    file: DataFile, columns: dict[str, Column], kind: InputKind, run: int, entries: range | None = None
) -> Iterator[Batch]:
    names = ["event", *(name for name in columns if name not in ("event", "run"))]
    tables: Iterable[pa.Table]
    if entries is not None:
        assert isinstance(file, IndexedFile)
        file = file.within(entries)
    if kind.window:
        tables = in_windows(typed_tables(file, columns), kind.window)
    elif entries is None:
        tables = _events(file, columns, kind) if kind.grouped else _tables(file, columns)
    else:
        tables = _tables(file, columns)
        tables = whole_events(file.url, tables) if kind.grouped else tables
    if kind.shares_events and "event" in columns:
        tables = whole_events(file.url, tables, needed=False)
    rows = entries.start if entries else 0
    for table in tables:
        if "event" not in columns:
            table = table.append_column("event", to_arrow(np.arange(rows, rows + table.num_rows, dtype=np.int64)))
        rows += table.num_rows
        if "run" in columns and (lowest := to_numpy(table["run"]).min()) < 0:
            raise InputError(file.url, f"'{columns['run'].stored}' holds {lowest}, but a run number cannot be negative")
        for number, part in by_run(table) if "run" in columns else [(run, table)]:
            yield Batch(number, part.select(names))
    if not rows:
        yield Batch(run, _empty({"event": pa.int64()} | {name: columns[name].type for name in names[1:]}))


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
