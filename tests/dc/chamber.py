"""Builds the drift chambers' inputs and models in memory."""

import numpy as np
import pyarrow as pa

from rayrec.core.contract import Conditions
from rayrec.core.method import Model
from rayrec.core.split import Sample
from rayrec.detectors.dc import DETECTOR, selection, simulator
from rayrec.detectors.dc.geometry import CLUSTER_COLUMNS, WIRE_COLUMNS
from rayrec.detectors.dc.inputs import kinds
from rayrec.detectors.dc.settings import ChamberReconstruction, ChamberSimulation, ChamberTraining
from tests.fitting import fit


def simulation(**keys):
    return ChamberSimulation(task="simulate", detector="dc", output="unused", **keys)


def training(**keys):
    return ChamberTraining(task="train", detector="dc", inputs={"tracks": "unused"}, model="unused", **keys)


def tracks(count, seed=0, **keys):
    return simulator.complete_tracks(simulation(**keys), count, np.random.default_rng(seed))


def run_tables(**keys):
    """The incomplete tracks, clusters and hits of one run."""
    return simulator.tables(simulation(**keys), 2)


def sample_of(wires):
    return Sample.of(selection.select(simulator.track_table(wires), "tracks").table)


def model_of(wires, **keys):
    settings, sample = training(**keys), sample_of(wires)
    fits = {name: fit(method, sample) for name, method in DETECTOR.fits(settings, {}, sample).items()}
    return Model("dc", {}, {}, fits, DETECTOR.method_names(settings))


def as_read(table, kind):
    schema = pa.schema({"event": pa.int64()} | dict(kind.required))
    for name in kind.optional.keys() & table.column_names:
        schema = schema.append(pa.field(name, kind.optional[name]))
    return table.select(schema.names).cast(schema).combine_chunks()


def reconstruct(model, table, kind="tracks", method="surface", **finding):
    settings = ChamberReconstruction(
        task="reconstruct", detector="dc", inputs={kind: "unused"}, model="unused", output="unused", finding=finding
    )
    return DETECTOR.reconstructor(settings, Conditions(), model, method)(1, as_read(table, kinds.RECONSTRUCTION[kind]))


def cluster_table(rows):
    """From (event, sector, superlayer, cluster, wire), and perhaps true_track."""
    names = ("event", "sector", "superlayer", "cluster", "wire", "true_track")
    return pa.table(dict(zip(names, map(list, zip(*rows, strict=True)), strict=False)))


def track_rows(wires, event=1, sector=1, first_id=1):
    return [(event, sector, k + 1, first_id + k, float(wire)) for k, wire in enumerate(wires) if wire]


def wires_in(table):
    return np.column_stack([table[name].to_numpy() for name in WIRE_COLUMNS])


def found_in(table):
    """Each track as its event and the set of its clusters."""
    rows = table.select(["event", *CLUSTER_COLUMNS]).to_pylist()
    return {(row.pop("event"), frozenset(row.values()) - {None}) for row in rows}


def true_in(table):
    labelled = table.filter(table["true_track"].to_numpy() > 0)
    rows = labelled.group_by(["event", "true_track"]).aggregate([("cluster", "list")]).to_pylist()
    return {(row["event"], frozenset(row["cluster_list"])) for row in rows}
