import numba
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayrec.core.errors import DataError
from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking import finding
from rayrec.detectors.dc.tracking.resolving import Resolving, resolve
from rayrec.detectors.dc.tracking.terms import Tracks
from tests.dc import chamber
from tests.dc.chamber import cluster_table, found_in, track_rows
from tests.dc.exhaustive import assert_same_as_exhaustive

WHOLE = frozenset(range(1, 7))


def find(model, rows, kind="clusters", **keys):
    return chamber.reconstruct(model, cluster_table(rows), kind, **keys)


def test_tracks_are_recovered_and_share_no_cluster(model, run):
    assert chamber.recovered(model, run["clusters"]) > 0.98
    rows, tally = chamber.reconstruct(model, run["clusters"], "clusters")
    used = [(event, cluster) for event, members in found_in(rows) for cluster in members]
    assert len(used) == len(set(used))
    assert (tally.cuts.events_in, tally.cuts.events_out) == (1000, len(rows["event"].unique()))


def test_hits_give_the_tracks_of_their_clusters(model, run):
    hits, clusters = (chamber.reconstruct(model, run[kind], kind)[0] for kind in ("hits", "clusters"))
    assert len(hits) > 2000 and hits == clusters


@pytest.mark.parametrize("method", ["surface", "linear", "autoencoder"])
@pytest.mark.parametrize("k", range(1, 7))
def test_a_five_cluster_track_is_completed_past_a_wrong_sixth(model, track, method, k):
    rows = [*track_rows(track * (np.arange(1, 7) != k), sector=4), (1, 4, k, 99, track[k - 1] + 4)]
    (row,) = find(model, rows, method=method)[0].to_pylist()
    assert (row["sector"], row["missing"], row[f"cluster_{k}"], row["status"]) == (4, k, None, "ok")
    assert abs(row[f"wire_{k}"] - track[k - 1]) < 4 * row["wire_sigma"]


def test_sectors_and_events_do_not_mix(model, track):
    inner, outer = track * [1, 1, 1, 0, 0, 0], track * [0, 0, 0, 1, 1, 1]
    rows, tally = find(model, track_rows(inner) + track_rows(outer, sector=2) + track_rows(outer, event=2))
    assert not len(rows) and tally.cuts.rejected["no track was found"] == 2


def test_a_tie_goes_to_the_lower_id_and_never_drops_both(model, track):
    rows = [*track_rows(track), (1, 1, 3, 0, track[2]), (1, 1, 5, 50, track[4])]
    for order in (rows, rows[::-1]):
        assert found_in(find(model, order)[0]) == {(1, WHOLE - {3} | {0})}


def test_two_tracks_outweigh_one_better_candidate_that_takes_from_both():
    members = np.array([[0, 1, 2, 9, 10, 11], [0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]])
    listed, found = Tracks(members, np.array([90.0, 30, 20]), np.empty(3)), Tracks.empty(3)
    assert (
        numba.njit(lambda a, b, c, d, e: resolve(a, b, c, d, e, 0))(
            listed, 3, np.arange(7) * 2, Resolving.empty(), found
        )
        == 2
    )
    assert found.members[:2, 0].tolist() == [0, 6]
    np.testing.assert_allclose(found.belief[:2], np.array([630, 620]) / (1 + 90 + 30 + 20 + 600))


@pytest.mark.parametrize("name", ["model", "sloped_model"])
@pytest.mark.parametrize("keys", [{}, {"min_score": -6, "missing_share": 0.05}])
def test_pruning_loses_nothing(request, name, keys):
    table = chamber.run_tables(events=6, tracks=1, noise=1.5, particles=10)[1]
    slope = pa.array(table["slope"].to_numpy(), mask=np.arange(len(table)) % 7 == 0)
    clusters = chamber.tidied(table.drop_columns("slope").append_column("slope", slope))
    assert_same_as_exhaustive(request.getfixturevalue(name), Finding(**keys), clusters, fewest=40)


