"""`keep`, and exports with the Parquet's guarantees."""

import io
import json
from datetime import datetime
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

import rayrec
from rayrec.core.errors import DataError
from rayrec.core.export import Exporter
from rayrec.detectors import get_detector
from rayrec.io.storage.publish import Draft
from rayrec.io.storage.urls import read_bytes
from rayrec.workflow.reconstruct.exports import task
from tests.inprocess import submit_in_process


@pytest.fixture(params=["lab", "s3_lab"])
def anywhere(request):
    return request.getfixturevalue(request.param)


def to_root(lab, **keys):
    return {"export": {"root": f"{lab.root}/root"}} | keys


def exports(lab, folder="root"):
    return {name: stamp for name, stamp in lab.files(folder).items() if "/_rayrec/" not in name}


def exported_rows(lab):
    trees = [uproot.open(io.BytesIO(lab.get(name)))["results"] for name in exports(lab)]
    assert {tree.classname for tree in trees} <= {"TTree"}
    return sorted((row for tree in trees for row in tree.arrays().to_list()), key=lambda r: (r["run"], r["event"]))


@pytest.fixture
def copying(ruler, monkeypatch):
    """A writer that needs the input, as HIPO's does, under the key `root`."""

    def write(source, path):
        rows = sum(map(len, source.rows(["event"])))
        if rows == 13:
            raise DataError("unlucky")
        with open(path, "wb") as file:
            file.write(b"%d rows\n" % rows + read_bytes(source.input))

    writers = {"root": Exporter(write, copies_input=True)}
    monkeypatch.setattr(type(get_detector("ruler")), "exporters", lambda self, settings: writers)


def test_kept_columns_come_through_unchanged_beside_their_own_rows(lab):
    columns = {
        "clock": pa.array([2**63 + 1, 5, None], pa.uint64()),
        "when": [datetime(2026, 1, day) for day in (1, 2, 3)],
        "note": ["a", "b", None],
        "adc": [[1, 2], [], [3]],
        "length": [7.5, 8.5, 9.5],
    }
    lab.put_table("one/run_1.parquet", event=[1, 2, 3], reading=[1.0, -1.0, 2.0], **columns)
    keys = to_root(lab, inputs={"readings": "one/run_{run}.parquet"}, keep=["event", *columns])
    assert not lab.submit(**keys).failures
    given, written = pq.read_table(lab.folder / "one/run_1.parquet"), pq.read_table(lab.folder / "out/run=1")
    assert written.column_names == ["event", "length", "status", "clock", "when", "note", "adc", "input_length"]
    assert written.columns[3:] == given.take([0, 2]).columns[2:]
    in_memory = rayrec.load_model(lab.folder / "model").reconstruct(given, keep=keys["keep"])
    assert in_memory.drop_columns("run").to_pylist() == written.to_pylist()
    first, last = exported_rows(lab)
    assert (first["clock"], first["when"], first["adc"]) == (2**63 + 1, 1_767_225_600 * 10**6, [1, 2])
    assert (last["clock"], last["note"], last["input_length"]) == (2**64 - 1, "", 9.5)
    assert lab.states(**keys | {"keep": ["note"]})[1][1].startswith("keep changed")


def test_a_misspelt_kept_column_is_the_jobs_mistake(lab):
    with pytest.raises(rayrec.JobError, match="did you mean 'length'"):
        lab.submit(keep=["lenght"])


def test_an_export_has_the_outputs_rows_and_follows_every_change(anywhere):
    lab, keys = anywhere, to_root(anywhere)
    lab.put_table("data/run_4.parquet", event=np.arange(0), reading=np.zeros(0))
    lab.submit()
    outputs = lab.outputs()
    assert lab.states(**keys)[1] == ("outdated", "its root export is missing or outdated")
    assert not lab.submit(**keys).failures
    assert exported_rows(lab) == lab.rows() and lab.outputs() == outputs
    [footer] = json.loads(uproot.open(io.BytesIO(lab.get(min(exports(lab)))))["rayrec"])
    assert footer["input"]["path"].endswith("run_1.parquet")

    before = lab.files()
    assert lab.submit(**keys).state == "up to date"
    assert lab.files().items() - before.items() <= {("job.yaml", lab.files().get("job.yaml"))}

    first, second, third, fourth = sorted(before := exports(lab))
    lab.fs.rm_file(f"{lab.base}/{first}")
    lab.put(second, lab.get(second)[:500])
    lab.put_run(3, events=150)
    assert not lab.submit(**keys).failures
    assert exported_rows(lab) == lab.rows()
    assert exports(lab)[fourth] == before[fourth] and exports(lab)[third] != before[third]
    lab.submit(**keys, offset=5)
    assert exported_rows(lab) == lab.rows() and len(lab.files("root/_rayrec/exports")) == 4


def test_an_archived_run_is_exported_and_a_copy_is_not(lab):
    lab.submit()
    (lab.folder / "data/run_1.parquet").unlink()
    lab.put("data/run_9.parquet", lab.get("data/run_2.parquet"))
    [failure] = lab.submit(**to_root(lab)).failures
    assert "its events are already in" in failure
    assert exported_rows(lab) == lab.rows() and len(exports(lab)) == 3


