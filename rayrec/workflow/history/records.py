"""The records of the submissions that worked on one folder, under its `_rayrec/history/`.

A submission keeps writing `ID.open.json`, and replaces that with `ID.json` when it ends. `ID.log` is its log, and
`ID.cancel` asks it to stop.
"""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from rayrec.core.redact import redact_json
from rayrec.core.runs import RunRanges, WantedRuns
from rayrec.io.storage.publish import check_format, has_ended, read_json, write_bytes, write_json
from rayrec.io.storage.urls import list_files, remove, stat

FORMAT_VERSION = 1
SILENCE_SECONDS = 60.0
"""A submission on another machine that has not been heard for so long is dead."""
MOST_KEPT = 1000
_NAME = re.compile(r"([0-9]{8}T[0-9]{6}\.[0-9]{3}Z-\w+)\.(json|open\.json|log|cancel)")


@dataclass(frozen=True)
class Submission:
    """What one submission did for one document."""

    id: str
    job: str
    """The job file's name."""
    task: str
    detector: str
    target: str
    where: str
    """The Ray that it ran on."""
    host: str
    process: str
    rayrec: str
    started: str
    heard: str
    """When it ended, or last wrote this record."""
    runs: str | None
    """Those that it set out to reconstruct. None where they were not known."""
    state: Literal["running", "waiting", "cancelled", "dead", "done", "up to date", "failed", "skipped", "refused"]
    stage: str = ""
    """What it is doing or waiting for, or was when it stopped."""
    seconds: float = 0.0
    """Spent on this document."""
    files: int = 0
    events: int = 0
    events_per_second: float | None = None
    summary: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    log: str = ""

    @property
    def is_live(self) -> bool:
        return self.state in ("running", "waiting")

    @cached_property
    def taken_on(self) -> WantedRuns:
        return WantedRuns(None if self.runs is None else RunRanges.parse(self.runs) if self.runs else RunRanges(()))


class History:
    """It lists the folder once, so make a new one to look again."""

    def __init__(self, target: str) -> None:
        self.folder = f"{target}/_rayrec/history"

    @cached_property
    def _endings(self) -> dict[str, set[str]]:
        """By id, the newest first."""
        found: dict[str, set[str]] = {}
        for match in filter(None, map(_NAME.fullmatch, sorted(list_files(self.folder, 1), reverse=True))):
            found.setdefault(match[1], set()).add(match[2])
        return found

    def last(self, count: int) -> list[Submission]:
        """The newest first."""
        return self._read([name for name, endings in self._endings.items() if endings - {"log", "cancel"}][:count])

    def live(self) -> list[Submission]:
        unfinished = [name for name, endings in self._endings.items() if "open.json" in endings]
        return [submission for submission in self._read(unfinished) if submission.is_live]

    def _read(self, names: Iterable[str]) -> list[Submission]:
        with ThreadPoolExecutor(8) as pool:
            return list(filter(None, pool.map(self.read, names)))

    def read(self, name: str) -> Submission | None:
        url = f"{self.folder}/{name}"
        # It may have ended since the listing.
        if not (
            record := ("json" not in self._endings[name] and read_json(f"{url}.open.json")) or read_json(f"{url}.json")
        ):
            return None
        check_format(record, FORMAT_VERSION, f"{url}.json: format")
        found = replace(Submission(**{each.name: record[each.name] for each in fields(Submission)}), log=f"{url}.log")
        silence = (datetime.now(UTC) - datetime.fromisoformat(found.heard)).total_seconds()
        if found.is_live and (silence > SILENCE_SECONDS or has_ended(found.process)):
            return replace(found, state="cancelled" if "cancel" in self._endings[name] else "dead")
        return found

    def write(self, submission: Submission, log: str | None) -> None:
        url = f"{self.folder}/{submission.id}"
        record = {"format_version": FORMAT_VERSION} | redact_json(asdict(submission))
        write_json(f"{url}.open.json" if submission.is_live else f"{url}.json", record)
        if log is not None:
            write_bytes(f"{url}.log", log.encode(errors="replace"))
        for ending in () if submission.is_live else ("open.json", "cancel"):
            remove(f"{url}.{ending}")

    def ask_to_stop(self, submission: Submission) -> None:
        write_bytes(f"{self.folder}/{submission.id}.cancel", b"")

    def is_asked_to_stop(self, submission: Submission) -> bool:
        return stat(f"{self.folder}/{submission.id}.cancel") is not None

    def forget_oldest(self) -> None:
        for name, endings in list(self._endings.items())[MOST_KEPT:]:
            for ending in endings:
                remove(f"{self.folder}/{name}.{ending}")
