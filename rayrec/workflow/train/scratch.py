"""The selected rows, in Parquet files: one for each unit of selection and each worker that trains a network."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.core.arrays import column
from rayrec.core.split import TRAIN, Shares, split_of, worker_of
from rayrec.io.parquet_output import ParquetOutput
from rayrec.io.storage.publish import Draft
from rayrec.io.storage.urls import filesystem, with_retries

GROUP_ROWS = 16_384
"""Row groups are the pieces from which training mixes runs, so they are small."""
GROUPS_PER_CHUNK = 64


@dataclass(frozen=True)
class Scratch:
    url: str
    worker: int
    rows: int
    train_rows: int
    row_groups: int


class ScratchWriter:
    def __init__(self, prefix: str, split: Shares, workers: int, cleanup: ExitStack) -> None:
        self._drafts = [cleanup.enter_context(Draft(f"{prefix}.{worker}.parquet")) for worker in range(workers)]
        outputs = (ParquetOutput(draft.path, most_group_rows=GROUP_ROWS) for draft in self._drafts)
        self._outputs = [cleanup.enter_context(closing(output)) for output in outputs]
        self._split, self._train_rows = split, Counter[int]()

    def write(self, table: pa.Table) -> None:
        owner = worker_of(column(table, "key"), len(self._outputs))
        for worker in np.unique(owner).tolist():
            self._outputs[worker].write(own := table.filter(owner == worker))
            self._train_rows[worker] += int(np.count_nonzero(split_of(column(own, "key"), self._split) == TRAIN))

    def publish(self) -> Iterator[Scratch]:
        for worker, train_rows in sorted(self._train_rows.items()):
            self._outputs[worker].finish({})
            footer = pq.read_metadata(self._drafts[worker].path)
            self._drafts[worker].publish(durably=False)
            yield Scratch(self._drafts[worker].url, worker, footer.num_rows, train_rows, footer.num_row_groups)


def read_row_groups(url: str, groups: Iterable[int]) -> Iterator[pa.Table]:
    fs, path = filesystem(url)
    with fs.open(path, "rb", cache_type="none") as file:
        parquet = pq.ParquetFile(file, pre_buffer=True)
        for group in groups:
            yield parquet.read_row_group(group, use_threads=False).replace_schema_metadata(None)


def training_chunks(files: Sequence[Scratch], split: Shares, seed: int, chunks: int) -> Iterator[pa.Table]:
    """Row groups are dealt at random: a run is often one beam position, which a network must not see by itself."""
    groups = [(file.url, group) for file in files for group in range(file.row_groups)]
    for dealt in np.array_split(np.random.default_rng(seed).permutation(len(groups)), chunks):
        by_file = defaultdict(list)
        for url, group in map(groups.__getitem__, sorted(dealt)):
            by_file[url].append(group)
        if by_file:
            table = pa.concat_tables(map(_read_whole, by_file, by_file.values()))
            yield table.filter(split_of(column(table, "key"), split) == TRAIN)


def _read_whole(url: str, groups: list[int]) -> pa.Table:
    return with_retries(lambda: pa.concat_tables(read_row_groups(url, groups)), url)
