"""A pipeline: each unit of work is read as blocks of events, which pass through named stages into a sink."""

import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar

import pyarrow as pa

from rayrec.core.errors import AccessError, DataError, InputError, RayrecError, StorageError
from rayrec.core.redact import redact
from rayrec.io.storage.urls import is_storage_fault, with_retries

U = TypeVar("U")
R = TypeVar("R")


@dataclass(frozen=True)
class Block:
    """Whole events of one run."""

    run: int
    tables: dict[str, pa.Table]
    facts: Any = None
    """Something small that travels with them, such as a tally."""


Sink = Generator[None, Block | None, R]
"""Takes blocks by `while block := (yield)`, and returns its result. An earlier failure raises `Failed` there."""


@dataclass(frozen=True)
class Pipeline(Generic[U, R]):
    name: str
    """What the user sees while it runs."""
    units: Sequence[U]
    sizes: Sequence[int]
    """Bytes per unit, by which small ones share a task."""
    sink: Callable[[U], Sink[R]]
    read: Callable[[U], Iterable[Block]] = lambda unit: ()
    """It gives the same blocks every time, so that it can start again after a storage fault."""
    stages: Mapping[str, Callable[[Block], Block]] = field(default_factory=dict)
    """Threads may call one at once."""
    workers: int | None = None
    cpus: int = 1
    gpus: int = 0
    reads_ahead: bool = False
    """Worth it only for remote files or a spare CPU: a block that waits falls out of the cache."""
    finishing_at_once: int = 0
    """Sinks of a task that may be finishing, and waiting for storage, while it goes on to the next unit."""


def each(name: str, function: Callable[[U], R], units: Sequence[U], sizes: Sequence[int]) -> Pipeline[U, R]:
    """For work that streams no events."""

    def sink(unit: U) -> Sink[R]:
        yield
        return with_retries(lambda: function(unit), "")

    return Pipeline(name, units, sizes, sink)


@dataclass(frozen=True)
class Failure:
    """A unit fails alone, and this takes the place of its result."""

    cause: str
    storage: bool = False
    """Storage failed, and not the file."""
    lasting: bool = False
    """The data is at fault, so that the same input would fail in the same way. A dead worker shows no such thing."""


class Failed(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def attempt(action: Callable[..., R], *arguments: Any) -> R | Failure:
    try:
        return action(*arguments)
    except Failed as error:
        return error.failure
    except StorageError as error:
        return Failure(redact(str(error)).removeprefix(": "), storage=True)
    except InputError as error:
        return Failure(redact(error.cause), lasting=not isinstance(error, AccessError))
    except Exception as error:
        if is_storage_fault(error):
            return Failure(redact(f"storage failed: {error}"), storage=True)
        if isinstance(error, RayrecError | PermissionError | FileNotFoundError):
            return Failure(redact(str(error)), lasting=isinstance(error, DataError))
        return Failure(redact(f"a bug in rayrec; please report it\n{traceback.format_exc()}"))


def read_through_faults(read: Callable[[U], Iterable[Block]], unit: U) -> Iterator[Block | Failure]:
    """After a passing storage fault, it starts again and skips what it has given. Any other failure comes last."""
    given, blocks = 0, None

    def next_block() -> Block | None:
        nonlocal blocks
        current, blocks = blocks or islice(read(unit), given, None), None
        block = next(current, None)
        blocks = current
        return block

    while block := attempt(with_retries, next_block, ""):
        yield block
        if isinstance(block, Failure):
            return
        given += 1


class Writing(Generic[R]):
    """Drives one unit's sink."""

    def __init__(self, sink: Callable[[U], Sink[R]], unit: U) -> None:
        self._sink = sink(unit)
        self._failure: Failure | None = None
        self._outcome: list[R | Failure] = []
        self._resume(self._sink.send, None)

    def takes(self, block: Block | Failure | None) -> bool:
        """Whether it takes more. If not, `finish` is left to do."""
        if not isinstance(block, Block):
            self._failure = block
            return False
        self._resume(self._sink.send, block)
        return not self._outcome

    def finish(self) -> R | Failure:
        self._resume(*((self._sink.throw, Failed(self._failure)) if self._failure else (self._sink.send, None)))
        return self._outcome[0]

    def _resume(self, step: Callable[[Any], None], value: object) -> None:
        def resume() -> None:
            try:
                step(value)
            except StopIteration as end:
                self._outcome.append(end.value)

        if not self._outcome and (failure := attempt(resume)):
            self._outcome.append(failure)
