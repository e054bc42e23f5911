"""Builds the drift chambers' inputs and models in memory."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayrec.core.contract import SOURCE_ROW, Conditions
from rayrec.core.method import Model
from rayrec.core.split import Sample
from rayrec.detectors.dc import DETECTOR, simulator
from rayrec.detectors.dc.geometry import CLUSTER_COLUMNS, WIRE_COLUMNS
from rayrec.detectors.dc.inputs import kinds
from rayrec.detectors.dc.inputs.clusters import tidy
from rayrec.detectors.dc.learning import selection
from rayrec.detectors.dc.methods.held_out import HeldOut, hidden_of, six_copies
from rayrec.detectors.dc.settings import ChamberReconstruction, ChamberSimulation, ChamberTraining
from rayrec.workflow.model_folder import identified, save_model
from tests.fitting import fit


def simulation(**keys):
    return ChamberSimulation(task="simulate", detector="dc", output="unused", **keys)


def training(**keys):
    return ChamberTraining(task="train", detector="dc", model="unused", **{"inputs": {"tracks": "unused"}} | keys)


def tracks(count, seed=0, **keys):
    return simulator.complete_tracks(simulation(**keys), count, np.random.default_rng(seed))


def run_tables(**keys):
    """The incomplete tracks, clusters and hits of one run."""
    return simulator.tables(simulation(**keys), 2)


def sample_of(wires):
    return Sample.of(selection.select(simulator.track_table(wires), "tracks").table)


def model_of(wires=None, clusters=None, **keys):
    tables = {"tracks": None if wires is None else simulator.track_table(wires), "clusters": clusters}
    tables = {kind: as_read(table, kinds.TRAINING[kind]) for kind, table in tables.items() if table is not None}
    settings = training(**keys, inputs=dict.fromkeys(tables, "unused"))
    rows = [DETECTOR.select(settings, Conditions(), {}, 1, {kind: table}).table for kind, table in tables.items()]
    sample = Sample.of(pa.concat_tables(filter(None, rows)))
    fits = {name: fit(method, sample) for name, method in DETECTOR.fits(settings, {}, sample).items()}
    return Model("dc", {}, {}, fits, DETECTOR.method_names(settings))


def store(model, folder):
    save_model(str(folder), identified(replace(model, provenance={"data": None, "inputs": []})))


def tidied(clusters):
    return tidy(as_read(clusters, kinds.TRAINING["clusters"]), hits=False)


def as_read(table, kind):
    schema = pa.schema({"event": pa.int64()} | dict(kind.required))
    for name in sorted(kind.optional.keys() & table.column_names):
        schema = schema.append(pa.field(name, kind.optional[name]))
    return table.select(schema.names).cast(schema).combine_chunks()


def reconstruct(model, table, kind="tracks", method="surface", **finding):
    settings = ChamberReconstruction(
        task="reconstruct", detector="dc", inputs={kind: "unused"}, model="unused", output="unused", finding=finding
    )
    reconstructor = DETECTOR.reconstructor(settings, Conditions(), model, method)
    rows, tally = reconstructor(1, as_read(table, kinds.RECONSTRUCTION[kind]))
    return rows.select([name for name in rows.column_names if name != SOURCE_ROW]), tally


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


def recovered(model, clusters):
    """The share of true tracks that are found with exactly their clusters."""
    true = true_in(clusters)
    return len(found_in(reconstruct(model, clusters, "clusters")[0]) & true) / len(true)


def completion(model, method, truth):
    """Errors of each wire of each track, through the whole reconstruction."""
    rows, _ = reconstruct(model, simulator.track_table(six_copies(truth).T), method=method)
    return HeldOut(hidden_of(wires_in(rows).T) - truth, rows["wire_sigma"].to_numpy().reshape(truth.shape))
