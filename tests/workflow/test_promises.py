"""Nothing is lost, doubled or stale. Faults that need real processes are in tests/cli."""

import errno
import os
from unittest.mock import Mock

import numpy as np
import pyarrow.parquet as pq
import pytest

import rayrec
from rayrec.cli.inspection import describe
from rayrec.io.parquet_output import ParquetOutput
from rayrec.io.storage import urls
from rayrec.io.storage.publish import Draft
from rayrec.workflow import parts
from rayrec.workflow.context import Context
from rayrec.workflow.job.load import load_job
from rayrec.workflow.planning import plan_job
from rayrec.workflow.reconstruct.bookkeeping import publisher
from rayrec.workflow.runner import run_job
from tests.inprocess import InProcessEngine, submit_in_process
from tests.io.reading import shrink_batches


def runs_of(rows):
    return sorted({row["run"] for row in rows})


@pytest.mark.parametrize("place", ["lab", "s3_lab"])
def test_a_corrupt_truncated_or_empty_file_fails_alone(place, request):
    lab = request.getfixturevalue(place)
    good = lab.get("data/run_1.parquet")
    lab.put("data/run_0.parquet", b"")
    lab.put("data/run_4.parquet", good[: len(good) // 2])
    lab.put("data/run_5.parquet", good[:4] + bytes(200) + good[204:])
    lab.put_table("data/run_6.parquet", event=[1], other=[1.0])
    for _ in range(2):
        result = lab.submit()
        assert result.exit_status == 1
        named = [failure.partition(": ")[0] for failure in result.failures]
        assert named == [f"{lab.root}/data/run_{run}.parquet" for run in (0, 4, 5, 6)]
    assert runs_of(lab.rows()) == [1, 2, 3]
    states = lab.states()
    assert [run for run, (state, _) in states.items() if state == "failed"] == [0, 4, 5, 6]
    assert "reading" in states[6][1]
    for run in (0, 4, 5, 6):
        lab.put_run(run)
    assert lab.submit().exit_status == 0
    assert not [name for name in lab.files("out") if "failed" in name]


def test_an_old_result_stays_when_its_replacement_fails(lab):
    lab.submit()
    rows = lab.rows()
    lab.put("data/run_2.parquet", b"spoilt")
    assert lab.submit().exit_status == 1
    assert lab.rows() == rows


def test_a_bad_training_file_is_left_out_and_named_on_every_run(lab):
    lab.put("scan/run_2.parquet", b"spoilt")
    for state in ("done", "up to date"):
        training, reconstruction = submit_in_process(lab.job(lab.training(), lab.reconstruction()))
        assert (training.state, training.exit_status, reconstruction.exit_status) == (state, 1, 0)
        assert "run_2.parquet" in training.failures[0]


def test_a_document_whose_model_failed_is_skipped_and_the_others_run(lab):
    lab.put_table("bad/run_1.parquet", reading=[-1.0] * 9, length=[1.0] * 9)
    broken = lab.training(inputs={"readings": "bad/run_{run}.parquet"}, model="other")
    results = submit_in_process(lab.job(broken, lab.reconstruction(model="other", output="o"), lab.reconstruction()))
    assert [result.state for result in results] == ["failed", "skipped", "done"]
    assert "none of 9 events is left to train on (positive: 9)" in results[0].failures[0]


def test_a_file_that_grows_while_it_is_read_is_not_published(lab, monkeypatch):
    read_batches = parts.read_batches

    def growing(url, *rest):
        yield from read_batches(url, *rest)
        if url.endswith("run_2.parquet"):
            lab.put_run(2, events=150)

    with monkeypatch.context() as patch:
        patch.setattr(parts, "read_batches", growing)
        result = lab.submit()
    assert result.exit_status == 0
    assert "run_2.parquet is still being written" in result.warnings[0]
    assert runs_of(lab.rows()) == [1, 3]
    lab.submit()
    assert len(lab.rows()) == 350


def test_a_file_that_paused_in_mid_write_is_done_again_when_whole(lab):
    inputs = {"readings": "text/run_{run}.csv"}
    for text, rows in ((b"reading\n1\n2\n", 2), (b"reading\n1\n2\n3\n", 3)):
        lab.put("text/run_1.csv", text)
        lab.submit(inputs=inputs)
        assert len(lab.rows()) == rows


def test_a_file_with_a_run_column_gives_a_file_per_run_and_drops_the_stale_one(lab):
    inputs = {"readings": "mixed.parquet"}
    for runs in ([7, 8, 7], [7, 9, 9]):
        lab.put_table("mixed.parquet", run=runs, event=[1, 2, 3], reading=[1.0, 2.0, 3.0])
        lab.submit(inputs=inputs)
        assert sorted((row["event"], row["run"]) for row in lab.rows()) == list(enumerate(runs, 1))
        assert lab.states(inputs=inputs) == dict.fromkeys(runs, ("done", ""))


def test_several_files_of_a_run_need_event_numbers(lab):
    for part in "ab":
        lab.put_table(f"plain/run_1{part}.parquet", reading=[1.0])
    with pytest.raises(rayrec.JobError, match="run 1 has several files"):
        lab.submit(inputs={"readings": "plain/run_{run}*.parquet"})


def test_files_that_rayrec_did_not_write_are_never_touched(lab):
    lab.submit(output="scratch")
    taken = min(lab.outputs("scratch")).replace("scratch", "out", 1)
    lab.put_table(taken, mine=[1])
    for name in ("out/notes.txt", "out/run=2/mine.parquet", "report/notes.csv", "model/notes.txt"):
        lab.put(name, b"mine")
    before = {name: lab.get(name) for name in lab.files() if "mine" in name or "notes" in name or name == taken}
    lab.train(gain=4)
    [failure] = lab.submit(report="report").failures
    assert "was not written by rayrec" in failure
    assert {name: lab.get(name) for name in before} == before

    lab.put("site/index.html", b"mine")
    with pytest.raises(rayrec.JobError, match=r"index\.html was not written by rayrec"):
        lab.submit(report="site")


def test_a_different_job_may_not_use_the_same_output(lab):
    lab.submit()
    with pytest.raises(rayrec.JobError, match="belongs to a different job"):
        lab.submit(inputs={"readings": "scan/run_{run}.parquet"})


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"report": "out/report"}, "lies in the output"),
        ({"report": "out"}, "a folder each"),
        ({"output": "data"}, "lies in the output"),
        ({"output": "out/{run}"}, "cannot have"),
        ({"model": "data"}, "no model here"),
        ({"method": "kan"}, "no method 'kan'"),
        ({"detector": "dc", "inputs": {"tracks": "a.csv"}}, "a model for the detector ruler, not dc"),
        ({"inputs": {"readings": "data"}}, "it is a folder"),
        ({"inputs": {"readings": {"path": "data/*", "columns": {"evnt": "a"}}}}, "did you mean 'event'"),
    ],
)
def test_likely_slips_are_refused(lab, keys, message):
    with pytest.raises(rayrec.JobError, match=message):
        lab.submit(**keys)


