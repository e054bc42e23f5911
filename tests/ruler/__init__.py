"""A third detector, in one folder: length = gain × reading. Special readings make its worker stall or die."""

import os
import signal
import time
from pathlib import Path
from typing import ClassVar

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import column, described
from rayrec.core.contract import SOURCE_ROW, Conditions, Detector, Scorecard, Selected, Tally
from rayrec.core.cuts import Cuts
from rayrec.core.inputs import InputKind
from rayrec.core.method import Method, Network, TrainingDefaults
from rayrec.core.page import Section, Table
from rayrec.core.settings import (
    EvaluateSettings,
    Input,
    Inputs,
    Location,
    ReconstructSettings,
    SimulateSettings,
    TrainSettings,
)
from rayrec.core.settings.inputs import SideTable
from rayrec.core.split import identity_key
from rayrec.core.verdicts.measures import Measure
from rayrec.io.side_tables import read_side_table

CRASH, STALL = 666.0, 777.0
READINGS = InputKind({"reading": pa.float32()})
OUTPUT = pa.schema(
    [
        described("event", pa.int64(), "Event number"),
        described("length", pa.float32(), "Length", "mm"),
        described("status", pa.dictionary(pa.int8(), pa.string()), "ok"),
    ]
)


def stall():
    """Waits for as long as the folder RULER_GATE holds `closed`, and leaves this process's id there."""
    gate = Path(os.environ.get("RULER_GATE", "/nonexistent"))
    if (gate / "closed").exists():
        (gate / f"{os.getpid()}.pid").touch()
    while (gate / "closed").exists():
        time.sleep(0.02)


class RulerInputs(Inputs):
    readings: Input


class RulerTraining(TrainSettings):
    inputs: RulerInputs
    stall_after_seconds: float | None = None


class RulerReconstruction(ReconstructSettings):
    inputs: RulerInputs
    offset: float = 0.0
    offsets: Location | None = None


class RulerEvaluation(EvaluateSettings):
    inputs: RulerInputs


class Ratio(Method):
    def prepare(self, sample):
        return {"gain": np.array(column(sample.train, "length").sum() / column(sample.train, "reading").sum())}


class Line(Method):
    is_network: ClassVar[bool] = True

    def __init__(self, stall_after_seconds=None):
        self.stall_after_seconds = stall_after_seconds

    def prepare(self, sample):
        return {}

    def network(self, state):
        import torch

        started = None

        def loss(module, batch):
            nonlocal started
            if self.stall_after_seconds is not None and Path(os.environ["RULER_GATE"], "closed").exists():
                started = started or time.process_time()
                busy_until = time.process_time() + 0.2
                while time.process_time() < busy_until:
                    pass
                if time.process_time() - started > self.stall_after_seconds:
                    stall()
            return ((module(batch["reading"][:, None])[:, 0] - batch["length"]) ** 2).mean()

        def examples(table):
            return {name: column(table, name) for name in ("reading", "length")}

        return Network(torch.nn.Linear(1, 1, bias=False), TrainingDefaults(20, 64, 0.1, anneal=True), examples, loss)

    def finish(self, state, sample):
        return {"gain": state["network.weight"].reshape(())}


class Ruler(Detector):
    title = "Ruler"
    algorithm = 1
    whole_runs = False
    simulate_settings = SimulateSettings
    train_settings = RulerTraining
    reconstruct_settings = RulerReconstruction
    evaluate_settings = RulerEvaluation

    def simulated_files(self, settings):
        return [[f"run_{run}.parquet"] for run in (1, 2)]

    def simulate(self, settings, group):
        reading = np.random.default_rng([settings.seed, group]).random(500)
        return [pa.table({"event": np.arange(500), "reading": reading, "length": 3 * reading})]

    def training_inputs(self, settings):
        return {"readings": InputKind({"reading": pa.float32(), "length": pa.float32()})}

    def reconstruction_inputs(self, layout):
        return {"readings": READINGS}

    def conditions(self, settings, layout):
        if not getattr(settings, "offsets", None):
            return Conditions()
        rows = read_side_table(
            SideTable(path=settings.offsets), {"run": pa.int64(), "offset": pa.float64()}
        ).to_pylist()
        return Conditions(per_run={row["run"]: row for row in rows})

    def select(self, settings, conditions, calibration, run, tables):
        table = tables["readings"]
        cuts = Cuts(len(table))
        cuts.require("positive", column(table, "reading") >= 0)
        table = table.append_column("key", pa.array(identity_key(run, column(table, "event"))))
        return Selected(table.filter(cuts.passed), Tally(cuts.flow))

    def method_names(self, settings):
        return settings.methods or ["ratio"]

    def fits(self, settings, calibration, sample):
        known = {"ratio": Ratio(), "line": Line(settings.stall_after_seconds)}
        return {name: known[name] for name in self.method_names(settings)}

    def evaluate(self, settings, model, sample):
        return {name: {"gain": float(model.fits[name].state["gain"])} for name in model.methods}

    def report(self, settings, record):
        rows = [{"method": name} | figures for name, figures in record.model.metrics.items()]
        return [Section("Gains", [Table("gains", "The fitted gains.", rows)])]

    def reconstructor(self, settings, conditions, model, method):
        def reconstruct(run, table):
            reading = column(table, "reading")
            if CRASH in reading:
                os.kill(os.getpid(), signal.SIGKILL)
            if STALL in reading:
                stall()
            cuts = Cuts(len(table))
            cuts.require("positive", reading >= 0)
            offset = settings.offset + conditions.per_run.get(run, {}).get("offset", 0)
            length = (reading * model.fits[method].state["gain"] + offset).astype(np.float32)
            status = pa.DictionaryArray.from_arrays(np.zeros(len(table), np.int8), ["ok"])
            rows = pa.table([table["event"], length, status], schema=OUTPUT)
            rows = rows.append_column(SOURCE_ROW, [np.arange(len(table))]).filter(cuts.passed)
            return rows, Tally(
                cuts.flow, {"readings": np.array([len(table), np.rint(100 * abs(reading)).sum(dtype=float)])}
            )

        return reconstruct

    def measures(self, model, tally):
        count, total = tally.counts["readings"] + [1e-9, 0]
        return [
            Measure("mean reading", np.array([total / count / 100]), np.array([count**-0.5]), near_neighbours=(0.5, 2))
        ]

    def evaluation_inputs(self, settings, layout):
        return self.training_inputs(settings)

    def scorer(self, settings, contenders):
        def score(run, tables):
            selected = self.select(settings, None, None, run, tables)
            reading, length, key = (column(selected.table, name) for name in ("reading", "length", "key"))
            errors = {name: reading * c.model.fits[c.method].state["gain"] - length for name, c in contenders.items()}
            return Selected(pa.table({"key": key} | errors), selected.tally)

        return score

    def scorecard(self, settings, record):
        figures = {name: {"bias": column(record.rows, name).mean()} for name in record.contenders}
        table = Table("bias", "Mean errors.", [{"model": name} | own for name, own in figures.items()])
        return Scorecard({"models": figures}, [f"{len(record.rows)} rows"], [Section("Bias", [table])])


DETECTOR = Ruler()
