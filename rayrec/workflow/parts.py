"""Input files, and the ranges of entries into which a large one is split so that many workers can read it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil

from rayrec.core.inputs import Batch, InputKind
from rayrec.core.settings import Input
from rayrec.io.readers import read_batches, split_entries
from rayrec.io.storage.patterns import Match
from rayrec.workflow.context import Context
from rayrec.workflow.inputs import probe_file
from rayrec.workflow.pipeline import Failure, each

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

    @property
    def url(self) -> str:
        return self.match.entry.url

    @property
    def size(self) -> int:
        return int(self.match.entry.size * self.share)

    def batches(self) -> Iterator[Batch]:
        if self.shares_run:
            probe_file(self.match, self.source, self.kind, shares_run=True)
        return read_batches(self.url, self.source, self.kind, self.match.run, self.entries)

    def split(self, part_bytes: int) -> list["Part"]:
        """Just itself, if it is small or cannot be split."""
        count = ceil(self.size / part_bytes)
        ranges = split_entries(self.url, self.source, self.kind, self.match.run, count) if count > 1 else []
        if len(ranges) < 2:
            return [self]
        return [replace(self, entries=entries, share=len(entries) / ranges[-1].stop) for entries in ranges]


def split_files(files: Sequence[Part], larger_than: int, part_bytes: int, context: Context) -> list[list[Part]]:
    """The parts of each file. One that cannot be read stays whole, and then fails as any other does."""
    parts = [[file] for file in files]
    large = [(index, file) for index, file in enumerate(files) if file.size > larger_than]
    splitting = each("Splitting large files", partial(_split, part_bytes), large, [file.size for _, file in large])
    for (index, _), found in context.run(splitting):
        if not isinstance(found, Failure):
            parts[index] = found
    return parts


def _split(part_bytes: int, numbered: tuple[int, Part]) -> list[Part]:
    return numbered[1].split(part_bytes)
