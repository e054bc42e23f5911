"""Temporary space, which says where it is when it runs out."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from rayrec.core.errors import StorageError


def raise_if_full(error: BaseException | None, folder: str | None = None) -> None:
    """The system's own error names no place. Without a folder, it is the temporary one."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        place = folder or f"the temporary folder {tempfile.gettempdir()}; make room there, or set TMPDIR to another"
        raise StorageError(f"storage failed: No space left on device, in {place}") from error


@contextmanager
def temporary_folder(prefix: str) -> Iterator[str]:
    try:
        with tempfile.TemporaryDirectory(prefix=prefix) as folder:
            yield folder
    except OSError as error:
        raise_if_full(error)
        raise
