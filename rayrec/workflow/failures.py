"""Records of failed files and trainings, which tell a watch whether another try is of any use."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rayrec.core.arrays import Json
from rayrec.core.digest import digest
from rayrec.core.errors import RayrecError, StorageError
from rayrec.core.redact import redact_json
from rayrec.core.settings import TaskSettings
from rayrec.io.storage.publish import read_json, write_json
from rayrec.io.storage.urls import Entry, stat
from rayrec.version import __version__
from rayrec.workflow.job.load import Document
from rayrec.workflow.pipeline import Failure

FORMAT_VERSION = 2
MOST_TRIES = 3
"""Submissions in which a file may fail for a cause that could pass, such as a dead worker. An outage does not count."""


@dataclass(frozen=True)
class PastFailure:
    cause: str
    tries_left: int


def is_due(failed: PastFailure | None, document: Document[Any]) -> bool:
    """A watch leaves alone what has failed for good."""
    return document.retry or failed is None or failed.tries_left > 0


def _job(settings: TaskSettings) -> str:
    return digest([__version__, settings.model_dump(mode="json")])


def read_failure(
    url: str, settings: TaskSettings, is_past: Callable[[str], bool] = lambda cause: False
) -> PastFailure | None:
    """The tries start again after any edit of the document, or once its cause `is_past`."""
    if not (record := read_json(url)):
        return None
    holds = record.get("job") == _job(settings) and not is_past(record["cause"])
    return PastFailure(record["cause"], record["tries_left"] if holds else MOST_TRIES)


def write_failure(
    url: str, settings: TaskSettings, failure: Failure, earlier: PastFailure | None, source: Entry | None = None
) -> None:
    tries = earlier.tries_left if earlier else MOST_TRIES
    record: Json = {"format_version": FORMAT_VERSION, "cause": failure.cause, "job": _job(settings)}
    record["tries_left"] = 0 if failure.lasting else max(tries - (not failure.storage), 0)
    record |= {"input": source.url, "stamp": source.stamp} if source else {}
    with suppress(StorageError):  # The terminal and the exit status tell of it anyway.
        write_json(url, redact_json(record))


def still_stands(url: str) -> bool:
    """Whether the input of a record is still there, as it was when it failed."""
    record = read_json(url) or {}
    with suppress(KeyError, RayrecError, PermissionError):
        entry = stat(record["input"])
        return "***" in record["input"] or bool(entry and entry.stamp == record["stamp"])
    return bool(record)
