"""Training, validation and test sets, decided by a hash of each event's identity and by nothing else."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column

TRAIN, VALIDATION, TEST = 0, 1, 2
Shares = tuple[float, float, float]


def identity_key(*parts: Array | int) -> Array:
    """A uniform uint64 per row, from the integers that identify it, such as run and event (SplitMix64)."""
    key = np.zeros(1, dtype=np.uint64)
    for part in parts:
        key = key + np.asarray(part).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        key = key ^ (key >> np.uint64(31))
    return key


def event_lot(event: Array) -> Array:
    """A quick, even uint32 from each event's number (Fibonacci hashing), by which monitoring picks a share of them."""
    return event.astype(np.uint32) * np.uint32(0x9E3779B1)


def split_of(key: Array, shares: Shares) -> Array:
    """TRAIN, VALIDATION or TEST per row. It reads the low bits, so that the lowest keys are a fair sample."""
    edges = np.cumsum(shares[:2]) / sum(shares) * 2**16
    return np.searchsorted(edges, key & np.uint64(0xFFFF), side="right")


def worker_of(key: Array, workers: int) -> Array:
    """Which of a network's workers trains on each row. It reads bits that decide neither the split nor the sample."""
    return (key >> np.uint64(16) & np.uint64(0xFFFF)) % np.uint64(workers)


@dataclass(frozen=True)
class Sample:
    """Selected rows in memory, each part ordered by `key`: all of a small data set, or a fair share of a large one."""

    train: pa.Table
    validation: pa.Table
    test: pa.Table
    train_rows: int
    """Training rows in the whole data set, which is what a network sees."""

    @classmethod
    def of(cls, table: pa.Table, shares: Shares = (6, 2, 2), train_rows: int | None = None) -> "Sample":
        table = table.combine_chunks()
        order = np.argsort(column(table, "key"))
        split = split_of(column(table, "key"), shares).astype(np.int8)[order]
        train, validation, test = (table.take(order[split == part]) for part in (TRAIN, VALIDATION, TEST))
        return cls(train, validation, test, len(train) if train_rows is None else train_rows)
