"""The default method: a small network, trained on real events that the light model has spread evenly along the bar.

Each training event keeps its own fluctuations and moves to a nearby position. The network then sees no beam spots,
so it cannot learn them, and it sees a margin past each end of the scan, so it does not pile events up there.
"""

from functools import partial
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.method import Network, TrainingDefaults
from rayrec.core.split import Sample, identity_key
from rayrec.core.statistics import ONE_SIGMA, half_width
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.light import MOST_EVENTS, LightModel
from rayrec.detectors.psd.calibration.spectrum import Spectrum
from rayrec.detectors.psd.methods.base import BarMethod, chi2_limit
from rayrec.detectors.psd.methods.locator import Locator, NetworkLocator
from rayrec.detectors.psd.methods.posterior import Posterior
from rayrec.detectors.psd.selection.rows import signals_of
from rayrec.detectors.psd.statistics import between, rare_chi2
from rayrec.networks.dense import dense, fold_scaling, layers_of

if TYPE_CHECKING:
    from torch import Tensor

    from rayrec.networks.onnx_graph import Graph

WIDTH, DEPTH = 16, 3
PLAIN_BAR = 30
"""The spread of the positions, in resolutions, up to which that width is enough."""
FEWEST_EXAMPLES = 60_000
"""A smaller training set is copied, each copy to other positions."""
STEPS = (3000, 10_000)
"""The least and most steps of training. A fit that leaves scan points out takes half as many."""
BATCH = 512
LEARNING_RATE = 0.01
NEIGHBOURS = 1000
"""Each position draws on the fluctuations of at least this many events."""
GAIN_DRIFT = 0.15
"""Brightness is blurred by up to this much, so that positions do not hang on the overall gain."""
RELIT_SHARE = 0.08
RELIT = (0.35, 5.0)
"""A share of the examples has its light multiplied by a factor in this range: grazing hits, and helium."""
MOST_NARROWED = 0.7
"""More light shrinks an example's fluctuations to no less than this share."""
OUTLIER_FACTOR = 1.5
SIGMA_LOSS_WEIGHT = 0.3
SPREAD_EVENTS = 20_000
"""Evenly spread events for the input's scaling, and for that of σ."""
QUANTILES = 2000


def _uniform(key: Array, draw: int) -> Array:
    """A random number per event, which depends on nothing but the event."""
    return np.asarray((identity_key(key, draw) >> np.uint64(11)) * 2.0**-53)


