"""The one training loop. It needs no Ray.

With several workers, each takes its own steps on its own rows, and every few steps they average their weights
(local SGD). Averaging gradients at every step would take longer than the step itself.
"""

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
from torch.nn.utils import parameters_to_vector
from torch.optim.adam import adam

from rayrec.core.arrays import Arrays, Json
from rayrec.core.errors import DataError
from rayrec.core.method import Fitted, Method, Network, TrainingDefaults
from rayrec.core.settings import Training

Examples = dict[str, Tensor]
VALIDATION_BATCH = 8192
WARM_UP = 0.05
STEPS_BETWEEN_AVERAGES = 64
ADAM: Json = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.0, "amsgrad": False, "maximize": False}
"""torch's defaults. Its class for Adam would import its compiler, which takes as long as a small network's training."""
STEP_COST = 50_000
"""The overhead of a step takes as long as so many parameters do."""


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
    group: Any = None,
) -> Fitted:
    """Trains a method's network, and gives the weights of its best epoch on validation beside `prepared`."""
    torch.manual_seed(options.seed)
    network = method.network(prepared)
    schedule = _schedule(network, options)
    learner = _Learner(network, schedule, device, group)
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


def _schedule(network: Network, options: Training) -> TrainingDefaults:
    """Of one worker."""
    overrides = options.model_dump(include={"epochs", "learning_rate"}, exclude_none=True)
    overrides |= {"batch_size": math.ceil(options.batch_size / options.workers)} if options.batch_size else {}
    return replace(network.defaults, **overrides)


def cost(network: Network, options: Training) -> float:
    """A rough measure of the time that it trains for, against other networks on the same rows."""
    schedule, parameters = _schedule(network, options), sum(p.numel() for p in network.module.parameters())
    return schedule.epochs * (parameters + STEP_COST * 64 / schedule.batch_size)


def _prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: value for name, value in arrays.items()}


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): value for name, value in arrays.items() if name.startswith(prefix)}


def load_weights(module: nn.Module, state: Arrays) -> None:
    """Puts the weights that `train_network` gave back into a module."""
    module.load_state_dict({name: torch.tensor(value) for name, value in _under("network.", state).items()})


def _count(examples: Examples) -> int:
    return next(iter(examples.values())).shape[0] if examples else 0


class _Learner:
    """A module and its optimiser on one worker."""

    def __init__(self, network: Network, schedule: TrainingDefaults, device: str, group: Any) -> None:
        self.network, self.schedule, self.device, self.group = network, schedule, device, group
        self.rank, self.workers = (int(group.rank()), int(group.size())) if group else (0, 1)
        self.module = network.module.to(device)
        for parameter in self.module.parameters():
            parameter.data = parameter.data.contiguous()  # Fused Adam pairs values with gradients by memory order.
        self.parameters: list[Tensor] = [each for each in self.module.parameters() if each.requires_grad]
        self.rate = schedule.learning_rate
        self.moments = {name: list(map(torch.zeros_like, self.parameters)) for name in ("exp_avg", "exp_avg_sq")}
        self.moments["step"] = [torch.zeros((), device=device) for _ in self.parameters]
        self.by_hand = network.gradients if device == "cpu" else None
        self.arrays = [parameter.detach().numpy() for parameter in self.parameters] if self.by_hand else []

    def examples(self, table: pa.Table) -> Examples:
        return {name: torch.tensor(value, device=self.device) for name, value in self.network.examples(table).items()}

    def total(self, *values: float) -> list[float]:
        """Sums over the workers, so that they all take the same decisions."""
        if self.workers == 1:
            return list(values)
        summed = torch.tensor(values, dtype=torch.float64, device=self.device)
        dist.all_reduce(summed, group=self.group)
        return list(summed.tolist())

    def run_epoch(self, chunks: Iterable[tuple[int, Examples]], epoch: int, total_rows: int) -> float:
        self.module.train()
        remaining, rows_done, examples_done = iter(chunks), 0.0, 0.0
        loss_sum: Tensor | float = 0.0
        while True:
            own_rows, examples = next(remaining, (0, {}))
            rows, count = self.total(own_rows, _count(examples))
            if not rows:
                return self.total(float(loss_sum))[0] / max(examples_done, 1)
            # Every worker takes the same number of steps, whatever its share, or they would wait for ever.
            steps = math.ceil(count / self.workers / self.schedule.batch_size)
            for step, batch in enumerate(self._batches(examples, steps)):
                self._set_rate((epoch + (rows_done + rows * (step + 0.5) / steps) / total_rows) / self.schedule.epochs)
                loss_sum += self._step(batch) if _count(batch) else 0.0
                if self.workers > 1 and (steps - 1 - step) % STEPS_BETWEEN_AVERAGES == 0:
                    self._average_weights(share=_count(examples) / count)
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

    def _step(self, batch: Examples) -> Tensor | float:
        """Gives the batch's summed loss. On a GPU that stays a tensor, since reading it would wait for the device."""
        loss: Tensor | float
        if self.by_hand:
            loss, arrays = self.by_hand(self.arrays, {name: value.numpy() for name, value in batch.items()})
            gradients = list(map(torch.from_numpy, arrays))
        else:
            loss = self.network.loss(self.module, batch)
            found = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
            loss, gradients = loss.detach().double(), [gradient.contiguous() for gradient in found]
        means, squares, steps = self.moments.values()
        with torch.no_grad():
            adam(self.parameters, gradients, means, squares, [], steps, fused=True, lr=self.rate, **ADAM)
        return loss * _count(batch)

    @torch.no_grad()
    def _average_weights(self, share: float) -> None:
        flat = parameters_to_vector(self.parameters) * share
        dist.all_reduce(flat, group=self.group)
        for parameter, part in zip(self.parameters, flat.split([p.numel() for p in self.parameters]), strict=True):
            parameter.copy_(part.view_as(parameter))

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
            f"adam.{index}.{name}": value.cpu().numpy().copy()
            for name, values in self.moments.items()
            for index, value in enumerate(values)
        }
        return _prefixed("network.", self.weights()) | moments

    def restore(self, arrays: Arrays) -> None:
        load_weights(self.module, arrays)
        for name, values in self.moments.items():
            for index, value in enumerate(values):
                value.copy_(torch.tensor(arrays[f"adam.{index}.{name}"]))
