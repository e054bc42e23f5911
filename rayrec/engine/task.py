"""One Ray Data task of a pipeline, on its worker. Ray fuses the stages, so they all run here and share this state.

A thread reads ahead, and each unit's sink has a thread, so that the stages compute while those wait for storage.
"""

import pickle
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from queue import Full, Queue
from typing import Any

import pyarrow as pa
import ray

from rayrec.engine.blocks import Message, from_row, to_row
from rayrec.engine.watchdog import watched
from rayrec.workflow.pipeline import Block, Failed, Failure, Pipeline, attempt, read_through_faults

REPORT_SECONDS = 0.5
"""Ray holds a task up while two of its outputs are unread, so results go in groups."""
_BLOCKS_AHEAD = 2
_STOPPED = Failure("its task was stopped")


@cache
def _threads(purpose: str, count: int) -> ThreadPoolExecutor:
    """Kept between tasks, since a new thread must first fault in memory of its own."""
    return ThreadPoolExecutor(count, purpose)


@lru_cache(1)
def _pipeline(reference: "ray.ObjectRef[Pipeline[Any, Any]]") -> Pipeline[Any, Any]:
    """Kept between tasks, since a stage may hold a model that is slow to get ready."""
    return ray.get(reference)


class _Channel:
    """Hands messages from one thread to another, until either closes it."""

    def __init__(self) -> None:
        self._queue, self._closed = Queue[Message](_BLOCKS_AHEAD), threading.Event()

    def put(self, message: Message) -> bool:
        while not self._closed.is_set():
            with suppress(Full):
                self._queue.put(message, timeout=0.05)
                return True
        return False

    def get(self) -> Message:
        return self._queue.get()

    def close(self) -> None:
        self._closed.set()
        with suppress(Full):
            self._queue.put_nowait(Message(None, _STOPPED))

    def blocks(self) -> Iterator[Block]:
        while not self._closed.is_set():
            message = self.get()
            if isinstance(message.content, Failure):
                raise Failed(message.content)
            if message.content:
                yield message.content
            if message.is_last:
                return
        raise Failed(_STOPPED)


class Task:
    current: "Task"
    """A worker runs one at a time."""

    def __init__(self, pipeline: Pipeline[Any, Any], units: dict[int, Any]) -> None:
        self._pipeline, self._units = pipeline, units
        self._read = _Channel()
        self._computing: dict[str, deque[Future[Message]]] = {name: deque() for name in pipeline.stages}
        self._sinks: dict[int, _Channel] = {}
        self._writing: deque[tuple[int, Future[Any]]] = deque()
        self._ended, self._has_outage = set[int](), False
        self._results: list[tuple[int, Any]] = []
        self._rows, self._reported_at = 0, 0.0

    def read(self) -> Iterator[pa.Table]:
        _threads("read", 1).submit(self._read_units)
        try:
            with watched() as step:
                while (message := self._read.get()).unit is not None:
                    yield to_row(message)
                    step()
                yield to_row(message)
        finally:
            for channel in (self._read, *self._sinks.values()):
                channel.close()

    def _read_units(self) -> None:
        # The driver must hear of an outage soon. The rest of the units go in its next round.
        for index in (index for index in self._units if not self._has_outage):
            self._read_unit(index)
        self._read.put(Message(None))

    def _read_unit(self, index: int) -> None:
        held: Block | None = None

        def take(block: Block) -> None:
            nonlocal held
            if index in self._ended or (held and not self._read.put(Message(index, held))):
                raise Failed(_STOPPED)
            held = block

        failure = attempt(read_through_faults, self._pipeline.read, self._units[index], take)
        self._read.put(Message(index, failure or held, is_last=True))

    def apply(self, name: str, message: Message) -> Iterator[Message]:
        """With CPUs to spare, as for one huge file, a few blocks are computed at once."""

        def compute() -> Message:
            if not isinstance(message.content, Block):
                return message
            return replace(message, content=attempt(self._pipeline.stages[name], message.content))

        if (cpus := self._pipeline.cpus) == 1:
            yield compute()
            return
        running = self._computing[name]
        running.append(_threads(name, cpus).submit(compute))
        while len(running) > (0 if message.is_last or message.unit is None else cpus):
            yield running.popleft().result()

    def write(self, message: Message) -> Iterator[pa.Table]:
        """Gives pickled lists of the units that are done, with their results."""
        if (index := message.unit) is None:
            self._collect(leave=0)
        else:
            if index not in self._sinks and index not in self._ended:
                self._collect(leave=self._pipeline.sinks_at_once - 1)
                self._sinks[index] = _Channel()
                self._writing.append((index, _threads("sink", self._pipeline.sinks_at_once).submit(self._sink, index)))
            if index in self._sinks and self._sinks[index].put(message) and isinstance(message.content, Block):
                self._rows += sum(map(len, message.content.tables.values()))
            self._collect(leave=self._pipeline.sinks_at_once)
        if index is None or time.monotonic() - self._reported_at > REPORT_SECONDS:
            yield pa.table({"results": pa.array([pickle.dumps(self._results)], pa.large_binary())})
            self._results, self._rows, self._reported_at = [], self._rows - 1, time.monotonic()
        if index is None and self._rows > 0:
            yield pa.table({"results": pa.nulls(self._rows)})  # It takes no memory, and Ray's statistics count it.

    def _sink(self, index: int) -> Any:
        result = attempt(self._pipeline.sink, self._units[index], self._sinks[index].blocks())
        self._has_outage |= isinstance(result, Failure) and result.storage
        self._ended.add(index)
        self._sinks[index].close()
        return result

    def _collect(self, leave: int) -> None:
        while self._writing and (len(self._writing) > leave or self._writing[0][1].done()):
            index, result = self._writing.popleft()
            self._results.append((index, result.result()))
            del self._sinks[index]


def read(pipeline: "ray.ObjectRef[Pipeline[Any, Any]]", units: dict[int, Any]) -> Iterator[pa.Table]:
    Task.current = Task(_pipeline(pipeline), units)
    return Task.current.read()


def apply(name: str, row: pa.Table) -> Iterator[pa.Table]:
    yield from map(to_row, Task.current.apply(name, from_row(row)))


def write(row: pa.Table) -> Iterator[pa.Table]:
    yield from Task.current.write(from_row(row))
