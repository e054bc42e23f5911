"""Events as a Ray Data source. Ray's own readers pack files into tasks at will; here each task is given."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import ray
from ray.data import Dataset, Datasource, ReadTask
from ray.data.block import BlockMetadata


class EventsDatasource(Datasource):
    def __init__(self, tasks: Sequence[Callable[[], Iterable[pa.Table]]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tasks = tasks

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        # Ray asks a large task for its name, which a `partial` lacks.
        return [ReadTask(lambda task=task: task(), unknown) for task in self._tasks]  # type: ignore[misc]


def read_events(tasks: Sequence[Callable[[], Iterable[pa.Table]]], **options: Any) -> Dataset:
    """With more blocks than tasks, Ray would cut blocks, and so events, in pieces."""
    dataset: Dataset = ray.data.read_datasource(EventsDatasource(tasks), override_num_blocks=len(tasks), **options)
    return dataset
