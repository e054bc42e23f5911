"""Clocks, cores and child processes."""

import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from statistics import median

import psutil

from benchmarks import USER_ENVIRONMENT

ROOT = Path(__file__).parent.parent
CAN_PIN = hasattr(os, "sched_setaffinity")


class Unavailable(Exception):
    """This machine lacks something that a benchmark needs."""


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if CAN_PIN else psutil.cpu_count()


def require_two_cores() -> None:
    if not CAN_PIN or core_count() < 2:
        raise Unavailable("it needs two cores, and a system that can hold a process to one")


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Holds this thread, and all that it starts, to so many cores, where the system allows that."""
    if not CAN_PIN:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(before)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = found[1] if (found := re.search(r"model name\s*: (.*)", info)) else platform.machine()
    vectors = next((f" with {flag.upper()}" for flag in ("avx512f", "avx2") if flag in info.split()), "")
    libraries = ", ".join(f"{library} {version(library)}" for library in ("ray", "torch", "numba", "pyarrow"))
    with on_cores(2):
        return f"{core_count()} cores of {name}{vectors}, {platform.system()}; {libraries}"


def cpu_seconds(*actions: Callable[[], object], rounds: int = 3) -> list[float]:
    """The least CPU time of each action. They take turns, so that drift hits all alike, after a round to warm up."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(rounds + 1):
        for action, own in zip(actions, times, strict=True):
            started = time.process_time()
            action()
            own.append(time.process_time() - started)
    return [min(own[1:]) for own in times]


@dataclass(frozen=True)
class Ran:
    seconds: float
    output: str
    memory: dict[str, int]
    """The highest resident bytes of any one process, by process title."""

    def peak(self, title: str = "") -> int:
        return max(size for name, size in self.memory.items() if name.startswith(title))


def python(
    *arguments: object, environment: dict[str, str] | None = None, watch_memory: bool = False, tree: Path = ROOT
) -> Ran:
    """Runs Python to its end, by the wall clock, with the rayrec of a source tree."""
    command, memory = [sys.executable, *map(str, arguments)], defaultdict[str, int](int)
    environment = USER_ENVIRONMENT | (environment or {})
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log, cwd=tree, env=environment) as child:
            while watch_memory and child.poll() is None:
                _note_memory(child.pid, memory)
                with suppress(subprocess.TimeoutExpired):
                    child.wait(0.3)
        seconds = time.perf_counter() - started
        log.seek(0)
        if child.returncode:
            raise RuntimeError(f"{' '.join(command)} failed:\n{log.read()}")
        return Ran(seconds, log.read(), memory)


def _note_memory(pid: int, memory: dict[str, int]) -> None:
    """Linux keeps each process's high-water mark. Elsewhere a peak between two looks is missed."""
    with suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with suppress(psutil.Error, OSError):
                status = Path(f"/proc/{process.pid}/status").read_text() if sys.platform == "linux" else ""
                mark, title = re.search(r"VmHWM:\s*(\d+)", status), " ".join(process.cmdline()[:1])
                memory[title] = max(memory[title], 1024 * int(mark[1]) if mark else process.memory_info().rss)


@dataclass(frozen=True)
class Marginal:
    """Extra work over extra time, between a small job and a large one."""

    rate: float
    fixed_seconds: float

    @classmethod
    def median(cls, rounds: list["Marginal"]) -> "Marginal":
        return cls(median(each.rate for each in rounds), median(each.fixed_seconds for each in rounds))

    @classmethod
    def between(cls, small: tuple[int, float], large: tuple[int, float]) -> "Marginal":
        """Each is an amount of work and its seconds."""
        rate = (large[0] - small[0]) / (large[1] - small[1]) if large[1] > small[1] else float("nan")
        return cls(rate, small[1] - small[0] / rate)
