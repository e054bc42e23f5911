"""PSD-KAN against the same network on inkan's layers, in CPU time on one core."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.util import find_spec
from types import FunctionType
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from benchmarks.data import BEAM, Data
from benchmarks.measure import Unavailable, cpu_seconds
from benchmarks.table import Row, compare
from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.method import Method, Network
from rayrec.core.settings import Training
from rayrec.detectors.psd.methods.paper_networks import PAPER_TRAINING
from rayrec.detectors.psd.simulator.beam_test import BeamTest

PEERS = {"inkan as it comes": {}, 'inkan with `basis_mode="dense"`': {"basis_mode": "dense"}}
PEER_ROWS = 1024
"""Per call at inference. It is no faster with 256 or 4,096."""


def _network(peer: dict[str, str] | None = None) -> Any:
    import torch

    from rayrec.networks.kan.network import ResidualNetwork
    from rayrec.networks.kan.shape import Shape

    network = ResidualNetwork(len(BEAM.channels), Shape())
    if peer is None:
        return network
    if not find_spec("inkan"):
        raise Unavailable("pip install -r benchmarks/requirements.txt")
    import inkan

    torch._dynamo.config.recompile_limit = 64  # Past the limit, inkan would fall back to slow code without a word.
    for block in network.blocks:
        for name in "first", "second":
            inputs, _, outputs = getattr(block, name).edges.shape
            setattr(block, name, inkan.KANLayer(inputs, outputs, **peer))
    network.forward = network.layer_by_layer
    return network


@cache
def _events(count: int) -> pa.Table:
    """Signals and true positions, standardised."""
    daq, _, truth = BeamTest(BEAM, stream=1001).run(2 * count, None)
    columns = {name: column(daq.append_column("x", truth["x"]), name)[:count] for name in [*BEAM.channels, "x"]}
    return pa.table({name: ((c - c.mean()) / c.std()).astype(np.float32) for name, c in columns.items()})


def _examples(rows: pa.Table) -> Arrays:
    return {"signals": np.column_stack([column(rows, name) for name in BEAM.channels]), "x": column(rows, "x")}


@dataclass
class _PaperRecipe(Method):
    build: Callable[[], Any]

    def prepare(self, sample: Any) -> Arrays:
        return {}

    def network(self, state: Arrays) -> Network:
        def loss(module: Any, batch: Any) -> Any:
            return (module(batch["signals"]) - batch["x"]).square().mean()

        return Network(self.build(), replace(PAPER_TRAINING, epochs=1), _examples, loss)


def _train(data: Data, module: Any) -> Arrays:
    """One epoch more, with its validation, through rayrec's own loop."""
    from rayrec.networks.training import Rows, train_network

    count = _training_rows(data)
    table = _events(count + count // 3)
    rows = Rows(lambda: [table.slice(0, count)], count, table.slice(count))
    return train_network(_PaperRecipe(lambda: module), {}, rows, Training()).state


def _training_rows(data: Data) -> int:
    return PAPER_TRAINING.batch_size * data.size(150, 6)


@cache
def _trained(data: Data) -> tuple[Any, Arrays]:
    network = _network()
    return network, _train(data, network)


@cache
def training_rates(data: Data) -> list[float]:
    """Events a second: rayrec's, then each peer's."""
    modules = [_network(peer) for peer in (None, *PEERS.values())]
    return [_training_rows(data) / s for s in cpu_seconds(*(partial(_train, data, module) for module in modules))]


def _signals(data: Data) -> Array:
    return _examples(_events(PEER_ROWS * data.size(16, 1)))["signals"]


def _predictor(data: Data) -> Callable[[Array], Array]:
    from rayrec.networks.kan.inference import predictor

    return predictor(_trained(data)[1])


def inference_rate(data: Data) -> float:
    return len(_signals(data)) / cpu_seconds(partial(_predictor(data), _signals(data)))[0]


def _on_torch(network: Any, x: Array) -> Array:
    import torch

    with torch.no_grad():
        return torch.cat([network(part) for part in torch.from_numpy(x).split(PEER_ROWS)]).numpy()


def _compiled_anew(loop: Any, **replaced: Any) -> Any:
    """A compiled loop, with some of the functions that it calls replaced."""
    import numba

    function = FunctionType(loop.py_func.__code__, loop.py_func.__globals__ | replaced)
    return numba.jit(**loop.targetoptions)(function)


def _own_exp_and_log(data: Data) -> Iterator[Row]:
    """What `vector_math` gains over the functions that numba would call."""
    from rayrec.networks import vector_math
    from rayrec.networks.kan import kernels

    x, predict = _signals(data), _predictor(data)
    plain_layer = _compiled_anew(kernels.add_layer, _basis=_compiled_anew(kernels._basis, exp=math.exp))

    def predict_plainly() -> None:
        with patch.object(kernels, "add_layer", plain_layer):
            predict(x)

    ours, theirs = (len(x) / seconds for seconds in cpu_seconds(partial(predict, x), predict_plainly))
    yield compare("Inference", ours, "events/s", "with `math.exp`", theirs)
    values = np.linspace(0.1, 10, 2**20, dtype=np.float32)
    for own, plain in (vector_math.exp, math.exp), (vector_math.log, math.log):
        loops = [partial(_loop_of(function), values, np.empty_like(values)) for function in (own, plain)]
        ours, theirs = (len(values) / seconds for seconds in cpu_seconds(*loops))
        name = plain.__name__
        yield compare(f"`vector_math.{name}` in a compiled loop", ours, "values/s", f"`math.{name}`", theirs)


def _loop_of(function: Any) -> Any:
    import numba

    @numba.njit(error_model="numpy", fastmath={"contract"})
    def loop(values: Array, results: Array) -> None:
        for i in range(len(values)):
            results[i] = function(values[i])

    return loop


def kan(data: Data) -> Iterator[Row]:
    """PSD-KAN's inference and training against inkan"""
    x, predict = _signals(data), _predictor(data)
    peers = [partial(_on_torch, _network(peer).eval(), x) for peer in PEERS.values()]
    inference = [len(x) / seconds for seconds in cpu_seconds(partial(predict, x), *peers)]
    rates = ("Inference", inference, 2.5), ("Training, batch 64", training_rates(data), 1.7)
    for work, (ours, *theirs), target in rates:
        for peer, rate in zip(PEERS, theirs, strict=True):
            yield compare(work, ours, "events/s", peer, rate, target)
    difference = abs(predict(x) - _on_torch(_trained(data)[0], x)).max()
    yield compare("Largest difference of inference from the training path", float(difference), "", at_most=1e-4)
    yield from _own_exp_and_log(data)
