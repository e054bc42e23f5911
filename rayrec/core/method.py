"""A method is anything fitted to selected rows: a curve or a network. Its whole state is named arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.split import Sample

if TYPE_CHECKING:
    from torch import Tensor, nn


@dataclass(frozen=True)
class TrainingDefaults:
    """A network's training defaults, which the job's `training` block overrides. The optimiser is Adam."""

    epochs: int
    batch_size: int
    learning_rate: float
    anneal: bool = False
    """Warm up briefly, then fall to zero along a cosine."""


@dataclass(frozen=True)
class Network:
    """All that the training loop needs."""

    module: "nn.Module"
    defaults: TrainingDefaults
    examples: Callable[[pa.Table], Arrays]
    """Turns selected rows into arrays of equal length. It may drop rows or copy them."""
    loss: Callable[[Any, "dict[str, Tensor]"], "Tensor"]
    """The mean loss of the module on a batch of examples."""
    gradients: Callable[[list[Array], Arrays], tuple[float, list[Array]]] | None = None
    """That loss and its gradients, from the module's parameters as arrays. On a CPU, it spares autograd's overhead."""


class Method(ABC):
    """Fitted as `prepare`, then the training of `network` if it has one, then `finish`. It must pickle."""

    is_network: ClassVar[bool] = False
    trains_in_seconds: ClassVar[bool] = False
    """With its default schedule, its network is trained in less time than Ray Train takes to start."""

    @abstractmethod
    def prepare(self, sample: Sample) -> Arrays:
        """Fits what needs no gradient descent, such as scaling. For a curve, that is everything.

        Raises DataError where the rows do not allow a fit.
        """

    def network(self, state: Arrays) -> Network:
        """Builds the untrained network from what `prepare` gave. Only here may a method import torch."""
        raise NotImplementedError

    def finish(self, state: Arrays, sample: Sample) -> Arrays:
        """Calibrates, and returns the state to store. A network's weights are in `state` as `network.<name>`."""
        return state


@dataclass(frozen=True)
class Fitted:
    state: Arrays
    training: Json = field(default_factory=dict)
    """For a network: `train_loss` and `validation_loss` per epoch, `best_epoch` from 1, `cpu_seconds`, `workers`."""


@dataclass(frozen=True)
class Model:
    """A model folder in memory."""

    detector: str
    layout: Json
    calibration: Json
    fits: dict[str, Fitted]
    methods: list[str]
    """The fits that a job may pick, the one to use by default first. Other fits are studies for the report."""
    metrics: Json = field(default_factory=dict)
    provenance: Json = field(default_factory=dict)
    id: str = ""
    """A hash of all that affects its answers."""
