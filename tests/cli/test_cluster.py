"""`--address`, on a real head and worker node, with everything on S3."""

import io
import json
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import rayrec
from tests.lab import alive, finish
from tests.ruler import STALL
from tests.servers import cuttable_line, two_nodes, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def nodes(minio, tmp_path_factory):
    """Its own rayrec has no ruler, so a job runs only if the submitter's code is shipped."""
    with two_nodes(minio.environment | {"RULER_GATE": str(tmp_path_factory.mktemp("gate"))}) as nodes:
        yield nodes


@pytest.fixture
def start(nodes, command):
    command.gate = Path(nodes.environment["RULER_GATE"])
    for leftover in command.gate.iterdir():
        leftover.unlink()

    def start(job, *options, token=nodes.environment["RAY_AUTH_TOKEN"]):
        decoy = {"RAY_ADDRESS": "http://127.0.0.1:1"}
        return command.start("submit", job, "--address", nodes.address, *options, RAY_AUTH_TOKEN=token, **decoy)

    return start


def ask(nodes, path):
    headers = {"Authorization": f"Bearer {nodes.environment['RAY_AUTH_TOKEN']}"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return direct.open(urllib.request.Request(nodes.address + path, headers=headers)).read().decode()


def test_a_job_trains_and_reconstructs_and_its_exit_status_comes_back(s3_lab, start, nodes, minio):
    s3_lab.put("data/run_4.parquet", b"spoilt")
    training = s3_lab.training(methods=["line"], training={"workers": 2}, report=f"{s3_lab.root}/report")
    status, text = finish(start(s3_lab.job(training, s3_lab.reconstruction())))
    assert status == 1, text
    assert "300 events from 3 files" in text and "run_4.parquet" in text
    assert len(s3_lab.rows()) == 300
    assert s3_lab.get("report/index.html").startswith(b"<!doctype html>")

    jobs = ask(nodes, "/api/jobs/")
    logs = "".join(ask(nodes, f"/api/jobs/{job['submission_id']}/logs") for job in json.loads(jobs))
    for secret in (minio.environment["AWS_SECRET_ACCESS_KEY"], nodes.environment["RAY_AUTH_TOKEN"]):
        assert secret not in jobs + logs + text


def test_a_mistake_that_only_the_cluster_can_see_has_exit_status_2(s3_lab, start):
    status, text = finish(start(s3_lab.job(s3_lab.reconstruction(inputs={"readings": f"{s3_lab.root}/no/*"}))))
    assert (status, text.count("\n")) == (2, 1), text
    assert "no file matches" in text


def test_a_wrong_token_is_refused(s3_lab, start):
    status, text = finish(start(s3_lab.job(), token="wrong"))
    assert (status, text.count("\n")) == (2, 1), text
    assert "refused the token" in text


def test_a_detached_job_outlives_its_worker_node(s3_lab, start, nodes, command):
    s3_lab.put_run(2, events=300_000, last_reading=STALL)
    s3_lab.submit(output=f"{s3_lab.root}/undisturbed")
    command.close_gate()
    status, text = finish(start(s3_lab.job(), "--no-wait"))
    assert status == 0, text
    stalled = wait_until(lambda: len(s3_lab.outputs()) == 2 and command.stalled())
    nodes.replace_worker()
    wait_until(lambda: not alive(stalled))
    command.open_gate()
    name = re.search(r"rayrec-\w+", text)[0]
    wait_until(lambda: json.loads(ask(nodes, f"/api/jobs/{name}"))["status"] == "SUCCEEDED", seconds=200)
    assert s3_lab.rows() == s3_lab.rows("undisturbed")


def test_ctrl_c_stops_the_job_on_the_cluster(lab, start, command):
    lab.put_run(2, last_reading=STALL)
    command.close_gate()
    submission = start(lab.job(), "--shared-filesystem")
    stalled = wait_until(command.stalled)
    submission.send_signal(signal.SIGINT)
    assert finish(submission)[0] == 130
    wait_until(lambda: not alive(stalled))
    assert lab.states()[2][0] == "cancelled"


def test_auto_runs_the_job_on_the_cluster_of_this_node(tmp_path, nodes):
    job, output = tmp_path / "job.yaml", tmp_path / "data"
    job.write_text("{task: simulate, detector: dc, output: data}")
    environment = nodes.environment | {"RAY_ADDRESS": nodes.gcs}
    drivers = len(json.loads(ask(nodes, "/api/jobs/")))
    subprocess.run([sys.executable, "-m", "rayrec", "submit", job, "--address", "auto"], env=environment, check=True)
    assert list(output.rglob("*.parquet"))
    assert len(json.loads(ask(nodes, "/api/jobs/"))) == drivers + 1


@pytest.fixture
def line(nodes):
    with cuttable_line(int(nodes.address.rpartition(":")[2])) as line:
        yield line


def test_a_submission_follows_its_job_through_broken_connections(lab, start, command, nodes, line):
    lab.put_run(2, last_reading=STALL)
    command.close_gate()
    jobs, lost = ask(nodes, "/api/jobs/").count("SUBMISSION"), []
    line.loses_answer = lambda data: b"submission_id" in data and not lost and not lost.append(data)
    submission = start(lab.job(), "--shared-filesystem", "--address", line.url)
    wait_until(command.stalled)
    line.is_down = True
    line.cut()
    with pytest.raises(subprocess.TimeoutExpired):
        submission.wait(timeout=3)
    line.is_down = False
    command.open_gate()
    status, text = finish(submission)
    assert (status, text.count("300 events from 3 files")) == (0, 1), text
    assert lost and ask(nodes, "/api/jobs/").count("SUBMISSION") == jobs + 1


def test_a_submission_that_cannot_stop_its_job_names_it(lab, start, command, nodes, line):
    lab.put_run(2, last_reading=STALL)
    command.close_gate()
    submission = start(lab.job(), "--shared-filesystem", "--address", line.url)
    wait_until(command.stalled)
    line.is_down = True
    line.cut()
    submission.send_signal(signal.SIGINT)
    status, text = finish(submission)
    name = re.search(r"the job (rayrec-\w+) may still be running", text)[1]
    assert (status, json.loads(ask(nodes, f"/api/jobs/{name}"))["status"]) == (1, "RUNNING")
    command.open_gate()
    wait_until(lambda: json.loads(ask(nodes, f"/api/jobs/{name}"))["status"] == "SUCCEEDED")


def test_a_job_that_asks_for_a_gpu_runs_where_there_is_one(lab, start):
    status, text = finish(start(lab.job(lab.reconstruction(gpus=1)), "--shared-filesystem"))
    assert (status, len(lab.rows())) == (0, 300), text


def test_a_large_file_is_split_over_the_cluster(s3_lab, start):
    s3_lab.put_run(2, events=3_000_000)
    s3_lab.submit(output=f"{s3_lab.root}/unsplit")
    status, text = finish(start(s3_lab.job()))
    assert status == 0, text
    [split], [unsplit] = (s3_lab.outputs(f"{name}/run=2") for name in ("out", "unsplit"))
    assert pq.read_table(io.BytesIO(s3_lab.get(split))).equals(pq.read_table(io.BytesIO(s3_lab.get(unsplit))))
    assert not s3_lab.files("out/_rayrec/parts")


def test_a_job_is_named_and_readable_on_the_dashboard_and_can_be_cancelled(s3_lab, start, command, nodes):
    s3_lab.put_run(2, last_reading=STALL)
    command.close_gate()
    job = s3_lab.job(name="nightly pass.yaml")
    name = re.search(r"rayrec-nightly_pass_\w+", finish(start(job, "--no-wait"))[1])[0]
    assert rayrec.status(job)[0].state == "running"
    stalled = wait_until(command.stalled)
    status, text = command.run("cancel", job)
    assert status == 0 and "cancelled" in text and name in text, text
    wait_until(lambda: not alive(stalled))
    assert rayrec.status(job)[0].runs[1].state == "cancelled"
    assert wait_until(lambda: json.loads(ask(nodes, f"/api/jobs/{name}"))["end_time"])
    assert json.loads(ask(nodes, f"/api/jobs/{name}"))["status"] == "STOPPED"
    assert "] progress: Reconstructing [0/3]\n" in json.loads(ask(nodes, f"/api/jobs/{name}/logs"))["logs"]
