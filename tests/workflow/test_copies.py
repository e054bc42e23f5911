"""No event is in an output twice, and no new data is taken for a copy."""

import os
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest

import rayrec
from rayrec.io.storage import urls
from rayrec.workflow.reconstruct.bookkeeping import copies
from tests.inprocess import submit_in_process


def read(lab, name):
    return pq.read_table(lab.folder / f"data/{name}.parquet")


def put(lab, name, table):
    lab.put_table(f"data/{name}.parquet", **dict(zip(table.column_names, table.columns, strict=True)))


def archive(lab, *names):
    for name in names:
        lab.fs.rm_file(f"{lab.base}/data/{name}.parquet")


@pytest.mark.parametrize("place", ["lab", "s3_lab"])
@pytest.mark.parametrize("name", ["run_101", "run_2_fixed"])
def test_a_renamed_input_is_refused_until_its_old_output_is_deleted(request, place, name):
    lab = request.getfixturevalue(place)
    lab.submit()
    lab.put(f"data/{name}.parquet", lab.get("data/run_2.parquet"))
    archive(lab, "run_2")
    lab.train(gain=5)
    [old] = [output for output in lab.outputs() if "run=2" in output]
    for _ in range(2):
        [failure] = lab.submit().failures
        assert (
            f"{name}.parquet: its events are already in {lab.root}/{old}, from {lab.root}/data/run_2.parquet" in failure
        )
        assert "delete that output" in failure and len(lab.rows()) == 300
    lab.fs.rm_file(f"{lab.base}/{old}")
    assert lab.submit().exit_status == 0
    assert len(lab.rows()) == 300


SKIMS = {
    "a copy": lambda table: table,
    "a cut": lambda table: table.filter(table["reading"].to_numpy() > 0.7),
    "five events": lambda table: table.slice(1234, 5),
    "renumbered": lambda table: table.slice(500, 200).set_column(0, "event", [np.arange(200)]),
    "shuffled": lambda table: table.take(np.random.default_rng(0).permutation(len(table))[:3000]),
}


@pytest.mark.parametrize("skim", SKIMS)
@pytest.mark.parametrize("name", ["run_2_skim", "run_99"])
@pytest.mark.parametrize("together", [True, False], ids=["together", "later"])
def test_a_skim_beside_its_source_fails_and_the_source_stays(lab, skim, name, together):
    lab.put_run(2, events=20_000)
    if not together:
        lab.submit()
    put(lab, name, SKIMS[skim](read(lab, "run_2")))
    for _ in range(2):
        [failure] = lab.submit().failures
        assert f"{name}.parquet: its events are already in" in failure
        assert ("delete" in failure) == (skim == "a copy")
        assert len(lab.rows()) == 20_200
    assert [state for state, _ in lab.states().values()].count("failed") == 1


@pytest.mark.parametrize("together", [True, False], ids=["together", "later"])
def test_files_of_a_run_that_overlap_a_little_are_named(lab, together):
    lab.put_run(2, events=20_000)
    whole = read(lab, "run_2")
    put(lab, "run_2", whole.slice(0, 10_100))
    if not together:
        lab.submit()
    put(lab, "run_2_b", whole.slice(10_080))
    [failure] = lab.submit().failures
    assert "run_2_b.parquet: a few of its events" in failure and "delete" not in failure


def test_a_source_that_comes_after_its_skim_is_refused_with_the_way_out(lab):
    lab.put_run(2, events=20_000)
    source = read(lab, "run_2")
    put(lab, "run_2", source.slice(7, 30))
    lab.submit()
    put(lab, "run_50", source)
    [failure] = lab.submit().failures
    assert "if it replaces that input" in failure and "move it out" not in failure
    assert len(lab.rows()) == 230


def test_copies_can_be_allowed(lab):
    lab.submit()
    put(lab, "run_4", read(lab, "run_2"))
    put(lab, "run_5", read(lab, "run_2"))
    assert lab.submit(allow_copies=True).summary[0] == "200 events from 2 files, runs 4-5; 3 more up to date"
    assert len(lab.rows()) == 500


def test_two_files_may_swap_their_names(lab):
    lab.submit()
    one, two = read(lab, "run_1"), read(lab, "run_2")
    put(lab, "run_1", two)
    put(lab, "run_2", one)
    assert lab.submit().exit_status == 0
    assert [row["length"] for row in lab.rows()[:100]] == pytest.approx(3 * two["reading"].to_numpy(), rel=1e-5)
    assert len(lab.rows()) == 300


@pytest.mark.parametrize("is_archived", [False, True])
def test_a_copy_that_a_killed_job_left_is_withdrawn_by_the_next(lab, monkeypatch, is_archived):
    put(lab, "run_2_copy", read(lab, "run_2"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(copies, "find_copies", Mock(side_effect=KeyboardInterrupt))
        lab.submit()
    assert rayrec.status(lab.job())[0].state == "outdated"
    if is_archived:
        archive(lab, "run_2_copy")
    [failure] = lab.submit().failures
    assert "its events are already in" in failure and len(lab.rows()) == 300
    assert len(lab.files("out/_rayrec/replaced")) == is_archived


def test_a_file_that_restarts_the_counter_stays_beside_an_archived_one(lab):
    lab.submit()
    archive(lab, "run_2")
    lab.put_table("data/run_2_b.parquet", event=np.arange(100), reading=np.random.default_rng(9).random(100))
    result = lab.submit()
    assert (result.exit_status, result.warnings, len(lab.rows())) == (0, [], 400)


def test_the_cost_of_a_new_file_does_not_grow_with_the_archive(lab, monkeypatch):
    """All files are of one run and count from 0, so that neither names nor numbers narrow the search."""
    random, requests = np.random.default_rng(0), []
    filesystem = urls.filesystem

    def requests_for(names):
        for name in names:
            lab.put_table(f"data/run_1_{name}.parquet", event=np.arange(50), reading=random.random(50))
        copies._read_fingerprint.cache_clear()
        requests.clear()
        assert lab.submit().exit_status == 0
        archive(lab, *(f"run_1_{name}" for name in names))
        return len(requests)

    monkeypatch.setattr(urls, "filesystem", lambda url: requests.append(url) or filesystem(url))
    requests_for(range(10))
    few = requests_for(["a"])
    requests_for(range(10, 100))
    assert requests_for(["b"]) == few > 0


@pytest.mark.parametrize("link", ["folder", "run folder", "file", "hard"])
def test_an_output_that_is_linked_into_the_inputs_is_not_read(lab, link):
    keys = {"inputs": {"readings": "data/**/*.parquet"}}
    lab.submit(**keys)
    output = lab.folder / min(lab.outputs())
    target = {"folder": output.parent.parent, "run folder": output.parent}.get(link, output)
    (os.link if link == "hard" else os.symlink)(target, lab.folder / "data" / target.name)
    os.symlink(lab.folder / "data", lab.folder / "data" / "loop")
    assert lab.submit(**keys).state == "up to date"


def test_training_does_not_read_its_jobs_output_through_a_link(lab):
    job = lab.job(lab.training(inputs={"readings": "scan/**/*.parquet"}), lab.reconstruction())
    submit_in_process(job)
    os.symlink(lab.folder / "out", lab.folder / "scan" / "results")
    assert [result.state for result in submit_in_process(job)] == ["up to date"] * 2


def test_an_output_that_is_the_input_folder_under_another_name_is_refused(lab):
    os.symlink(lab.folder / "data", lab.folder / "out")
    with pytest.raises(rayrec.JobError, match="lies in the output"):
        lab.submit()
