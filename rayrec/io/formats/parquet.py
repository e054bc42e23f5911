"""Parquet files, a row group at a time."""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq
from fsspec.caching import ReadAheadCache
from fsspec.spec import AbstractBufferedFile

from rayrec.io.formats.datafile import BATCH_ROWS, Chunk, IndexedFile, blamed_on, entries_from, open_binary
from rayrec.io.storage.urls import is_local

_MOST_VALUES = 1 << 22
_LOCAL_BUFFER = 1 << 16
_REMOTE_BUFFER = 4 << 20
_MOST_FETCHED_AT_ONCE = 32 << 20


class ParquetFile(IndexedFile):
    def __init__(self, url: str, reader: pq.ParquetFile, remote: AbstractBufferedFile | None) -> None:
        self.url, self._remote = url, remote
        self.reader = reader
        self._schema = reader.schema_arrow
        self.names = self._schema.names
        sizes = (reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups))
        self._edges = [0, *accumulate(sizes)]
        self.entries = range(self._edges[-1])
        try:
            self.simulated = json.loads(reader.metadata.metadata[b"rayrec"])["simulated"] is True
        except (KeyError, TypeError, ValueError, RecursionError):
            self.simulated = False

    def arrow_type(self, name: str) -> pa.DataType:
        return self._schema.field(name).type

    def starts(self, wanted: Iterable[str]) -> Iterable[int]:
        return self._edges[:-1]

    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        is_flat = not any(pa.types.is_nested(self._schema.field(name).type) for name in wanted)
        leaves = [] if is_flat and self._remote is None else self._leaves(wanted)
        start, stop = self.entries.start, self.entries.stop
        # One reader over all row groups would keep memory from each until the end.
        for group in range(bisect_right(self._edges, start) - 1, bisect_left(self._edges, stop)):
            first, end = self._edges[group : group + 2]
            with blamed_on(self.url, f"entries {first} to {end - 1} are damaged"):
                self._fetch(group, leaves)
                for batch in self.reader.iter_batches(
                    self._batch_rows(group, leaves), [group], list(wanted), use_threads=False
                ):
                    table = pa.Table.from_batches([batch])[max(start - first, 0) : stop - first]
                    yield Chunk(table, entries_from(max(start, first)))
                    first += batch.num_rows
                    if stop <= first < end:
                        return
                if first != end:
                    raise ValueError("the footer promises other rows than the file holds")

    def _leaves(self, wanted: Mapping[str, pa.DataType]) -> list[int]:
        prefixes = tuple(f"{name}." for name in wanted)
        paths = (self.reader.schema.column(index).path for index in range(self.reader.metadata.num_columns))
        return [index for index, path in enumerate(paths) if f"{path}.".startswith(prefixes)]

    def _batch_rows(self, group: int, leaves: list[int]) -> int:
        """Arrow decodes every element of an array, so the wider the rows, the fewer at a time."""
        rows = self.reader.metadata.row_group(group)
        values = sum(rows.column(leaf).num_values for leaf in leaves)
        return int(max(1, min(BATCH_ROWS, rows.num_rows * _MOST_VALUES // max(1, values))))

    def _fetch(self, group: int, leaves: list[int]) -> None:
        """Fills a remote file's cache by one request, where Arrow would make one for each column."""
        if self._remote is None or not leaves:
            return
        parts = [self.reader.metadata.row_group(group).column(leaf) for leaf in leaves]
        starts = [part.dictionary_page_offset or part.data_page_offset for part in parts]
        sizes = [part.total_compressed_size for part in parts]
        span = max(map(sum, zip(starts, sizes, strict=True))) - min(starts)
        if 0 < span <= min(2 * sum(sizes), _MOST_FETCHED_AT_ONCE):
            self._remote.cache = ReadAheadCache(0, self._remote.cache.fetcher, self._remote.size)
            self._remote.seek(min(starts))
            self._remote.read(span)


@contextmanager
def open_parquet(url: str) -> Iterator[ParquetFile]:
    # Arrow buffers each column itself. A read-ahead cache below it would be refilled at every change of column.
    with open_binary(url, cache_type="none") as stream:
        with blamed_on(url, "it is cut short, damaged or not a Parquet file"):
            buffer = _LOCAL_BUFFER if is_local(url) else _REMOTE_BUFFER
            small = stream.seek(0, 2) <= buffer  # One request then serves the footer and every column.
            stream.seek(0)
            # Through Python, each read of a local file would fault in fresh memory.
            source = pa.BufferReader(stream.read()) if small else pa.OSFile(url) if is_local(url) else stream
            reader = pq.ParquetFile(source, pre_buffer=False, buffer_size=buffer, page_checksum_verification=True)
            file = ParquetFile(url, reader, source if isinstance(source, AbstractBufferedFile) else None)
        with closing(source):
            yield file
