"""What every file format gives the readers, and how a library's failure becomes a named input fault."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import copy
from dataclasses import dataclass
from itertools import pairwise
from typing import IO, Any, Self

import pyarrow as pa

from rayrec.core.errors import AccessError, InputError, RayrecError
from rayrec.io.storage.temporary import temporary_folder
from rayrec.io.storage.urls import WEB, ask, filesystem, is_local, is_storage_fault

BATCH_ROWS = 1 << 18
SECTION_ROWS = 1_000_000


@dataclass(frozen=True)
class Chunk:
    """Rows under the file's own column names."""

    table: pa.Table
    place: Callable[[int], str]
    """Says where a row of the table stands in the file."""


def entries_from(first: int, word: str = "entry") -> Callable[[int], str]:
    return lambda row: f"{word} {first + row}"


class DataFile(ABC):
    """One open table."""

    url: str
    names: list[str]
    simulated = False
    counts_columns = False
    """A column may be named by its number."""

    @abstractmethod
    def arrow_type(self, name: str) -> pa.DataType | None:
        """How a column is stored, or how it starts in a format without types. None if it cannot be read."""

    def settled_type(self, name: str) -> pa.DataType | None:
        """A type that holds all of a column."""
        return self.arrow_type(name)

    @abstractmethod
    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        """Streams some columns from the start, one pass at a time. The types are hints, for formats that have none."""


class IndexedFile(DataFile):
    """A table that can be read from the middle."""

    entries: range
    """Those that `chunks` gives."""

    @abstractmethod
    def starts(self, wanted: Iterable[str]) -> Iterable[int]:
        """The entries at which the stored pieces of some columns begin."""

    def within(self, entries: range) -> Self:
        narrowed = copy(self)
        narrowed.entries = entries
        return narrowed

    def sections(self, wanted: Iterable[str]) -> list[range]:
        """No batch spans two sections, so a file gives the same batches whether or not it is split between them."""
        edges = [0]
        for start in self.starts(wanted):
            if start - edges[-1] >= SECTION_ROWS:
                edges.append(start)
        first, stop = self.entries.start, self.entries.stop
        return ranges_between([first, *(edge for edge in edges if first < edge < stop), stop])


def ranges_between(edges: Iterable[int]) -> list[range]:
    return [range(start, stop) for start, stop in pairwise(edges)]


@contextmanager
def open_binary(url: str, **remote_options: Any) -> Iterator[IO[bytes]]:
    """Opens a file for reading at any place, and refuses an empty one."""
    if is_local(url) and os.path.exists(url) and not (os.path.isfile(url) or os.path.isdir(url)):
        raise InputError(url, "it is a pipe, socket or device, not a file; save its data to a file first")
    with ExitStack() as cleanup:
        with blamed_on(url, "it cannot be opened"):
            options = {} if is_local(url) else remote_options
            if url.startswith(WEB) and not _serves_ranges(url):
                copy = os.path.join(cleanup.enter_context(temporary_folder("rayrec-download-")), "input")
                fs, path = filesystem(url)
                fs.get_file(path, copy)
                file = cleanup.enter_context(filesystem(copy)[0].open(copy, "rb"))
            else:
                file = cleanup.enter_context(ask(url, lambda fs, path: fs.open(path, "rb", **options)))
        if not file.size:
            raise InputError(url, "the file is empty (0 bytes)")
        yield file


def _serves_ranges(url: str) -> bool:
    """A plain web server sends only whole files."""
    with ask(url, lambda fs, path: fs.open(path, "rb", cache_type="none")) as file:
        try:
            return bool(file.seek(1) and file.read(1))
        except ValueError:
            return False


@contextmanager
def blamed_on(url: str, cause: str) -> Iterator[None]:
    """Parsers raise all sorts on damaged bytes. Whatever is not the fault of storage or memory is the file's."""
    try:
        yield
    except (RayrecError, MemoryError):
        raise
    except Exception as error:
        if is_storage_fault(error):
            raise
        if isinstance(error, FileNotFoundError):
            raise AccessError(url, "there is no such file") from error
        if isinstance(error, PermissionError):
            raise AccessError(url, "permission to read it was denied") from error
        if isinstance(error, IsADirectoryError):
            raise InputError(url, "it is a folder, not a file") from error
        detail = "".join(filter(str.isprintable, " ".join(str(error).split())))[:200] or type(error).__name__
        raise InputError(url, f"{cause} ({detail})") from error
