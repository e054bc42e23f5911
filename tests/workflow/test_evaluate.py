"""The `evaluate` task, with the ruler."""

import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import rayrec
from rayrec.core.errors import JobError
from tests.inprocess import submit_in_process
from tests.ruler import Ruler


def evaluation(lab, **keys):
    document = lab.reconstruction(report=f"{lab.root}/evaluation") | {"task": "evaluate"} | keys
    del document["output"]
    return document


def submit(lab, **keys):
    return submit_in_process(lab.job(evaluation(lab, **keys)))[0]


def state(lab, **keys):
    [status] = rayrec.status(lab.job(evaluation(lab, **keys)))
    return status.state, status.why


def figures(lab):
    return json.loads(lab.get("evaluation/evaluation.json"))


@pytest.fixture
def bench(lab):
    lab.train(gain=4.0, model=f"{lab.root}/other/model")
    lab.put_scan()
    return lab


@pytest.mark.parametrize("whole_runs", [False, True])
def test_models_are_scored_on_the_same_events(bench, monkeypatch, whole_runs):
    monkeypatch.setattr(type(rayrec.detectors.get_detector("ruler")), "whole_runs", whole_runs)
    result = submit(bench, model=[f"{bench.root}/model", f"{bench.root}/other/model"])
    assert (result.state, result.summary[0], result.warnings) == ("done", "300 rows", [])
    first, second = figures(bench)["models"].values()
    assert first["bias"] == pytest.approx(0, abs=1e-5) and second["bias"] == pytest.approx(0.5, abs=0.1)
    assert list(figures(bench)["models"])[1] == "other/model"
    assert {"evaluation/index.html", "evaluation/bias.csv"} <= set(bench.files("evaluation"))
    assert not bench.files("evaluation/_work")


def test_it_is_redone_only_when_something_changed(bench):
    assert state(bench) == ("new", "")
    submit(bench)
    before = bench.files("evaluation")
    assert submit(bench).state == "up to date" and bench.files("evaluation") == before
    bench.put_run(4)
    assert state(bench) == ("outdated", "the input files changed")
    submit(bench)
    assert figures(bench)["events"]["in"] == 400
    bench.train(gain=5.0)
    assert state(bench) == ("outdated", "the models changed")
    shutil.rmtree(f"{bench.root}/data")
    assert state(bench)[0] == "stale" and "archived" in submit(bench).warnings[0]


def test_a_bad_file_fails_alone_and_is_remembered(bench):
    bench.put("data/run_4.parquet", b"not Parquet")
    assert submit(bench).exit_status == 1 and figures(bench)["events"]["in"] == 300
    again = submit(bench)
    assert (again.state, again.exit_status, state(bench)[0]) == ("up to date", 1, "failed")


def test_it_follows_training_in_one_job_and_says_that_it_saw_the_training_files(lab):
    shutil.rmtree(f"{lab.root}/model")
    job = lab.job(lab.training(), evaluation(lab, inputs=lab.training()["inputs"]))
    _, result = submit_in_process(job)
    assert result.state == "done" and "was trained on" in result.warnings[0]
    assert [status.state for status in rayrec.status(job)] == ["done", "done"]


def test_the_sample_does_not_depend_on_how_it_was_gathered(bench, monkeypatch):
    monkeypatch.setattr("rayrec.workflow.evaluate.scoring.SAMPLE_ROWS", 30)
    submit(bench, model=f"{bench.root}/other/model")
    rows = [{"readings": pq.read_table(f"{bench.root}/data/run_{run}.parquet")} for run in (1, 2, 3)]
    keyed = [Ruler().select(None, None, None, run, own).table for run, own in enumerate(rows, 1)]
    lowest = pa.concat_tables(keyed).sort_by("key").slice(0, 30)
    assert figures(bench)["models"]["model"]["bias"] == pytest.approx(lowest["reading"].to_numpy().mean(), rel=1e-4)


def test_mistakes_are_found_before_any_work(bench):
    with pytest.raises(JobError, match="has no method 'line'"):
        submit(bench, methods=["ratio", "line"])
    with pytest.raises(JobError, match="listed twice"):
        submit(bench, model=[f"{bench.root}/model"] * 2)
