"""HIPO files, written with the banks' real column types."""

import re

import awkward as ak
import fsspec
import numpy as np
import oxihipo
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyarrow import csv

from rayrec.cli.inspection import describe
from rayrec.core.errors import InputError, JobError
from rayrec.core.settings import Input
from rayrec.detectors.dc.inputs import banks, kinds
from rayrec.detectors.dc.learning.selection import complete_tracks, select
from rayrec.io.readers import read_batches
from tests.dc import chamber
from tests.inprocess import submit_in_process

TYPES = {"B": np.int8, "S": np.int16, "I": np.int32, "L": np.int64, "F": np.float32}
PLACE = {"sector": "B", "superlayer": "B"}
USED = {
    banks.CONFIG: {"run": "I", "event": "I"},
    banks.ALL_CLUSTERS: PLACE | {"id": "S", "avgWire": "F"},
    banks.HB_CLUSTERS: PLACE | {"id": "S", "avgWire": "F"},
    banks.TB_CLUSTERS: PLACE | {"id": "S", "avgWire": "F"},
    banks.ALL_HITS: PLACE | {"wire": "S", "clusterID": "S"},
    banks.TB_HITS: PLACE | {"wire": "S", "clusterID": "S", "trkID": "B"},
    banks.TB_TRACKS: {"id": "S", "sector": "B"} | dict.fromkeys(banks.MEMBERS, "S"),
}


@pytest.fixture(params=["the columns in use", "all columns"])
def schemas(request):
    if request.param == "the columns in use":
        return USED
    lines = (request.getfixturevalue("shared") / "data/clas12/bank_schemas.txt").read_text().splitlines()[1:]
    return {line.split()[0]: dict(entry.split("/") for entry in line.split()[-1].split(",")) for line in lines}


def write(path, events, schemas=USED, **options):
    with oxihipo.recreate(path, compression="lz4", **options) as writer:
        data = {}
        for bank in schemas.keys() & {name for event in events for name in event}:
            writer.new_bank(bank, schemas[bank])
            rows, sizes = [row for e in events for row in e.get(bank, [])], [len(e.get(bank, [])) for e in events]
            data[bank] = {
                name: ak.unflatten(np.array([row.get(name, 0) for row in rows], TYPES[kind]), sizes)
                for name, kind in schemas[bank].items()
            }
        writer.extend(data)
    return str(path)


