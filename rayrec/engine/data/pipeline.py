"""A pipeline as a Ray Data set: a source, a `map_batches` for each stage, and one that is the sink.

A `Datasink` would keep all of a task's blocks in memory, and report nothing until the whole job has ended.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import ray
from ray import cloudpickle
from ray.data import DataContext, Dataset
from ray.exceptions import RayError

from rayrec.engine.background import in_background
from rayrec.engine.capacity import Need, slots
from rayrec.engine.data import task
from rayrec.engine.data.blocks import from_report
from rayrec.engine.data.datasource import read_events
from rayrec.workflow.events import Note
from rayrec.workflow.pipeline import Failure, Pipeline

U = TypeVar("U")
R = TypeVar("R")

MOST_ATTEMPTS = 3
BUNDLE_BYTES = 256 * 2**20
UNIT_OVERHEAD_BYTES = 256 * 2**10
"""Opening, publishing and recording a file costs about as much as this much data."""
FIRST_SHARE = 0.8
PIECES_AFTER_A_LOSS = 16
CHECK_SECONDS = 2.0


def run_pipeline(pipeline: Pipeline[U, R], need: Need) -> Iterator[tuple[int, R | Failure]]:
    """Ray would retry a crashing task for ever. Here what a lost task had left goes again in smaller bundles."""
    bundles = _bundles(pipeline, pipeline.workers or max(sum(slots(pipeline.cpus, pipeline.gpus)), 1))
    left, losses = set(range(len(pipeline.units))), Counter[int]()
    while bundles:
        for index, result in _results(dataset_of(pipeline, bundles), need):
            if index in left:
                left.remove(index)
                yield index, result
        losses.update(left)
        if left:
            need.emit(Note(f"{pipeline.name}: {len(left):,} unit(s) were left by a lost worker or an outage"))
        for [index] in (bundle for bundle in bundles if len(bundle) == 1):
            if index in left and losses[index] >= MOST_ATTEMPTS:
                left.remove(index)
                yield index, Failure(f"its worker died, ran out of memory or hung in each of {losses[index]} attempts")
        rests = ([index for index in bundle if index in left] for bundle in bundles)
        bundles = [
            piece.tolist() for rest in rests for piece in np.array_split(rest, PIECES_AFTER_A_LOSS) if len(piece)
        ]


def dataset_of(pipeline: Pipeline[Any, Any], bundles: list[list[int]]) -> Dataset:
    """A task for each bundle of units."""
    shared = ray.put(replace(pipeline, units=[], sizes=[]))
    compute = ray.data.TaskPoolStrategy(size=pipeline.workers)
    options: dict[str, Any] = {"num_cpus": pipeline.cpus, "num_gpus": pipeline.gpus or None, "compute": compute}
    units = (cloudpickle.dumps([pipeline.units[index] for index in bundle]) for bundle in bundles)
    reads = [partial(task.read, shared, b, own, b is bundles[0]) for b, own in zip(bundles, units, strict=True)]
    # Ray's own retries would go on for ever.
    dataset = read_events(reads, ray_remote_args={"max_retries": 0}, **options)
    _configure(dataset.context)
    dataset.set_name(pipeline.name.replace(" ", "_"))
    stages: dict[str, Callable[..., Any]] = {name: partial(task.apply, name) for name in pipeline.stages}
    for name, stage in (stages | {"write": task.write}).items():
        # Plain `map_batches` demands a batch size with a GPU, and Ray does not fuse a stage that has one.
        dataset = dataset.map_batches_internal(_named(name, stage), batch_format="pyarrow", max_retries=0, **options)
    return dataset


def _named(name: str, stage: Callable[[pa.Table], Iterator[pa.Table]]) -> Callable[[Any], Any]:
    def function(row: pa.Table) -> Iterator[pa.Table]:
        return stage(row)

    function.__name__ = name
    return function


def _configure(context: DataContext) -> None:
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    # Ray's core then queues all tasks. Ray Data's own budget starts at one task, and leaves CPUs idle between tasks.
    context.op_resource_reservation_enabled = False
    context.max_errored_blocks = -1
    context.target_max_block_size = 1  # So Ray passes each row on at once.
    context.execution_no_progress_timeout_s = -1  # A busy cluster is worth waiting for.


def _results(dataset: Dataset, need: Need) -> Iterator[tuple[int, Any]]:
    """A thread waits for them, so that this one can see meanwhile whether the cluster has any node for the work."""
    arrived, is_wanted, has_started = SimpleQueue[list[Any] | None](), True, False

    def fetch() -> None:
        for bundle in dataset.iter_internal_ref_bundles():
            if not is_wanted:
                return
            for block in bundle.block_refs:
                with suppress(RayError):  # Its node died before the result was fetched.
                    arrived.put(from_report(ray.get(block)))

    need.check(has_started)
    (fetching := in_background(fetch)).add_done_callback(lambda _: arrived.put(None))
    try:
        while True:
            try:
                results = arrived.get(timeout=CHECK_SECONDS)
            except Empty:
                need.check(has_started)
                continue
            if results is None:
                fetching.result()
                return
            if not has_started:
                need.check(has_started := True)
            yield from results
    finally:
        is_wanted = False


def _bundles(pipeline: Pipeline[Any, Any], workers: int) -> list[list[int]]:
    """Seconds of work each, since a task ends with a wait for storage; and ever smaller, so all end together."""
    costs = [size + UNIT_OVERHEAD_BYTES for size in pipeline.sizes]
    bundles: list[list[int]] = []
    left, size, room = sum(costs), 0.0, 0.0
    for index in sorted(range(len(costs)), key=lambda index: -costs[index].bit_length()):
        if room <= 0:
            if len(bundles) % workers == 0:
                size = min(BUNDLE_BYTES, FIRST_SHARE * left / workers)
            bundles.append([])
            room = size
        bundles[-1].append(index)
        left, room = left - costs[index], room - costs[index]
    return bundles
