"""Temporary space, which says where it is when it runs out."""

import errno
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from rayrec.core.errors import StorageError


def raise_if_full(error: BaseException | None, folder: str | None = None) -> None:
    """The system's own error names no place. Without a folder, it is the temporary one."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        raise StorageError(f"storage failed: No space left on device, in {folder or _named(None)}") from error


def check_room(temporary: str, least_bytes: int) -> None:
    if (free := shutil.disk_usage(temporary).free) < least_bytes:
        raise StorageError(f"only {free // 1000:,} kB are free in {_named(temporary)}")


def _named(temporary: str | None) -> str:
    return f"the temporary folder {temporary or tempfile.gettempdir()}; make room there, or set TMPDIR to another"


@contextmanager
def temporary_folder(prefix: str) -> Iterator[str]:
    try:
        with tempfile.TemporaryDirectory(prefix=prefix) as folder:
            yield folder
    except OSError as error:
        raise_if_full(error)
        raise
