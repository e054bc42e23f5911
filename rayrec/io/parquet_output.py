"""Writes Parquet files whose footers say how they were made, and reads such footers."""

import base64
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from rayrec.core.arrays import Json
from rayrec.io.storage.urls import filesystem

FOOTER_KEY = "rayrec"
FORMAT_VERSION = 1
_LOCAL = LocalFileSystem()


class ParquetOutput:
    """Gathers small tables into row groups. Without `finish`, the file is not one to publish."""

    def __init__(self, path: str, group_rows: int = 100_000, most_group_rows: int | None = None) -> None:
        self._path, self._group_rows, self._most_group_rows = path, group_rows, most_group_rows
        self._waiting: list[pa.Table] = []
        self._waiting_rows = 0
        self._writer: pq.ParquetWriter | None = None

    def write(self, table: pa.Table) -> None:
        self._waiting.append(table)
        self._waiting_rows += len(table)
        if self._waiting_rows >= self._group_rows:
            self._flush()

    def _flush(self) -> pq.ParquetWriter:
        if self._writer is None:
            schema = self._waiting[0].schema
            self._writer = pq.ParquetWriter(
                self._path, schema, store_schema=False, filesystem=_LOCAL, **encoding(schema)
            )
        if self._waiting_rows:
            self._writer.write_table(pa.concat_tables(self._waiting), self._most_group_rows)
        if self._waiting_rows >= self._group_rows:
            start_writeback(self._path)
        self._waiting, self._waiting_rows = [], 0
        return self._writer

    def finish(self, footer: Json) -> None:
        writer = self._flush()
        # Dictionaries are quick to write, but readers should see plain text, whatever the codes of each file.
        schema = plain_schema(writer.schema).with_metadata({FOOTER_KEY: json.dumps(footer)})
        writer.add_key_value_metadata({**schema.metadata, b"ARROW:schema": base64.b64encode(schema.serialize())})
        writer.close()

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()


def start_writeback(path: str) -> None:
    """Lets the disk work while the next rows are computed, so that the sync at the end hardly waits.

    It also frees what the system has cached of the file.
    """
    if hasattr(os, "posix_fadvise"):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(f.with_type(f.type.value_type) if pa.types.is_dictionary(f.type) else f for f in schema)


def encoding(schema: pa.Schema) -> Json:
    """The options of pyarrow's writer."""
    # Measures hardly compress and whole numbers nearly vanish as deltas, so a general codec would only cost time.
    counters = [f.name for f in schema if f.type in (pa.int8(), pa.int64())]
    labels = [f.name for f in schema if pa.types.is_dictionary(f.type) or f.type == pa.string()]
    return {
        "compression": "none",
        "use_dictionary": labels,
        "column_encoding": dict.fromkeys(counters, "DELTA_BINARY_PACKED"),
        "write_statistics": [f.name for f in schema if f.type == pa.int64()],
        "write_batch_size": 16_384,
        "max_rows_per_page": 131_072,
    }


def event_range(url: str) -> tuple[int, int] | None:
    """The lowest and highest event of an output file, from its footer. None where it has no rows."""
    fs, path = filesystem(url)
    with fs.open(path, "rb", cache_type="none") as file:
        metadata = pq.read_metadata(file)
    index = metadata.schema.names.index("event")
    groups = [metadata.row_group(group).column(index).statistics for group in range(metadata.num_row_groups)]
    return (min(group.min for group in groups), max(group.max for group in groups)) if groups else None


def read_footer(url: str) -> Json | None:
    """What rayrec wrote into a Parquet file's footer. None for any other file."""
    fs, path = filesystem(url)
    with fs.open(path, "rb", cache_type="none") as file:
        try:
            footer: Json = json.loads((pq.read_metadata(file).metadata or {})[FOOTER_KEY.encode()])
        except (KeyError, ValueError):
            return None
    return footer
