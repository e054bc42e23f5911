"""The paths that a document reads and writes."""

import os
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel

from rayrec.core.settings import ResolvedPath
from rayrec.io.storage.urls import is_local
from rayrec.workflow.job.load import Document


def target(document: Document[Any]) -> str:
    """The main folder that a document writes."""
    key = {"train": "model", "evaluate": "report"}.get(document.settings.task, "output")
    return str(getattr(document.settings, key))


def sources(document: Document[Any]) -> list[str]:
    """The paths that a document reads."""
    written = {"output", "report", "model"} if document.settings.task == "train" else {"output", "report", "export"}
    return list(paths_in({key: value for key, value in document.settings if key not in written}))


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
