"""Takes tables in memory through the detector, as a job would take files."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rayrec.core.contract import Conditions, Tally, TrainingRecord
from rayrec.core.method import Model
from rayrec.core.split import Sample
from rayrec.detectors.psd import DETECTOR
from rayrec.detectors.psd.reconstruction import PlaneReconstructor
from rayrec.detectors.psd.settings import BarTrain
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from rayrec.detectors.psd.simulator.settings import BarSimulate
from rayrec.io.readers import table_batches
from tests.fitting import fit


def run_of(settings, run, **tables):
    """A run's number and its tables by kind, as read. A list of tables stands for several files."""
    kinds = DETECTOR.training_inputs(settings)
    files = {kind: own if isinstance(own, list) else [own] for kind, own in tables.items() if kind in kinds}
    read = {k: [b.table for table in own for b in table_batches(table, kinds[k], {})] for k, own in files.items()}
    return run, {kind: pa.concat_tables(own) for kind, own in read.items() if own}


def select(settings, conditions, runs):
    calibration = DETECTOR.calibrate(settings, conditions, [DETECTOR.survey(settings, conditions, *r) for r in runs])
    return calibration, [DETECTOR.select(settings, conditions, calibration, *run) for run in runs]


def train(settings, conditions, units, **training):
    calibration, selected = select(settings, conditions, units)
    sample = Sample.of(pa.concat_tables(part.table for part in selected if part.table is not None))
    by_run = {run: part for (run, _), part in zip(units, selected, strict=True)}
    tallies = {run: part.tally for run, part in by_run.items()}
    review = DETECTOR.review(settings, conditions, calibration, sample, tallies)
    calibration = review.calibration
    fits = {name: fit(m, sample, **training) for name, m in DETECTOR.fits(settings, calibration, sample).items()}
    model = Model("psd", DETECTOR.layout(settings), calibration, fits, DETECTOR.method_names(settings))
    model = replace(model, metrics=DETECTOR.evaluate(settings, model, sample))
    refused = {run: part.refusal for run, part in by_run.items() if part.refusal}
    return TrainingRecord(model, sample, tallies, refused | review.refused)


@dataclass
class Answers:
    x: np.ndarray
    sigma: np.ndarray
    light: np.ndarray
    status: np.ndarray
    left_out: np.ndarray
    tally: Tally
    warnings: list

    @property
    def ok(self):
        return self.status == "ok"

    def rms(self, true_x):
        return np.sqrt(np.nanmean((self.x - true_x) ** 2))

    def within_sigma(self, true_x):
        return np.mean((abs(self.x - true_x) < self.sigma)[self.ok])

    def confidently_wrong(self, true_x):
        return np.mean(self.ok & (abs(self.x - true_x) > 4 * self.sigma))


def as_read(model, daq):
    return pa.concat_tables(
        b.table for b in table_batches(daq, DETECTOR.reconstruction_inputs(model.layout)["daq"], {})
    )


def reconstruct(model, daq, method=None, conditions=None, run=0):
    reconstructor = PlaneReconstructor(model, method or model.methods[0], conditions or Conditions())
    output, tally = reconstructor(run, as_read(model, daq))
    numbers = (output[name].to_numpy() for name in ("x", "x_sigma", "light"))
    names = (np.array([name or "" for name in output[column].to_pylist()]) for column in ("status", "left_out"))
    warnings = [*tally.notes, *(fault.reason for fault in DETECTOR.faults(model, tally, []))]
    return Answers(*numbers, *names, tally, warnings)


def readings(bar, daq):
    return np.stack([daq[name].to_numpy() for name in bar.names])


def with_column(table, name, values):
    values = np.broadcast_to(values, len(table)) if np.isscalar(values) else values
    return table.set_column(table.column_names.index(name), name, pa.array(values))


class Bench:
    """A simulated bar, and the jobs that train on it."""

    def __init__(self, **simulation):
        self.simulation = BarSimulate(task="simulate", detector="psd", output="/unused", **simulation)
        self.beam = BeamTest(self.simulation, 0)
        self.runs = {
            run: BeamTest(self.simulation, run).run(self.simulation.events, x) for run, x in enumerate(self.beam.scan)
        }

    def settings(self, truth="tracker", bar=(), **keys):
        return BarTrain(
            task="train",
            detector="psd",
            inputs={"daq": "/unused"} | ({"tracker": "/unused"} if truth == "tracker" else {}),
            bar={"channels": self.simulation.channels, "tracker_distance": 400, "half_width": 15}
            | {"times": self.beam.bar.times or None, "low_gain": self.beam.bar.low_gain or None}
            | dict(bar),
            model="/unused",
            **({"run_table": "/unused"} if truth == "run_table" else {}) | {"held_out": "none"} | keys,
        )

    def conditions(self, truth="tracker"):
        noise = [self.simulation.noise] * len(self.simulation.channels)
        places = {run: {"listed": True, "x": x} for run, x in enumerate(self.beam.scan) if truth == "run_table"}
        return Conditions({"pedestals": {"level": self.beam.pedestals[:, 0].tolist(), "noise": noise}}, places)

    def units(self, settings):
        return [
            run_of(settings, run, daq=daq.append_column("x", true["x"]).append_column("y", true["y"]), tracker=tracker)
            for run, (daq, tracker, true) in self.runs.items()
        ]

    def train(self, truth="tracker", training=(), **keys):
        settings = self.settings(truth, **keys)
        return train(settings, self.conditions(truth), self.units(settings), **dict(training))

    def flood(self, events=20_000, kind="good", **changes):
        """Readings and true positions of evenly spread events of one kind, in the flat part of the bar."""
        daq, _, true = BeamTest(self.simulation.model_copy(update=changes), 10_000).run(events, None)
        keep = (true["kind"].to_numpy() == kind) & (abs(true["y"].to_numpy()) < 15)
        return daq.filter(keep), true["x"].to_numpy()[keep]
