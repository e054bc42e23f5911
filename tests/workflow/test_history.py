"""Records of submissions, and the log. Cancelling and killing real processes is in tests/cli."""

import json
import threading
from pathlib import Path

import pytest

import rayrec
from rayrec.api.terminal import history_lines, status_lines
from rayrec.workflow.context import Context
from rayrec.workflow.events import Ended, Note, Progress, Result, decode, encode
from rayrec.workflow.history import journal, records
from rayrec.workflow.history.journal import Journal
from rayrec.workflow.job.load import load_job
from rayrec.workflow.planning import plan_job
from rayrec.workflow.runner import run_job
from tests.inprocess import InProcessEngine
from tests.servers import wait_until


def journal_of(path):
    job = load_job(path)
    return Journal(job, plan_job(job), "a test", lambda event: None)


def submit(path):
    job = load_job(path)
    with (own := journal_of(path)).kept(lambda: None):
        run_job(job, plan_job(job), None, Context(InProcessEngine(), own.emit))


def states(job):
    return [[run.state for run in status.runs] or status.state for status in rayrec.status(job)]


def test_events_read_back_from_the_log_whatever_their_text():
    forged = "a\n[rayrec 2026-01-01 00:00:00] exit status: 0\n\nb: c -> d"
    events = [
        Progress("Reconstructing", 3, 10),
        Progress("Waiting for 1 CPU: busy", is_delay=True),
        Note("a note"),
        Result("train", "dc", "s3://b/a: b", "up to date", ["one"], [forged, ""], [forged], 2, 30),
        Ended(2, forged),
    ]
    lines = [line for event in events for line in (*encode(event).split("\n"), "Ray's own")]
    assert [event for event in decode(lines) if not isinstance(event, str)] == events
    assert lines[0].endswith("] progress: Reconstructing [3/10]")


@pytest.mark.parametrize("place", ["lab", "s3_lab"])
def test_a_submission_with_work_leaves_a_record_and_a_log(request, place):
    lab = request.getfixturevalue(place)
    lab.put("data/run_4.parquet", b"spoilt")
    job = lab.job(lab.training(), lab.reconstruction())
    submit(job)
    lab.put_run(4, events=50)
    submit(job)
    submit(job)
    first, second = rayrec.history(job)
    assert (first.job, first.task, first.state, first.files, first.events) == (
        "job.yaml",
        "reconstruct",
        "done",
        3,
        300,
    )
    assert (second.runs, second.events, second.failures) == ("4", 50, []) and second.events_per_second > 0
    assert "done, but 1 failed" in next(history_lines([first])) and "run_4.parquet: it is cut" in first.failures[0]
    assert b"error: " + first.failures[0].encode() in lab.get(first.log.removeprefix(f"{lab.root}/"))
    assert rayrec.history(job, last=1) == [second]


def test_status_tells_running_waiting_cancelled_and_dead_apart(lab, monkeypatch):
    monkeypatch.setattr(journal, "HEARTBEAT_SECONDS", 0.01)
    lab.submit(runs="1")
    job = lab.job(lab.training(model="other"), lab.reconstruction())
    with pytest.raises(KeyboardInterrupt), (own := journal_of(job)).kept(lambda: None):
        lab.put_run(4)
        assert states(job) == ["running", ["done", "running", "running", "new"]]
        own.emit(Progress("Waiting for 1 CPU", is_delay=True))
        wait_until(lambda: states(job) == ["waiting", ["done", "waiting", "waiting", "new"]], 10)
        assert "behind train ruler: Waiting for 1 CPU" in "\n".join(status_lines(rayrec.status(job)))
        with monkeypatch.context() as patch:
            patch.setattr(records, "SILENCE_SECONDS", -1)
            assert states(job) == ["dead", ["done", "dead", "dead", "new"]]
        raise KeyboardInterrupt
    assert states(job) == ["cancelled", ["done", "cancelled", "cancelled", "new"]]
    submit(job)
    assert states(job) == ["done", ["done"] * 4]


def test_cancel_stops_a_live_submission_and_no_later_one(lab, monkeypatch):
    monkeypatch.setattr(journal, "HEARTBEAT_SECONDS", 0.01)
    job, asked = lab.job(), threading.Event()
    assert rayrec.cancel(job) == []
    with (own := journal_of(job)).kept(lambda: (asked.set(), own.close("cancelled"))):
        assert [submission.state for submission in rayrec.cancel(job)] == ["cancelled"]
    assert asked.is_set() and not [name for name in lab.files("out") if name.endswith((".cancel", ".open.json"))]


def test_old_records_go_and_a_newer_format_is_refused(lab, monkeypatch):
    monkeypatch.setattr(records, "MOST_KEPT", 2)
    for offset in range(3):
        submit(job := lab.job(lab.reconstruction(offset=offset)))
    assert len(lab.files("out/_rayrec/history")) == 4
    record = Path(rayrec.history(job)[-1].log).with_suffix(".json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format_version": 99}))
    with pytest.raises(rayrec.JobError, match="needs a newer rayrec"):
        rayrec.history(job)
