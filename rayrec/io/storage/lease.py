"""Lets one process at a time work in a folder. It needs no clock in common, and outlives no holder."""

import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from rayrec.core.errors import StorageError
from rayrec.io.storage.publish import has_ended, process_name, write_bytes
from rayrec.io.storage.urls import list_files, remove, stat

HEARTBEAT_SECONDS = 3.0
SILENCE_SECONDS = 45.0


class LeaseLost(Exception):
    """Another process took this one for dead, and has taken over."""


@dataclass(frozen=True)
class Lease:
    """Held for as long as its file exists. A successor deletes that file, and nothing writes it again."""

    url: str

    @property
    def holder(self) -> str:
        return self.url.rpartition("/")[2]

    def is_held(self) -> bool:
        return stat(self.url) is not None

    def check(self) -> None:
        if not self.is_held():
            raise LeaseLost


@contextmanager
def lease(folder: str, waiting: Callable[[], None] = lambda: None) -> Iterator[Lease]:
    """Each rival announces itself with a file, and goes ahead only if it then sees no other.

    Whatever goes wrong after the lease was lost is raised as LeaseLost.
    """
    own = f"{folder}/{process_name()}.{uuid.uuid4().hex}"
    held = Lease(own)
    seen: dict[str, tuple[str, float]] = {}

    def announce() -> None:
        write_bytes(own, uuid.uuid4().bytes)

    def beat() -> None:
        started = time.time()  # The monotonic clock stands still while a laptop sleeps.
        if held.is_held():
            announce()
            if time.time() - started > SILENCE_SECONDS / 2:  # A successor may have come in between those two.
                remove(own)

    def has_rival() -> bool:
        alive = False
        for name, entry in list_files(folder).items():
            if entry.url == own or name.startswith("."):
                continue
            if seen.get(name, ("", 0.0))[0] != entry.stamp:
                seen[name] = (entry.stamp, time.monotonic())
            if has_ended(name.partition(".")[0]) or time.monotonic() - seen[name][1] > SILENCE_SECONDS:
                remove(entry.url)
            else:
                alive = True
        return alive

    while True:
        if not has_rival():
            announce()
            if not has_rival():
                break
            remove(own)
        waiting()
        time.sleep(random.uniform(0.2, 1.0))

    try:
        with repeating(beat, HEARTBEAT_SECONDS):
            yield held
    except Exception:
        held.check()
        raise
    finally:
        with suppress(StorageError):
            remove(own)


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Repeats a small storage action beside the real work. A storage fault costs one turn, and not the work."""
    finished = threading.Event()

    def repeat() -> None:
        while not finished.wait(seconds):
            with suppress(StorageError):
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
