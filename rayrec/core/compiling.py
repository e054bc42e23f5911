"""Compiles loops with numba, into a cache that cannot go stale.

numba freezes every constant and helper that a loop uses, but watches only the file that defines the loop. It names
its cache files after the function, so a hash of all rayrec's source goes into that name.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from rayrec.version import IMPORTED_AT

F = TypeVar("F", bound=Callable[..., Any])


@cache
def _source_hash() -> str | None:
    """None after an edit or upgrade under this process, which may then hold parts of both versions."""
    paths = sorted(Path(__file__).parent.parent.rglob("[!.]*.py"))
    source = hashlib.sha256(b"\0".join(path.read_bytes() for path in paths))
    return source.hexdigest()[:12] if all(path.stat().st_ctime < IMPORTED_AT for path in paths) else None


def compiled_with(**options: Any) -> Callable[[F], F]:
    """A decorator, with numba's options. Where no cache can be written, each process compiles for itself."""

    def decorate(function: F) -> F:
        if version := _source_hash():
            function.__qualname__ = f"{function.__name__}.{version}"
            with suppress(RuntimeError):  # numba found no folder that it may write to.
                loop = numba.njit(cache=True, nogil=True, **options)(function)
                _delete_other_versions(Path(loop.stats.cache_path), function, version)
                return cast(F, loop)
        return cast(F, numba.njit(nogil=True, **options)(function))

    return decorate


def _delete_other_versions(folder: Path, function: Callable[..., Any], version: str) -> None:
    for path in folder.glob(f"{function.__module__.rpartition('.')[2]}.{function.__name__}[.-]*.nb[ci]"):
        if version not in path.name:
            with suppress(OSError):
                path.unlink()


@compiled_with()
def _start_numba() -> None:
    """numba sets itself up in its first call, and breaks if two threads make that at once. An import runs only once."""


_start_numba()
