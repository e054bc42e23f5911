"""What each training worker does. Teams of workers share out a document's networks, and carry on from checkpoints."""

import json
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Arrays
from rayrec.core.digest import digest
from rayrec.core.method import Fitted, Method
from rayrec.core.settings import Training
from rayrec.core.split import Sample, Shares
from rayrec.io.storage.lease import Lease
from rayrec.io.storage.publish import write_bytes
from rayrec.io.storage.urls import read_bytes
from rayrec.workflow.model_folder import pack, unpack
from rayrec.workflow.train.scratch import GROUPS_PER_CHUNK, Scratch, training_chunks

if TYPE_CHECKING:
    from rayrec.networks.training import Checkpoint, Rows

IN_MEMORY_ROWS = 2_000_000
"""Per worker."""
CHECKPOINT_SECONDS = 5.0
WAIT_SECONDS = 0.2
MOST_VALIDATION_ROWS = 200_000


@dataclass(frozen=True)
class TrainingRequest:
    networks: dict[str, Method]
    scratch: list[Scratch]
    split: Shares
    validation: pa.Table
    options: Training
    folder: str
    """For checkpoints and results. Its name holds a hash of the settings and the data."""
    lease: Lease
    """Workers stop when it is lost, even if their driver hangs."""

    @property
    def train_rows(self) -> int:
        return sum(scratch.train_rows for scratch in self.scratch)

    @property
    def fits_in_memory(self) -> bool:
        return self.train_rows <= IN_MEMORY_ROWS * self.options.workers

    @property
    def is_quick(self) -> bool:
        """Its networks are better off as plain tasks on the workers that are running, with no checkpoints."""
        options = self.options
        is_default = options.workers == 1 and not (options.gpus or options.epochs or options.batch_size)
        return is_default and self.fits_in_memory and all(own.trains_in_seconds for own in self.networks.values())

    def fit(self, sample: Sample, name: str) -> Fitted:
        """One network, from start to finish, in this process."""
        from rayrec.networks.training import train_network

        method = self.networks[name]
        fitted = train_network(method, method.prepare(sample), self.rows(worker=0), self.options)
        return replace(fitted, state=method.finish(fitted.state, sample))

    def rows(self, worker: int) -> "Rows":
        from rayrec.networks.training import Rows

        return Rows(partial(self._chunks, worker), self.train_rows, self.validation, self.fits_in_memory)

    def _chunks(self, worker: int) -> Iterable[pa.Table]:
        """One pass over a worker's own training rows. All workers have about as many chunks."""
        own = [file for file in self.scratch if file.worker == worker]
        if self.fits_in_memory:  # In an order that does not depend on how the files were cut.
            return [table.sort_by("key") for table in training_chunks(own, self.split, 0, chunks=1)]
        chunks = ceil(sum(file.row_groups for file in self.scratch) / self.options.workers / GROUPS_PER_CHUNK)
        return training_chunks(own, self.split, self.options.seed, chunks)

    def url(self, name: str, what: str) -> str:
        return f"{self.folder}/{digest(name)}.{what}"

    def save(self, name: str, what: str, fitted: Fitted) -> None:
        """As one file, so that it is there whole or not at all."""
        self.lease.check()
        history = Fitted({"json": np.frombuffer(json.dumps(fitted.training).encode(), np.uint8)})
        write_bytes(self.url(name, what), pack({"fit": fitted, "history": history}))

    def load(self, name: str, what: str) -> Fitted | None:
        with suppress(FileNotFoundError):
            stored = unpack(read_bytes(self.url(name, what)), {"fit": {}, "history": {}})
            return Fitted(stored["fit"].state, json.loads(stored["history"].state["json"].tobytes()))
        return None

    def prepare(self, sample: Sample) -> None:
        """The driver's part, which it does while the workers start."""
        for name, method in self.networks.items():
            self.save(name, "prepared", Fitted(method.prepare(sample)))

    def prepared(self, name: str) -> Arrays:
        """Waits for the driver."""
        while (saved := self.load(name, "prepared")) is None:
            self.lease.check()
            time.sleep(WAIT_SECONDS)
        return saved.state


def share_out(request: TrainingRequest, teams: int) -> list[list[str]]:
    """The networks of each team: the costliest first, each to the team that has least to do."""
    from rayrec.networks.training import cost

    networks = request.networks.items()
    costs = {name: cost(method.network(request.prepared(name)), request.options) for name, method in networks}
    shares: list[list[str]] = [[] for _ in range(teams)]
    for name in sorted(costs, key=lambda name: -costs[name]):
        min(shares, key=lambda share: sum(map(costs.__getitem__, share))).append(name)
    return shares


def train_networks(
    request: TrainingRequest,
    names: list[str],
    show: Callable[[str, int, int], None],
    device: str = "cpu",
    group: Any = None,
) -> None:
    """Saves each network's `result`. With several workers, each calls it with their torch process group."""
    from rayrec.networks.training import Checkpoint, train_network

    worker, saved_at = group.rank() if group else 0, time.monotonic()
    rows = request.rows(worker)

    def after_epoch(name: str, checkpoint: "Checkpoint") -> None:
        nonlocal saved_at
        if worker == 0:
            show(name, len(checkpoint.history["train_loss"]), checkpoint.epochs)
            if time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
                request.save(name, "checkpoint", Fitted(checkpoint.arrays, checkpoint.history))
                saved_at = time.monotonic()

    for name in (name for name in names if not request.load(name, "result")):
        resume = None
        if saved := request.load(name, "checkpoint"):
            history = saved.training | {"resumed_after_epoch": len(saved.training["train_loss"])}
            resume = Checkpoint(history=history, arrays=saved.state)
        method, prepared = request.networks[name], request.prepared(name)
        fitted = train_network(
            method, prepared, rows, request.options, device, resume, partial(after_epoch, name), group
        )
        if worker == 0:
            request.save(name, "result", fitted)
