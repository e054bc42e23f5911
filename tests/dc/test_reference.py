"""Against real CLAS12 tracks and events."""

import numpy as np
import pytest
from pyarrow import csv

from rayrec.core.settings import Input
from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.inputs import kinds
from rayrec.detectors.dc.inputs.clusters import tidy
from rayrec.detectors.dc.methods.held_out import HeldOut
from rayrec.detectors.dc.settings import Finding
from rayrec.io.readers import read_batches
from tests.dc import chamber
from tests.dc.exhaustive import assert_same_as_exhaustive


@pytest.fixture(scope="module")
def read(shared):
    return lambda name: csv.read_csv(shared / f"data/clas12/{name}.csv")


@pytest.fixture(scope="module")
def real_model(read):
    return chamber.model_of(chamber.wires_in(read("tracks")), methods=["surface", "autoencoder"])


def misfits(model, tally):
    return [fault for fault in DETECTOR.faults(model, tally, []) if "does not fit" in fault.reason]


def test_held_out_wires_beat_the_paper(real_model):
    surface, network = (HeldOut.of(real_model.fits[name].state).figures() for name in ("surface", "autoencoder"))
    assert surface["rms_wires"] < 0.19 and surface["answered"] >= 0.995 and surface["held_out_tracks"] == 1000
    assert 0.63 < surface["within_1_sigma"] < 0.73
    assert network["rms_wires"] < 0.28


@pytest.mark.parametrize(("name", "least"), [("events", 0.96), ("knockout", 0.98), ("crowded", 0.87)])
def test_tracks_are_recovered(real_model, read, name, least):
    assert chamber.recovered(real_model, read(name)) >= least


def test_scrambled_events_give_few_tracks(real_model, read):
    assert len(chamber.reconstruct(real_model, read("scrambled"), "clusters")[0]) <= 0.023 * 2000


@pytest.mark.parametrize("name", ["tracks", "blanked", "events", "knockout", "crowded"])
def test_a_model_that_fits_raises_no_alarm(real_model, read, name):
    _, tally = chamber.reconstruct(real_model, read(name), "tracks" if name in ("tracks", "blanked") else "clusters")
    assert DETECTOR.run_warnings(real_model, tally) == [] and not misfits(real_model, tally)


def test_a_model_of_the_simulator_does_not_fit_real_events(model, read):
    assert misfits(model, chamber.reconstruct(model, read("events"), "clusters")[1])


def test_pruning_loses_nothing_in_crowded_events(real_model, read):
    table = read("crowded")
    clusters = chamber.tidied(table.filter(table["event"].to_numpy() % 41 == 0))
    assert_same_as_exhaustive(real_model, Finding(), clusters, fewest=60)


def origins(table, events, name):
    """The event that each row's labelled track, or else the row itself, came from."""
    sources = np.array(sorted(event for event, members in chamber.true_in(events) if len(members) == 6))
    number = table["event"].to_numpy()
    return sources[(number - 1) // 6] if name in ("knockout", "crowded") else number


def test_unlabelled_events_teach_the_finder(read):
    events, knockout, shares = read("events"), read("knockout"), []
    for fold in range(3):
        model = chamber.model_of(
            clusters=events.filter(events["event"].to_numpy() % 3 != fold).drop_columns("true_track")
        )
        shares.append(chamber.recovered(model, knockout.filter(origins(knockout, events, "knockout") % 3 == fold)))
    assert np.mean(shares) >= 0.97


def test_slopes_beat_todays_finder_on_events_left_out_of_training(shared, read):
    events, crowded, mixed = (csv.read_csv(shared / f"data/cooked/{n}.csv") for n in ("events", "crowded", "scrambled"))
    found = set()
    for fold in range(2):
        model = chamber.model_of(
            chamber.wires_in(read("tracks")), events.filter(events["event"].to_numpy() % 2 != fold)
        )
        own = crowded.filter(origins(crowded, events, "crowded") % 2 == fold)
        found |= chamber.found_in(chamber.reconstruct(model, own, "clusters")[0])
        assert len(chamber.reconstruct(model, mixed, "clusters")[0]) <= 20
    assert len(found & chamber.true_in(crowded)) >= 0.89 * 192


def test_slopes_from_hits_are_coatjavas(shared):
    url = str(shared / "data/cooked/cooked.hipo")
    hits, clusters = (
        tidy(next(read_batches(url, Input(path=url), kinds.RECONSTRUCTION[kind], None)).table, kind == "hits")
        for kind in ("hits", "clusters")
    )
    same = (hits.id == clusters.id) & (abs(hits.wire - clusters.wire) < 1e-4)
    assert same.mean() > 0.99 and np.quantile(abs(hits.slope - clusters.slope)[same], 0.99) < 0.005