def test_a_job_that_dies_between_publishing_and_recording_is_made_good(lab, monkeypatch):
    lab.submit()
    rows = lab.rows()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(publisher, "write_json", Mock(side_effect=KeyboardInterrupt))
        lab.submit(offset=9)
    assert lab.rows() != rows
    assert lab.states()[1][0] == "outdated"
    lab.submit()
    assert lab.rows() == rows


def test_a_slower_job_with_other_settings_cannot_pass_for_the_newer_one(lab, monkeypatch):
    """The slow job replaces each file just after the quick one has, and before the quick one records it."""
    slow_job = load_job(lab.job(lab.reconstruction(offset=9), name="slow.yaml"))
    slow_plans = plan_job(slow_job)
    publish = Draft.publish

    def overtaken(draft, *options):
        publish(draft, *options)
        if "run=3" in draft.url:
            monkeypatch.setattr(Draft, "publish", publish)
            run_job(slow_job, slow_plans, None, Context(InProcessEngine(), lambda event: None))

    monkeypatch.setattr(Draft, "publish", overtaken)
    lab.submit()
    assert min(row["length"] for row in lab.rows()) >= 9
    assert {state for state, _ in lab.states().values()} == {"outdated"}
    assert {state for state, _ in lab.states(offset=9).values()} == {"done"}


