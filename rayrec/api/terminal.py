"""What the user sees: progress bars while a job runs, and a short summary of each document."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rayrec.core.redact import redact
from rayrec.core.runs import RunRanges

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

    from rayrec.workflow.events import Event, Progress, Result
    from rayrec.workflow.status import Status

MOST_WARNINGS = 25


def printable(text: str) -> str:
    """Without credentials, or control characters that a name could use to drive the terminal. Paths are shortened."""
    here = os.getcwd()
    text = redact(text) if here == "/" else re.sub(rf"(?<![^\s(]){re.escape(here)}/", "", redact(text))
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def say(text: str, error: bool = False) -> None:
    print(printable(text), file=sys.stderr if error else sys.stdout, flush=True)


class Terminal:
    """Bars appear on a terminal only, so that a scheduled job's log holds just the summary."""

    def __init__(self, quiet: bool = False) -> None:
        self._quiet = quiet
        self._bars: Bars | None = None

    def __enter__(self) -> "Terminal":
        return self

    def __exit__(self, *error: object) -> None:
        self._clear()

    def show(self, event: "Event") -> None:
        from rayrec.workflow.events import Progress, Result

        if isinstance(event, Progress) and not self._quiet and event.is_delay:
            self._clear()
            say(event.stage, error=True)
        elif isinstance(event, Progress) and not self._quiet and sys.stderr.isatty():
            self._advance(event)
        elif isinstance(event, Result) and not self._quiet:
            self._clear()
            _summarise(event)

    def _advance(self, event: "Progress") -> None:
        from rich import progress
        from rich.console import Console

        if self._bars is None or self._bars.tasks[0].description != event.stage:
            self._clear()
            self._bars = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                *([progress.MofNCompleteColumn()] if event.total else []),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                transient=True,
                refresh_per_second=5,
            )
            self._bars.add_task(event.stage, total=event.total)
            self._bars.start()
        self._bars.update(self._bars.task_ids[0], completed=event.done, total=event.total)

    def _clear(self) -> None:
        if self._bars is not None:
            self._bars.stop()
            self._bars = None


def _summarise(result: "Result") -> None:
    failed = (
        f", but {len(result.failures):,} failed" if result.failures and result.state in ("done", "up to date") else ""
    )
    say(f"{result.task} {result.detector} -> {result.target}: {result.state}{failed}")
    for line in result.summary:
        say(f"  {line}")
    for line in result.warnings[:MOST_WARNINGS]:
        say(f"  warning: {line}")
    if len(result.warnings) > MOST_WARNINGS:
        say(f"  and {len(result.warnings) - MOST_WARNINGS:,} more warnings, which the job's `report` lists")
    for line in result.failures:
        say(f"  error: {line}".replace("\n", "\n    "), error=True)


def status_lines(statuses: Sequence["Status"]) -> Iterator[str]:
    """Runs that stand alike share a line."""
    for status in statuses:
        counts = Counter(run.state for run in status.runs)
        state = ", ".join(f"{count:,} {state}" for state, count in counts.items()) or status.state
        yield f"{status.task} {status.detector} -> {status.target}: {state}{_why(status.why)}"
        alike: dict[tuple[str, str], list[int]] = {}
        for run in status.runs:
            if run.run is None:
                yield f"  {', '.join(run.files[:5])}{', ...' * (len(run.files) > 5)}: {run.state}{_why(run.why)}"
            else:
                alike.setdefault((run.state, run.why), []).append(run.run)
        for (state, why), runs in alike.items():
            yield f"  run{'s' * (len(runs) > 1)} {RunRanges.of(runs)}: {state}{_why(why)}"


def _why(why: str) -> str:
    return f" ({why})" if why else ""
