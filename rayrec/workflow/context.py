"""What tasks need from an engine."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from rayrec.core.errors import DataError, RayrecError, StorageError
from rayrec.core.method import Fitted
from rayrec.core.split import Sample
from rayrec.workflow.events import Event, Progress
from rayrec.workflow.pipeline import Failure, Pipeline
from rayrec.workflow.train.networks import TrainingRequest

U = TypeVar("U")
R = TypeVar("R")

OUTAGE_AFTER = 3
"""Units in a row that storage may fail before the rest is left for the next submission."""


class Engine(Protocol):
    def run(self, pipeline: Pipeline[U, R], emit: Callable[[Event], None]) -> Iterator[tuple[int, R | Failure]]:
        """Gives each unit's index once, with its result, as units finish."""
        ...

    def train(self, request: TrainingRequest, sample: Sample, emit: Callable[[Event], None]) -> dict[str, Fitted]:
        """Prepares the networks from the sample, and trains them."""
        ...

    def slots(self, cpus: int, gpus: int) -> list[int]:
        """For each node with CPUs, how many tasks of this size it could run at once."""
        ...


@dataclass(frozen=True)
class Context:
    engine: Engine
    emit: Callable[[Event], None]

    def run(self, pipeline: Pipeline[U, R]) -> Iterator[tuple[U, R | Failure]]:
        """Gives the units as they finish."""
        return ((pipeline.units[index], result) for index, result in self._run(pipeline))

    def _run(self, pipeline: Pipeline[U, R]) -> Iterator[tuple[int, R | Failure]]:
        """Shows progress, and raises StorageError when storage seems to be down or full."""
        if not pipeline.units:
            return
        self.emit(Progress(pipeline.name, 0, len(pipeline.units)))
        faults = 0
        for done, (index, result) in enumerate(self.engine.run(pipeline, self.emit), 1):
            self.emit(Progress(pipeline.name, done, len(pipeline.units)))
            faults = faults + 1 if isinstance(result, Failure) and result.storage else 0
            if faults == OUTAGE_AFTER and isinstance(result, Failure):
                raise StorageError(f"{result.cause}. What is finished is kept: submit again when storage is back")
            yield index, result

    def run_all(self, pipeline: Pipeline[U, R]) -> list[R]:
        """For work of which every unit is needed. The results are in the order of the units."""
        results = {}
        for index, result in self._run(pipeline):
            if isinstance(result, Failure):
                kind = StorageError if result.storage else DataError if result.lasting else RayrecError
                raise kind(f"{pipeline.name}: {result.cause}")
            results[index] = result
        return [results[index] for index in sorted(results)]
