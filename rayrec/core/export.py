"""A further format in which a reconstruction's results are written, one file for each input file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import pyarrow as pa

from rayrec.core.arrays import Json


@dataclass(frozen=True)
class ExportSource:
    """One input file's published results."""

    input: str | None
    """Its URL. None once it is archived."""
    rows: Callable[[list[str] | None], Iterator[pa.Table]]
    """Streams `run` and some columns, or all for None: run by run, in the file's order, and in at least one table."""
    provenance: list[Json]
    """The footer of each run's Parquet file."""


@dataclass(frozen=True)
class Exporter:
    write: Callable[[ExportSource, str], None]
    """Writes one whole file at a local path, on a worker. DataError and InputError fail that file alone."""
    copies_input: bool = False
    """The file is a copy of the input, with the results added, and has its name. Otherwise it needs no input."""
    version: int = 1
    """Raise it when the same results would give another file: earlier ones are then written again."""
