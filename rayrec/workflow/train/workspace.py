"""A training's selected events and checkpoints.

Each holder of the lease has a folder of its own, so one that was taken for dead can harm nothing when it wakes.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rayrec.core.errors import DataError, JobError, StorageError
from rayrec.io.storage.lease import Lease
from rayrec.io.storage.publish import write_bytes
from rayrec.io.storage.urls import is_local, list_files, read_bytes, remove, stat


@dataclass(frozen=True)
class Workspace:
    selected: str
    training: str
    """It starts with what earlier holders left there."""
    lease: Lease


@contextmanager
def workspace(root: str, lease: Lease) -> Iterator[Workspace]:
    """It is left behind only for a successor to resume."""
    own = f"{root}/{lease.holder}"
    _inherit(root, own, lease)
    is_worth_resuming = True
    try:
        yield Workspace(f"{own}/selected", f"{own}/training", lease)
        is_worth_resuming = False
    except (DataError, JobError):
        is_worth_resuming = False  # Trying again would end the same way.
        raise
    finally:
        with suppress(StorageError, OSError):
            if not is_worth_resuming or not lease.is_held():
                remove(own, recursive=True)
                if is_local(root) and lease.is_held():
                    os.rmdir(root)


def _inherit(root: str, own: str, lease: Lease) -> None:
    left = list_files(root)
    lease.check()  # So none of those files is a successor's.
    for name, entry in left.items():
        if (inner := name.partition("/")[2]).startswith("training/"):
            with suppress(FileNotFoundError):
                content = read_bytes(entry.url)
                if stat(entry.url) == entry:  # A later list of checkpoints may name one that the listing lacks.
                    write_bytes(f"{own}/{inner}", content)
    for holder in {name.partition("/")[0] for name in left}:
        with suppress(OSError):  # Its workers may still be writing. It clears up after itself, or the next holder does.
            remove(f"{root}/{holder}", recursive=True)
