"""The paths that a document reads and writes."""

import os
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import BaseModel

from rayrec.core.settings import ResolvedPath
from rayrec.io.storage.urls import is_local, without_query
from rayrec.workflow.job.load import Document, Job


def target(document: Document[Any]) -> str:
    """The main folder that a document writes."""
    key = {"train": "model", "evaluate": "report"}.get(document.settings.task, "output")
    return str(getattr(document.settings, key))


def export_folders(document: Document[Any]) -> dict[str, str]:
    """By format."""
    return {name: folder for name, folder in getattr(document.settings, "export", None) or () if folder}


def sources(document: Document[Any]) -> list[str]:
    """The paths that a document reads."""
    written = {"output", "report", "model"} if document.settings.task == "train" else {"output", "report", "export"}
    return list(paths_in({key: value for key, value in document.settings if key not in written}))


def reads_export_of(document: Document[Any], other: Document[Any]) -> bool:
    """An export folder may hold other data too, but that has other endings."""
    exports = export_folders(other).items()
    return any(
        is_within(path, folder) and path.endswith((f".{name}", "*"))
        for path in sources(document)
        for name, folder in exports
    )


def paths_in(value: Any) -> Iterator[str]:
    if isinstance(value, ResolvedPath):
        yield value
    elif isinstance(value, BaseModel):
        yield from paths_in(dict(value))
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from paths_in(item)


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def real_path(path: str) -> str:
    """With links resolved."""
    return os.path.realpath(path) if is_local(path) else path


def job_name(job: Job) -> str:
    """That of its file."""
    return without_query(job.documents[0].where.rsplit(", ", 1)[0]).rpartition("/")[2]


def reads_from(document: Document[Any], folders: Iterable[str]) -> str | None:
    """The first of the folders in which the document has an input or a model."""
    return next((folder for folder in folders for path in sources(document) if is_within(path, folder)), None)
