"""Web servers and object stores that refuse, fail or fall silent."""

import json
import os

import fsspec
import numpy as np
import pytest
import uproot

import rayrec
from rayrec.core.errors import JobError, NoInputError, StorageError
from rayrec.engine.cluster import check_shippable
from rayrec.io.storage import urls
from rayrec.io.storage.owned import OwnedFiles
from rayrec.io.storage.patterns import Pattern
from rayrec.workflow.job.load import load_job
from tests.servers import PASSWORD, USER, web_server


@pytest.fixture
def server(tmp_path, monkeypatch):
    """It serves the test's folder, and stands in for S3 too."""
    monkeypatch.setattr(urls, "RETRY_PAUSES", (0, 0, 0))
    with web_server(tmp_path) as server:
        keys = {"AWS_ACCESS_KEY_ID": USER, "AWS_SECRET_ACCESS_KEY": PASSWORD, "AWS_EC2_METADATA_DISABLED": "true"}
        for name, value in (keys | {"AWS_ENDPOINT_URL": server.url}).items():
            monkeypatch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()
        yield server
    fsspec.get_filesystem_class("s3").clear_instance_cache()


@pytest.mark.parametrize("scheme", ["s3", "http"])
@pytest.mark.parametrize("name", ["run_{run}.parquet", "**/*.parquet", "run_1.parquet"])
@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [(403, JobError, "access was denied"), (500, StorageError, "500"), (503, StorageError, "503|Unavailable")],
)
def test_a_failed_listing_is_not_an_empty_folder(lab, server, scheme, name, fault, error, cause):
    server.fault = lambda path: fault
    folder = "s3://bucket/data" if scheme == "s3" else f"{server.url}/data"
    with pytest.raises(error, match=f"{folder}.*({cause}|Internal)") as raised:
        lab.states(inputs={"readings": f"{folder}/{name}"})
    assert not isinstance(raised.value, NoInputError)


def test_a_failed_listing_does_not_pass_the_check_for_others_files(server, monkeypatch):
    monkeypatch.setattr("rayrec.io.storage.owned.read_json", lambda url: None)
    server.fault = lambda path: 500
    with pytest.raises(StorageError):
        OwnedFiles("s3://bucket/report", "report").check_free(["index.html"])


@pytest.mark.parametrize("scheme", ["s3", "http"])
def test_a_silent_server_is_given_up_on(server, monkeypatch, scheme):
    monkeypatch.setattr(urls, "SILENCE_SECONDS", 0.2)
    monkeypatch.setattr(urls, "RETRY_SECONDS", 0.1)
    requests = []
    server.fault = lambda path: requests.append(path) or "silence"
    with pytest.raises(StorageError, match=r"(?i)timeout|silent"):
        Pattern(f"{'s3://bucket' if scheme == 's3' else server.url}/data/*").matches()
    assert len(requests) == (4 if scheme == "s3" else 2)  # Two tries, each of which s3fs makes twice.


def test_a_listing_that_fails_for_a_while_is_tried_again(lab, server):
    faults = [503, 500]
    server.fault = lambda path: faults.pop() if faults else None
    assert [match.run for match in Pattern(f"{server.url}/data/run_{{run}}.parquet").matches()] == [1, 2, 3]


def test_a_bucket_that_does_not_exist_is_named(s3_lab):
    with pytest.raises(JobError, match="no such bucket"):
        s3_lab.states(inputs={"readings": "s3://other/run_{run}.parquet"})


def test_a_pattern_on_a_web_server_works_and_sees_a_change(lab, server):
    lab.put_run(4, events=600_000)
    lab.put("data/old run/run_5.csv", b"reading\n1\n2\n")
    with uproot.recreate(lab.folder / "data/run_6.root") as file:
        file.mktree("events", {"reading": np.float64}).extend({"reading": np.arange(3.0)})
    keys = {"inputs": {"readings": f"{server.url}/data/**/run_{{run}}.*"}}
    result = lab.submit(**keys)
    assert (result.failures, result.warnings) == ([], [])
    assert result.summary[0].startswith("600,305 events from 6 files")
    assert lab.submit(**keys).state == "up to date"
    os.utime(lab.folder / "data/run_2.parquet", (0, 1e9))
    assert [run for run, (state, _) in lab.states(**keys).items() if state != "done"] == [2]


@pytest.mark.parametrize("form", ["http://ann:hush@hush@{}", "http://{}?hush", "http://{}?key=a/hush*"])
def test_no_part_of_a_password_or_query_is_stored(lab, server, form):
    host = server.url.removeprefix("http://")
    keys = {"inputs": {"readings": form.format(f"{host}/data/run_1.parquet")}, "report": "report"}
    assert lab.submit(**keys).exit_status == 0
    lab.put("data/run_1.parquet", b"spoilt")
    assert lab.submit(**keys).exit_status == 1
    written = [*lab.files("out"), *lab.files("report")]
    assert not [name for name in written if "hush" in name or b"hush" in lab.get(name)]


def test_a_password_that_an_earlier_release_stored_is_cleared_from_the_bookkeeping(lab, server):
    keys = {"inputs": {"readings": server.url.replace("//", "//ann:a@hush@") + "/data/run_1.parquet"}}
    lab.submit(**keys)
    owner = json.loads(lab.get("out/_rayrec/job.json"))
    earlier = owner | {"format_version": 1, "path": owner["path"].replace("***@", "***@hush@")}
    lab.put("out/_rayrec/job.json", json.dumps(earlier).encode())
    assert lab.submit(**keys, offset=1).exit_status == 0
    assert json.loads(lab.get("out/_rayrec/job.json")) == owner


@pytest.mark.parametrize("key", ["output", "report"])
@pytest.mark.parametrize("scheme", ["root", "http"])
def test_a_place_that_cannot_be_written_is_refused_before_it_is_asked(lab, key, scheme):
    with pytest.raises(JobError, match=f"can only read {scheme}://"):
        rayrec.status(lab.job(lab.reconstruction(**{key: f"{scheme}://127.0.0.1:1//results"})))


def test_an_azure_container_is_no_credential(lab):
    root = "abfs://container@account.example"
    keys = {"inputs": {"readings": f"{root}/data/*"}, "model": f"{root}/model", "output": f"{root}/out"}
    check_shippable(load_job(lab.job(lab.reconstruction(**keys))), shared_filesystem=False)
    with pytest.raises(JobError, match="holds a credential"):
        keys["output"] = "abfs://container:key@account.example/out"
        check_shippable(load_job(lab.job(lab.reconstruction(**keys))), shared_filesystem=False)
