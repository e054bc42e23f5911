"""What a file's events hold, in a form that can be compared after the file is gone.

Each event gives a 64-bit word: a hash of its readings, and then the last 16 bits of its number. A fingerprint keeps the
lowest words. Whether an event is kept depends on its readings, so two files keep the same ones of those they share.
"""

import hashlib
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column, run_starts
from rayrec.io.buffers import to_numpy

MOST_WORDS = 1 << 16
NUMBER_BITS = np.uint64(0xFFFF)
_FACTS_PER_RUN = 5
_HIGHEST_WORD = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Fingerprint:
    of_results: bool
    """It was taken from output rows, for want of their input. Only the same model gives those again."""
    ceiling: np.uint64
    """Every word up to this one is kept."""
    runs: Array
    """A row per run: its number, its events, its lowest and highest event number, and how many words it has."""
    words_by_run: Array

    @cached_property
    def words(self) -> Array:
        """In order."""
        return np.sort(self.words_by_run) if len(self.runs) > 1 else self.words_by_run

    @property
    def events(self) -> int:
        return int(self.runs[:, 1].sum())

    @property
    def run_of_each_word(self) -> Array:
        return self.runs[:, 0].repeat(self.runs[:, -1])

    @cached_property
    def id(self) -> str:
        return hashlib.sha256(self.runs.tobytes() + self.words_by_run.tobytes()).hexdigest()[:12]

    def only(self, runs: Container[int]) -> "Fingerprint":
        wanted = np.array([run in runs for run in self.runs[:, 0].tolist()], dtype=bool)
        return replace(self, runs=self.runs[wanted], words_by_run=self.words_by_run[wanted.repeat(self.runs[:, -1])])

    @staticmethod
    def joined(parts: Sequence["Fingerprint"]) -> "Fingerprint":
        """That of the file whose parts they are."""
        whole = Fingerprinter(parts[0].of_results, min(part.ceiling for part in parts))
        for part in parts:
            by_run = np.split(part.words_by_run, part.runs[:, -1].cumsum())
            for (run, events, first, last, _), words in zip(part.runs.tolist(), by_run, strict=False):
                whole.add_words(run, words, events, first, last)
        return whole.finish()

    def to_bytes(self) -> bytes:
        """Little-endian 64-bit integers: `of_results`, `ceiling`, the number of runs, their rows, and the words."""
        head = np.array([self.of_results, self.ceiling, len(self.runs)], np.uint64)
        return np.concatenate([head, self.runs.view(np.uint64).ravel(), self.words_by_run], dtype="<u8").tobytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Fingerprint":
        """Raises ValueError for a file that is cut short."""
        numbers = np.frombuffer(content, "<u8")
        of_results, ceiling, count = numbers[:3]
        runs, words = np.split(numbers[3:], [_FACTS_PER_RUN * int(count)])
        runs = runs.view("<i8").reshape(int(count), _FACTS_PER_RUN)
        if runs[:, -1].sum() != len(words):
            raise ValueError("the fingerprint is cut short")
        return cls(bool(of_results), ceiling, runs, words)


class Fingerprinter:
    """Takes a file's batches. Its result does not depend on their sizes, nor its memory on their number."""

    def __init__(self, of_results: bool, ceiling: np.uint64 = _HIGHEST_WORD) -> None:
        self._of_results, self._ceiling, self._held = of_results, ceiling, 0
        self._words: dict[int, list[Array]] = defaultdict(list)
        self._spans: dict[int, tuple[int, int, int]] = {}

    def add(self, run: int, table: pa.Table, readings: Iterable[str], identity: Array | None = None) -> None:
        """With `identity`, neighbouring rows that share it are one event, whatever their order."""
        from rayrec.io.fingerprint_kernels import absorb, words_up_to

        if not len(table):
            return
        hashes, numbers = np.zeros(len(table), np.uint64), to_numpy(table["event"])
        for name in sorted(readings):
            values = column(table, name) if table[name].null_count else to_numpy(table[name])
            absorb(hashes, values.view(f"u{values.itemsize}"))
        if identity is not None:
            starts = run_starts(identity)
            hashes, numbers = np.add.reduceat(hashes, starts), numbers[starts]
        words = words_up_to(self._ceiling, hashes, numbers, NUMBER_BITS)
        self.add_words(run, words, len(numbers), int(numbers.min()), int(numbers.max()))

    def add_results(self, run: int, table: pa.Table) -> None:
        self.add(run, table, [field.name for field in table.schema if pa.types.is_floating(field.type)])

    def add_words(self, run: int, words: Array, events: int, first: int, last: int) -> None:
        earlier, lowest, highest = self._spans.get(run, (0, first, last))
        self._spans[run] = earlier + events, min(first, lowest), max(last, highest)
        self._words[run].append(words)
        self._held += len(words)
        if self._held > 2 * MOST_WORDS:
            self._thin()

    def _thin(self) -> None:
        by_run = {run: np.concatenate(parts) for run, parts in self._words.items()}
        if self._held > MOST_WORDS:
            first_dropped = np.partition(np.concatenate(list(by_run.values())), MOST_WORDS)[MOST_WORDS]
            self._ceiling = min(self._ceiling, np.uint64(max(int(first_dropped), 1) - 1))
        self._words.update({run: [words.compress(words <= self._ceiling)] for run, words in by_run.items()})
        self._held = sum(len(words) for [words] in self._words.values())

    def finish(self) -> Fingerprint:
        self._thin()
        words = {run: np.sort(self._words[run][0]) for run in sorted(self._words)}
        runs = np.array([[run, *self._spans[run], len(words[run])] for run in words], np.int64).reshape(
            -1, _FACTS_PER_RUN
        )
        joined = np.concatenate([np.empty(0, np.uint64), *words.values()])
        return Fingerprint(self._of_results, self._ceiling, runs, joined)
