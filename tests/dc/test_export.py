"""`export: {hipo: DIR}`, read back by the C++ library and held against what coatjava's `read_NNHits` relies on."""

import pyarrow.dataset as ds
import pytest
import yaml
from pyarrow import csv

from rayrec.core.errors import JobError
from rayrec.detectors.dc.inputs import banks
from tests.dc import chamber
from tests.dc.test_banks import event_of, without, write
from tests.inprocess import submit_in_process
from tests.io.test_hipo_copy import as_the_library_reads, contents

AI_COLUMNS = {"id": "getByte", "sector": "getByte", "prob": "getFloat"} | dict.fromkeys(banks.AI_MEMBERS, "getShort")
AI_COLUMNS |= dict.fromkeys(("p", "theta", "phi"), "getFloat")


def checked_tracks(path):
    """Each event's `ai::tracks`, once they are as the fit needs them."""
    place = {"sector": "getByte", "superlayer": "getByte"}
    events = as_the_library_reads(path, banks.AI_TRACKS, AI_COLUMNS)
    all_clusters = as_the_library_reads(path, banks.ALL_CLUSTERS, place | {"id": "getShort"})
    all_hits = as_the_library_reads(path, banks.ALL_HITS, {"clusterID": "getShort"})
    for tracks, clusters, hits in zip(events, all_clusters, all_hits, strict=True):
        assert [track["id"] for track in tracks] == list(range(1, len(tracks) + 1))
        places, used = {own["id"]: (own["sector"], own["superlayer"]) for own in clusters}, []
        for track in tracks:
            members = {k: track[f"c{k}"] for k in range(1, 7) if track[f"c{k}"]}
            assert len(members) >= 5 and 0 <= track["prob"] <= 1
            assert all(places[cluster] == (track["sector"], k) for k, cluster in members.items())
            used += members.values()
        assert len(used) == len(set(used)) and set(used) <= {hit["clusterID"] for hit in hits}
    return events


def same_as_the_rows(events, output):
    rows = ds.dataset(output, partitioning="hive").to_table().sort_by("entry").to_pylist()
    expected = [(row["entry"], row["prob"], *(row[f"cluster_{k}"] or 0 for k in range(1, 7))) for row in rows]
    return expected == [(n, t["prob"], *(t[c] for c in banks.AI_MEMBERS)) for n, own in enumerate(events) for t in own]


@pytest.fixture
def submit(tmp_path, model):
    chamber.store(model, tmp_path / "model")

    def submit(inputs, **keys):
        job = {"task": "reconstruct", "detector": "dc", "inputs": inputs, "model": "model", "output": "out"}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"export": {"hipo": "hipo"}} | keys))
        return submit_in_process(tmp_path / "job.yaml")[0]

    return submit


@pytest.mark.parametrize("kind", ["clusters", "hits"])
def test_the_copy_has_every_event_and_our_tracks(tmp_path, known_tracks, submit, kind, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.hipo.CHUNK_EVENTS", 10)
    events = [
        event_of(6 - n % 2, n // 4, wires * [1, 1, n % 3 > 0, 1, 1, 1]) for n, wires in enumerate(known_tracks[:40])
    ]
    events[5], events[6] = without(events[5], banks.CONFIG), without(events[6], banks.ALL_CLUSTERS, banks.ALL_HITS)
    source = write(tmp_path / "run.5.hipo", events, max_record_bytes=5000)
    assert not submit({kind: "run.5.hipo"}).failures
    tracks = checked_tracks(tmp_path / "hipo/run.5.hipo")
    assert contents(tmp_path / "hipo/run.5.hipo") == contents(source)
    assert sum(map(len, tracks)) > 35 and not tracks[5] and same_as_the_rows(tracks, tmp_path / "out")
    assert submit({kind: "run.5.hipo"}).state == "up to date"


def test_inputs_that_cannot_be_copied_are_refused(tmp_path, submit, track):
    write(tmp_path / "a.hipo", [event_of(5, 1, track)])
    csv.write_csv(chamber.cluster_table(chamber.track_rows(track)), tmp_path / "a.csv")
    with pytest.raises(JobError, match="needs `clusters` or `hits`"):
        submit({"tracks": "a.hipo"})
    with pytest.raises(JobError, match="must be HIPO files"):
        submit({"clusters": "a.csv"})


@pytest.mark.slow
def test_the_cooked_job_hands_its_tracks_back(shared, tmp_path, monkeypatch):
    monkeypatch.setenv("RESULTS", str(tmp_path))
    results = submit_in_process(shared / "jobs/cooked.yaml")
    assert [(result.state, result.exit_status) for result in results] == [("done", 0)] * 4
    copy = tmp_path / "cooked/hipo/cooked.hipo"
    assert contents(copy) == contents(shared / "data/cooked/cooked.hipo")
    tracks = checked_tracks(copy)
    assert sum(map(len, tracks)) > 80 and same_as_the_rows(tracks, tmp_path / "cooked/tracks")
    assert results[3].summary[1].startswith("ai::tracks: 88 tracks")
