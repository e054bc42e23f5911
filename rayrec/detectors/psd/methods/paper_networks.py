"""The HERD paper's PSD-KAN (its Table 2) and an MLP, trained as in its section 5.2."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.method import Network, TrainingDefaults
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.base import PaperMethod
from rayrec.detectors.psd.selection.rows import signals_of
from rayrec.networks.kan.shape import Shape

if TYPE_CHECKING:
    from torch import Tensor

    from rayrec.networks.onnx_graph import Graph

PAPER_TRAINING = TrainingDefaults(epochs=30, batch_size=64, learning_rate=1e-3)


def _mean_squared_error(module: Any, batch: "dict[str, Tensor]") -> "Tensor":
    loss: Tensor = (module(batch["signals"]).reshape(-1) - batch["x"]).square().mean()
    return loss


def _scaled(state: Arrays, signals: Array) -> Array:
    """The splines' knots end at ±2.2, so raw ADC counts would miss them altogether."""
    return np.ascontiguousarray((signals.T - state["input.mean"]) / state["input.width"], np.float32)


class PaperNetwork(PaperMethod):
    is_network = True

    def __init__(self, bar: Bar, calibration: Json, left_out: Array | None, shape: Shape) -> None:
        super().__init__(bar, calibration, left_out)
        self.shape = shape

    def prepare(self, sample: Sample) -> Arrays:
        rows = self.training_rows(sample)
        signals, x = signals_of(rows).astype(np.float64), column(rows, "x").astype(np.float64)
        return self.shape.state | {
            "input.mean": signals.mean(axis=1),
            "input.width": np.maximum(signals.std(axis=1), 1e-30),
            "output": np.array([x.mean(), x.std()]),
        }

    def network(self, state: Arrays) -> Network:
        from rayrec.networks.kan.network import ResidualNetwork

        module = ResidualNetwork(len(self.bar.names), self.shape)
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

    def add_to_graph(self, graph: "Graph", signals: str, state: Arrays) -> tuple[str, str]:
        """What the locator's estimator does, in ONNX."""
        from rayrec.networks.onnx_graph import add_residual

        centre, spread = state["output"]
        scaled = graph("Div", graph("Sub", signals, state["input.mean"]), state["input.width"])
        x = graph("Add", graph("Mul", add_residual(graph, scaled, state), spread), centre)
        return x, graph.interpolated(x, *state["sigmas"].T)
