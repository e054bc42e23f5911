"""The HERD paper's PSD-KAN (its Table 2) and an MLP, trained as in its section 5.2."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.method import Network, TrainingDefaults
from rayrec.core.split import Sample
from rayrec.detectors.psd.methods.base import PaperMethod
from rayrec.detectors.psd.selection.rows import signals_of

if TYPE_CHECKING:
    from torch import Tensor

PAPER_TRAINING = TrainingDefaults(epochs=30, batch_size=64, learning_rate=1e-3)


def _mean_squared_error(module: Any, batch: "dict[str, Tensor]") -> "Tensor":
    loss: Tensor = (module(batch["signals"]).reshape(-1) - batch["x"]).square().mean()
    return loss


def _scaled(state: Arrays, signals: Array) -> Array:
    """The splines' knots end at ±2.2, so raw ADC counts would miss them altogether."""
    return np.ascontiguousarray((signals.T - state["input.mean"]) / state["input.width"], np.float32)


class PaperKAN(PaperMethod):
    is_network = True
    splines: ClassVar[bool] = True

    def prepare(self, sample: Sample) -> Arrays:
        rows = self.training_rows(sample)
        signals, x = signals_of(rows).astype(np.float64), column(rows, "x").astype(np.float64)
        return {
            "input.mean": signals.mean(axis=1),
            "input.width": np.maximum(signals.std(axis=1), 1e-30),
            "output": np.array([x.mean(), x.std()]),
        }

    def network(self, state: Arrays) -> Network:
        from rayrec.networks.kan.network import ResidualNetwork

        module = ResidualNetwork(len(self.bar.names), splines=self.splines)
        return Network(module, PAPER_TRAINING, partial(self._examples, state), _mean_squared_error)

    def _examples(self, state: Arrays, rows: pa.Table) -> Arrays:
        rows = self.behind_cuts(rows)
        centre, spread = state["output"]
        x = (column(rows, "x") - centre) / spread
        return {"signals": _scaled(state, signals_of(rows)), "x": x.astype(np.float32)}

    def predictor(self, state: Arrays, device: str | None) -> Callable[[Array], Array]:
        from rayrec.networks.kan.inference import predictor

        network = predictor(state, device or "cpu")
        centre, spread = state["output"]
        return lambda signals: centre + spread * network(_scaled(state, signals))


class PaperMLP(PaperKAN):
    splines = False
