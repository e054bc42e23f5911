"""Units of work as a Ray Data pipeline: a task per file or bundle of small files, and results as they finish."""

import logging
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any, TypeVar

import pyarrow as pa
import ray
from ray.data import DataContext, Dataset, Datasource, ReadTask
from ray.data.block import BlockMetadata
from ray.exceptions import RayError, WorkerCrashedError

from rayrec.engine.prompt_dispatch import dispatch_promptly
from rayrec.workflow.context import Failure, Work, attempt

U = TypeVar("U")
R = TypeVar("R")

MOST_ATTEMPTS = 3
BUNDLE_BYTES = 128 * 2**20
UNIT_OVERHEAD_BYTES = 256 * 2**10
"""Opening, publishing and recording a file costs about as much as this much data."""

_function_by_name: dict[str, Callable[[Any], Any]] = {}


class _Tasks(Datasource):
    """Ray's own readers pack several files into a task and interleave them; here each task is given."""

    def __init__(self, tasks: Sequence[Callable[[], pa.Table]]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._tasks = tasks

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *args: Any, **kwargs: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(partial(_one_block, task), unknown) for task in self._tasks]


class _TaskFaults(logging.Handler):
    """Ray Data tells only its log why it skipped a task."""

    last = "a crash, or too little memory"

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, RayError) and not isinstance(error, WorkerCrashedError):
            self.last = f"{type(error).__name__}: {str(error).strip().splitlines()[-1]}"

    def __enter__(self) -> None:
        logging.getLogger("ray.data").addHandler(self)

    def __exit__(self, *error: object) -> None:
        logging.getLogger("ray.data").removeHandler(self)


def _one_block(task: Callable[[], pa.Table]) -> list[pa.Table]:
    return [task()]


def configure(skip_crashed: bool, preserve_order: bool = False) -> None:
    """For the data sets that are made next."""
    context = DataContext.get_current()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.max_errored_blocks = -1 if skip_crashed else 0
    context.execution_options.preserve_order = preserve_order


def dataset_of(tasks: Sequence[Callable[[], pa.Table]], **options: Any) -> Dataset:
    dataset: Dataset = ray.data.read_datasource(_Tasks(tasks), override_num_blocks=len(tasks), **options)
    return dataset


def run_work(work: Work[U, R]) -> Iterator[tuple[int, R | Failure]]:
    """Ray would retry a crashing task for ever. Here the units of a lost task go again singly, a few times."""
    dispatch_promptly()
    function = (uuid.uuid4().hex, ray.put(work.function))
    left = dict(enumerate(work.units))
    bundles = _bundles(work, slots=work.workers or max(int(ray.cluster_resources().get("CPU", 1)) // work.cpus, 1))
    faults = _TaskFaults()
    for _ in range(MOST_ATTEMPTS):
        if not left:
            return
        configure(skip_crashed=True)
        dataset = dataset_of(
            [
                partial(_run_bundle, function, work.overlap, [(index, left[index]) for index in bundle])
                for bundle in bundles
            ],
            num_cpus=work.cpus,
            num_gpus=work.gpus or None,
            compute=ray.data.TaskPoolStrategy(size=work.workers) if work.workers else None,
            ray_remote_args={"max_retries": 0},
        )
        with faults:
            for index, result in _results(dataset):
                if index in left:
                    del left[index]
                    yield index, result
        bundles = [[index] for index in left]
    crashed = Failure(f"its worker died in each of {MOST_ATTEMPTS} attempts ({faults.last})")
    yield from ((index, crashed) for index in left)


def _results(dataset: Dataset) -> Iterator[tuple[int, Any]]:
    for bundle in dataset.iter_internal_ref_bundles():
        for block in bundle.block_refs:
            try:
                table = ray.get(block)
            except RayError:  # Its node died before the result was fetched.
                continue
            yield from map(pickle.loads, table.column("result").to_pylist() if len(table) else [])


def _bundles(work: Work[Any, Any], slots: int) -> list[list[int]]:
    """Seconds of work each, since a CPU idles between tasks; and smaller toward the end, so that all end together."""
    if work.sizes is None:
        return [[index] for index in range(len(work.units))]
    costs = [size + UNIT_OVERHEAD_BYTES for size in work.sizes]
    bundles: list[list[int]] = []
    left, room = sum(costs), 0.0
    for index in sorted(range(len(costs)), key=lambda index: -costs[index].bit_length()):
        if costs[index] > room:
            bundles.append([])
            room = min(BUNDLE_BYTES, left / (2 * slots))
        bundles[-1].append(index)
        left, room = left - costs[index], room - costs[index]
    return bundles


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    """Kept between tasks, since a new thread must first fault in memory of its own."""
    return ThreadPoolExecutor(count)


def _run_bundle(function: tuple[str, "ray.ObjectRef[Any]"], overlap: int, units: list[tuple[int, Any]]) -> pa.Table:
    name, reference = function
    if name not in _function_by_name:
        # Kept between tasks, since a function may hold a model that is slow to get ready.
        _function_by_name.clear()
        _function_by_name[name] = ray.get(reference)
    outage = threading.Event()

    def run(index: int, unit: Any) -> bytes | None:
        if outage.is_set():
            return None  # The driver must hear of it soon. The rest of the bundle goes in the next round.
        result = attempt(_function_by_name[name], unit)
        if isinstance(result, Failure) and result.storage:
            outage.set()
        return pickle.dumps((index, result))

    results = list(filter(None, _threads(overlap).map(run, *zip(*units, strict=True))))
    return pa.table({"result": pa.array(results, pa.large_binary())})
