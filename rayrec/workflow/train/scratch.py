"""The selected rows, in Parquet files: one for each unit of selection and each worker that trains a network."""

from collections import defaultdict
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


def write_scratch(tables: Iterable[pa.Table], prefix: str, split: Shares, workers: int) -> list[Scratch]:
    with ExitStack() as cleanup:
        drafts = [cleanup.enter_context(Draft(f"{prefix}.{worker}.parquet")) for worker in range(workers)]
        outputs = [cleanup.enter_context(closing(ParquetOutput(d.path, most_group_rows=GROUP_ROWS))) for d in drafts]
        train_rows: dict[int, int] = defaultdict(int)
        for table in tables:
            owner = worker_of(column(table, "key"), workers)
            for worker in np.unique(owner).tolist():
                outputs[worker].write(own := table.filter(owner == worker))
                train_rows[worker] += int(np.count_nonzero(split_of(column(own, "key"), split) == TRAIN))
        written = []
        for worker, count in sorted(train_rows.items()):
            outputs[worker].finish({})
            footer = pq.read_metadata(drafts[worker].path)
            written.append(Scratch(drafts[worker].url, worker, footer.num_rows, count, footer.num_row_groups))
            drafts[worker].publish(durably=False)
        return written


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
