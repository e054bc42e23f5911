"""Against real CLAS12 tracks and events."""

import numpy as np
import pytest
from pyarrow import csv

from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.inputs import kinds
from rayrec.detectors.dc.inputs.clusters import tidy
from rayrec.detectors.dc.methods.held_out import HeldOut
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking.finding import Finder
from tests.dc import accuracy, chamber
from tests.dc.exhaustive import find_exhaustively


@pytest.fixture(scope="module")
def read(shared):
    return lambda name: csv.read_csv(shared / f"data/clas12/{name}.csv")


@pytest.fixture(scope="module")
def real_model(read):
    return chamber.model_of(chamber.wires_in(read("tracks")), methods=["surface", "autoencoder"])


def test_held_out_wires_beat_the_paper(real_model):
    surface, network = (HeldOut.of(real_model.fits[name].state).figures() for name in ("surface", "autoencoder"))
    assert surface["rms_wires"] < 0.19 and surface["answered"] >= 0.995 and surface["held_out_tracks"] == 1000
    assert 0.63 < surface["within_1_sigma"] < 0.73
    assert network["rms_wires"] < 0.28


@pytest.mark.parametrize(("name", "least"), [("events", 0.96), ("knockout", 0.98), ("crowded", 0.86)])
def test_tracks_are_recovered(real_model, read, name, least):
    assert accuracy.finding(real_model, read(name)) >= least


def test_scrambled_events_give_few_tracks(real_model, read):
    assert accuracy.finding(real_model, read("scrambled")) <= 0.03


@pytest.mark.parametrize("name", ["tracks", "blanked", "events", "knockout", "crowded"])
def test_a_model_that_fits_raises_no_alarm(real_model, read, name):
    _, tally = chamber.reconstruct(real_model, read(name), "tracks" if name in ("tracks", "blanked") else "clusters")
    assert DETECTOR.run_warnings(real_model, tally) == []


def test_a_model_of_the_simulator_does_not_fit_real_events(model, read):
    (warning,) = DETECTOR.run_warnings(model, chamber.reconstruct(model, read("events"), "clusters")[1])
    assert "does not fit" in warning


def test_pruning_loses_nothing_in_crowded_events(real_model, read):
    table, surface = read("crowded"), real_model.fits["surface"].state
    table = table.filter(table["event"].to_numpy() % 13 == 0)
    clusters = tidy(chamber.as_read(table, kinds.RECONSTRUCTION["clusters"]), hits=False)
    pruned, whole = Finder(surface, Finding())(clusters), find_exhaustively(surface, Finding(), clusters)
    assert pruned.members.shape[1] > 200
    np.testing.assert_array_equal(pruned.members, whole.members)
