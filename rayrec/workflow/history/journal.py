"""Keeps a running submission's records and log, from the events that it emits."""

import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Literal

from rayrec.core.errors import RayrecError
from rayrec.core.runs import RunRanges
from rayrec.io.storage.lease import HEARTBEAT_SECONDS, repeating
from rayrec.io.storage.publish import process_name
from rayrec.version import __version__
from rayrec.workflow.events import Event, Note, Progress, Result, Throttled, encode
from rayrec.workflow.history.records import History, Submission
from rayrec.workflow.job.load import Job
from rayrec.workflow.job.paths import job_name
from rayrec.workflow.provenance import now
from rayrec.workflow.status import Plan

MOST_LOG_ENTRIES = 10_000
PROGRESS_SECONDS = 10.0


class Journal:
    """Only documents with work get a record. A record that cannot be written never stops that work."""

    def __init__(self, job: Job, plans: list[Plan], where: str, emit: Callable[[Event], None]) -> None:
        self._emit, self._log, self._logged = emit, deque[str](maxlen=MOST_LOG_ENTRIES), ""
        self._add_to_log = Throttled(lambda event: self._log.append(encode(event)), PROGRESS_SECONDS)
        self._lock, self._document, self._since = threading.Lock(), 0, time.monotonic()
        self._progress, self._files, self._events = Progress("Starting"), 0, 0
        name = f"{datetime.now(UTC):%Y%m%dT%H%M%S.%f}"[:-3] + f"Z-{uuid.uuid4().hex[:6]}"
        origin = where, socket.gethostname(), process_name(), __version__, now(), now()
        self._open = {
            place: Submission(name, job_name(job), s.task, s.detector, s.target, *origin, _runs(plan), "running")
            for place, plan in enumerate(plans)
            if plan.has_work and (s := plan.status)
        }
        self._opening = Note(f"{job_name(job)}: submission {name}, rayrec {__version__}, on {origin[1]} with {where}")

    @contextmanager
    def kept(self, cancel: Callable[[], None]) -> Iterator[None]:
        """It calls `cancel` from a thread, when `rayrec cancel` asks for that."""

        def beat() -> None:
            self._write_open()
            with suppress(RayrecError, OSError):
                if any(History(each.target).is_asked_to_stop(each) for each in list(self._open.values())):
                    cancel()

        self._add_to_log(self._opening)
        self._write_open()
        self._emit(self._opening)
        try:
            with repeating(beat, HEARTBEAT_SECONDS):
                yield
        except BaseException as error:
            self.close("dead" if isinstance(error, Exception) else "cancelled")
            raise

    def emit(self, event: Event) -> None:
        self._add_to_log(event)
        if isinstance(event, Progress):
            self._progress = event
            self._files, self._events = event.finished or (self._files, self._events)
        elif isinstance(event, Result):
            with self._lock:
                if own := self._open.pop(self._document, None):
                    self._files, self._events = event.files, event.events
                    ended = replace(self._so_far(own, self._document), state=event.state, stage="")
                    if fault := self._write(replace(ended, summary=event.summary, failures=event.failures), True):
                        event.warnings.append(f"this submission could not be added to the history: {fault}")
                self._document, self._since, self._files, self._events = self._document + 1, time.monotonic(), 0, 0
        self._emit(event)

    def close(self, state: Literal["cancelled", "dead"]) -> None:
        with self._lock:
            self._add_to_log(Note(state))
            while self._open:
                place, own = self._open.popitem()
                self._write(replace(self._so_far(own, place), state=state), True)

    def _so_far(self, own: Submission, place: int) -> Submission:
        progress, ahead = self._progress, self._open.get(self._document)
        own = replace(own, heard=now(), state="waiting" if progress.is_delay else "running", stage=str(progress))
        if place != self._document:
            return replace(own, stage=f"behind {ahead.task} {ahead.detector}: {progress}" if ahead else "Starting")
        seconds = time.monotonic() - self._since
        rate = round(self._events / seconds, 1) if self._events else None
        return replace(own, seconds=round(seconds, 2), files=self._files, events=self._events, events_per_second=rate)

    def _write_open(self) -> None:
        with self._lock:
            last, self._logged = self._logged, self._log[-1]
            for place, own in self._open.items():
                if self._write(self._so_far(own, place), with_log=last != self._logged):
                    return

    def _write(self, submission: Submission, with_log: bool) -> Exception | None:
        try:
            history = History(submission.target)
            history.write(submission, "\n".join([*self._log.copy(), ""]) if with_log else None)
            if not submission.is_live:
                history.forget_oldest()
        except (RayrecError, OSError) as error:
            return error
        return None


def _runs(plan: Plan) -> str | None:
    runs = [run.run for run in plan.status.runs if run.state in ("new", "outdated", "failed")]
    return None if None in runs or not plan.status.runs else str(RunRanges.of(run or 0 for run in runs))