def test_a_passing_storage_fault_is_retried_and_a_lasting_one_ends_the_job_early(lab, monkeypatch):
    monkeypatch.setattr(urls, "RETRY_PAUSES", (0, 0, 0))
    read_batches, calls = parts.read_batches, []

    def flaky(url, *rest):
        calls.append(url)
        if faults.pop():
            raise OSError(errno.EIO, "Input/output error")
        return read_batches(url, *rest)

    monkeypatch.setattr(parts, "read_batches", flaky)
    faults = [False, True, True] * 3
    assert lab.submit().exit_status == 0
    for run in range(4, 20):
        lab.put_run(run)
    faults, calls = [True] * 100, []
    result = lab.submit()
    assert (result.state, len(set(calls)), len(calls)) == ("failed", 3, 12)
    assert "Input/output error" in result.failures[0]


def test_no_credential_is_stored_or_shown(s3_lab, minio):
    secret = minio.environment["AWS_SECRET_ACCESS_KEY"]
    s3_lab.put("data/run_4.parquet", secret.encode())
    s3_lab.put(f"data/run_5_{secret}.parquet", b"")
    job = s3_lab.job(s3_lab.training(report=f"{s3_lab.root}/r1"), s3_lab.reconstruction(report=f"{s3_lab.root}/r2"))
    submit_in_process(job)
    written = [name for name in s3_lab.files() if not name.startswith("data/")]
    assert "r2/index.html" in written
    for name in written:
        for key in ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID"):
            assert minio.environment[key].encode() not in s3_lab.get(name), name


def test_a_pipe_among_the_inputs_fails_alone(lab):
    os.mkfifo(lab.folder / "data/run_0.parquet")
    assert lab.states()[0][0] == "new"
    [failure] = lab.submit().failures
    assert "run_0.parquet: it is a pipe" in failure and runs_of(lab.rows()) == [1, 2, 3]
    with pytest.raises(rayrec.InputError, match="it is a pipe"):
        describe(str(lab.folder / "data/run_0.parquet"))


def test_the_report_names_a_newly_failed_file_until_it_is_mended(lab):
    lab.submit(report="report")
    lab.put("data/run_4.parquet", b"spoilt")
    for runs in (None, "1"):
        lab.submit(runs, report="report")
        assert b"run_4.parquet: it is cut short" in lab.get("report/index.html")
    (lab.folder / "data/run_4.parquet").unlink()
    lab.submit(report="report")
    assert b"run_4.parquet" not in lab.get("report/index.html")


def test_a_dry_run_knows_that_a_run_without_a_model_will_fail(lab):
    states = lab.states(model={"1-2": "model"})
    assert states[1] == ("new", "") and states[3] == ("failed", "run_3.parquet: no model covers run 3; `model` has 1-2")


def test_the_runs_of_one_file_are_written_one_at_a_time(lab, monkeypatch):
    shrink_batches(monkeypatch, 500)
    in_work, most = set(), []
    write, finish = ParquetOutput.write, ParquetOutput.finish
    monkeypatch.setattr(
        ParquetOutput, "write", lambda o, rows: in_work.add(o) or most.append(len(in_work)) or write(o, rows)
    )
    monkeypatch.setattr(ParquetOutput, "finish", lambda o, footer: in_work.discard(o) or finish(o, footer))
    event = np.arange(3000)
    lab.put_table("mixed.parquet", run=1 + event // 7 % 60, event=event, reading=event / 30)
    assert lab.submit(inputs={"readings": "mixed.parquet"}).exit_status == 0
    assert max(most) == 1 and not lab.files("out/_rayrec/drafts")
    rows = pq.read_table(lab.folder / "out").sort_by("event")
    np.testing.assert_array_equal(rows["run"].cast("int64"), 1 + event // 7 % 60)
    np.testing.assert_allclose(rows["length"], event / 10, rtol=1e-5)


def test_a_record_that_a_power_cut_emptied_counts_for_nothing(lab):
    lab.submit()
    for name in (min(lab.files("out/_rayrec/files")), min(lab.files("out/_rayrec/fingerprints"))):
        lab.put(name, b"")
    result = lab.submit(report="report")
    assert (result.files, result.failures, len(lab.rows())) == (1, [], 300)
    assert lab.submit(report="report").state == "up to date"
