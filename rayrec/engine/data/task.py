"""One Ray Data task of a pipeline, on its worker. Ray fuses the stages, so they all run here and share this state."""

import pickle
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa
import ray

from rayrec.engine.data.blocks import Message, from_row, to_report, to_rows
from rayrec.engine.watchdog import watched
from rayrec.workflow.pipeline import Block, Failure, Pipeline, Writing, attempt, each, read_through_faults

REPORT_SECONDS = 0.5
"""Ray holds a task up while two of its outputs are unread, so results go in groups."""
BLOCKS_AHEAD = 3
SMALL_UNIT_ROWS = 20_000
AnyPipeline = Pipeline[Any, Any]


@cache
def _threads(purpose: str, count: int) -> ThreadPoolExecutor:
    """Kept between tasks, since a new thread must first fault in memory of its own."""
    return ThreadPoolExecutor(count, purpose)


@lru_cache(1)
def _pipeline(reference: "ray.ObjectRef[AnyPipeline]") -> AnyPipeline:
    """Kept between tasks, since a stage may hold a model that is slow to get ready."""
    return ray.get(reference)


class Task:
    current: "Task"
    """A worker runs one at a time."""

    def __init__(self, pipeline: AnyPipeline, units: dict[int, Any], is_first: bool) -> None:
        """The first task reports at once, to show that the job no longer waits for a CPU."""
        self._pipeline, self._units, self._is_first = pipeline, units, is_first
        self._computing: dict[str, deque[Future[Message]]] = {name: deque() for name in pipeline.stages}
        self._writing: dict[int, Writing[Any]] = {}
        self._finishing: deque[tuple[int, Future[Any]]] = deque()
        self._unit_rows, self._spare_seconds = 0, 0.01
        self._ended, self._has_outage = set[int](), False
        self._results: list[tuple[int, Any]] = []
        self._rows, self._reported_at = 0, time.monotonic()

    def read(self) -> Iterator[pa.Table]:
        with watched() as step:
            if self._is_first:
                yield from to_rows([Message(None)])
            for row in to_rows(_ahead(self._messages()) if self._pipeline.reads_ahead else self._messages()):
                yield row
                step()

    def _messages(self) -> Iterator[Message]:
        # The driver must hear of an outage soon. The rest of the units go in its next round.
        for index in (index for index in self._units if not self._has_outage):
            for block in read_through_faults(self._pipeline.read, self._units[index]):
                if index in self._ended:
                    break
                yield Message(index, block)
            yield Message(index)
        yield Message(None)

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
        while len(running) > (cpus if message.content else 0):
            yield running.popleft().result()

    def write(self, message: Message) -> Iterator[pa.Table]:
        """Now and then, it reports the units that are done, with their results."""
        index, at_once = message.unit, self._pipeline.finishing_at_once
        if index is not None and index not in self._ended:
            if index not in self._writing:
                self._writing[index] = Writing(self._pipeline.sink, self._units[index])
            if isinstance(message.content, Block):
                rows = sum(map(len, message.content.tables.values()))
                self._rows, self._unit_rows = self._rows + rows, self._unit_rows + rows
            if not self._writing[index].takes(message.content):
                self._ended.add(index)
                self._finishing.append((index, self._finish(self._writing.pop(index))))
        while self._finishing and (index is None or len(self._finishing) > at_once or self._finishing[0][1].done()):
            done, result = self._finishing.popleft()
            self._results.append((done, outcome := result.result()))
            self._has_outage |= isinstance(outcome, Failure) and outcome.storage
        if index is None or time.monotonic() - self._reported_at > REPORT_SECONDS:
            yield to_report(self._results, self._rows if index is None else 0)
            self._results, self._rows, self._reported_at = [], self._rows - 1, time.monotonic()

    def _finish(self, writing: Writing[Any]) -> Future[Any]:
        """A thread lets the next unit start meanwhile. For small units, that pays only if they mostly wait."""
        is_small, self._unit_rows = self._unit_rows < SMALL_UNIT_ROWS, 0
        if not is_small or self._spare_seconds < 0:
            return _threads("finish", self._pipeline.finishing_at_once or 1).submit(writing.finish)
        finished, clock, busy = Future[Any](), time.perf_counter(), time.thread_time()
        finished.set_result(writing.finish())
        busy = time.thread_time() - busy
        waited = time.perf_counter() - clock - busy
        self._spare_seconds += busy - waited
        return finished


def _ahead(messages: Iterator[Message]) -> Iterator[Message]:
    """The same messages, read by a thread while the earlier ones are computed."""
    coming = deque(_threads("read", 1).submit(next, messages, None) for _ in range(BLOCKS_AHEAD))
    while message := coming.popleft().result():
        coming.append(_threads("read", 1).submit(next, messages, None))
        yield message


def read(shared: "ray.ObjectRef[AnyPipeline]", indices: list[int], units: bytes, is_first: bool) -> Iterator[pa.Table]:
    """The units come pickled, so that a node that lacks a library fails them with that cause."""
    task = attempt(lambda: Task(_pipeline(shared), dict(zip(indices, pickle.loads(units), strict=True)), is_first))
    if isinstance(task, Failure):
        task = Task(each("", lambda failure: failure, [], []), dict.fromkeys(indices, task), is_first)
    Task.current = task
    return task.read()


def apply(name: str, row: pa.Table) -> Iterator[pa.Table]:
    yield from to_rows(done for message in from_row(row) for done in Task.current.apply(name, message))


def write(row: pa.Table) -> Iterator[pa.Table]:
    for message in from_row(row):
        yield from Task.current.write(message)
