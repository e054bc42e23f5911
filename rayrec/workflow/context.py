"""What tasks need from an engine, and how a unit of work fails alone."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from rayrec.core.errors import AccessError, DataError, InputError, RayrecError, StorageError
from rayrec.core.method import Fitted
from rayrec.core.redact import redact
from rayrec.io.storage.urls import with_retries
from rayrec.workflow.events import Event, Progress

if TYPE_CHECKING:
    from rayrec.workflow.train.networks import TrainingRequest

U = TypeVar("U")
R = TypeVar("R")

OUTAGE_AFTER = 3
"""Units in a row that storage may fail before the rest is left for the next submission."""


@dataclass(frozen=True)
class Failure:
    cause: str
    path: str | None = None
    storage: bool = False
    """Storage failed, and not the file."""
    lasting: bool = False
    """The data is at fault, so that the same input would fail in the same way. A dead worker shows no such thing."""


@dataclass(frozen=True)
class Work(Generic[U, R]):
    """One function over many units."""

    function: Callable[[U], R]
    units: Sequence[U]
    sizes: Sequence[int] | None = None
    """Bytes per unit, by which small ones are bundled. Left out, each unit is a task."""
    workers: int | None = None
    cpus: int = 1
    gpus: int = 0
    overlap: int = 1
    """Units that a task works on at once, so that one computes while another waits for storage."""


class Engine(Protocol):
    def map(self, work: Work[U, R]) -> Iterator[tuple[int, R | Failure]]:
        """Gives each unit's index once, with what `attempt` gave for it, as units finish."""
        ...

    def train(self, request: "TrainingRequest", emit: Callable[[Event], None]) -> dict[str, Fitted]: ...

    def cpus_each(self, units: int) -> int:
        """The CPUs that each of so many units could use without keeping another waiting."""
        ...


def attempt(function: Callable[[U], R], unit: U) -> R | Failure:
    try:
        return with_retries(lambda: function(unit), "")
    except StorageError as error:
        return Failure(redact(str(error)).removeprefix(": "), storage=True)
    except InputError as error:
        return Failure(redact(error.cause), error.path, lasting=not isinstance(error, AccessError))
    except (RayrecError, PermissionError, FileNotFoundError) as error:
        return Failure(redact(str(error)), lasting=isinstance(error, DataError))
    except Exception:
        return Failure(redact(f"a bug in rayrec; please report it\n{traceback.format_exc()}"))


@dataclass(frozen=True)
class Context:
    engine: Engine
    emit: Callable[[Event], None]

    def run(self, stage: str, work: Work[U, R]) -> Iterator[tuple[U, R | Failure]]:
        """Shows progress, and raises StorageError when storage seems to be down or full."""
        self.emit(Progress(stage, 0, len(work.units)))
        faults = 0
        for done, (index, result) in enumerate(self.engine.map(work), 1):
            self.emit(Progress(stage, done, len(work.units)))
            faults = faults + 1 if isinstance(result, Failure) and result.storage else 0
            if faults == OUTAGE_AFTER and isinstance(result, Failure):
                raise StorageError(f"{result.cause}. What is finished is kept: submit again when storage is back")
            yield work.units[index], result

    def run_all(self, stage: str, work: Work[U, R]) -> list[R]:
        """For work of which every unit is needed."""
        results = []
        for _, result in self.run(stage, work):
            if isinstance(result, Failure):
                raise RayrecError(f"{stage}: {result.cause}")
            results.append(result)
        return results
