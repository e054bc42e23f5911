"""Ends a worker that hangs or is stopped, so that Ray gives its work to another. A stopped process cannot do that.

    python watchdog.py

It watches its parent, which says on standard input that it has done a step of its work (`.`), begins work that has
no steps (`~`), or is done (`!`).
"""

import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

import psutil

IDLE_SECONDS = 90.0
"""Without a sign of getting on, while it neither computes nor moves data. RAYREC_HANG_SECONDS overrides it."""
BUSY_FACTOR = 40
"""How many times as long a worker may be busy without getting on."""
_LOOKS = 9
_LEAST_CPU_SHARE, _LEAST_BYTES = 0.05, 1 << 20


@cache
def _watchdog() -> "subprocess.Popen[bytes]":
    return subprocess.Popen([sys.executable, "-P", __file__], stdin=subprocess.PIPE, bufsize=0)


def _tell(sign: bytes) -> None:
    with suppress(BrokenPipeError):
        _watchdog().stdin.write(sign)  # type: ignore[union-attr]


@contextmanager
def watched(may_be_busy: bool = False) -> Iterator[Callable[[], None]]:
    """Gives what to call after each step of the work."""
    told_at = time.monotonic()

    def step() -> None:
        nonlocal told_at
        if time.monotonic() - told_at > 0.2:
            told_at = time.monotonic()
            _tell(b".")

    _tell(b"~" if may_be_busy else b".")
    try:
        yield step
    finally:
        _tell(b"!")


def _effort(worker: psutil.Process) -> tuple[float, int]:
    moved = worker.io_counters() if sys.platform == "linux" else None
    return sum(worker.cpu_times()[:2]), moved.read_chars + moved.write_chars if moved else 0


def main() -> None:
    # It counts its looks and not the clock, so that a laptop's sleep does no harm.
    pause = float(os.environ.get("RAYREC_HANG_SECONDS", IDLE_SECONDS)) / _LOOKS
    worker, signs, idle, silent = psutil.Process(os.getppid()), b"!", 0, 0
    while idle < _LOOKS and (silent < BUSY_FACTOR * _LOOKS or signs.endswith(b"~")):
        before = _effort(worker)
        if select.select([0], [], [], None if signs.endswith(b"!") else pause)[0]:
            if not (signs := os.read(0, 1 << 16)):
                return
            idle, silent = 0, 0
        else:
            seconds, moved = (now - then for now, then in zip(_effort(worker), before, strict=True))
            idle, silent = 0 if seconds > _LEAST_CPU_SHARE * pause or moved > _LEAST_BYTES else idle + 1, silent + 1
    worker.kill()


if __name__ == "__main__":
    with suppress(psutil.NoSuchProcess):
        main()
