import numpy as np
import pytest

from rayrec.core.cuts import CutFlow
from rayrec.core.errors import DataError
from rayrec.detectors.dc.inputs import kinds
from rayrec.detectors.dc.learning.selection import complete_tracks, select
from rayrec.detectors.dc.simulator import track_table
from tests.dc import chamber
from tests.inprocess import submit_in_process


def selected(table, kind):
    return select(chamber.as_read(table, kinds.TRAINING[kind]), kind)


def tracks_in(result):
    return complete_tracks(result.table, None)


def labelled(wires, track, **keys):
    return [(*row, track) for row in chamber.track_rows(wires, **keys)]


def test_only_complete_tracks_inside_the_chamber_pass(track):
    wires = np.tile(track, (5, 1))
    wires[1, 2], wires[2, 0], wires[3, 5], wires[4, 1] = 0, np.nan, 113, -1
    result = selected(track_table(wires), "tracks")
    assert result.tally.cuts == CutFlow(5, 1, {"a segment is missing": 2, "a wire is outside 1 to 112": 2})
    np.testing.assert_allclose(chamber.wires_in(result.table), [track])


def test_copies_of_a_track_fall_in_one_part_of_the_split(known_tracks):
    sample = chamber.sample_of(np.tile(known_tracks, (2, 1)))
    parts = [set(map(tuple, chamber.wires_in(part))) for part in (sample.train, sample.validation, sample.test)]
    assert sum(map(len, parts)) == len(known_tracks) and all(parts)


def test_clusters_and_hits_give_the_six_segment_tracks(run):
    clusters, hits = (selected(run[kind], kind) for kind in ("clusters", "hits"))
    assert clusters.table.to_pandas().equals(hits.table.to_pandas())
    assert len(tracks_in(clusters)) == sum(len(members) == 6 for _, members in chamber.true_in(run["clusters"]))
    assert clusters.tally.cuts.events_in == 1000


def test_a_hit_cluster_is_the_mean_of_its_wires():
    rows = [(1, 1, k, k, wire + k, 1) for k in range(1, 7) for wire in (10, 10, 11, 12)] + [(1, 1, 1, -1, 90, 1)]
    assert chamber.wires_in(tracks_in(selected(chamber.cluster_table(rows), "hits"))).tolist() == [
        [10.75 + k for k in range(1, 7)]
    ]


def test_only_sound_labels_give_a_track(track):
    two_in_one_layer = [*labelled(track[:5], 1, event=3), (3, 1, 5, 9, 50.0, 1)]
    across_sectors = labelled(track[:3], 1, event=4) + labelled(track * [0, 0, 0, 1, 1, 1], 1, event=4, sector=2)
    rows = labelled(track, 1) + labelled(track, None, event=2) + two_in_one_layer + across_sectors
    rows += labelled(track, 1, event=5) * 2
    rejected = {"a cluster id is repeated": 1, "no sector has clusters in five superlayers": 1}
    result = selected(chamber.cluster_table(rows), "clusters")
    assert result.tally.cuts == CutFlow(5, 3, rejected) and len(tracks_in(result)) == 1


def test_true_tracks_may_share_a_cluster(track):
    other = [(*row[:3], 1, track[0], 2) if row[2] == 1 else row for row in labelled(track + 1, 2, first_id=11)]
    assert len(tracks_in(selected(chamber.cluster_table(labelled(track, 1) + other), "clusters"))) == 2


@pytest.mark.parametrize("kind", ["tracks", "clusters", "hits"])
def test_an_empty_batch_selects_nothing(run, kind):
    result = selected(run[kind].slice(0, 0), kind)
    assert result.table is None and result.tally.cuts.events_in == 0


def test_scaled_wires_are_named(track):
    with pytest.raises(DataError, match=r"scaled to 0\.\.1"):
        selected(track_table(track[None] / 112), "tracks")
    with pytest.raises(DataError, match=r"scaled to 0\.\.1"):
        selected(chamber.cluster_table(labelled(track / 112, 1)), "clusters")


def test_hits_that_are_given_as_clusters_fail_their_file(demo, lab):
    inputs = {"clusters": f"{demo}/demo/data/dc/hits/run_0101.parquet"}
    job = {"task": "reconstruct", "detector": "dc", "inputs": inputs, "model": f"{demo}/demo/models/dc"}
    [failure] = submit_in_process(lab.job(job | {"output": "out"}))[0].failures
    assert "run_0101.parquet" in failure and "name the input `hits`" in failure
