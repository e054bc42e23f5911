"""How often a drift goes unseen or uncorrected, on bars of several kinds. It measures no time."""

from collections.abc import Iterator

import numpy as np

from benchmarks.data import Data
from benchmarks.table import Row
from rayrec.core.method import Model
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from tests.psd.bench import Bench, reconstruct

TWO = {
    "channels": {"a": 0, "b": 1000},
    "attenuation_length": 500,
    "photoelectrons": 1500,
    "gains": 1,
    "direct_light": 0,
}
FOUR = {"channels": {"a": -200, "b": -130, "c": 130, "d": 200}, "attenuation_length": 600, "photoelectrons": 150}
BARS = {"6 sensors": {}, "4 sensors": FOUR | {"gains": 6}, "2, with times": TWO | {"time_resolution": 0.3}, "2": TWO}
WRONG = 0.01


def _run(bench: Bench, model: Model, run: int, is_spot: bool, most_drift: float) -> tuple[float, float, float]:
    """The RMS, the share that is `ok`, and the share that is `ok` and wrong."""
    random, names = np.random.default_rng(run), bench.beam.bar.names
    centre, half = (random.uniform(*bench.beam.scan[[0, -1]]), bench.beam.bar.span / 100) if is_spot else (None, 0)
    changes = {"gain_steps": dict(zip(names, random.uniform(1 - most_drift, 1 + most_drift, len(names)), strict=True))}
    changes |= {"faults_from": 0} | ({"scan": (centre - half, centre + half)} if centre else {})
    daq, _, truth = BeamTest(bench.simulation.model_copy(update=changes), 1000 + run).run(5000, None)
    found, x = reconstruct(model, daq), truth["x"].to_numpy()
    is_single = (truth["kind"].to_numpy() == "good") & (abs(truth["y"].to_numpy()) < 15)
    errors, ok = (found.x - x)[is_single], found.ok[is_single]
    return np.sqrt(np.nanmean(errors**2)), ok.mean(), np.mean(ok & (abs(errors) > 4 * found.sigma[is_single]))


def drift(data: Data) -> Iterator[Row]:
    """Runs in which every gain is off by a random share"""
    runs = data.size(50, 2)
    for name, keys in BARS.items():
        model = (bench := Bench(**keys)).train(methods=["likelihood"]).model
        for is_spot in False, True:
            steady, drifted = (
                np.array([_run(bench, model, k, is_spot, most) for k in range(runs)]) for most in (0, 0.2)
            )
            yield {
                "Bar": name,
                "Beam": "narrow" if is_spot else "even",
                "Median RMS, steady (mm)": f"{np.median(steady[:, 0]):.1f}",
                "Drifted (mm)": f"{np.median(drifted[:, 0]):.1f}",
                "`ok`": f"{drifted[:, 1].mean():.1%}",
                "`ok` and wrong": f"{drifted[:, 2].mean():.2%}",
                f"Runs with over {WRONG:.0%} so": f"{np.count_nonzero(drifted[:, 2] > WRONG)} of {runs}",
            }