def spread_evenly(state: Arrays, rows: pa.Table, copies: int, relight: bool) -> tuple[Array, Array, Array]:
    """Moves events to evenly spread positions. Gives their features, new x in mm, and which are no outliers."""
    light = LightModel.from_state(state)
    (first, last), x = light.scanned, column(rows, "x")
    features = light.features(signals_of(rows))
    pulls, excess = light.deviations(features, x)
    chi2, _ = light.misfit(features, x)
    ordinary = (chi2 < OUTLIER_FACTOR * rare_chi2(len(pulls))) & Spectrum.from_state(state).is_usual(excess)
    source = np.tile(np.flatnonzero(between(x, light.scanned)), copies)
    key = identity_key(column(rows, "key")[source], np.repeat(np.arange(copies), len(source) // copies))
    # An event's rank in x is uniform already. Ties are broken at random, and a small sample is mixed further.
    below, through = (np.searchsorted(state["quantiles"], x[source], side) for side in ("left", "right"))
    rank = (below + _uniform(key, 0) * (through - below + 1)) / (QUANTILES + 1)
    rank = 1 - abs(1 - abs(rank + (2 * _uniform(key, 1) - 1) * min(NEIGHBOURS / state["events"][0], 1)))
    moved = first + rank * (last - first)
    # The margins are filled with mirror images of the positions next to them.
    images = np.r_[moved, 2 * first - moved, 2 * last - moved]
    kept = np.flatnonzero(between(images, light.lit))
    moved, source, key = images[kept], np.tile(source, 3)[kept], np.tile(key, 3)[kept]
    pulls, excess = pulls[:, source], excess[source]
    if relight:
        change = np.interp(_uniform(key, 2), [0, 1], np.log(RELIT)) * (_uniform(key, 3) < RELIT_SHARE)
        pulls = pulls * np.maximum(np.exp(-light.narrowing * change), MOST_NARROWED)
        excess = excess + change + GAIN_DRIFT * (_uniform(key, 4) - _uniform(key, 5))
    return light.compose(pulls, excess, moved), moved, ordinary[source]


def _loss(module: Any, batch: "dict[str, Tensor]") -> "Tensor":
    """Squared error for the position, and the pinball loss that makes σ the 68% quantile of the error's size."""
    position, log_sigma = module(batch["features"]).unbind(1)
    error = position - batch["x"]
    miss = (error.detach().abs() + 1e-6).log() - log_sigma
    loss: Tensor = (error.square() * batch["weight"] + SIGMA_LOSS_WEIGHT * (ONE_SIGMA * miss + (-miss).relu())).mean()
    return loss


def _gradients(parameters: list[Array], batch: Arrays) -> tuple[float, list[Array]]:
    """`_loss` and its gradients, by hand."""
    from rayrec.networks.kan.cpu import mlp

    outputs, back = mlp(batch["features"], *parameters)
    error, slopes = outputs[:, 0] - batch["x"], np.empty_like(outputs)
    miss = np.log(abs(error) + 1e-6) - outputs[:, 1]
    slopes[:, 0] = error * batch["weight"] * (2 / len(error))
    slopes[:, 1] = ((miss < 0) - np.float32(ONE_SIGMA)) * (SIGMA_LOSS_WEIGHT / len(error))
    return float(error @ slopes[:, 0] / 2 - miss @ slopes[:, 1]), back(slopes)[1:]


class LightNet(BarMethod):
    is_network = trains_in_seconds = True

    def __init__(self, bar: Bar, calibration: Json, left_out: Array | None, widths: tuple[int, ...] | None) -> None:
        super().__init__(bar, calibration, left_out)
        self.widths = widths

    def prepare(self, sample: Sample) -> Arrays:
        state, sample = super().prepare(sample), self.own_sample(sample)
        rows, light = sample.train, LightModel.from_state(state)
        x = column(rows, "x")[between(column(rows, "x"), light.scanned)]
        state |= {
            "quantiles": np.quantile(x, (np.arange(QUANTILES) + 0.5) / QUANTILES, method="nearest"),
            "events": np.array([sample.train_rows]),
        }
        few = rows.slice(0, SPREAD_EVENTS)
        features, x, ordinary = spread_evenly(state, few, ceil(SPREAD_EVENTS / len(few)), relight=True)
        features, x = features.compress(ordinary, axis=1), x[ordinary]
        # Whitening shows the network the small differences between channels as clearly as the large ones.
        centre, spread = features.mean(axis=1, dtype=np.float64), features.std(axis=1, dtype=np.float64) + 1e-9
        variances, axes = np.linalg.eigh(np.cov(features) / np.outer(spread, spread))
        whiten = (axes / np.sqrt(variances + 0.05)) @ axes.T / spread
        errors = Posterior(self.bar, state)(Hits(light.signals(features)), weigh_deposit=False).peak_x - x
        return state | {
            "input.weight": whiten,
            "input.bias": -whiten @ centre,
            "brightness": np.quantile(features[-1], [0.001, 0.999]).astype(np.float32),
            "output": np.array([x.mean(), x.std(), half_width(errors) + 1e-3 * x.std()]),
        }

    def network(self, state: Arrays) -> Network:
        from rayrec.networks.mlp import MLP

        events, inputs = int(state["events"][0]), len(state["input.bias"])
        copies = ceil(FEWEST_EXAMPLES / events)
        # A bar that is many resolutions long, or has many channels, has more shape to learn.
        _, spread, resolution = state["output"]
        size = np.clip(max(spread / resolution / PLAIN_BAR, inputs / 10), 1, 4)
        steps = int(np.clip(events // 12 * size, STEPS[0] * size, STEPS[1])) // (1 if self.left_out is None else 2)
        epochs = max(round(steps * BATCH / (events * copies)), 3)
        batch = int(np.clip(epochs * events * copies / steps, BATCH, 8 * BATCH))
        module = MLP([inputs, *(self.widths or [round(WIDTH * size)] * DEPTH), 2])
        training = TrainingDefaults(epochs, batch, LEARNING_RATE, anneal=True)
        return Network(module, training, partial(self._examples, state, copies), _loss, _gradients)

    def _examples(self, state: Arrays, copies: int, rows: pa.Table) -> Arrays:
        features, x, ordinary = spread_evenly(state, self.usable(rows), copies, relight=True)
        features, x = features[:, ordinary], x[ordinary]
        features[-1] = features[-1].clip(*state["brightness"])
        centre, spread, resolution = state["output"]
        return {
            "features": (features.T @ state["input.weight"].T + state["input.bias"]).astype(np.float32),
            "x": ((x - centre) / spread).astype(np.float32),
            "weight": np.full(len(x), (spread / resolution) ** 2, np.float32),
        }

    def finish(self, state: Arrays, sample: Sample) -> Arrays:
        state = super().finish(state, sample) | {"sigma_scale": np.ones(1)}
        light = LightModel.from_state(state)
        features = light.features(signals_of(self.usable(sample.train).slice(0, MOST_EVENTS)))
        state |= chi2_limit(state, *light.misfit(features, _Predictor(state, None)(features)[0]))
        # σ is scaled to hold 68% of the events that an evenly lit run would give as `ok`.
        rows = self.calibration_rows(sample).slice(0, MOST_EVENTS)
        features, true_x, _ = spread_evenly(state, rows, ceil(SPREAD_EVENTS / len(rows)), relight=False)
        answer = self.locator(state)(Hits(light.signals(features)))
        counted = (answer.status == Status.ok) & between(true_x, light.scanned)
        scale = half_width(((answer.x - true_x) / answer.sigma)[counted]) if counted.any() else 1.0
        return state | {"sigma_scale": np.array([scale])}

    def locator(self, state: Arrays, device: str | None = None) -> Locator:
        return NetworkLocator(self.bar, self.calibration, state, _Predictor(state, device))

    def add_to_graph(self, graph: "Graph", signals: str, state: Arrays) -> tuple[str, str]:
        """What `light_features` and `_Predictor` do, in ONNX."""
        from rayrec.detectors.psd.kernels import LEAST_LIGHT
        from rayrec.networks.onnx_graph import add_dense

        predictor = _Predictor(state, None)
        light = graph("Max", graph("Mul", signals, state["light.scale"].ravel()), LEAST_LIGHT)
        total = graph("ReduceSum", light, [1])
        brightness = graph("Clip", graph("Log", total), *predictor.brightness)
        features = graph("Concat", graph("Sqrt", graph("Div", light, total)), brightness, axis=1)
        outputs = add_dense(graph, features, predictor.layers)
        x, log_sigma = (graph("Clip", graph.between(outputs, k, k + 1), *predictor.limits[2 * k :][:2]) for k in (0, 1))
        return x, graph("Exp", log_sigma)


class _Predictor:
    """The network with its scaling folded in: from features to positions and errors in mm."""

    def __init__(self, state: Arrays, device: str | None) -> None:
        centre, spread, _ = state["output"]
        to_mm = np.diag([spread, 1]), np.array([centre, np.log(spread * state["sigma_scale"][0])])
        whitening = state["input.weight"], state["input.bias"]
        self.layers = fold_scaling(layers_of(state), whitening, to_mm)
        self.network = dense(self.layers, device)
        self.brightness = state["brightness"]
        self.limits = np.r_[state["light.grid"][[0, -1]], np.log(np.array([1e-4, 4]) * spread)].astype(np.float32)

    def __call__(self, features: Array) -> tuple[Array, Array]:
        from rayrec.detectors.psd.kernels import bound_outputs

        brightness = features[-1].copy()
        features[-1].clip(*self.brightness, out=features[-1])
        x, sigma = self.network(features)
        features[-1] = brightness
        bound_outputs(x, sigma, self.limits)
        return x, sigma
