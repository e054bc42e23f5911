"""What each training worker does: it trains a document's networks in turn, and can carry on from a checkpoint."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Arrays, column
from rayrec.core.method import Fitted, Method
from rayrec.core.settings import Training
from rayrec.core.split import TRAIN, Shares, split_of
from rayrec.io.storage.lease import Lease
from rayrec.workflow.events import Progress
from rayrec.workflow.model_folder import pack, unpack
from rayrec.workflow.train.selection import Scratch, read_row_groups

IN_MEMORY_ROWS = 2_000_000
GROUPS_PER_BUNDLE = 16
CHUNK_ROWS = 1_000_000
CHECKPOINT_CPU_SECONDS = 5.0
MOST_VALIDATION_ROWS = 200_000

Bundle = list[tuple[str, int]]


@dataclass(frozen=True)
class TrainingRequest:
    networks: dict[str, tuple[Method, Arrays]]
    """Each with what its `prepare` gave."""
    scratch: list[Scratch]
    split: Shares
    validation: pa.Table
    options: Training
    folder: str
    """For checkpoints. Its name holds a hash of the settings and the data."""
    lease: Lease
    """Workers stop when it is lost, even if their driver hangs."""

    @property
    def train_rows(self) -> int:
        return sum(scratch.train_rows for scratch in self.scratch)

    @property
    def fits_in_memory(self) -> bool:
        return self.train_rows <= IN_MEMORY_ROWS

    def bundles(self) -> list[Bundle]:
        """Row groups, dealt at random: a run is often one beam position, which a network must not see by itself."""
        groups = [(scratch.url, group) for scratch in self.scratch for group in range(scratch.row_groups)]
        dealt = [groups[index] for index in np.random.default_rng(self.options.seed).permutation(len(groups))]
        size = len(dealt) if self.fits_in_memory else GROUPS_PER_BUNDLE
        return [dealt[start : start + size] for start in range(0, len(dealt), size)]


def read_bundle(split: Shares, bundle: Bundle) -> pa.Table:
    """The training rows of some row groups."""
    by_file = defaultdict(list)
    for url, group in bundle:
        by_file[url].append(group)
    table = pa.concat_tables([table for url, groups in by_file.items() for table in read_row_groups(url, groups)])
    return table.filter(split_of(column(table, "key"), split) == TRAIN)


def own_share(tables: Iterable[pa.Table], rank: int, workers: int) -> pa.Table:
    """One worker's rows of a small data set, in an order that does not depend on how it arrived."""
    table = pa.concat_tables(tables).sort_by("key")
    return table.take(np.arange(rank, len(table), workers))


@dataclass
class Stage:
    """How far the training has come. The fit named by `unfinished` holds a loop's checkpoint, and not yet a result."""

    fits: dict[str, Fitted] = field(default_factory=dict)
    unfinished: str | None = None

    def save(self, folder: Path) -> None:
        (folder / "state.safetensors").write_bytes(pack(self.fits))
        training = {name: fitted.training for name, fitted in self.fits.items()}
        (folder / "state.json").write_text(json.dumps({"fits": training, "unfinished": self.unfinished}))

    @classmethod
    def load(cls, folder: Path) -> "Stage":
        state = json.loads((folder / "state.json").read_text())
        return cls(unpack((folder / "state.safetensors").read_bytes(), state["fits"]), state["unfinished"])


def train_networks(
    request: TrainingRequest,
    chunks: Callable[[], Iterable[pa.Table]],
    device: str,
    stage: Stage,
    save: Callable[[Stage], None],
    show: Callable[[Progress], None],
) -> dict[str, Fitted]:
    """Every worker calls `save` at the same points."""
    from rayrec.networks.training import Checkpoint, Rows, train_network

    rows = Rows(chunks, request.train_rows, request.validation, request.fits_in_memory)
    fits = dict(stage.fits)
    saved_at: dict[str, float] = defaultdict(float)

    def after_epoch(name: str, checkpoint: Checkpoint) -> None:
        history = checkpoint.history
        show(Progress(f"Training {name}", len(history["train_loss"]), checkpoint.epochs))
        # By CPU time summed over the workers, since their clocks would not agree on when.
        if history["cpu_seconds"] - saved_at[name] >= CHECKPOINT_CPU_SECONDS:
            saved_at[name] = history["cpu_seconds"]
            save(Stage(fits | {name: Fitted(checkpoint.arrays, history)}, unfinished=name))

    for name, (method, prepared) in request.networks.items():
        resume = None
        if name == stage.unfinished:
            resume = Checkpoint(history=fits[name].training, arrays=fits[name].state)
            resume.history["resumed_after_epoch"] = len(resume.history["train_loss"])
        elif name in fits:
            continue
        fits[name] = train_network(method, prepared, rows, request.options, device, resume, partial(after_epoch, name))
    save(Stage(fits))
    return fits
