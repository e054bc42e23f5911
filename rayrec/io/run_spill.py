"""Keeps tables on disk until their run's turn comes, so that neither memory nor open files grow with the runs."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa


class RunSpill:
    def __init__(self, path: str) -> None:
        """The file is made with the first table. The caller deletes it."""
        self._path = path
        self._offsets: dict[int, list[int]] = defaultdict(list)

    @property
    def runs(self) -> list[int]:
        return sorted(self._offsets)

    def add(self, run: int, table: pa.Table) -> None:
        with open(self._path, "ab") as file:
            self._offsets[run].append(file.tell())
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)

    def tables(self, run: int) -> Iterator[pa.Table]:
        """In the order in which they came."""
        for offset in self._offsets.get(run, ()):
            with pa.OSFile(self._path) as file:
                file.seek(offset)
                table = pa.ipc.open_stream(file).read_all()
            yield table
