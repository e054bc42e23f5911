"""Joins the training workers of one machine through a file.

Ray's TorchTrainer would use torch's TCP store, which listens on every interface, with no password, and asks DNS.
"""

import os
import uuid
from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        workers = len(worker_group)
        path = os.path.join(os.environ["RAY_TMPDIR"], f"rendezvous-{uuid.uuid4().hex}")
        if backend_config.joins:
            join = worker_group.execute_single_async
            ray.get([join(rank, _join, path, rank, workers, backend_config.gpus) for rank in range(workers)])


@dataclass
class FileRendezvous(BackendConfig):
    gpus: int = 0
    joins: bool = True
    """Workers that each train alone need not."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


def _join(path: str, rank: int, workers: int, gpus: int) -> None:
    import torch.distributed

    torch.distributed.init_process_group("nccl" if gpus else "gloo", f"file://{path}", world_size=workers, rank=rank)