def event_of(run, number, wires):
    """One track in sector 3. Its clusters are listed backwards, with ids that differ from their places."""
    clusters = [{"id": 10 + k, "sector": 3, "superlayer": k, "avgWire": w} for k, w in enumerate(wires, 1) if w][::-1]
    hits = [
        cluster | {"clusterID": cluster["id"], "trkID": 1, "wire": (round(cluster["avgWire"] * 6) + layer) // 6}
        for cluster in clusters
        for layer in range(6)
    ]
    members = {name: 10 + k if wires[k - 1] else -1 for k, name in enumerate(banks.MEMBERS, 1)}
    return {
        banks.CONFIG: [{"run": run, "event": number}],
        **dict.fromkeys((banks.ALL_CLUSTERS, banks.TB_CLUSTERS), clusters),
        **dict.fromkeys((banks.ALL_HITS, banks.TB_HITS), hits),
        banks.TB_TRACKS: [{"id": 1, "sector": 3} | members],
    }


def without(event, *names):
    return {name: rows for name, rows in event.items() if name not in names}


def read(url, kind):
    return list(read_batches(url, Input(path=url), kind, None))


def test_events_inherit_nothing_and_runs_may_mix(tmp_path, schemas, track):
    events = [
        event_of(5, 1, track),
        without(event_of(5, 2, track), banks.CONFIG),
        event_of(0, 3, track),
        event_of(6, 1, track),
        without(event_of(6, 2, track), banks.ALL_CLUSTERS),
        event_of(5, 9, [*track[:5], 0]),
    ]
    batches = read(write(tmp_path / "a.hipo", events, schemas), kinds.RECONSTRUCTION["clusters"])
    assert [(batch.run, batch.table["event"].to_pylist(), batch.skipped) for batch in batches] == [
        (0, [], {"no RUN::config": 1, "run 0": 1}),
        (5, [1] * 6 + [9] * 5, {}),
        (6, [1] * 6, {"no HitBasedTrkg::Clusters": 1}),
    ]


@pytest.mark.parametrize("kind", ["tracks", "clusters", "hits"])
def test_true_tracks_come_from_their_own_event(tmp_path, schemas, track, kind):
    track = np.rint(track * 6) / 6
    events = [event_of(5, 1, track), event_of(5, 2, track * [1, 0, 1, 1, 1, 1]), event_of(5, 4, track + 1)]
    events.insert(
        2, without(event_of(5, 3, track), banks.ALL_CLUSTERS, banks.TB_CLUSTERS, banks.ALL_HITS, banks.TB_HITS)
    )
    (batch,) = read(write(tmp_path / "a.hipo", events, schemas), kinds.TRAINING[kind])
    result = select(batch.table, kind)
    np.testing.assert_allclose(
        np.sort(chamber.wires_in(complete_tracks(result.table, None)), 0), [track, track + 1], rtol=1e-6
    )
    assert (result.tally.cuts.events_in, sum(batch.skipped.values())) == (3, 1)


def test_a_track_that_names_an_absent_cluster_is_counted(tmp_path, track):
    broken = event_of(5, 2, track)
    broken[banks.TB_CLUSTERS] = broken[banks.TB_CLUSTERS][1:]
    (batch,) = read(write(tmp_path / "a.hipo", [event_of(5, 1, track), broken]), kinds.RECONSTRUCTION["tracks"])
    assert batch.table["event"].to_pylist() == [1] and batch.skipped == {banks.DISAGREE: 1}


@pytest.mark.parametrize("kind", [*kinds.TRAINING.values(), *kinds.RECONSTRUCTION.values()])
def test_every_event_of_a_real_file_is_counted(shared, kind):
    batches = read(str(shared / "data/cooked/cooked.hipo"), kind)
    assert sum(sum(batch.skipped.values()) + len(batch.table["entry"].unique()) for batch in batches) == 50
    with pytest.raises(InputError, match="no event has the bank"):
        read(str(shared / "data/clas12/no_dc_rows.hipo"), kind)


@pytest.fixture
def submit(tmp_path, model):
    """Reconstructs a.hipo as one kind of input."""
    chamber.store(model, tmp_path / "model")

    def submit(kind, more=""):
        job = f"{{task: reconstruct, detector: dc, inputs: {{{kind}: a.hipo}}, model: model, output: out, {more}}}"
        (tmp_path / "job.yaml").write_text(job)
        return submit_in_process(tmp_path / "job.yaml")[0]

    return submit


@pytest.mark.parametrize("kind", ["tracks", "clusters", "hits"])
def test_entries_that_share_a_number_stay_apart(tmp_path, known_tracks, submit, kind, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.hipo.CHUNK_EVENTS", 50)
    tracks = np.rint(known_tracks[:400] * 6) / 6
    events = [event_of(11, 1 + n % 100, wires) for n, wires in enumerate(tracks)]
    path = write(tmp_path / "a.hipo", events, max_record_bytes=100_000)
    assert submit(kind).summary[0].startswith("400 events")
    rows = ds.dataset(tmp_path / "out", partitioning="hive").to_table()
    entry = rows["entry"].to_numpy()
    assert len(set(entry)) == len(rows) > 390
    np.testing.assert_array_equal(rows["event"], 1 + entry % 100)
    np.testing.assert_allclose(chamber.wires_in(rows), tracks[entry], atol=1)

    selected = pa.concat_tables(select(batch.table, kind).table for batch in read(path, kinds.TRAINING[kind]))
    np.testing.assert_allclose(np.sort(chamber.wires_in(complete_tracks(selected, None)), 0), np.sort(tracks, 0), 1e-6)


def test_an_event_with_two_tracks_counts_once(tmp_path, track, submit):
    events = [event_of(5, number, track + number) for number in (1, 2)]
    path = write(tmp_path / "a.hipo", [event | {banks.TB_TRACKS: event[banks.TB_TRACKS] * 2} for event in events])
    assert submit("tracks").summary[:2] == ["2 events from 1 file, run 5", "4 rows: ok 4"]
    assert select(read(path, kinds.RECONSTRUCTION["tracks"])[0].table, "tracks").tally.cuts.events_in == 2


@pytest.mark.parametrize(
    ("kind", "bank", "cooking"),
    [
        ("clusters", banks.ALL_CLUSTERS, "unfiltered"),
        ("hits", banks.ALL_HITS, "dchv"),
        ("tracks", banks.TB_CLUSTERS, "level3"),
    ],
)
def test_a_file_without_the_bank_fails_and_names_the_cooking(tmp_path, track, submit, kind, bank, cooking):
    decoded = {banks.CONFIG: [{"run": 5, "event": 1}]}
    cause = f"a.hipo: no event has the bank .*{bank}.*{cooking}"
    write(tmp_path / "a.hipo", [decoded])
    with pytest.raises(JobError, match=cause):
        submit(kind)
    path = write(tmp_path / "a.hipo", [dict.fromkeys(USED, ()) | decoded], overwrite=True)
    [failure] = submit(kind).failures
    assert re.search(cause, failure)
    assert not list(tmp_path.glob("out/run=*"))
    assert "no detector's input" in describe(path) and cooking in describe(path)


def test_a_file_with_no_usable_event_fails(tmp_path, track, submit):
    write(tmp_path / "a.hipo", [event_of(0, 1, track)])
    assert submit("clusters").failures[0].endswith("none of its events can be used (run 0: 1)")


def test_a_job_trains_and_reconstructs_from_remote_files(tmp_path, known_tracks):
    events = [event_of(5 + n % 2, n, wires) for n, wires in enumerate(known_tracks[:300])]
    url = f"memory://{tmp_path.name}/a.hipo"
    write(tmp_path / "a.hipo", [*events, without(events[0], banks.CONFIG)])
    fsspec.filesystem("memory").pipe_file(url, (tmp_path / "a.hipo").read_bytes())
    common = f"detector: dc\ninputs: {{clusters: '{url}'}}\nmodel: model\n"
    (tmp_path / "job.yaml").write_text(f"task: train\n{common}---\ntask: reconstruct\n{common}output: out\n")
    assert [result.exit_status for result in submit_in_process(tmp_path / "job.yaml")] == [0, 0]
    rows = ds.dataset(tmp_path / "out", partitioning="hive").to_table()
    assert len(rows) > 295 and rows["sector"].unique() == pa.array([3], pa.int8())
    assert all(row["run"] == 5 + row["event"] % 2 for row in rows.to_pylist())


def test_hb_clusters_stand_in_event_by_event_and_are_named(tmp_path, track, submit):
    whole, later = event_of(5, 1, track), without(event_of(5, 2, track + 1), banks.ALL_CLUSTERS)
    whole[banks.HB_CLUSTERS] = whole[banks.ALL_CLUSTERS][:2]
    later[banks.HB_CLUSTERS] = later[banks.TB_CLUSTERS] + later[banks.TB_CLUSTERS][:1]  # As if two tracks shared one.
    write(tmp_path / "a.hipo", [later, whole, later])
    result = submit("clusters")
    rows = ds.dataset(tmp_path / "out", partitioning="hive").to_table()
    np.testing.assert_allclose(chamber.wires_in(rows), [track + 1, track, track + 1], rtol=1e-6)
    assert any("only the clusters on coatjava's tracks" in warning for warning in result.warnings)


@pytest.mark.parametrize("kind", ["tracks", "clusters"])
def test_training_takes_the_wires_that_a_finder_meets(tmp_path, track, kind):
    event = event_of(5, 1, track) | {banks.TB_CLUSTERS: event_of(5, 1, track + 0.1)[banks.TB_CLUSTERS]}
    (batch,) = read(write(tmp_path / "a.hipo", [event, without(event, banks.ALL_CLUSTERS)]), kinds.TRAINING[kind])
    wires = chamber.wires_in(complete_tracks(select(batch.table, kind).table, None))
    np.testing.assert_allclose(np.sort(wires, 0), [track, track + 0.1], rtol=1e-6)


def test_banks_picks_the_ai_assisted_tracks(shared):
    url = str(shared / "data/cooked/cooked.hipo")
    source = Input(path=url, banks=["TimeBasedTrkg::AITracks", "TimeBasedTrkg::AIClusters"])
    assert sum(len(batch.table) for batch in read_batches(url, source, kinds.RECONSTRUCTION["tracks"], None)) == 76


def test_keep_carries_columns_of_the_events_banks(tmp_path, track, submit):
    schemas = USED | {banks.CONFIG: {"run": "I", "event": "I", "trigger": "L"}, "REC::Event": {"startTime": "F"}}
    events = [event_of(5, n, track) | {banks.CONFIG: [{"run": 5, "event": n, "trigger": 2**60 + n}]} for n in (1, 2)]
    write(tmp_path / "a.hipo", [events[0], events[1] | {"REC::Event": [{"startTime": 1.5}]}], schemas)
    assert not submit("clusters", "keep: [trigger, 'REC::Event.startTime', superlayer]").failures
    rows = ds.dataset(tmp_path / "out", partitioning="hive").to_table().to_pydict()
    assert (rows["trigger"], rows["REC::Event.startTime"]) == ([2**60 + 1, 2**60 + 2], [None, 1.5])
    assert rows["superlayer"] == [1, 1]
    assert "`keep` names 'torus'" in submit("clusters", "keep: [torus]").failures[0]


@pytest.mark.parametrize(
    ("name", "kind", "events"),
    [
        ("merged-mc", "clusters", [1, 2, 1, 2]),
        ("other-bank", "clusters", [1, 2, 3, 4]),
        ("hrec", "clusters", [1, 2, 3, 4]),
        ("event-count", "tracks", [1, 1, 2, 2]),
    ],
)
def test_files_as_others_write_them(shared, tmp_path, name, kind, events):
    wires = chamber.wires_in(csv.read_csv(shared / "data/clas12/tracks.csv"))
    chamber.store(chamber.model_of(wires[4:400]), tmp_path / "model")
    inputs = f"{{{kind}: {shared}/data/inputs/hipo-{name}/rec.hipo}}"
    (tmp_path / "job.yaml").write_text(
        f"{{task: reconstruct, detector: dc, inputs: {inputs}, model: model, output: out}}"
    )
    [result] = submit_in_process(tmp_path / "job.yaml")
    assert ds.dataset(tmp_path / "out", partitioning="hive").to_table()["event"].to_pylist() == events
    assert not result.failures and result.summary[0].startswith(
        "2 events" if kind == "tracks" else f"{4 + (name == 'hrec')} events"
    )
