"""HIPO files of event banks, a few records at a time."""

import os
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import oxihipo
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays
from rayrec.core.errors import DataError, InputError, LayoutError, suggest
from rayrec.core.inputs import KEPT, Bank, Banks, Batch
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.formats.datafile import blamed_on, open_binary
from rayrec.io.formats.hipo_layout import DAMAGED, MAGIC, OLD_MAGIC, FileLayout, RecordHeader, file_layout
from rayrec.io.storage.temporary import temporary_folder
from rayrec.io.storage.urls import is_local

CHUNK_EVENTS = 1 << 14
Stored = tuple[Array, Arrays]
"""A bank's rows per event, and its columns."""


def read_banks(url: str, banks: Banks, entries: range | None = None, kept: Sequence[str] = ()) -> Iterator[Batch]:
    """A dictionary lists banks that cooking has dropped too, so only the file's end shows that one is absent."""
    seen, rows, skipped = set[str](), 0, Counter[str]()
    with open_hipo(url, entries) as chain:
        selection, sources = _selection(url, chain, banks), _kept_sources(chain, banks, kept)
        for bank, name, _ in sources.values():
            selection[bank] = list(dict.fromkeys([*selection.get(bank, ()), name]))
        for start, stop in (chunk for chunk in _chunks(chain) if entries is None or chunk[0] in entries):
            with blamed_on(url, f"entries {start} to {stop - 1} are damaged"):
                stored = _read(chain, selection, start, stop)
            seen |= stored.keys()
            tables = {role: _table(part, stored, stop - start) for role, part in banks.parts.items()}
            try:
                for batch in banks.decode(banks.parts, stop - start, tables):
                    rows += batch.table.num_rows
                    skipped.update(batch.skipped)
                    table, entry = batch.table.drop_columns("entry"), to_numpy(batch.table["entry"])
                    table = table.append_column("entry", to_arrow(entry + start))
                    for name in kept:
                        if name in batch.table.column_names:
                            table = table.append_column(KEPT + name, table[name])
                        elif name in sources:
                            table = table.append_column(KEPT + name, _first_values(stored, *sources[name], entry))
                    yield replace(batch, table=table)
            except DataError as error:
                raise InputError(url, f"entries {start} to {stop - 1}: {error}") from error
        if entries is None and chain.num_entries and not rows:
            causes = ", ".join(f"{cause}: {count:,}" for cause, count in skipped.items())
            raise InputError(url, banks.lacking(seen) or f"none of its events can be used ({causes})")


def check_banks(url: str, banks: Banks) -> None:
    with open_hipo(url, dictionary_only=True) as chain:
        _selection(url, chain, banks)


def sections(url: str) -> list[range]:
    """The ranges of entries that `read_banks` reads at once."""
    with open_hipo(url, range(0)) as chain:
        return [range(start, stop) for start, stop in _chunks(chain)]


@contextmanager
def open_hipo(url: str, entries: range | None = None, dictionary_only: bool = False) -> Iterator[oxihipo.Chain]:
    """oxihipo opens local paths only, takes some as patterns and knows one magic word, so it gets a link or a copy."""
    with temporary_folder("rayrec-hipo-") as folder:
        path = Path(folder, "input.hipo")
        with open_binary(url, cache_type="none") as stream, blamed_on(url, DAMAGED):
            layout = file_layout(url, stream)
            if is_local(url) and layout.magic != OLD_MAGIC and not dictionary_only:
                path.symlink_to(Path(url).absolute())
            else:
                with path.open("wb") as copy:
                    stream.seek(len(MAGIC))
                    copy.write(layout.magic.replace(OLD_MAGIC, MAGIC) + stream.read(layout.records - len(MAGIC)))
                    if entries is not None:
                        _copy_records(stream, copy, layout, entries)
                    if not dictionary_only:
                        shutil.copyfileobj(stream, copy, 32 << 20)
            chain = oxihipo.open(path)
        with closing(chain):  # A Chain's own __exit__ breaks when there is an exception.
            yield chain


def _copy_records(stream: IO[bytes], copy: IO[bytes], layout: FileLayout, entries: range) -> None:
    """Copies up to the trailer, and leaves a hole after the header of each record that has none of the entries."""
    first = 0
    while stream.tell() < layout.trailer:
        header = RecordHeader.read(stream, layout.byte_order)
        copy.write(header.packed(layout.byte_order))
        if first in entries:
            copy.write(stream.read(header.body_bytes))
        else:
            copy.seek(stream.seek(header.body_bytes, os.SEEK_CUR))
        first += header.events


