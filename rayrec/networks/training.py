"""The one training loop. It needs no Ray; under torch.distributed it is data-parallel."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.adam import adam

from rayrec.core.arrays import Arrays, Json
from rayrec.core.errors import DataError
from rayrec.core.method import Fitted, Method, Network, TrainingDefaults
from rayrec.core.settings import Training

Examples = dict[str, Tensor]
VALIDATION_BATCH = 8192
WARM_UP = 0.05
_ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-8,
    "weight_decay": 0,
    "amsgrad": False,
    "maximize": False,
}


@dataclass(frozen=True)
class Rows:
    """This worker's share of the training rows, and the validation rows, which every worker holds."""

    chunks: Callable[[], Iterable[pa.Table]]
    """One pass over the share, in well-mixed chunks."""
    total: int
    """Training rows over all workers."""
    validation: pa.Table
    fits_in_memory: bool = True


@dataclass
class Checkpoint:
    """All that is needed to carry on after an epoch."""

    epochs: int = 0
    history: Json = field(default_factory=dict)
    arrays: Arrays = field(default_factory=dict)


def train_network(
    method: Method,
    prepared: Arrays,
    rows: Rows,
    options: Training,
    device: str = "cpu",
    resume: Checkpoint | None = None,
    after_epoch: Callable[[Checkpoint], None] = lambda checkpoint: None,
) -> Fitted:
    """Trains a method's network, and gives the weights of its best epoch on validation beside `prepared`."""
    torch.manual_seed(options.seed)
    network = method.network(prepared)
    overrides = options.model_dump(include={"epochs", "batch_size", "learning_rate"}, exclude_none=True)
    schedule = replace(network.defaults, **overrides)
    learner = _Learner(network, schedule, device)
    validation = learner.examples(rows.validation)
    history: Json = {"train_loss": [], "validation_loss": [], "best_epoch": 0, "cpu_seconds": 0.0}
    best: Arrays = {}
    if resume:
        history, best = resume.history, _under("best.", resume.arrays)
        learner.restore(resume.arrays)

    def chunks() -> Iterator[tuple[int, Examples]]:
        return ((len(table), learner.examples(table)) for table in rows.chunks())

    cached = list(chunks()) if rows.fits_in_memory else None
    for epoch in range(len(history["train_loss"]), schedule.epochs):
        started = time.process_time()
        # Seeded per epoch, so that a resumed run shuffles as an undisturbed one does.
        torch.manual_seed(int(np.random.SeedSequence([options.seed, epoch, learner.rank]).generate_state(1)[0]))
        history["train_loss"].append(learner.run_epoch(chunks() if cached is None else cached, epoch, rows.total))
        loss = learner.validate(validation)
        if not math.isfinite(loss):
            raise DataError(f"training diverged in epoch {epoch + 1}; try a lower training.learning_rate")
        if loss < min(history["validation_loss"], default=math.inf):
            history["best_epoch"], best = epoch + 1, learner.weights()
        history["validation_loss"].append(loss)
        history["cpu_seconds"] += learner.total(time.process_time() - started)[0]
        after_epoch(Checkpoint(schedule.epochs, history, learner.snapshot() | _prefixed("best.", best)))
    return Fitted(prepared | _prefixed("network.", best), history | {"workers": learner.workers})


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def load_weights(module: nn.Module, state: Arrays) -> None:
    """Puts the weights that `train_network` gave back into a module."""
    module.load_state_dict({name: torch.tensor(value) for name, value in _under("network.", state).items()})


def _count(examples: Examples) -> int:
    return len(next(iter(examples.values()))) if examples else 0


def _averaged(gradients: list[Tensor], share: float) -> list[Tensor]:
    """One message per step. Unlike DistributedDataParallel, it lets a worker have a smaller or empty batch."""
    flat = torch.cat([gradient.reshape(-1) for gradient in gradients]) * share
    dist.all_reduce(flat)
    return [part.view_as(own) for part, own in zip(flat.split([g.numel() for g in gradients]), gradients, strict=True)]


