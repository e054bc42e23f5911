"""Training on Ray Train. One run trains all the networks of a document, as it is slow to start.

Its workers form teams of `training.workers`, which train different networks side by side. Ray Train's reports would
make every team wait for the slowest, so progress, checkpoints and results go through the request's folder.
"""

import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial

import pyarrow as pa
import pyarrow.fs
import ray
import ray.train
from ray.train.backend import BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from rayrec.core.errors import DataError, RayrecError, StorageError
from rayrec.core.method import Fitted
from rayrec.core.split import Sample
from rayrec.engine.background import in_background
from rayrec.engine.capacity import Need, slots
from rayrec.engine.rendezvous import FileRendezvous
from rayrec.engine.watchdog import watched
from rayrec.io.storage.publish import read_json, write_json
from rayrec.io.storage.urls import filesystem, is_local, list_files, remove
from rayrec.workflow.events import Event, Progress
from rayrec.workflow.train.networks import TrainingRequest, share_out, train_networks

MOST_RESTARTS = 3
PROGRESS_SECONDS = 0.5


def train(request: TrainingRequest, sample: Sample, emit: Callable[[Event], None], private: bool) -> dict[str, Fitted]:
    emit(Progress("Starting Ray Train"))
    options, names = request.options, list(request.networks)
    remove(f"{request.folder}/error.json")
    # More workers than CPUs share them.
    shares = (int(1000 / sharers) / 1000 for sharers in range(1, options.workers + 1))
    cpus = next((cpus for cpus in shares if sum(slots(cpus, 0)) >= options.workers), 1.0)
    need = Need(options.workers, cpus, options.gpus, emit, can_grow=not private)
    need.check(has_started=False)
    teams = max(1, min(len(names), sum(slots(cpus, options.gpus)) // options.workers))
    run = in_background(_trainer(request, teams, cpus, private).fit)
    request.prepare(sample)
    # The results are taken as soon as they are there, since Ray Train takes seconds more to end.
    while True:
        has_ended = bool(wait([run], PROGRESS_SECONDS / 2).done)
        try:
            present = {entry.url for entry in list_files(request.folder, depth=1).values()}
            if all(request.url(name, "result") in present for name in names):
                return {name: fitted for name in names if (fitted := request.load(name, "result"))}
            shown = {name: read_json(url) for name in names if (url := request.url(name, "progress")) in present}
        except StorageError:
            if has_ended:
                raise
            continue
        if has_ended:
            request.lease.check()
            if error := read_json(f"{request.folder}/error.json"):
                raise DataError(error)
            raise RayrecError(f"training failed {MOST_RESTARTS + 1} times; a rerun resumes it. {run.exception()}")
        need.check(has_started=bool(shown))
        if running := {name: epochs for name, epochs in shown.items() if request.url(name, "result") not in present}:
            done, epochs = map(sum, zip(*running.values(), strict=True))
            emit(Progress(f"Training {', '.join(running)}", done, epochs))


def _trainer(request: TrainingRequest, teams: int, cpus: float, private: bool) -> DataParallelTrainer:
    options, (fs, path) = request.options, filesystem(request.folder)
    backend: BackendConfig = FileRendezvous(options.gpus, joins=options.workers > 1)
    if options.workers > 1 and not private:
        from ray.train.torch import TorchConfig

        backend = TorchConfig()
    return DataParallelTrainer(
        partial(_worker, request),
        backend_config=backend,
        scaling_config=ray.train.ScalingConfig(
            num_workers=teams * options.workers, use_gpu=bool(options.gpus), resources_per_worker={"CPU": cpus}
        ),
        run_config=ray.train.RunConfig(
            name=f"run-{time.time_ns()}",
            storage_path=path,
            storage_filesystem=None if is_local(request.folder) else pa.fs.PyFileSystem(pa.fs.FSSpecHandler(fs)),
            failure_config=ray.train.FailureConfig(max_failures=MOST_RESTARTS),
        ),
    )


def _device(gpus: int) -> str:
    if not gpus:
        return "cpu"
    import torch
    from ray.train.torch import get_device

    torch.cuda.set_device(get_device())
    return str(get_device())


def _worker(request: TrainingRequest) -> None:
    """After an error Ray starts all workers again. They then end at once if another try would be of no use."""
    import torch.distributed

    if not request.lease.is_held() or read_json(f"{request.folder}/error.json"):
        return
    context, size = ray.train.get_context(), request.options.workers
    device, shown_at = _device(request.options.gpus), 0.0
    names = share_out(request, context.get_world_size() // size)[context.get_world_rank() // size]
    group = torch.distributed.new_subgroups(size)[0] if size > 1 else None

    def show(name: str, epoch: int, epochs: int) -> None:
        nonlocal shown_at
        if time.monotonic() - shown_at > PROGRESS_SECONDS:
            shown_at = time.monotonic()
            request.lease.check()
            with suppress(StorageError):
                write_json(request.url(name, "progress"), [epoch, epochs])

    try:
        with watched(may_be_busy=True):
            train_networks(request, names, show, device, group)
    except DataError as error:
        write_json(f"{request.folder}/error.json", str(error))
        raise
