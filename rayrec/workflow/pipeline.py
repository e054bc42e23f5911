"""A pipeline: each unit of work is read as blocks of events, which pass through named stages into a sink."""

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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


@dataclass(frozen=True)
class Pipeline(Generic[U, R]):
    name: str
    """What the user sees while it runs."""
    units: Sequence[U]
    sizes: Sequence[int]
    """Bytes per unit, by which small ones share a task."""
    sink: Callable[[U, Iterator[Block]], R]
    """Takes a unit's blocks in order. Where reading or a stage fails, they end in `Failed`."""
    read: Callable[[U], Iterable[Block]] = lambda unit: ()
    """It gives the same blocks every time, so that it can start again after a storage fault."""
    stages: Mapping[str, Callable[[Block], Block]] = field(default_factory=dict)
    """Threads may call one at once."""
    workers: int | None = None
    cpus: int = 1
    gpus: int = 0
    sinks_at_once: int = 1
    """Per task. With more than one, the next unit is computed while others wait for storage."""


def each(name: str, function: Callable[[U], R], units: Sequence[U], sizes: Sequence[int]) -> Pipeline[U, R]:
    """For work that streams no events."""
    return Pipeline(name, units, sizes, lambda unit, _: with_retries(lambda: function(unit), ""))


def read_through_faults(read: Callable[[U], Iterable[Block]], unit: U, take: Callable[[Block], object]) -> None:
    taken = 0

    def read_the_rest() -> None:
        nonlocal taken
        for block in islice(read(unit), taken, None):
            take(block)
            taken += 1

    with_retries(read_the_rest, "")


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
