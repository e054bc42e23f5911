"""The three ways to infer a missing wire."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.method import Method, Network, TrainingDefaults
from rayrec.core.split import Sample, identity_key
from rayrec.detectors.dc.geometry import BEND_EDGES, SUPERLAYERS, bend
from rayrec.detectors.dc.learning import selection
from rayrec.detectors.dc.learning.unlabelled import MOST_CLUSTERS_SEARCHED
from rayrec.detectors.dc.methods import held_out
from rayrec.detectors.dc.methods.completion import Completer
from rayrec.detectors.dc.methods.held_out import Predictor, hidden_of, six_copies, wires_of
from rayrec.detectors.dc.methods.linear import inliers, linear_guess, principal_axes
from rayrec.detectors.dc.settings import PAPER_WIDTHS, Corruption
from rayrec.networks.dense import dense, layers_of

if TYPE_CHECKING:
    from torch import Tensor


MOST_TRACKS_DRAWN = 5000


@dataclass(frozen=True)
class _OnTracks(Method):
    found: pa.Table | None = None
    """The tracks that training has found in events without labels."""


class Surface(_OnTracks):
    """The default. It also judges rows and finds tracks for the other methods, so every model has it."""

    def prepare(self, sample: Sample) -> Arrays:
        from rayrec.detectors.dc.learning.events import learn_from_events
        from rayrec.detectors.dc.methods.surface import fit_surface

        tracks = selection.tracks_of(sample, self.found)
        state = held_out.cross_validate(tracks, fit_surface, _surface_predictor)
        wires = wires_of(tracks.train, tracks.validation, tracks.test)
        state |= {"bend": _bend_counts(wires), "tracks.drawn": wires[:MOST_TRACKS_DRAWN].astype(np.float32)}
        found = len(selection.complete_tracks(self.found, None)) if self.found else 0
        state["tracks.counts"] = np.array([len(wires), found, len(tracks.test)])
        if "role" in sample.train.column_names:
            own = pa.concat_tables([selection.with_role(sample, selection.LABELLED), *filter(None, [self.found])])
            state |= learn_from_events(state, own, selection.sectors_of(sample).first_events(MOST_CLUSTERS_SEARCHED))
        return state


def _bend_counts(tracks: Array) -> Array:
    """The histogram of bends that runs are held against, rounded as theirs is. The outer bins hold all beyond."""
    regions = tracks.reshape(-1, 3, 2).mean(axis=2, dtype=np.float32).astype(float)
    return np.histogram(bend(regions[:, 0], regions[:, 2]).clip(*BEND_EDGES[[0, -1]]), BEND_EDGES)[0]


def _surface_predictor(state: Arrays) -> Predictor:
    completer = Completer(state | {"sigma_scale": np.ones(SUPERLAYERS)})

    def predict(tracks: Array) -> tuple[Array, Array]:
        completed = completer(six_copies(tracks))
        return hidden_of(completed.wires), completed.sigma.reshape(tracks.shape)

    return predict


def _dense_predictor(state: Arrays) -> Predictor:
    network = dense(layers_of(state, "dense."))
    return lambda tracks: (hidden_of(network(six_copies(tracks))), np.ones(tracks.shape))


def _dense_state(layers: list[tuple[Array, Array]]) -> Arrays:
    return {
        f"dense.{k}.{name}": np.ascontiguousarray(values, dtype=np.float32)
        for k, layer in enumerate(layers)
        for name, values in zip(("weight", "bias"), layer, strict=True)
    }


class Linear(_OnTracks):
    """The baseline: least squares from the other five wires."""

    def prepare(self, sample: Sample) -> Arrays:
        def fit(wires: Array) -> Arrays:
            guess = linear_guess(inliers(wires))
            return _dense_state([(guess[:, :-1], guess[:, -1])])

        return held_out.cross_validate(selection.tracks_of(sample, self.found), fit, _dense_predictor)


def corrupt(table: pa.Table, corruption: Corruption) -> Arrays:
    """Gavalian's equation 7 (`all`) or 6 (`random`). The hidden wire follows from the track's key."""
    tracks = wires_of(table).astype(np.float32)
    if corruption == "all":
        return {"inputs": np.ascontiguousarray(six_copies(tracks).T), "targets": tracks.repeat(SUPERLAYERS, axis=0)}
    hidden = identity_key(column(table, "key"), 1) % np.uint64(SUPERLAYERS)
    return {"inputs": tracks * (np.arange(SUPERLAYERS) != hidden[:, None]), "targets": tracks}


GATE = 300.0
"""A weight that a wire of 1 or more needs to switch a unit off."""
KEPT_WIRE_WEIGHT = 0.02
EXAMPLES_SEEN = 120_000
MOST_FOR_START = 100_000


@dataclass(frozen=True)
class PaperAutoencoder(_OnTracks):
    """By default 6-12-6-12-6, on the six wires, with 0 for the missing one.

    Table 1 of G. Gavalian, "Auto-encoders for Track Reconstruction in Drift Chambers for CLAS12".
    """

    corruption: Corruption = "all"
    widths: tuple[int, int, int] = PAPER_WIDTHS
    is_network = True

    def prepare(self, sample: Sample) -> Arrays:
        """First weights at which the network is the linear fit, and the size of each layer's values."""
        sample = selection.tracks_of(sample, self.found)
        held_out.require_tracks(sample)
        rows = sample.train.slice(0, MOST_FOR_START)
        wires, inputs = inliers(wires_of(rows)), corrupt(rows, self.corruption)["inputs"].astype(float)
        guess, middle, (widths, axes) = linear_guess(wires), wires.mean(axis=0), principal_axes(wires)
        one, none, lift = np.eye(SUPERLAYERS), np.zeros(SUPERLAYERS), np.full(SUPERLAYERS, 20.0)
        whiten, is_held = axes / widths[:, None], np.arange(SUPERLAYERS) < self.widths[1]
        # Six units pass the wires on and six give the missing one. The bottleneck holds the whitened track, lifted
        # clear of the ReLU's bend. Six units then pass that on, and six are hinges in its three broad directions.
        # A narrower bottleneck holds only the broadest directions.
        hinges = np.zeros((SUPERLAYERS, SUPERLAYERS))
        hinges[:, :3] = np.array([[0, 1, 1], [0, 1, -1], [1, 1, 0], [1, -1, 0], [1, 0, 1], [0, 1.4, 0]]) / 1.4
        layers: list[tuple[Array, Array, Array | float]] = [
            (np.vstack([one, guess[:, :-1] - GATE * one]), np.append(none, guess[:, -1]), 0.01),
            (np.hstack([whiten, whiten]), lift - whiten @ middle, 0.05 / widths),
            (np.vstack([one, hinges]), np.append(none, -hinges @ lift), np.append(none + 0.002, none + 1)),
            (np.hstack([axes.T * widths, 0 * one]), middle - axes.T * widths @ (lift * is_held), 1.0),
        ]
        state = {"examples": np.array([sample.train_rows * (SUPERLAYERS if self.corruption == "all" else 1)])}
        for k, (weight, bias, step) in enumerate(layers):
            start = _resized(weight, bias, step, inputs, (*self.widths, SUPERLAYERS)[k])
            state |= {f"start.{k}.{name}": np.ascontiguousarray(values) for name, values in start.items()}
            inputs = np.maximum(inputs @ start["weight"].T + start["bias"], 0)
        return state

    def network(self, state: Arrays) -> Network:
        from rayrec.networks.autoencoder import Autoencoder

        names = ("weight", "bias", "centre", "spread", "step")
        module = Autoencoder([{name: state[f"start.{k}.{name}"] for name in names} for k in range(4)])
        examples = int(state["examples"][0])
        defaults = TrainingDefaults(
            epochs=int(np.clip(EXAMPLES_SEEN // examples, 4, 40)),
            batch_size=int(np.clip(examples // 500, 96, 4096)),
            learning_rate=0.02,
            anneal=True,
        )
        return Network(module, defaults, self._examples, _loss)

    def _examples(self, rows: pa.Table) -> Arrays:
        return corrupt(selection.complete_tracks(rows, self.found), self.corruption)

    def finish(self, state: Arrays, sample: Sample) -> Arrays:
        from rayrec.networks.training import load_weights

        module: Any = self.network(state).module
        load_weights(module, state)
        plain = _dense_state(module.plain())
        truth = wires_of(selection.complete_tracks(sample.test, self.found).slice(0, held_out.MOST_TRACKS))
        return plain | held_out.calibrate(truth, *_dense_predictor(plain)(truth))


def _resized(weight: Array, bias: Array, step: Array | float, inputs: Array, units: int) -> Arrays:
    """One of the paper's layers, for other widths. Further units start as random hinges, which no other unit hears."""
    centre, spread = inputs.mean(axis=0), np.maximum(inputs.std(axis=0), 0.1)
    weight = np.pad(weight, [(0, 0), (0, max(len(centre) - weight.shape[1], 0))])[:, : len(centre)]
    hinges = np.random.default_rng(0).normal(size=(units, len(centre))) / (spread * np.sqrt(len(centre)))
    return {
        "weight": np.vstack([weight, hinges])[:units],
        "bias": np.r_[bias, -hinges @ centre][:units],
        "step": np.r_[step * np.ones(len(bias)), np.ones(units)][:units],
        "centre": centre,
        "spread": spread,
    }


def _loss(module: Any, batch: "dict[str, Tensor]") -> "Tensor":
    """Huber's loss: the squared error in wires, nearly all of it from the hidden wire, and linear past 1 wire."""
    from torch.nn.functional import huber_loss

    errors = huber_loss(module(batch["inputs"]), batch["targets"], reduction="none")
    return (errors * ((batch["inputs"] == 0) + KEPT_WIRE_WEIGHT)).mean() * (2 * SUPERLAYERS)
