"""What the user sees: progress bars while a job runs, and a short summary of each document."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING

from rayrec.core.redact import redact, without_controls
from rayrec.core.runs import named_runs

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

    from rayrec.workflow.events import Event, Progress, Result
    from rayrec.workflow.history.records import Submission
    from rayrec.workflow.status import Status

MOST_WARNINGS = 25
MOST_FAILURES_IN_HISTORY = 10


def printable(text: str) -> str:
    """Without credentials, or control characters that a name could use to drive the terminal. Paths are shortened."""
    here = os.getcwd()
    text = redact(text) if here == "/" else re.sub(rf"(?<![^\s(]){re.escape(here)}/", "", redact(text))
    return without_controls(text)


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
    say(f"{result.task} {result.detector} -> {result.target}: {_outcome(result.state, result.failures)}")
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
        counts = Counter[str]()
        for run in status.runs:
            counts[run.state] += len(run.files) if run.run is None else 1
        state = ", ".join(f"{count:,} {state}" for state, count in counts.items()) or status.state
        is_told_by_runs = any(run.state == status.state and run.why.startswith(status.why) for run in status.runs)
        why = "" if is_told_by_runs else status.why
        yield f"{status.task} {status.detector} -> {status.target}: {state}{_why(why)}"
        alike: dict[tuple[str, str], list[int]] = {}
        judged: dict[tuple[str, str], list[int]] = {}
        for run in status.runs:
            if run.run is None:
                yield f"  {', '.join(run.files[:5])}{', ...' * (len(run.files) > 5)}: {run.state}{_why(run.why)}"
                continue
            alike.setdefault((run.state, run.why), []).append(run.run)
            if run.verdict and run.reasons:
                judged.setdefault((run.verdict, "; ".join(run.reasons)), []).append(run.run)
        yield from (f"  {named_runs(runs)}: {state}{_why(why)}" for (state, why), runs in alike.items())
        if any(status.counts.values()):
            yield "  " + ", ".join(f"{name}: {count:,}" for name, count in status.counts.items() if count)
        if verdicts := Counter[str](run.verdict for run in status.runs if run.verdict):
            names = [name for name in ("good", "suspect", "bad") if name in verdicts]
            yield "  verdicts: " + ", ".join(f"{verdicts[name]:,} {name}" for name in names)
        for (verdict, reasons), runs in sorted(judged.items(), key=lambda item: item[0][0]):
            yield f"  {named_runs(runs)}: {verdict} ({reasons})"


def history_lines(submissions: Sequence["Submission"]) -> Iterator[str]:
    for each in submissions:
        head = f"{each.started[:19].replace('T', ' ')} UTC  {each.task} {each.detector} -> {each.target}"
        yield f"{head}: {_outcome(each.state, each.failures)}{_why(each.stage)}"
        work = [f"{timedelta(seconds=round(each.seconds))} on {each.host}, with {each.where}"]
        work += [f"{each.files:,} file{'s' * (each.files > 1)}"] * bool(each.files)
        work += [f"{each.events:,} events, {each.events_per_second or 0:,.0f} a second"] * bool(each.events)
        yield f"  {'; '.join(work)}"
        yield from (f"  {line}" for line in each.summary if line.startswith("verdicts"))
        yield from (f"  error: {line.splitlines()[0]}" for line in each.failures[:MOST_FAILURES_IN_HISTORY])
        if len(each.failures) > MOST_FAILURES_IN_HISTORY:
            yield f"  and {len(each.failures) - MOST_FAILURES_IN_HISTORY:,} more errors"
        yield f"  log: {each.log}"


def _outcome(state: str, failures: list[str]) -> str:
    return f"{state}, but {len(failures):,} failed" if failures and state in ("done", "up to date") else state


def _why(why: str) -> str:
    return f" ({why})" if why else ""
