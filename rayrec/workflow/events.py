"""What a running job tells its user. Events cross processes and clusters as lines of a log that people can read."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from rayrec.core.redact import redact, without_controls

CANCELLED = 130
"""The exit status of a submission that was stopped."""
_LINE = re.compile(r"\[rayrec [-0-9: ]+\] ([a-z ]+): ?(.*)")


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int | None = None
    is_delay: bool = False
    """It says what the job waits for, which belongs in a log too."""
    finished: tuple[int, int] | None = None
    """The files and events that are published so far."""

    def __str__(self) -> str:
        return self.stage + (f" [{self.done}/{self.total}]" if self.total else "")


@dataclass(frozen=True)
class Note:
    """For the log alone."""

    text: str


@dataclass(frozen=True)
class Result:
    """How one document of a job ended."""

    task: str
    detector: str
    target: str
    state: Literal["done", "up to date", "failed", "skipped", "refused"]
    """`done` allows for `failures` of single inputs. `refused` is a mistake in the job."""
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    files: int = 0
    events: int = 0
    """What it worked through."""

    @property
    def exit_status(self) -> int:
        return 2 if self.state == "refused" else int(bool(self.failures))


@dataclass(frozen=True)
class Ended:
    """The last event of a job."""

    exit_status: int
    fault: str | None = None
    """Why the job as a whole could not start or go on."""


Event = Progress | Note | Result | Ended
_DETAILS = {"summary": "summary", "warning": "warnings", "error": "failures"}


class Throttled:
    """Passes events on, but the progress of one stage only now and then."""

    def __init__(self, emit: Callable[[Event], None], seconds: float) -> None:
        self._emit, self._seconds, self._stage, self._shown_at = emit, seconds, "", 0.0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            if event.stage == self._stage and time.monotonic() - self._shown_at < self._seconds:
                return
            self._stage, self._shown_at = event.stage, time.monotonic()
        self._emit(event)


def encode(event: Event) -> str:
    """Each line has the time in UTC and a keyword. A text of several lines goes on under `and`."""
    match event:
        case Progress():
            entries = [("waiting" if event.is_delay else "progress", str(event))]
        case Note():
            entries = [("note", event.text)]
        case Result():
            entries = [("result", f"{event.task} {event.detector} -> {event.target}: {event.state}")]
            entries += [(word, text) for word, name in _DETAILS.items() for text in getattr(event, name)]
            entries.append(("in all", f"files: {event.files}, events: {event.events}"))
        case Ended():
            entries = [("fault", event.fault)] if event.fault is not None else []
            entries.append(("exit status", str(event.exit_status)))
    stamp = time.strftime("[rayrec %Y-%m-%d %H:%M:%S]", time.gmtime())
    lines = (
        f"{stamp} {'and' if number else word}: {line}"
        for word, text in entries
        for number, line in enumerate(redact(text).split("\n"))
    )
    return without_controls("\n".join(lines))


def decode(lines: Iterable[str]) -> Iterator[Event | str]:
    """A line of Ray's own stays text."""
    waiting: list[list[str]] = []
    for line in lines:
        if not (match := _LINE.search(line)):
            yield line
            continue
        word, text = match.groups()
        if word in ("progress", "waiting"):
            stage, done, total = _parts(r"(.*?)(?: \[([0-9]+)/([0-9]+)\])?", text)
            yield Progress(stage, int(done or 0), total and int(total), is_delay=word == "waiting")
        elif word == "note":
            yield Note(text)
        elif word == "and" and waiting:
            waiting[-1][1] += f"\n{text}"
        elif word == "in all" and waiting:
            values = _parts(r"(\S+) (\S+) -> (.*): (.*)", waiting[0][1])
            values += [[text for own, text in waiting if own == word] for word in _DETAILS]
            yield Result(*values, *map(int, _parts("files: ([0-9]+), events: ([0-9]+)", text)))
            waiting = []
        elif word == "exit status":
            yield Ended(int(text), next((text for own, text in waiting if own == "fault"), None))
        elif word != "and":
            waiting.append([word, text])


def _parts(pattern: str, text: str) -> list[Any]:
    match = re.fullmatch(pattern, text, re.DOTALL)
    assert match, text
    return list(match.groups())