class _Learner:
    """A module and its optimiser on one worker."""

    def __init__(self, network: Network, schedule: TrainingDefaults, device: str) -> None:
        self.network, self.schedule, self.device = network, schedule, device
        self.rank, self.workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self.module = network.module.to(device)
        for parameter in self.module.parameters():
            parameter.data = parameter.data.contiguous()  # Fused Adam pairs values with gradients by memory order.
        self.parameters = [parameter for parameter in self.module.parameters() if parameter.requires_grad]
        # Adam as a function: its class would import torch's compiler, which takes as long as a small training.
        self.adam = {name: [torch.zeros_like(p) for p in self.parameters] for name in ("exp_avgs", "exp_avg_sqs")}
        self.adam["state_steps"] = [torch.zeros((), device=device) for _ in self.parameters]
        self.rate = schedule.learning_rate

    def examples(self, table: pa.Table) -> Examples:
        return {name: torch.tensor(value, device=self.device) for name, value in self.network.examples(table).items()}

    def total(self, *values: float) -> list[float]:
        """Sums over the workers, so that they all take the same decisions."""
        if self.workers == 1:
            return list(values)
        summed = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(summed)
        return list(summed.tolist())

    def run_epoch(self, chunks: Iterable[tuple[int, Examples]], epoch: int, total_rows: int) -> float:
        self.module.train()
        remaining, rows_done, examples_done = iter(chunks), 0.0, 0.0
        loss_sum = torch.zeros((), dtype=torch.float64, device=self.device)
        while True:
            own_rows, examples = next(remaining, (0, {}))
            rows, count = self.total(own_rows, _count(examples))
            if not rows:
                return self.total(loss_sum.item())[0] / max(examples_done, 1)
            # Every worker takes the same number of steps, whatever its share, or they would wait for ever.
            steps = math.ceil(count / self.schedule.batch_size)
            for step, batch in enumerate(self._batches(examples, steps)):
                self._set_rate((epoch + (rows_done + rows * (step + 0.5) / steps) / total_rows) / self.schedule.epochs)
                loss_sum += self._step(batch, share=_count(batch) * steps / count)
            rows_done, examples_done = rows_done + rows, examples_done + count

    def _batches(self, examples: Examples, steps: int) -> Iterator[Examples]:
        count = _count(examples)
        order = torch.randperm(count).to(self.device)
        shuffled = {name: value.index_select(0, order) for name, value in examples.items()}
        for step in range(steps):
            yield {name: value[count * step // steps : count * (step + 1) // steps] for name, value in shuffled.items()}

    def _set_rate(self, done: float) -> None:
        if self.schedule.anneal:
            factor = min(done / WARM_UP, 1.0) * (1 + math.cos(math.pi * min(done, 1.0))) / 2
            self.rate = self.schedule.learning_rate * factor

    def _step(self, batch: Examples, share: float) -> Tensor | float:
        loss_sum: Tensor | float = 0.0
        if count := _count(batch):
            loss = self.network.loss(self.module, batch)
            gradients = [g.contiguous() for g in torch.autograd.grad(loss, self.parameters, materialize_grads=True)]
            loss_sum = loss.detach() * count
        else:
            gradients = [torch.zeros_like(parameter) for parameter in self.parameters]
        if self.workers > 1:
            gradients = _averaged(gradients, share)
        moments, squares, steps = self.adam.values()
        with torch.no_grad():
            adam([*self.parameters], gradients, moments, squares, [], steps, fused=True, lr=self.rate, **_ADAM)
        return loss_sum

    @torch.no_grad()
    def validate(self, examples: Examples) -> float:
        if not _count(examples):
            raise DataError("no event is left for validation")
        self.module.eval()
        loss_sum = 0.0
        for start in range(self.rank * VALIDATION_BATCH, _count(examples), self.workers * VALIDATION_BATCH):
            batch = {name: value[start : start + VALIDATION_BATCH] for name, value in examples.items()}
            loss_sum += self.network.loss(self.module, batch).item() * _count(batch)
        return self.total(loss_sum)[0] / _count(examples)

    def weights(self) -> Arrays:
        return {name: value.detach().cpu().numpy().copy() for name, value in self.module.state_dict().items()}

    def snapshot(self) -> Arrays:
        moments = {
            f"adam.{name}.{index}": value.cpu().numpy().copy()
            for name, values in self.adam.items()
            for index, value in enumerate(values)
        }
        return _prefixed("network.", self.weights()) | moments

    def restore(self, arrays: Arrays) -> None:
        load_weights(self.module, arrays)
        for name, values in self.adam.items():
            for index, value in enumerate(values):
                value.copy_(torch.tensor(arrays[f"adam.{name}.{index}"]))
