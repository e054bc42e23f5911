"""Run tables, pedestal files and channel maps, which are read whole."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from types import MappingProxyType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.core.arrays import run_starts
from rayrec.core.errors import InputError
from rayrec.core.settings.inputs import SideTable, Source
from rayrec.io.buffers import empty_table, to_arrow, to_numpy
from rayrec.io.formats.columns import Column, typed_tables
from rayrec.io.formats.datafile import DataFile
from rayrec.io.formats.opening import open_table
from rayrec.io.formats.request import Request, check_keys, settled
from rayrec.io.hits.channels import SLOT, Hits

MOST_ROWS = 10_000_000


def read_side_table(
    source: Source,
    required: Mapping[str, pa.DataType],
    optional: Mapping[str, pa.DataType] = MappingProxyType({}),
    *,
    lengths: Collection[str] = (),
    url: str | None = None,
) -> pa.Table:
    """The required columns, and those optional ones that the file has. The `lengths` come in mm.

    `url` is one of the source's files, or one that is written like them. With `channel`, row k has each channel's k-th
    hit, run by run, and ABSENT where it has no more.
    """
    url = url or source.path
    if isinstance(source, SideTable):
        check_keys(f"{source.path}'s ", source, [*required, *optional], lengths)
    request = Request(source, required, optional, lengths)
    with open_table(url, request) as file:
        columns = settled(file, request.find(file))
        nothing = empty_table({name: column.type for name, column in columns.items()})
        tables = _by_channel(file, request, columns) if source.channel else typed_tables(file, columns)
        return pa.concat_tables([nothing, *(_within_limit(url, tables) if columns else ())]).combine_chunks()


def _within_limit(url: str, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    rows = 0
    for table in tables:
        if (rows := rows + table.num_rows) > MOST_ROWS:
            raise InputError(url, f"it has over {MOST_ROWS:,} rows, too many for a table of conditions")
        yield table


def _by_channel(file: DataFile, request: Request, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    """A pedestal needs no events, so any list of hits will do, and so will a table with a row per channel."""
    hits = Hits(request, columns)
    wanted = (t.take(to_arrow(np.flatnonzero(to_numpy(t[SLOT]) < len(hits.channels)))) for t in hits.rows(file))
    if not (tables := [table for table in _within_limit(file.url, wanted) if len(table)]):
        return
    table = pa.concat_tables(tables).combine_chunks()
    slots, runs = to_numpy(table[SLOT]), np.zeros(len(table), np.int64)
    if "run" in columns:
        runs += to_numpy(pc.index_in(table["run"], table["run"].unique()))
    order = np.lexsort((slots, runs))
    starts = run_starts(slots[order], runs[order])
    ranks = np.empty(len(table), np.int64)
    ranks[order] = np.arange(len(table)) - np.repeat(starts, np.diff(starts, append=len(table)))
    _, firsts, rows = np.unique(runs * len(table) + ranks, return_index=True, return_inverse=True)
    yield hits.pivoted(table, rows, len(firsts), table.take(to_arrow(firsts)))
