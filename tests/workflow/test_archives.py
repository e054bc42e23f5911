"""Inputs may be archived, and their names used again."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

import rayrec
from rayrec.cli.commands import app
from rayrec.detectors import get_detector
from rayrec.io.storage.publish import Draft
from rayrec.workflow.job.load import load_job
from rayrec.workflow.reconstruct.bookkeeping import publisher
from tests.inprocess import submit_in_process
from tests.lab import Lab

TODAY = {"inputs": {"readings": "today.parquet"}}


def put_today(lab, *parts, gain=1.0):
    """Each part is a run and its first event."""
    reading = np.concatenate([gain * np.random.default_rng(part).random(100) for part in parts])
    run, first = np.repeat(parts, 100, axis=0).T
    lab.put_table("today.parquet", run=run, event=first + np.arange(len(run)) % 100, reading=reading)


def parts_in(lab):
    rows = lab.rows()
    assert len({(row["run"], row["event"]) for row in rows}) == len(rows)
    return [(row["run"], row["event"]) for row in rows[::100]]


@pytest.mark.parametrize("place", ["lab", "s3_lab"])
def test_a_name_that_holds_new_data_leaves_the_earlier_outputs(request, place):
    lab = request.getfixturevalue(place)
    keys = {"inputs": {"readings": f"{lab.root}/today.parquet"}, "report": f"{lab.root}/report"}
    days = [[(1, 0)], [(2, 0)], [(2, 100), (3, 0)], [(3, 0), (4, 0)]]
    for day in days:
        before = lab.outputs()
        put_today(lab, *day)
        assert lab.submit(**keys).exit_status == 0
        assert {name: stamp for name, stamp in before.items() if "run=3" not in name}.items() <= lab.outputs().items()
    assert parts_in(lab) == [(1, 0), (2, 0), (2, 100), (3, 0), (4, 0)]
    assert lab.states(**keys) == {1: ("done", "archived"), 2: ("done", "archived"), 3: ("done", ""), 4: ("done", "")}
    assert lab.get("report/statuses.csv").split()[1:] == [b"1,100", b"2,200", b"3,100", b"4,100"]
    assert lab.submit(**keys).state == "up to date"


def test_a_corrected_file_replaces_its_output_and_the_old_one_is_kept_aside(lab):
    put_today(lab, (1, 0))
    lab.submit(**TODAY)
    old = [row["length"] for row in lab.rows()]
    put_today(lab, (1, 0), gain=2)
    [warning] = lab.submit(**TODAY).warnings
    assert [row["length"] / 2 for row in lab.rows()] == pytest.approx(old)
    assert pq.ParquetFile(warning.rpartition("kept as ")[2]).read()["length"].to_pylist() == old


def test_a_file_that_only_grew_is_replaced_without_a_word(lab):
    for parts in ([(1, 0)], [(1, 0), (1, 100), (2, 0)]):
        put_today(lab, *parts)
        assert lab.submit(**TODAY).warnings == []
    assert parts_in(lab) == parts and not lab.files("out/_rayrec/replaced")


def test_a_file_that_was_rotated_to_another_name_is_not_taken_twice(lab):
    keys = {"inputs": {"readings": "to*.parquet"}}
    put_today(lab, (1, 0))
    lab.submit(**keys)
    (lab.folder / "today.parquet").rename(lab.folder / "today_1.parquet")
    put_today(lab, (2, 0))
    [failure] = lab.submit(**keys).failures
    assert "today_1.parquet: its events are already in" in failure
    assert parts_in(lab) == [(1, 0), (2, 0)]


@pytest.mark.parametrize("steps", range(7))
def test_a_kill_at_any_step_neither_loses_nor_doubles_a_run(lab, monkeypatch, steps):
    put_today(lab, (1, 0), (2, 0))
    lab.submit(**TODAY)
    put_today(lab, (2, 0), (3, 0))
    fuse = Mock(side_effect=[None] * steps + [KeyboardInterrupt])
    publish, remove = Draft.publish, publisher.remove
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Draft, "publish", lambda draft, *options: fuse() or publish(draft, *options))
        patch.setattr(publisher, "remove", lambda url: fuse() or remove(url))
        lab.submit(**TODAY)
    assert (1, 0) in parts_in(lab)
    assert lab.submit(**TODAY).exit_status == 0
    assert parts_in(lab) == [(1, 0), (2, 0), (3, 0)]


def test_a_document_whose_inputs_are_all_archived_has_nothing_to_do(lab):
    other = lab.reconstruction(inputs={"readings": "later/run_{run}.parquet"}, output="other")
    lab.submit()
    shutil.move(lab.folder / "data", lab.folder / "later")
    shutil.rmtree(lab.folder / "scan")
    results = submit_in_process(lab.job(lab.training(), lab.reconstruction(), other))
    assert [(r.state, r.exit_status) for r in results] == [("up to date", 0), ("up to date", 0), ("done", 0)]
    assert len(lab.rows()) == len(lab.rows("other")) == 300
    assert lab.submit(runs="2").state == "up to date"


def test_an_archived_run_is_stale_once_its_model_or_conditions_change(lab):
    keys = {"offsets": "offsets.csv", "report": "report"}
    lab.put("offsets.csv", b"run,offset\n1,1\n2,2\n3,3\n")
    lab.submit(**keys)
    inputs = {run: (lab.folder / f"data/run_{run}.parquet") for run in (1, 2, 3)}
    for path in inputs.values():
        path.rename(path.with_suffix(".tape"))
    lab.put("offsets.csv", b"run,offset\n1,1\n2,5\n9,9\n")
    stale = ("stale", "archived, and since then the run's entry in a side file changed")
    assert lab.states(**keys) == {1: ("done", "archived"), 2: stale, 3: ("done", "archived")}
    result = lab.submit(**keys)
    assert result.exit_status == 0 and result.warnings[0].startswith("run 2: archived and stale")
    assert b"run 2: archived and stale" in lab.get("report/index.html")

    lab.train(gain=5)
    [document] = json.loads(
        CliRunner().invoke(app, ["status", str(lab.job(lab.reconstruction(**keys))), "--json"]).output
    )["documents"]
    assert document["state"] == "stale"
    assert [(run["state"], run["archived"], "model changed" in run["why"]) for run in document["runs"]] == [
        ("stale", True, True)
    ] * 3
    inputs[2].with_suffix(".tape").rename(inputs[2])
    assert lab.submit(**keys).exit_status == 0
    assert lab.states(**keys)[2] == ("done", "")


def test_other_runs_models_and_conditions_leave_an_archived_file_of_several_runs_alone(lab):
    keys = TODAY | {"offsets": "offsets.csv", "model": {"1-2": "model", "3": "model"}}
    lab.put("offsets.csv", b"run,offset\n1,1\n2,2\n")
    put_today(lab, (1, 0), (2, 0))
    lab.submit(**keys)
    (lab.folder / "today.parquet").unlink()
    lab.put("offsets.csv", b"run,offset\n1,1\n2,2\n3,3\n")
    lab.train(gain=5, model="later")
    assert set(lab.states(**keys | {"model": {"1-2": "model", "3-": "later"}}).values()) == {("done", "archived")}
    assert [state for state, _ in lab.states(**keys | {"model": {"1": "model", "2-": "later"}}).values()] == [
        "done",
        "stale",
    ]


@pytest.fixture
def half_archived(lab):
    """The model was trained on runs 1 and 2, and run 2 is gone."""
    lab.put_table("scan/run_2.parquet", event=np.arange(400), reading=np.ones(400), length=np.full(400, 9.0))
    submit_in_process(lab.job(lab.training(report="report"), lab.reconstruction()))
    (lab.folder / "scan/run_2.parquet").unlink()
    return lab


def gain_of(lab):
    return rayrec.load_model(lab.folder / "model").metrics["ratio"]["gain"]


def test_a_model_stays_when_training_runs_are_archived_until_it_is_retrained(half_archived, tmp_path_factory):
    lab = Lab(shutil.copytree(half_archived.folder, tmp_path_factory.mktemp("moved") / "lab"))
    job = lab.job(lab.training(report="report"), lab.reconstruction())
    assert [(r.state, r.exit_status, r.warnings) for r in submit_in_process(job)] == [("up to date", 0, [])] * 2
    assert "1 of the model's 2 training files is archived, so it stays" in rayrec.status(job)[0].why
    assert gain_of(lab) > 6
    assert "trained without them" in CliRunner().invoke(app, ["submit", str(job), "--retrain", "--dry-run"]).output
    assert [result.state for result in submit_in_process(job, retrain=True)] == ["done", "done"]
    assert gain_of(lab) == pytest.approx(3)
    assert (rayrec.status(job)[0].state, rayrec.status(job)[0].why) == ("done", "")


def test_a_link_that_outlived_its_training_file_counts_as_archived(half_archived):
    (half_archived.folder / "scan/run_2.parquet").symlink_to("gone")
    [result] = submit_in_process(half_archived.job(half_archived.training()))
    assert (result.state, result.exit_status) == ("up to date", 0) and gain_of(half_archived) > 6


def test_retrain_reaches_the_driver(lab):
    job = load_job(lab.job(lab.training())).retraining(True)
    assert job.from_json(job.to_json()).documents[0].retrain


@pytest.mark.parametrize("change", ["input files", "algorithm", "report"])
def test_such_a_model_is_stale_if_it_would_otherwise_be_trained_again(half_archived, monkeypatch, change):
    lab = half_archived
    if change == "input files":
        lab.put("scan/run_3.parquet", lab.get("data/run_1.parquet"))
    elif change == "algorithm":
        monkeypatch.setattr(type(get_detector("ruler")), "algorithm", 2)
    else:
        (lab.folder / "report/gains.csv").unlink()
    job = lab.job(lab.training(report="report"))
    [result] = submit_in_process(job)
    assert (result.state, rayrec.status(job)[0].state) == ("up to date", "stale")
    assert change in result.warnings[0] and gain_of(lab) > 6


@pytest.mark.parametrize("keys", [{"split": [5, 3, 2]}, {"inputs": {"readings": "scan/run_1.parquet"}}])
def test_an_edit_to_the_training_document_retrains(half_archived, keys):
    [result] = submit_in_process(half_archived.job(half_archived.training(**keys)))
    assert gain_of(half_archived) == pytest.approx(3)
    assert any("trained without them" in warning for warning in result.warnings) == ("split" in keys)


def test_deleting_a_file_that_training_left_out_is_no_archiving(lab):
    lab.put("scan/run_2.parquet", b"spoilt")
    job = lab.job(lab.training())
    assert submit_in_process(job)[0].exit_status == 1
    (lab.folder / "scan/run_2.parquet").unlink()
    assert [(result.state, result.exit_status) for result in submit_in_process(job)] == [("done", 0)]


def test_a_mistyped_path_is_not_taken_for_an_archive(lab):
    with pytest.raises(rayrec.JobError, match="no file matches"):
        submit_in_process(lab.job(lab.training(inputs={"readings": "scna/run_{run}*.parquet"})))
