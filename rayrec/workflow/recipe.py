"""A recipe is all that decides a task's result, as JSON. Work is outdated when its stored recipe is not the job's.

A simulation or a report keeps it in `OwnedFiles`, a model in its provenance, and an output in its `Ledger`.
"""

import json
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rayrec.core.arrays import Json
from rayrec.core.settings import ResolvedPath
from rayrec.core.settings.inputs import SideTable
from rayrec.workflow.job.load import Document

_NOT_PHYSICS = {"task", "detector", "model", "output", "report", "workers", "gpus", "allow_copies", "export"}


def recipe_of(document: Document[Any], facts: Json | None = None) -> Json:
    """The algorithm, a task's own facts and the settings. Paths are left out: their files are fingerprinted instead."""
    physics = {key: value for key, value in _without_paths(document.settings).items() if key not in _NOT_PHYSICS}
    if document.settings.task == "reconstruct":  # Each run stands alone.
        physics = {key: value for key, value in physics.items() if key not in ("runs", "skip_runs")}
    if "training" in physics:
        physics["training"] = {key: value for key, value in physics["training"].items() if key not in _NOT_PHYSICS}
    return {"algorithm": document.detector.algorithm} | (facts or {}) | physics


def _without_paths(value: Any) -> Any:
    if isinstance(value, ResolvedPath | SideTable):  # What is read from a side table counts, and not how.
        return "a file"
    if isinstance(value, BaseModel | dict):
        return {str(key): _without_paths(item) for key, item in dict(value).items() if item is not None}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    return to_jsonable_python(value)


def changes(old: Json, new: Json, opaque: Collection[str] = (), ignored: Collection[str] = ()) -> str:
    """Why two recipes differ, or nothing. The values of `opaque` keys would tell the user nothing, so are not shown."""
    blank = dict.fromkeys([*opaque, *ignored])
    named = [f"the {key} changed" for key in opaque if key not in ignored and old.get(key) != new.get(key)]
    return "; ".join(differences(old | blank, new | blank) + named)


def differences(old: Any, new: Any, path: str = "") -> list[str]:
    """Names each value that differs between two JSON values, with both sides where they are short."""
    if isinstance(old, dict) and isinstance(new, dict):
        keys = dict.fromkeys([*new, *old])
        return [line for key in keys for line in differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."))]
    if old == new:
        return []
    change = f" from {json.dumps(old)} to {json.dumps(new)}"
    return [f"{path} changed{change if len(change) < 70 else ''}"]
