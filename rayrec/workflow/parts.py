"""Input files, and the ranges of entries into which a large one is split so that many workers can read it."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from rayrec.core.errors import InputError
from rayrec.core.inputs import Batch, InputKind
from rayrec.core.settings import Input
from rayrec.io.readers import read_batches, split_entries
from rayrec.io.storage.patterns import Match
from rayrec.io.storage.urls import with_retries
from rayrec.workflow.inputs import probe_file
from rayrec.workflow.pipeline import Failure, attempt

PART_BYTES = 256 * 2**20
"""Where the parts may not depend on the number of workers."""


@dataclass(frozen=True)
class Part:
    match: Match
    source: Input
    kind: InputKind
    shares_run: bool
    """Its run has other files of this kind."""
    entries: range | None = None
    """None for the whole file."""
    share: float = 1.0
    trusts_order: bool = False
    """Of its rows of hits. After any failure it must then be read again without."""

    @property
    def url(self) -> str:
        return self.match.entry.url

    @property
    def size(self) -> int:
        return int(self.match.entry.size * self.share)

    def batches(self) -> Iterator[Batch]:
        if self.shares_run:
            probe_file(self.match, self.source, self.kind, shares_run=True)
        more = [file.entry.url for file in self.match.files[1:]]
        try:
            yield from read_batches(
                self.url, self.source, self.kind, self.match.run, self.entries, more, self.trusts_order
            )
        except InputError as error:
            if error.path in more:  # A failure goes under the name of the run's first file.
                raise type(error)(self.url, f"its run's file {error}") from error
            raise


def split_files(files: Sequence[Part], larger_than: int, part_bytes: int) -> list[list[Part]]:
    """The parts of each file. One that cannot be read stays whole, and then fails as any other does."""

    def split(file: Part) -> list[Part]:
        most = max(round(file.size / part_bytes), 1)
        find = partial(split_entries, file.url, file.source, file.kind, file.match.run, most)
        ranges = attempt(with_retries, find, "") if file.size > larger_than else []
        if isinstance(ranges, Failure) or len(ranges) < 2:
            return [file]
        return [replace(file, entries=entries, share=len(entries) / ranges[-1].stop) for entries in ranges]

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(split, files))
