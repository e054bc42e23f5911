"""What training takes from whole events: slopes, noise and, where nothing is labelled, the tracks themselves."""

import numpy as np
import pyarrow as pa
import pytest

from rayrec.core.errors import DataError
from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.evaluation.matching import among
from rayrec.detectors.dc.methods.linear import inliers
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking.finding import Finder
from tests.dc import chamber


@pytest.fixture(scope="module")
def noisy():
    return chamber.run_tables(events=300, tracks=1, noise=3, seed=7)[1]


def fakes(model, table):
    return len(chamber.found_in(chamber.reconstruct(model, table, "clusters")[0]) - chamber.true_in(table))


def test_slopes_find_more_tracks_and_fewer_fakes(sloped_model, noisy):
    bare = noisy.drop_columns("slope")
    assert chamber.recovered(sloped_model, noisy) > chamber.recovered(sloped_model, bare) + 0.015
    assert fakes(sloped_model, noisy) < fakes(sloped_model, bare) / 2


def test_sixty_tracks_teach_the_slopes(known_tracks, run, model, noisy):
    few = run["clusters"].filter(run["clusters"]["event"].to_numpy() <= 24)
    assert 50 <= len(chamber.true_in(few)) <= 65
    taught = chamber.model_of(known_tracks, clusters=few)
    assert chamber.recovered(taught, noisy) > chamber.recovered(model, noisy) + 0.015


@pytest.mark.parametrize("unknown", [None, -999.0])
def test_unknown_slopes_count_as_none(sloped_model, run, unknown):
    table = run["clusters"].slice(0, 3000)
    blank = table.drop_columns("slope").append_column("slope", pa.array([unknown] * len(table), pa.float32()))
    first, second = (chamber.reconstruct(sloped_model, t, "clusters")[0] for t in (blank, table.drop_columns("slope")))
    assert len(first) > 200 and first == second


def test_a_model_without_slopes_ignores_them(model, run):
    assert "slopes.tracks" not in model.fits["surface"].state
    first, second = (
        chamber.reconstruct(model, t, "clusters")[0] for t in (run["clusters"], run["clusters"].drop_columns("slope"))
    )
    assert first == second


def test_constant_slopes_teach_nothing(known_tracks, run):
    flat = run["clusters"].drop_columns("slope").append_column("slope", [np.zeros(len(run["clusters"]))])
    assert "slopes are not used" in DETECTOR.model_summary(chamber.model_of(known_tracks, clusters=flat))[1]


def test_hits_with_layers_give_the_tracks_of_clusters_with_slopes(sloped_model, run):
    layer = run["hits"]["layer"].to_numpy() + 6 * (run["hits"]["superlayer"].to_numpy() - 1)
    to_36 = run["hits"].drop_columns("layer").append_column("layer", [layer])
    expected = chamber.reconstruct(sloped_model, run["clusters"], "clusters")[0]
    assert all(chamber.reconstruct(sloped_model, hits, "hits")[0] == expected for hits in (run["hits"], to_36))
    assert chamber.reconstruct(sloped_model, run["hits"].drop_columns("layer"), "hits")[0] != expected


def test_the_noise_is_learned(known_tracks, noisy, model):
    """The simulator has a lone cluster and a stray pair for every three noise clusters, most at low wires."""
    other = chamber.run_tables(events=300, tracks=1, noise=3, seed=8)[1].drop_columns("slope")
    taught = chamber.model_of(known_tracks, clusters=other)
    lone, pairs, stray = taught.fits["surface"].state["noise.levels"]
    assert (lone, pairs * stray) == pytest.approx((1, 2), rel=0.15)
    profile = taught.fits["surface"].state["noise.profile"]
    assert (profile[:, 5:15].mean(axis=1) > 3 * profile[:, 95:105].mean(axis=1)).all()
    assert fakes(taught, noisy) < fakes(model, noisy) / 3
    assert chamber.recovered(taught, noisy) > chamber.recovered(model, noisy) - 0.02


def test_events_that_hold_only_tracks_do_not_make_noise_a_track(run, model, noisy):
    clean = run["clusters"].filter(run["clusters"]["true_track"].to_numpy() > 0).drop_columns("slope")
    assert fakes(chamber.model_of(clusters=clean), noisy) < 1.2 * fakes(model, noisy)


@pytest.mark.parametrize("name", ["model", "sloped_model"])
def test_prob_is_the_share_of_right_tracks(request, name):
    clusters = chamber.tidied(chamber.run_tables(events=600, tracks=1, noise=3, seed=7)[1])
    found = Finder(request.getfixturevalue(name).fits["surface"].state, Finding())(clusters)
    right, group = among(found.members, clusters.labelled_tracks("true_track")), np.digitize(found.prob, [0.2, 0.8])
    assert np.bincount(group).min() > 15
    errors = np.sqrt(np.bincount(group, found.prob * (1 - found.prob)))
    assert (abs(np.bincount(group, found.prob - right)) < 3 * errors).all()
    assert abs(found.prob.mean() - right.mean()) < 0.03


def test_events_without_labels_train_every_method(run):
    events = chamber.run_tables(events=700, tracks=1, noise=1, field=0.5, seed=1)[1].drop_columns("true_track")
    model = chamber.model_of(clusters=events, methods=["surface", "autoencoder"])
    assert chamber.recovered(model, chamber.run_tables(events=500, tracks=1, field=0.5)[1]) > 0.98
    unseen = chamber.tracks(2000, seed=1, field=0.5)
    assert chamber.completion(model, "surface", unseen).figures()["rms_wires"] < 0.2
    assert chamber.completion(model, "autoencoder", unseen).figures()["rms_wires"] < 0.3
    assert "training found" in DETECTOR.model_summary(model)[0] and "slopes.tracks" in model.fits["surface"].state


def test_tracks_beside_unlabelled_events_start_the_search(known_tracks, noisy):
    model = chamber.model_of(known_tracks, clusters=noisy.drop_columns("true_track"))
    total, found, _ = model.fits["surface"].state["tracks.counts"]
    assert total - found == len(known_tracks) and found > 100 and "slopes.tracks" in model.fits["surface"].state


@pytest.mark.parametrize(("events", "message"), [(20, "training needs 100 of the first"), (12_000, "stand out")])
def test_events_that_cannot_teach_are_refused(events, message):
    rng = np.random.default_rng(0)
    wires = rng.uniform(20, 90, (events, 3)).repeat(2, axis=1) + rng.normal(0, 1.5, (events, 6))
    table = chamber.cluster_table([row for n, own in enumerate(wires) for row in chamber.track_rows(own, event=n)])
    with pytest.raises(DataError, match=message):
        chamber.model_of(clusters=table)


def test_the_last_trimming_step_decides_the_inliers(known_tracks):
    spoilt = known_tracks.copy()
    spoilt[:20, 2] += 12
    assert (len(inliers(spoilt, ())), len(inliers(spoilt, (0.9,)))) == (1000, 980)


def test_events_with_no_sector_to_search_leave_the_tracks_model(known_tracks, model, run, track):
    few = chamber.cluster_table(chamber.track_rows(track[:3]))
    taught = chamber.model_of(known_tracks, clusters=few)
    assert (
        chamber.reconstruct(taught, run["clusters"], "clusters")[0]
        == chamber.reconstruct(model, run["clusters"], "clusters")[0]
    )