def test_an_export_leaves_with_its_output(anywhere):
    lab = anywhere
    lab.submit(**to_root(lab))
    lab.fs.rm_file(f"{lab.base}/data/run_1.parquet")
    lab.fs.rm_file(f"{lab.base}/{min(lab.outputs())}")
    for skipped, files in ((2, 1), (None, 2)):
        assert not lab.submit(**to_root(lab, skip_runs=skipped)).failures
        assert exported_rows(lab) == lab.rows() and len(exports(lab)) == files


def test_a_file_that_is_not_ours_or_was_edited_is_never_touched(lab):
    lab.submit(**to_root(lab))
    edited, replaced, _ = sorted(exports(lab))
    with uproot.update(lab.folder / edited) as file:
        file["mine"] = "a note"
    lab.put(replaced, b"mine")
    before = {name: lab.get(name) for name in (edited, replaced)}
    failures = lab.submit(**to_root(lab, offset=1)).failures
    assert len(failures) == 2 and all("was not written by rayrec, or has been edited" in text for text in failures)
    assert [state for state, _ in lab.states(**to_root(lab, offset=1)).values()] == ["failed", "failed", "done"]
    lab.submit(**to_root(lab, offset=1, skip_runs="1-2"))
    assert {name: lab.get(name) for name in before} == before


@pytest.mark.parametrize("step", ["before publishing", "before recording"])
def test_a_killed_export_is_made_good(lab, monkeypatch, step):
    publish = Draft.publish

    def killed(draft, *options):
        if not draft.url.endswith(".root") or step == "before recording":
            publish(draft, *options)
        if draft.url.endswith(".root"):
            raise KeyboardInterrupt

    lab.submit(**to_root(lab))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Draft, "publish", killed)
        lab.submit(**to_root(lab, offset=1))
    assert len(exported_rows(lab)) == 300
    assert not lab.submit(**to_root(lab, offset=1)).failures
    assert exported_rows(lab) == lab.rows() and len(lab.files("root/_rayrec/exports")) == 3


def test_an_output_that_changes_meanwhile_is_not_exported(lab, monkeypatch):
    monkeypatch.setattr(task, "read_footer", Mock(side_effect=lambda url: (lab.folder / url).touch()))
    result = lab.submit(**to_root(lab))
    assert not exports(lab) and "left for a later submission" in result.warnings[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"export": {"root": "out"}}, "a folder each"),
        ({"export": {"root": "out/root"}}, "lies in the output"),
        ({"export": {"root": "data"}, "inputs": {"readings": "data/*"}, "output": "o"}, "be taken for inputs"),
        ({"export": {"root": "root"}, "output": "other"}, "belongs to a different job"),
        ({"export": {"hipo": "hipo"}}, "unknown key 'hipo' in export"),
    ],
)
def test_a_folder_that_is_not_free_is_refused(lab, keys, message):
    lab.submit(**to_root(lab))
    with pytest.raises(rayrec.JobError, match=message):
        lab.submit(**keys)


def test_a_copy_of_an_input_has_its_name_and_never_replaces_it(lab, copying):
    (lab.folder / "link").symlink_to(lab.folder / "data")
    for folder in ("data", "link"):
        with pytest.raises(rayrec.JobError, match="would replace the inputs"):
            lab.submit(export={"root": folder})
    lab.put_run(4, events=13)
    assert lab.submit(**to_root(lab)).failures == [f"{lab.root}/root/run_4.parquet: unlucky"]
    assert sorted(exports(lab)) == [f"root/run_{run}.parquet" for run in (1, 2, 3)]
    assert lab.get("root/run_1.parquet") == b"100 rows\n" + lab.get("data/run_1.parquet")


def test_a_copy_outlives_its_input_and_a_skipping_of_its_run(anywhere, copying):
    lab = anywhere
    lab.submit(runs="1-2", **to_root(lab))
    lab.submit()
    content = lab.get("root/run_1.parquet")
    lab.fs.rm(f"{lab.base}/data", recursive=True)
    lab.submit(**to_root(lab, skip_runs=1))
    assert list(exports(lab)) == ["root/run_2.parquet"]
    result = lab.submit(**to_root(lab))
    assert lab.get("root/run_1.parquet") == content
    assert result.warnings == ["run 3: no root export, since that needs the archived input"]
    assert lab.submit(**to_root(lab)).state == "up to date"


def test_new_data_under_an_old_name_leaves_the_earlier_copy(lab, copying):
    for run in (7, 8):
        lab.put_table("today.parquet", run=[run] * run, event=np.arange(run), reading=np.arange(run) + run * 10.0)
        assert not lab.submit(**to_root(lab, inputs={"readings": "today.parquet"})).failures
    assert [lab.get(f"root/{name}.parquet")[:6] for name in ("today", "today-2")] == [b"7 rows", b"8 rows"]


def test_a_later_document_may_read_an_export(lab):
    again = lab.reconstruction(inputs={"readings": "root/*.root"}, output="again")
    job = lab.job(lab.reconstruction(**to_root(lab, keep=["reading"])), again)
    assert [result.failures for result in submit_in_process(job)] == [[], []]
    assert [row["length"] for row in lab.rows("again")] == [row["length"] for row in lab.rows()]
