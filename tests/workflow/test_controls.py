"""`runs`, `skip_runs`, `--force`, and what a watch leaves alone."""

from unittest.mock import Mock

import numpy as np
import pytest

import rayrec
from rayrec.cli.inspection import describe
from rayrec.detectors import get_detector
from rayrec.workflow.events import Ended
from rayrec.workflow.model_folder import read_model
from tests.inprocess import submit_in_process

DONE, SKIPPED = ("done", ""), ("skipped", "")


def submit(lab, keys):
    """With `runs` as a key of the document, and not as an option."""
    return submit_in_process(lab.job(lab.reconstruction(**keys)))[0]


def runs_in(lab):
    return sorted({row["run"] for row in lab.rows()})


def put_mixed(lab):
    event = np.arange(300)
    lab.put_table("mixed.parquet", run=1 + event % 3, event=event, reading=event / 300, length=event / 100)
    return {"inputs": {"readings": "mixed.parquet"}}


@pytest.mark.parametrize("place", ["lab", "s3_lab"])
@pytest.mark.parametrize("keys", [{"skip_runs": 2}, {"runs": [1, "3-"]}, {"runs": "1-9", "skip_runs": "2,7"}])
def test_a_skipped_run_is_withdrawn_and_comes_back_without_its_input(request, place, keys):
    lab = request.getfixturevalue(place)
    lab.submit()
    rows = lab.rows()
    assert "has yet to be withdrawn" in lab.states(**keys)[2][1] and lab.rows() == rows
    result = submit(lab, keys)
    assert (result.state, result.files, runs_in(lab)) == ("done", 0, [1, 3])
    assert lab.states(**keys) == {1: DONE, 2: SKIPPED, 3: DONE}
    assert submit(lab, keys).state == "up to date"
    lab.fs.rm_file(f"{lab.base}/data/run_2.parquet")
    assert lab.states(**keys)[2] == SKIPPED
    assert (lab.submit(skip_runs=[]).files, lab.rows()) == (0, rows)
    assert lab.states()[2] == ("done", "archived")


def test_a_skipped_run_leaves_the_report_and_its_failure_is_forgotten(lab):
    lab.put("data/run_4.parquet", b"spoilt")
    lab.submit(report="report")
    assert lab.submit(report="report", skip_runs="2,4").exit_status == 0
    assert lab.get("report/statuses.csv").split() == [b"run,ok", b"1,100", b"3,100"]
    assert b"run_4" not in lab.get("report/index.html")


def test_a_run_that_comes_back_after_a_change_is_made_again(lab):
    lab.submit()
    lab.submit(skip_runs=2, offset=10)
    assert lab.submit(offset=10).files == 1
    assert min(row["length"] for row in lab.rows()) >= 10 and runs_in(lab) == [1, 2, 3]


def test_a_run_that_comes_back_is_not_doubled(lab):
    lab.submit()
    lab.put("data/run_9.parquet", lab.get("data/run_2.parquet"))
    assert not lab.submit(skip_runs=2).failures
    [failure] = lab.submit().failures
    assert "its events are already in" in failure and len(lab.rows()) == 300


def test_one_run_of_a_file_is_skipped_alone(lab):
    keys = put_mixed(lab)
    models = {"model": {"1": "model", "3": "model"}}
    assert not lab.submit(**keys, **models, skip_runs=2).failures
    assert lab.states(**keys, **models, skip_runs=2) == {1: DONE, 2: SKIPPED, 3: DONE}
    for skipped, runs, files in ((None, [1, 2, 3], 1), ("1-2", [3], 0), ("2", [1, 3], 0)):
        assert (lab.submit(**keys, skip_runs=skipped).files, runs_in(lab)) == (files, runs)
    lab.submit(**keys, skip_runs=2, offset=1)
    assert lab.states(**keys, offset=1)[2] == ("outdated", "mixed.parquet was read without run 2")
    lab.submit(**keys, offset=1)
    assert len(lab.rows()) == 300 and not lab.files("out/_rayrec/skipped")


def test_a_file_whose_runs_are_all_skipped_is_read_once(lab):
    keys = put_mixed(lab) | {"runs": "5-"}
    assert [submit(lab, keys).state for _ in range(2)] == ["done", "up to date"]
    assert set(lab.states(**keys).values()) == {SKIPPED} and not lab.outputs()


