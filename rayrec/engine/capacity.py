"""Says when a job waits for CPUs or GPUs, and gives up where no node that has them comes."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module

import ray

from rayrec.core.errors import JobError, RayrecError
from rayrec.workflow.events import Event, Progress

NODE_WAIT_SECONDS = 600.0
"""An autoscaler may take minutes to start a node. RAYREC_NODE_WAIT_SECONDS overrides it."""
BUSY_AFTER_SECONDS = 10.0
SLOW_START = 6
"""How many times as long, where there was room at first: the job's own workers may hold it while they start."""


def slots(cpus: float, gpus: int) -> list[int]:
    """For each node with CPUs, how many tasks of this size it could run at once."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    return [int(min(node["CPU"] / cpus, node.get("GPU", 0) / gpus if gpus else 2**31)) for node in nodes]


def start_workers(most: int) -> None:
    """Has idle CPUs start their workers and import Ray Data, while the driver does the same."""
    prepare = ray.remote(max_retries=0)(lambda: import_module("ray.data") and None)
    for _ in range(min(most, int(ray.available_resources().get("CPU", 0)))):
        prepare.remote()


def describe_cluster() -> str:
    nodes, resources = sum(node["Alive"] for node in ray.nodes()), ray.cluster_resources()
    cpus, gpus, memory = (resources.get(name, 0) for name in ("CPU", "GPU", "memory"))
    return f"Ray {ray.__version__}: {nodes} node(s), {cpus:g} CPUs, {gpus:g} GPUs, {memory / 2**30:.0f} GiB"


@dataclass
class Need:
    """So many workers at once, each with these CPUs and GPUs."""

    workers: int
    cpus: float
    gpus: int
    emit: Callable[[Event], None]
    can_grow: bool
    _met_at: float = field(default_factory=time.monotonic)
    _made_at: float = field(default_factory=time.monotonic)
    _was_free: bool = False
    _said: str = ""

    def check(self, has_started: bool) -> None:
        """To be called every few seconds while nothing is heard from the workers."""
        name, each = ("GPU", self.gpus) if self.gpus else ("CPU", self.cpus)
        count, now = self.workers * each, time.monotonic()
        wanted, present = f"{count:g} {name}{'s' * (count > 1)}", f"{ray.cluster_resources().get(name, 0):g}"
        if sum(slots(self.cpus, self.gpus)) >= self.workers:
            self._met_at = now
            is_busy = self.can_grow and not has_started and ray.available_resources().get(name, 0) < count
            self._was_free |= not is_busy
            if is_busy and now - self._made_at > BUSY_AFTER_SECONDS * (SLOW_START if self._was_free else 1):
                self._say(f"Waiting for {wanted}: other work holds the cluster's {present}")
            elif self._said:
                self._said = ""
                self.emit(Progress("Starting the workers"))
            return
        if not self.can_grow:
            raise JobError(f"the job asks for {wanted}, and this machine has {present}")
        limit = float(os.environ.get("RAYREC_NODE_WAIT_SECONDS", NODE_WAIT_SECONDS))
        if now - self._met_at > limit:
            raise RayrecError(f"the job needs {wanted}; the cluster has {present}, and no node came in {limit:g} s")
        self._say(f"Waiting up to {limit:g} s for {wanted}: the cluster has {present}")

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self.emit(Progress(text, is_delay=True))
