"""Keeps tables on disk until their run's turn comes, so that neither memory nor open files grow with the runs."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa

from rayrec.io.storage.urls import ask


@dataclass(frozen=True, slots=True)
class Spilled:
    url: str
    start: int
    end: int

    def read(self) -> pa.Table:
        content = ask(self.url, lambda fs, path: fs.cat_file(path, start=self.start, end=self.end))
        return pa.ipc.open_stream(content).read_all()


class RunSpill:
    def __init__(self, path: str, url: str | None = None) -> None:
        """The file is made with the first table. The caller deletes it, or moves it to `url`."""
        self._path, self._url = path, url or path
        self.by_run: dict[int, list[Spilled]] = defaultdict(list)

    def add(self, run: int, table: pa.Table) -> None:
        with open(self._path, "ab") as file:
            start = file.tell()
            with pa.ipc.new_stream(file, table.schema) as writer:
                writer.write_table(table)
            self.by_run[run].append(Spilled(self._url, start, file.tell()))

    @property
    def runs(self) -> list[int]:
        return sorted(self.by_run)

    def tables(self, run: int) -> Iterator[pa.Table]:
        """In the order in which they came."""
        return (spilled.read() for spilled in self.by_run.get(run, ()))
