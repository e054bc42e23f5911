"""Trained networks as ONNX graphs of plain operators, in float32 and with a row per event."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from rayrec.core.arrays import Array, Arrays
from rayrec.networks.dense import Layer
from rayrec.networks.kan.grid import BASE, SCALE, Grid
from rayrec.networks.kan.shape import LEAK, Shape
from rayrec.version import __version__

OPSET, IR_VERSION = 13, 7
"""Old on purpose: an experiment's framework seldom has the newest runtime."""


class Graph:
    """A value is the name of a tensor. Arrays and floats become float32 constants, and lists int64 ones."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        output = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, list(map(self._value, inputs)), [output], **attributes))
        return output

    def _value(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        array = np.asarray(given, np.int64 if isinstance(given, list) else np.float32)
        self._constants.append(numpy_helper.from_array(array, name := f"constant_{len(self._constants)}"))
        return name

    def linear(self, x: str, weight: Array, bias: Array) -> str:
        return self("Gemm", x, weight, bias, transB=1)

    def between(self, x: str, start: int, stop: int, axis: int = 1) -> str:
        return self("Slice", x, [start], [stop], [axis])

    def interpolated(self, x: str, nodes: Array, values: Array) -> str:
        """`numpy.interp` of a column, as a sum of ramps."""
        widths, rises = np.diff(nodes, append=nodes[-1]), np.diff(values, append=values[-1])
        ramps = self("Clip", self("Div", self("Sub", x, nodes), np.maximum(widths, 1e-12)), 0.0, 1.0)
        return self.linear(ramps, rises[None], values[:1])

    def serialised(self, source: str, width: int, columns: Mapping[str, str], metadata: Mapping[str, str]) -> bytes:
        """The file, with the input `source` (events, width), and each of the `columns` as an output (events)."""
        ends = [helper.make_node("Squeeze", [value, self._value([1])], [name]) for name, value in columns.items()]
        inputs = [helper.make_tensor_value_info(source, onnx.TensorProto.FLOAT, ["events", width])]
        outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["events"]) for name in columns]
        model = helper.make_model(
            helper.make_graph([*self._nodes, *ends], "rayrec", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="rayrec",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return bytes(model.SerializeToString())


def add_dense(graph: Graph, x: str, layers: Sequence[Layer]) -> str:
    """An `MLP`."""
    for depth, layer in enumerate(layers):
        x = graph.linear(graph("Relu", x) if depth else x, *layer)
    return x


def add_residual(graph: Graph, x: str, state: Arrays) -> str:
    """A `ResidualNetwork`, which gives a column."""
    shape = Shape.from_state(state)

    def linear(x: str, layer: str) -> str:
        return graph.linear(x, state[f"network.{layer}.weight"], state[f"network.{layer}.bias"])

    for block in (f"blocks.{k}" for k in range(len(shape.widths) // 2)):
        if shape.grid:
            hidden = _add_kan_layer(graph, x, state[f"network.{block}.first.edges"], shape.grid)
            branch = _add_kan_layer(graph, hidden, state[f"network.{block}.second.edges"], shape.grid)
        else:
            branch = linear(graph("Relu", linear(x, f"{block}.first")), f"{block}.second")
        x = graph("Add", branch, graph("Relu", linear(x, f"{block}.shortcut")))
    for depth in range(len(shape.head)):
        x = graph("LeakyRelu", linear(x, f"head.{depth}"), alpha=LEAK)
    return linear(x, f"head.{len(shape.head)}")


def _add_kan_layer(graph: Graph, x: str, edges: Array, grid: Grid) -> str:
    """Between the outer knots an edge's whole function is one spline, and beyond them its base times the SiLU."""
    edges, rows = edges.astype(np.float64), len(grid.silu)
    whole = grid.silu[:, None] * edges[:, BASE, None]
    whole[:, grid.degree : -grid.degree] += edges[:, :BASE] * edges[:, SCALE, None]
    inside = graph("Less", graph("Abs", x), -grid.first_knot)
    place = graph("Where", inside, graph("Mul", graph("Sub", x, grid.first_knot), grid.per_unit), -2.0 * rows)
    # Cox and de Boor's recursion from hat functions, where `along` counts the spans from each spline's first knot.
    count = rows + grid.degree - 1
    along = graph("Sub", graph("Unsqueeze", place, [2]), np.arange(count) - grid.degree)
    splines = graph("Relu", graph("Min", along, graph("Sub", 2.0, along)))
    for degree in range(2, grid.degree + 1):
        along = graph.between(along, 0, count := count - 1, axis=2)
        rising = graph("Mul", along, graph.between(splines, 0, count, axis=2))
        falling = graph("Mul", graph("Sub", degree + 1.0, along), graph.between(splines, 1, count + 1, axis=2))
        splines = graph("Div", graph("Add", rising, falling), float(degree))
    beyond = graph("Where", inside, 0.0, graph("Mul", x, graph("Sigmoid", x)))
    within = graph("MatMul", graph("Flatten", splines), whole.reshape(-1, whole.shape[2]))
    return graph("Add", within, graph("MatMul", beyond, edges[:, BASE]))
