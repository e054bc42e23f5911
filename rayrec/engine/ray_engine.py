"""The engine that tasks run on. It connects to Ray only when there is work for it."""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TypeVar

from rayrec.core.method import Fitted
from rayrec.core.split import Sample
from rayrec.workflow.events import Event
from rayrec.workflow.pipeline import Failure, Pipeline
from rayrec.workflow.train.networks import TrainingRequest

U = TypeVar("U")
R = TypeVar("R")


class RayEngine:
    def __init__(self, connect: Callable[[], object], private: bool) -> None:
        self._connect, self._private = cache(connect), private
        self._has_run = False

    def run(self, pipeline: Pipeline[U, R], emit: Callable[[Event], None]) -> Iterator[tuple[int, R | Failure]]:
        self._connect()
        from rayrec.engine.capacity import Need, start_workers

        need = Need(1, pipeline.cpus, pipeline.gpus, emit, can_grow=not self._private)
        if not self._has_run:
            self._has_run = True
            need.check(has_started=False)  # Before this job's own workers hold any CPU.
            start_workers(min(len(pipeline.units), pipeline.workers or 2**31))
        from rayrec.engine.data.pipeline import run_pipeline

        return run_pipeline(pipeline, need)

    def train(self, request: TrainingRequest, sample: Sample, emit: Callable[[Event], None]) -> dict[str, Fitted]:
        self._connect()
        from rayrec.engine.training import train

        return train(request, sample, emit, self._private)

    def slots(self, cpus: int, gpus: int) -> list[int]:
        self._connect()
        from rayrec.engine.capacity import slots

        return slots(cpus, gpus)