def test_a_sector_with_more_combinations_than_are_gated_at_once(model, known_tracks):
    rows = [row for n, wires in enumerate(known_tracks[:14]) for row in track_rows(wires, first_id=10 * n)]
    true = {(1, frozenset(range(10 * n, 10 * n + 6))) for n in range(14)}
    assert len(found_in(find(model, rows)[0]) & true) >= 10


@pytest.mark.parametrize("limit", ["combinations", "clusters", "candidates"])
def test_a_sector_past_a_limit_is_counted_and_the_others_go_on(model, track, monkeypatch, limit):
    crowd = [row for n in range(3) for row in track_rows(track + n / 10, sector=2, first_id=10 + 10 * n)]
    if limit == "clusters":
        crowd += [(1, 2, 1, 100 + n, 100.0) for n in range(finding.MOST_CLUSTERS)]
    if limit == "candidates":
        monkeypatch.setattr(finding, "MOST_CANDIDATES", 50)
    keys = {"most_combinations": 200} if limit == "combinations" else {}
    rows, tally = find(model, track_rows(track) + crowd + [(2, *row[1:]) for row in crowd], **keys)
    assert found_in(rows) == {(1, WHOLE)}
    assert tally.cuts.rejected["a sector is too crowded, and no other has a track"] == 1
    assert "2 sector(s) were too crowded" in DETECTOR.run_warnings(model, tally)[0]


@pytest.mark.parametrize("wire", [None, 0.0, 200.0])
def test_a_bad_wire_is_left_out_and_reported(model, track, wire):
    rows, tally = find(model, [*track_rows(track[:5]), (1, 1, 6, 6, wire)])
    assert found_in(rows) == {(1, WHOLE - {6})}
    assert "1 row(s) were left out" in DETECTOR.run_warnings(model, tally)[0]


@pytest.mark.parametrize("kind", ["clusters", "hits"])
def test_two_events_under_one_number_are_left_out_and_reported(model, track, kind):
    rows, tally = find(model, track_rows(track) + track_rows(track + 25) + track_rows(track, event=2), kind)
    assert found_in(rows) == {(2, WHOLE)}
    assert "1 event(s) were left out" in DETECTOR.run_warnings(model, tally)[0]


@pytest.mark.parametrize(("row", "message"), [((9, 7, 1, 1, 5.0), "sector 7"), ((9, 1, 0, 1, 5.0), "superlayer 0")])
def test_a_place_outside_the_detector_is_named(model, row, message):
    with pytest.raises(DataError, match=f"event 9 has {message}"):
        find(model, [row])


@pytest.mark.parametrize("kind", ["clusters", "hits"])
def test_no_rows_give_the_same_schema(model, run, kind):
    empty, full = (chamber.reconstruct(model, run[kind].slice(0, n), kind)[0] for n in (0, 500))
    assert empty.schema.equals(full.schema, check_metadata=True) and not len(empty)


@pytest.mark.parametrize("kind", ["clusters", "hits"])
@settings(max_examples=10)
@given(seed=st.integers(0, 2**32), cut=st.integers(0, 40))
def test_order_and_batches_change_nothing(model, kind, seed, cut):
    table = chamber.run_tables(events=40, tracks=1, noise=2, particles=8, seed=seed)[1 + (kind == "hits")]
    whole, tally = chamber.reconstruct(model, table, kind)
    shuffled = table.take(np.random.default_rng(seed).permutation(len(table)))
    early = shuffled["event"].to_numpy() <= cut
    (a, first), (b, second) = (chamber.reconstruct(model, shuffled.filter(part), kind) for part in (early, ~early))
    assert pa.concat_tables([a, b]) == whole and (first + second).cuts == tally.cuts
    np.testing.assert_equal((first + second).counts, tally.counts)


def test_a_row_with_slopes_does_not_depend_on_its_neighbours_having_any(sloped_model):
    table = chamber.run_tables(events=40, tracks=1, noise=2)[1]
    early = table["event"].to_numpy() <= 20
    table = table.drop_columns("slope").append_column("slope", pa.array(table["slope"].to_numpy(), mask=early))
    whole, *parts = (
        chamber.reconstruct(sloped_model, table.filter(p), "clusters")[0] for p in (early | True, early, ~early)
    )
    assert pa.concat_tables(parts) == whole
