"""A table in memory, read as a file is."""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from rayrec.io.formats.datafile import BATCH_ROWS, Chunk, DataFile, entries_from


class MemoryTable(DataFile):
    def __init__(self, table: pa.Table) -> None:
        self.url = "the table"
        self.names = table.column_names
        self._table = table

    def arrow_type(self, name: str) -> pa.DataType:
        return self._table[name].type

    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        table = self._table.select(list(wanted))
        for first in range(0, table.num_rows, BATCH_ROWS):
            yield Chunk(table.slice(first, BATCH_ROWS), entries_from(first, "row"))
