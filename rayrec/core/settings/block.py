"""What every block of a job file is made of: strict keys, and paths that are resolved against the job's folder."""

import os
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo


class ResolvedPath(str):
    """An absolute path or a URL. The type lets the planner find every path in a job."""


def resolve_path(path: str, folder: str) -> ResolvedPath:
    path = path.removeprefix("file://")
    if "://" in path:
        return ResolvedPath(path.rstrip("/"))
    if "://" in folder and not path.startswith(("/", "~")):
        protocol, _, rest = folder.partition("://")
        return ResolvedPath(f"{protocol}://{os.path.normpath(os.path.join(rest, path))}")
    return ResolvedPath(os.path.normpath(os.path.join(folder, os.path.expanduser(path))))


def _resolve(path: str, info: ValidationInfo) -> ResolvedPath:
    return resolve_path(path, (info.context or {}).get("folder") or os.getcwd())


Location = Annotated[str, Field(min_length=1), AfterValidator(_resolve)]


class Settings(BaseModel):
    """A block of a job file. Each field's docstring is its entry in the JSON Schema and the job reference."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        defer_build=True,
    )
