"""Real faults in mid-job. Afterwards a rerun gives the rows of an undisturbed run, and redoes only what was left."""

import json
import shlex
import subprocess
import tempfile

import psutil
import pytest

from rayrec.workflow.model_folder import read_model
from tests.inprocess import submit_in_process
from tests.lab import finish
from tests.ruler import CRASH, STALL
from tests.servers import wait_until

pytestmark = pytest.mark.slow


def driver_of(submission):
    [session] = psutil.Process(submission.pid).children()
    return next(child for child in session.children() if "rayrec.engine.driver" in child.cmdline())


def with_a_long_file(lab):
    """Run 2 stalls in its last batch, with the first ones already written. Gives the undisturbed rows."""
    lab.put_run(2, events=300_000, last_reading=STALL)
    lab.submit(output=f"{lab.root}/undisturbed")
    return lab.rows("undisturbed")


def stalled_submission(lab, command):
    command.close_gate()
    submission = command.start("submit", lab.job())
    wait_until(
        lambda: command.stalled() and [state for state, _ in lab.states().values()] == ["done", "running", "done"]
    )
    return submission


def assert_a_rerun_finishes(lab, command, expected):
    assert lab.rows() == [row for row in expected if row["run"] != 2]
    finished = lab.outputs()
    status, text = command.run("submit", lab.job())
    assert status == 0, text
    assert lab.rows() == expected
    assert finished.items() < lab.outputs().items()
    assert not lab.files("out/_rayrec/drafts")


def test_a_killed_worker_is_replaced_within_the_job(lab, command):
    expected = with_a_long_file(lab)
    submission = stalled_submission(lab, command)
    command.stalled()[0].kill()
    command.open_gate()
    assert finish(submission)[0] == 0
    assert lab.rows() == expected
    assert not lab.files("out/_rayrec/drafts")


@pytest.mark.parametrize("victim", ["command", "driver", "raylet"])
def test_a_rerun_finishes_a_killed_job(lab, command, victim):
    expected = with_a_long_file(lab)
    submission = stalled_submission(lab, command)
    top = psutil.Process(submission.pid)
    driver = driver_of(submission)
    {"command": top, "driver": driver, "raylet": command.stalled()[0].parent()}[victim].kill()
    assert finish(submission)[0] == (-9 if victim == "command" else 1)
    wait_until(lambda: not psutil.pid_exists(int(next(command.gate.glob("*.pid")).stem)))
    wait_until(lambda: lab.states()[2][0] == "dead", seconds=10)
    command.open_gate()
    assert_a_rerun_finishes(lab, command, expected)


def test_a_file_that_always_crashes_its_worker_fails_alone(lab, command):
    lab.put_run(2, last_reading=CRASH)
    status, text = command.run("submit", lab.job())
    assert status == 1
    assert "run_2.parquet: its worker died" in text
    assert [state for state, _ in lab.states().values()] == ["done", "failed", "done"]


def test_a_rerun_finishes_after_an_outage_of_s3(s3_lab, command, minio):
    expected = with_a_long_file(s3_lab)
    submission = stalled_submission(s3_lab, command)
    minio.kill()
    try:
        command.open_gate()
        status, text = finish(submission)
    finally:
        minio.start()
    assert status == 1
    assert "run_2.parquet" in text and "storage failed" in text and "Traceback" not in text
    assert_a_rerun_finishes(s3_lab, command, expected)


def test_a_short_outage_of_s3_is_ridden_out(s3_lab, command, minio):
    expected = with_a_long_file(s3_lab)
    submission = stalled_submission(s3_lab, command)
    minio.kill()
    command.open_gate()
    with pytest.raises(subprocess.TimeoutExpired):
        submission.wait(timeout=3)
    minio.start()
    assert finish(submission)[0] == 0
    assert s3_lab.rows() == expected


def test_a_rerun_finishes_after_a_full_disk(lab, command, mounts):
    expected = with_a_long_file(lab)
    script = f"""
        cd {shlex.quote(lab.root)} && mkdir disk && mount -t tmpfs -o size=300k tmpfs disk
        "$@"; echo "exit status $?"; cp -a disk/out when_full
        mount -o remount,size=50m disk
        "$@" && cp -a disk/out out
    """
    job = lab.job(lab.reconstruction(output="disk/out"))
    status, text = command.run("submit", job, prefix=[*mounts, "sh", "-c", script, "full"])
    assert status == 0, text
    assert "No space left on device" in text and "exit status 1" in text and "Traceback" not in text
    assert lab.rows() == expected
    whole_runs = {row["run"] for row in lab.rows("when_full")}
    assert lab.rows("when_full") == [row for row in expected if row["run"] in whole_runs - {2}]