@pytest.mark.parametrize("is_named", [True, False])
def test_a_skipped_run_leaves_the_training(lab, is_named):
    reading = np.linspace(0.1, 1, 200)
    for run, gain in ((1, 3), (2, 30)):
        lab.put_table(f"scan/run_{run}.parquet", run=[run] * 200, reading=reading, length=gain * reading)
    inputs = {"readings": "scan/run_{run}.parquet" if is_named else "scan/*.parquet"}
    for skipped, is_clean in ((None, False), (2, True)):
        [result] = submit_in_process(lab.job(lab.training(inputs=inputs, skip_runs=skipped)))
        assert (result.state, result.warnings) == ("done", [])
        assert (read_model(f"{lab.root}/model").metrics["ratio"]["gain"] == pytest.approx(3)) == is_clean


def test_a_simulation_leaves_out_skipped_runs(lab):
    submit_in_process(lab.job({"task": "simulate", "detector": "ruler", "output": "sim", "skip_runs": 1}))
    assert list(lab.outputs("sim")) == ["sim/run_2.parquet"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"runs": "9-1"}, "ends before it starts"), ({"runs": []}, "it is empty"), ({"runs": 5}, "has only run 1")],
)
def test_a_slip_in_the_runs_is_named(lab, keys, message):
    with pytest.raises(rayrec.JobError, match=message):
        submit_in_process(lab.job(lab.training(model="new", **keys)))


def test_force_does_again_the_picked_runs_or_else_everything(lab):
    job = lab.job(lab.training(), lab.reconstruction())
    submit_in_process(job)
    before, rows = lab.outputs(), lab.rows()
    assert [result.state for result in submit_in_process(job, "2", force=True)] == ["up to date", "done"]
    assert [stamp != before[name] for name, stamp in sorted(lab.outputs().items())] == [False, True, False]
    assert [result.files for result in submit_in_process(job, force=True)] == [1, 3]
    assert lab.rows() == rows and set(lab.states().values()) == {DONE}


@pytest.fixture
def watch(lab, monkeypatch):
    """One round of a watch. Gives the jobs that it launched on the cluster, and the failures that it named."""

    def round_of(*before, **keys):
        job = lab.job(*before, lab.reconstruction(**keys))

        def on_cluster(order, title, address, wait, emit):
            for result in submit_in_process(job, retry=False):
                emit(result)
            return "job", Ended(0)

        monkeypatch.setattr("rayrec.engine.cluster.submit_to_cluster", launched := Mock(side_effect=on_cluster))
        outcome = rayrec.submit(job, retry=False, address="http://127.0.0.1:1", shared_filesystem=True, quiet=True)
        return launched.call_count, len(outcome.results[0].failures)

    return round_of


def test_a_watch_leaves_a_failed_training_alone_until_its_inputs_change(lab, watch):
    training = lab.training()
    lab.put_scan(events=1)
    assert [watch(training) for _ in range(3)] == [(1, 1), (0, 1), (0, 1)]
    lab.put_scan()
    assert [watch(training), watch(training)] == [(1, 0), (0, 0)]
    assert not lab.files("model/_rayrec/failed")


def test_a_watch_tries_a_bad_file_again_only_when_it_or_the_job_changes(lab, watch):
    lab.put("data/run_4.parquet", b"spoilt")
    assert [watch(), watch()] == [(1, 1), (0, 1)]
    lab.put("data/run_4.parquet", b"still spoilt")
    assert [watch(), watch(), watch(workers=2), watch(workers=2)] == [(1, 1), (0, 1)] * 2
    lab.put_run(4)
    assert [watch(), watch()] == [(1, 0), (0, 0)]


def test_a_watch_tries_a_copy_again_once_its_source_is_gone(lab, watch):
    lab.submit()
    (lab.folder / "data/run_1.parquet").rename(lab.folder / "data/run_9.parquet")
    assert [watch(), watch()] == [(1, 1), (0, 1)]
    (lab.folder / min(lab.outputs())).unlink()
    assert watch() == (1, 0)


def test_a_watch_gives_a_failure_that_may_pass_three_tries(lab, watch, monkeypatch):
    monkeypatch.setattr(type(get_detector("ruler")), "reconstructor", Mock(side_effect=MemoryError))
    assert [watch()[0] for _ in range(4)] == [1, 1, 1, 0]


def test_status_and_inspect_count_alike(lab):
    def counts():
        [status] = rayrec.status(lab.job(lab.reconstruction(skip_runs=3)))
        assert all(f"  {name}: {count}\n" in describe(f"{lab.root}/out") for name, count in status.counts.items())
        return list(status.counts.values())

    lab.put_run(1, "_more", first=100)
    for name in ("4a", "4b", "5"):
        lab.put(f"data/run_{name}.parquet", b"spoilt")
    lab.submit()
    lab.submit(skip_runs=3)
    assert counts() == [2, 3, 3, 1]
    (lab.folder / "data/run_4a.parquet").unlink()
    lab.put_run(5)
    assert counts() == [2, 3, 1, 1]