def _selection(url: str, chain: oxihipo.Chain, banks: Banks) -> dict[str, list[str]]:
    """The columns to read, by bank."""
    if cause := banks.lacking(chain):
        raise LayoutError(url, cause)
    selection: dict[str, list[str]] = {}
    for part in banks.parts.values():
        stored = {bank: chain.columns(bank) for bank in part.names if bank in chain}
        usable = {bank: own for bank, own in stored.items() if set(part.columns) <= set(own)}
        if part.needed and not usable:
            bank, own = next(iter(stored.items()))
            name = next(name for name in part.columns if name not in own)
            raise LayoutError(url, f"bank {bank} has no column '{name}'; {suggest(name, own)}")
        selection |= {bank: [n for n in (*part.columns, *part.optional) if n in own] for bank, own in usable.items()}
    return selection


def _kept_sources(chain: oxihipo.Chain, banks: Banks, kept: Sequence[str]) -> dict[str, tuple[str, str, str]]:
    """The bank, column and type behind each name that the file has: `BANK.column`, or a column of the first part."""
    types, usual = chain.typenames() if kept else {}, next(iter(banks.parts.values())).names[0]
    places = {name: (name.rpartition(".")[0] or usual, name.rpartition(".")[2]) for name in kept}
    return {name: (*place, types[key]) for name, place in places.items() if (key := "/".join(place)) in types}


def _first_values(stored: dict[str, Stored], bank: str, name: str, kind: str, entry: Array) -> pa.Array:
    """For each entry, the value in the bank's first row, or null. Whole numbers are int64, as from any table."""
    counts, columns = stored.get(bank, (np.zeros(entry.max(initial=0) + 1, np.int64), {name: np.zeros(0)}))
    values = np.append(columns[name], np.zeros(1, columns[name].dtype))[(np.cumsum(counts) - counts)[entry]]
    return to_arrow(values.astype(np.int64 if "int" in kind else kind), counts[entry] > 0)


def _chunks(chain: oxihipo.Chain) -> Iterator[tuple[int, int]]:
    """Ranges of whole records, so that none is decompressed twice."""
    start = 0
    for _, _, first, events in chain.record_spans():
        if first + events - start >= CHUNK_EVENTS:
            yield start, first + events
            start = first + events
    if start < chain.num_entries:
        yield start, chain.num_entries


def _read(chain: oxihipo.Chain, selection: dict[str, list[str]], start: int, stop: int) -> dict[str, Stored]:
    stored = {}
    for bank, offsets, columns in chain.read_columns(list(selection.items()), start, stop, 1):
        if len(offsets) - 1 != stop - start:
            raise ValueError("the index promises other events than the records hold")
        if offsets[-1]:
            stored[bank] = np.diff(offsets), {name: values for name, values, _ in columns}
    return stored


def _table(part: Bank, stored: dict[str, Stored], events: int) -> pa.Table:
    """Each event's rows from the first of the part's banks that it has."""
    served, pieces = np.zeros(events, dtype=bool), list[Arrays]()
    for choice, (counts, values) in ((n, stored[bank]) for n, bank in enumerate(part.names) if bank in stored):
        if (counts[~served] > 0).any():
            entry = np.arange(events).repeat(counts)
            piece: Arrays = {"entry": entry, "choice": np.full(len(entry), choice, np.int8)}
            piece |= {name: values[name] for name in part.columns}
            piece |= {n: np.broadcast_to(values.get(n, np.nan), entry.shape).astype(np.float32) for n in part.optional}
            pieces.append({name: own[~served[entry]] for name, own in piece.items()} if pieces else piece)
            served |= counts > 0
    if not pieces:
        types = dict.fromkeys(("entry", "choice", *part.columns), "int64") | dict.fromkeys(part.optional, "float32")
        pieces = [{name: np.zeros(0, kind) for name, kind in types.items()}]
    if len(pieces) > 1:
        order = np.argsort(np.concatenate([piece["entry"] for piece in pieces]), kind="stable")
        pieces = [{name: np.concatenate([piece[name] for piece in pieces])[order] for name in pieces[0]}]
    return pa.table({name: to_arrow(values) for name, values in pieces[0].items()})
