"""A small storage action, repeated beside the real work."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rayrec.core.errors import StorageError


@contextmanager
def repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """A storage fault costs one turn, and not the work."""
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
