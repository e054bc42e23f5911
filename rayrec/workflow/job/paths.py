"""Finds the paths in settings, and the settings that are left without them."""

import os
from collections.abc import Iterator
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rayrec.core.arrays import Json
from rayrec.core.settings import ResolvedPath, TaskSettings
from rayrec.io.storage.urls import is_local

_NOT_PHYSICS = {"task", "detector", "model", "output", "report", "workers", "gpus", "allow_copies"}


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


def physics_settings(settings: TaskSettings) -> Json:
    """All that may change a result. Paths are left out: what their files hold is fingerprinted instead."""
    physics = {key: _without_paths(value) for key, value in settings if key not in _NOT_PHYSICS and value is not None}
    if "training" in physics:
        physics["training"] = {key: value for key, value in physics["training"].items() if key not in _NOT_PHYSICS}
    return physics


def _without_paths(value: Any) -> Any:
    if isinstance(value, ResolvedPath):
        return "a file"
    if isinstance(value, BaseModel | dict):
        return {str(key): _without_paths(item) for key, item in dict(value).items() if item is not None}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return to_jsonable_python(value)
