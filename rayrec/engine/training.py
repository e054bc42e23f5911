"""Training on Ray Train, fed by Ray Data. One run trains all the networks of a document, as it is slow to start."""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.fs
import ray
import ray.train
from ray.train.backend import BackendConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

from rayrec.core.errors import DataError, RayrecError
from rayrec.core.method import Fitted
from rayrec.engine.pipeline import configure, dataset_of
from rayrec.engine.rendezvous import FileRendezvous
from rayrec.io.storage.lease import repeating
from rayrec.io.storage.publish import read_json, write_json
from rayrec.io.storage.temporary import temporary_folder
from rayrec.io.storage.urls import filesystem, is_local, remove
from rayrec.workflow.events import Event, Progress
from rayrec.workflow.train.networks import CHUNK_ROWS, Stage, TrainingRequest, own_share, read_bundle, train_networks

MOST_RESTARTS = 3
PROGRESS_SECONDS = 0.5
READER_CPUS = 0.5
_RUN = "checkpoints"


def train(request: TrainingRequest, emit: Callable[[Event], None], private: bool) -> dict[str, Fitted]:
    emit(Progress("Starting Ray Train"))
    remove(f"{request.folder}/error.json")
    with repeating(partial(_relay_progress, request.folder, emit), PROGRESS_SECONDS):
        try:
            result = _fit(request, private)
        except ray.train.ControllerError:
            # Ray's own list of checkpoints is not written in one step, so a kill or a full disk can spoil it.
            remove(f"{request.folder}/{_RUN}", recursive=True)
            result = _fit(request, private)
    request.lease.check()
    if error := read_json(f"{request.folder}/error.json"):
        raise DataError(error)
    assert result.checkpoint is not None
    with result.checkpoint.as_directory() as folder:
        return Stage.load(Path(folder)).fits


def _fit(request: TrainingRequest, private: bool) -> ray.train.Result:
    options = request.options
    configure(skip_crashed=False, preserve_order=True)
    readers = [partial(read_bundle, request.split, bundle) for bundle in request.bundles()]
    # The workers leave CPUs over for the tasks that feed them, or each would wait for the other.
    cpus = min(1.0, int(100 * ray.cluster_resources().get("CPU", 1) / 2 / options.workers) / 100)
    rows = dataset_of(readers, num_cpus=READER_CPUS)
    fs, path = filesystem(request.folder)
    trainer = _trainer_class(private)(
        partial(_worker, request),
        backend_config=FileRendezvous(options.gpus) if private else _torch_backend(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=options.workers, use_gpu=bool(options.gpus), resources_per_worker={"CPU": cpus}
        ),
        datasets={"train": rows.materialize() if request.fits_in_memory else rows},
        dataset_config=ray.train.DataConfig(datasets_to_split=[] if request.fits_in_memory else ["train"]),
        run_config=ray.train.RunConfig(
            name=_RUN,
            storage_path=path,
            storage_filesystem=None if is_local(request.folder) else pa.fs.PyFileSystem(pa.fs.FSSpecHandler(fs)),
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            failure_config=ray.train.FailureConfig(max_failures=MOST_RESTARTS),
        ),
    )
    try:
        return trainer.fit()
    except ray.train.WorkerGroupError as error:
        raise RayrecError(f"training failed {MOST_RESTARTS + 1} times; a rerun resumes it. {error}") from error


def _trainer_class(private: bool) -> type[DataParallelTrainer]:
    if not private:
        return DataParallelTrainer
    from rayrec.engine.trimmed_train import TrimmedTrainer

    return TrimmedTrainer


def _torch_backend() -> BackendConfig:
    from ray.train.torch import TorchConfig

    return TorchConfig()


def _device(gpus: int) -> str:
    if not gpus:
        return "cpu"
    import torch
    from ray.train.torch import get_device

    torch.cuda.set_device(get_device())
    return str(get_device())


def _worker(request: TrainingRequest) -> None:
    import torch  # noqa: F401  (It takes seconds, in which Ray starts the actor that hands out the data.)

    if not request.lease.is_held():
        return  # An error would only make Ray start the workers again.
    context = ray.train.get_context()
    rank, workers = context.get_world_rank(), context.get_world_size()
    shard = ray.train.get_dataset_shard("train")

    def stream() -> Iterable[pa.Table]:
        batches: Iterable[Any] = shard.iter_batches(batch_size=CHUNK_ROWS, batch_format="pyarrow")
        return batches

    def save(stage: Stage) -> None:
        with temporary_folder("rayrec-checkpoint-") as folder:
            if rank == 0:
                stage.save(Path(folder))
            checkpoint = ray.train.Checkpoint.from_directory(folder) if rank == 0 else None
            ray.train.report({}, checkpoint, checkpoint_dir_name=f"{time.time_ns()}-{os.getpid()}")

    shown_at = 0.0

    def show(progress: Progress) -> None:
        nonlocal shown_at
        if rank == 0 and time.monotonic() - shown_at > PROGRESS_SECONDS:
            shown_at = time.monotonic()
            request.lease.check()
            write_json(f"{request.folder}/progress.json", asdict(progress))

    stage = Stage()
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            stage = Stage.load(Path(folder))
    held = [own_share(stream(), rank, workers)] if request.fits_in_memory else None
    try:
        train_networks(request, lambda: held or stream(), _device(request.options.gpus), stage, save, show)
    except DataError as error:  # Raised to Ray, it would be tried again, to the same end.
        write_json(f"{request.folder}/error.json", str(error))


def _relay_progress(folder: str, emit: Callable[[Event], None]) -> None:
    """Through a file, since each of Ray Train's reports stops the workers until it is polled."""
    if progress := read_json(f"{folder}/progress.json"):
        emit(Progress(**progress))
