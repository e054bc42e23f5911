"""The engine that tasks run on. It connects to Ray only when there is work for it."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from rayrec.core.errors import JobError
from rayrec.core.method import Fitted
from rayrec.workflow.context import Failure, Work
from rayrec.workflow.events import Event
from rayrec.workflow.train.networks import TrainingRequest

U = TypeVar("U")
R = TypeVar("R")

MOST_THREADS_PER_FILE = 4
"""Beyond this, one thread's reading and writing sets the pace."""


class RayEngine:
    def __init__(self, connect: Callable[[], object], private: bool) -> None:
        self._connect: Callable[[], object] | None = connect
        self._private = private

    def _nodes(self) -> list[dict[str, float]]:
        if self._connect is not None:
            self._connect()
            self._connect = None
        import ray

        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def _require_gpus(self, gpus: int) -> None:
        present = int(sum(node.get("GPU", 0) for node in self._nodes()))
        if gpus > present and self._private:  # A cluster may grow to fit.
            raise JobError(f"the job asks for {gpus} GPU{'s' * (gpus > 1)}, and this machine has {present}")

    def map(self, work: Work[U, R]) -> Iterator[tuple[int, R | Failure]]:
        self._require_gpus(work.gpus)
        from rayrec.engine.pipeline import run_work

        return run_work(work)

    def train(self, request: TrainingRequest, emit: Callable[[Event], None]) -> dict[str, Fitted]:
        self._require_gpus(request.options.gpus * request.options.workers)
        from rayrec.engine.training import train

        return train(request, emit, self._private)

    def cpus_each(self, units: int) -> int:
        cpus = [int(node["CPU"]) for node in self._nodes() if node.get("CPU", 0) >= 1]
        shares = range(min([MOST_THREADS_PER_FILE, *cpus]), 1, -1)
        return next((share for share in shares if sum(count // share for count in cpus) >= units), 1)
