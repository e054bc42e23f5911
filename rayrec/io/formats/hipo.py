"""HIPO files of event banks, a few records at a time."""

import os
import shutil
import struct
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import oxihipo
import pyarrow as pa

from rayrec.core.errors import DataError, InputError, LayoutError, suggest
from rayrec.core.inputs import Banks, Batch
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.formats.datafile import blamed_on, open_binary
from rayrec.io.storage.temporary import temporary_folder
from rayrec.io.storage.urls import is_local

CHUNK_EVENTS = 1 << 14
_HEADER_BYTES = 56
_DAMAGED = "it is cut short, damaged or not a HIPO file"


def read_banks(url: str, banks: Banks, entries: range | None = None) -> Iterator[Batch]:
    """A dictionary lists banks that cooking has dropped too, so only the file's end shows that one is absent."""
    seen, rows, skipped = set[str](), 0, Counter[str]()
    with open_hipo(url, entries) as chain:
        selection = _selection(url, chain, banks)
        for start, stop in (chunk for chunk in _chunks(chain) if entries is None or chunk[0] in entries):
            with blamed_on(url, f"entries {start} to {stop - 1} are damaged"):
                tables = _tables(chain, selection, start, stop)
            seen |= {bank for bank, table in tables.items() if table.num_rows}
            try:
                for batch in banks.decode(stop - start, tables):
                    rows += batch.table.num_rows
                    skipped.update(batch.skipped)
                    entry = to_arrow(to_numpy(batch.table["entry"]) + start)
                    yield replace(batch, table=batch.table.drop_columns("entry").append_column("entry", entry))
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
    """oxihipo opens local paths only, and takes some as patterns, so it gets a plainly named link or copy."""
    with temporary_folder("rayrec-hipo-") as folder:
        path = Path(folder, "input.hipo")
        with open_binary(url, cache_type="none") as stream, blamed_on(url, _DAMAGED):
            dictionary_end, trailer = _check_complete(url, stream)
            stream.seek(0)
            if dictionary_only:
                path.write_bytes(stream.read(dictionary_end))
            elif is_local(url):
                path.symlink_to(Path(url).absolute())
            else:
                with path.open("wb") as copy:
                    if entries is not None:
                        _copy_records(stream, copy, dictionary_end, trailer, entries)
                    shutil.copyfileobj(stream, copy, 32 << 20)
            chain = oxihipo.open(path)
        with closing(chain):  # A Chain's own __exit__ breaks when there is an exception.
            yield chain


def _copy_records(stream: IO[bytes], copy: IO[bytes], dictionary_end: int, trailer: int, entries: range) -> None:
    """Copies up to the trailer, and leaves a hole after the header of each record that has none of the entries."""
    copy.write(head := stream.read(dictionary_end))
    first, order = 0, "<" if head.startswith(b"HIPO") else ">"
    while stream.tell() < trailer:
        copy.write(header := stream.read(_HEADER_BYTES))
        words, events = struct.unpack_from(f"{order}I8xI", header)
        if (rest := 4 * words - _HEADER_BYTES) < 0:
            raise ValueError("a record is shorter than its header")
        if first in entries:
            copy.write(stream.read(rest))
        else:
            copy.seek(stream.seek(rest, os.SEEK_CUR))
        first += events


def _check_complete(url: str, stream: IO[bytes]) -> tuple[int, int]:
    """Gives where the records start and end. oxihipo reads a file that is cut between two without a word."""
    header = stream.read(_HEADER_BYTES)
    if len(header) < _HEADER_BYTES or header[:4] not in (b"HIPO", b"OPIH"):
        raise InputError(url, _DAMAGED)
    order = "<" if header[:4] == b"HIPO" else ">"
    header_words, index_bytes, dictionary_bytes, trailer = struct.unpack(f"{order}8xI4xI4xI12xQ8x", header)
    if not trailer:
        raise InputError(url, "it has no trailer, so its writer has not finished, or died")
    size = stream.seek(0, 2)
    stream.seek(min(trailer, size))
    if trailer + _HEADER_BYTES > size or trailer + 4 * struct.unpack(f"{order}I", stream.read(4))[0] > size:
        raise InputError(url, f"it is cut short: it has {size:,} bytes, and its last record starts at {trailer:,}")
    return min(4 * header_words + index_bytes + dictionary_bytes, trailer), trailer


def _selection(url: str, chain: oxihipo.Chain, banks: Banks) -> list[tuple[str, tuple[str, ...]]]:
    if cause := banks.lacking(chain):
        raise LayoutError(url, cause)
    for bank, names in banks.columns.items():
        stored = chain.columns(bank)
        for name in names:
            if name not in stored:
                raise LayoutError(url, f"bank {bank} has no column '{name}'; {suggest(name, stored)}")
    return list(banks.columns.items())


def _chunks(chain: oxihipo.Chain) -> Iterator[tuple[int, int]]:
    """Ranges of whole records, so that none is decompressed twice."""
    start = 0
    for _, _, first, events in chain.record_spans():
        if first + events - start >= CHUNK_EVENTS:
            yield start, first + events
            start = first + events
    if start < chain.num_entries:
        yield start, chain.num_entries


def _tables(
    chain: oxihipo.Chain, selection: list[tuple[str, tuple[str, ...]]], start: int, stop: int
) -> dict[str, pa.Table]:
    tables = {}
    for bank, offsets, columns in chain.read_columns(selection, start, stop, 1):
        if len(offsets) - 1 != stop - start:
            raise ValueError("the index promises other events than the records hold")
        arrays = {
            "entry": to_arrow(np.repeat(np.arange(stop - start), np.diff(offsets))),
            **{name: to_arrow(values) for name, values, _ in columns},
        }
        tables[bank] = pa.Table.from_arrays(list(arrays.values()), names=list(arrays))
    return tables