def test_two_overlapping_submissions_are_harmless(lab, command):
    lab.put_scan(gain=4)
    lab.put_run(2, last_reading=STALL)
    job = lab.job(lab.training(methods=["line"]), lab.reconstruction())
    command.close_gate()
    both = [command.start("submit", job) for _ in range(2)]
    wait_until(lambda: len(command.stalled()) == 2, seconds=300)
    command.open_gate()
    (first, one), (second, other) = map(finish, both)
    assert (first, second) == (0, 0)
    assert (one + other).count("model: up to date") == 1
    lab.submit(output="undisturbed")
    assert lab.rows() == lab.rows("undisturbed")
    assert {state for state, _ in lab.states().values()} == {"done"}


def test_training_on_s3_resumes_from_its_checkpoint(s3_lab, command, monkeypatch):
    monkeypatch.setenv("RULER_GATE", str(command.gate))
    keys = {"methods": ["line"], "stall_after_seconds": 9.0, "report": f"{s3_lab.root}/report"}
    submit_in_process(s3_lab.job(s3_lab.training(**keys, model=f"{s3_lab.root}/undisturbed")))
    job = s3_lab.job(s3_lab.training(**keys))
    command.close_gate()
    submission = command.start("submit", job)
    wait_until(lambda: command.stalled(), seconds=300)
    driver_of(submission).kill()
    assert finish(submission)[0] == 1
    command.open_gate()
    status, text = command.run("submit", job)
    assert status == 0, text

    resumed, undisturbed = (read_model(f"{s3_lab.root}/{name}") for name in ("model", "undisturbed"))
    assert 0 < resumed.fits["line"].training["resumed_after_epoch"] < 20
    assert resumed.id == undisturbed.id
    assert not s3_lab.files("model/_work")


def test_a_trainer_that_was_frozen_and_replaced_leaves_the_model_alone(lab, command, monkeypatch):
    monkeypatch.setattr("rayrec.io.storage.lease.SILENCE_SECONDS", 0.5)
    lab.put_scan(gain=4)
    job = lab.job(lab.training(methods=["line"], stall_after_seconds=0.0))
    command.close_gate()
    submission = command.start("submit", job)
    wait_until(command.stalled, seconds=300)
    driver = driver_of(submission)
    driver.suspend()
    try:
        monkeypatch.setenv("RULER_GATE", "/nonexistent")
        assert submit_in_process(job)[0].state == "done"
        model = lab.files("model")
    finally:
        driver.resume()
    command.open_gate()
    status, text = finish(submission)
    assert status == 0 and "up to date" in text, text
    assert {name: stamp for name, stamp in lab.files("model").items() if "history" not in name}.items() <= model.items()


def test_a_full_temporary_folder_is_named(lab, command, mounts):
    with tempfile.TemporaryDirectory(prefix="t", dir="/tmp") as folder:  # Ray needs a short path.
        script = f'mount -t tmpfs -o size=16k tmpfs {folder} && TMPDIR={folder} exec "$@"'
        status, text = command.run("submit", lab.job(), prefix=[*mounts, "sh", "-c", script, "full"])
    assert status == 1 and f"the temporary folder {folder}" in text and "Traceback" not in text, text


@pytest.mark.parametrize("task", ["reconstruct", "train"])
def test_a_stopped_worker_is_replaced_within_the_job(lab, command, task):
    lab.put_run(2, last_reading=STALL)
    training = lab.training(methods=["line"], stall_after_seconds=0.0)
    command.close_gate()
    submission = command.start("submit", lab.job(*[training][: task == "train"]), RAYREC_HANG_SECONDS="5")
    [worker] = wait_until(command.stalled)
    worker.suspend()
    command.open_gate()
    status, text = finish(submission)
    assert status == 0 and ": done" in text, text


@pytest.mark.parametrize("way", ["cancel", "SIGTERM"])
def test_a_cancelled_job_says_so_and_a_rerun_finishes_it(lab, command, way):
    expected = with_a_long_file(lab)
    submission = stalled_submission(lab, command)
    if way == "cancel":
        assert command.run("cancel", lab.job())[0] == 0
    else:
        submission.terminate()
    assert finish(submission)[0] == 130
    assert lab.states()[2][0] == "cancelled"
    command.open_gate()
    assert_a_rerun_finishes(lab, command, expected)
    submissions = json.loads(command.run("history", lab.job(), "--json")[1])["submissions"]
    assert [(each["state"], each["runs"]) for each in submissions] == [("cancelled", "1-3"), ("done", "2")]
