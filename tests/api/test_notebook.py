import tempfile
from pathlib import Path

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import uproot

import rayrec
from rayrec.workflow.context import Context
from rayrec.workflow.events import Ended
from rayrec.workflow.job.load import Job
from rayrec.workflow.planning import plan_job
from rayrec.workflow.runner import run_job
from tests.inprocess import InProcessEngine, submit_in_process


def test_a_job_may_be_dicts(lab, monkeypatch):
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("RESULTS", "out")
    job = lab.reconstruction(model={1: Path("model"), "2-": "model"}, output="${RESULTS}", offset=np.float32(1e-7))
    assert submit_in_process(job)[0].failures == []
    assert len(lab.rows()) == 300
    assert [result.state for result in rayrec.submit([lab.training(), job], quiet=True).results] == ["up to date"] * 2
    assert rayrec.status(job | {"offset": 1})[0].state == "outdated"
    with pytest.raises(rayrec.JobError, match="the job, document 2: unknown key 'ofset'"):
        rayrec.submit([lab.training(), job | {"ofset": 1}])
    with pytest.raises(rayrec.JobError, match=r"holds a DataFrame; `rayrec\.train`"):
        rayrec.submit(job | {"inputs": {"readings": pd.DataFrame()}})


@pytest.mark.parametrize("library", ["ak", "np", "pd"])
def test_uproots_arrays_are_reconstructed(lab, library):
    branches = {"adc": np.array([[0, 1.0], [0, 2.0]]), "ch": ak.Array([[4, 5], [4]]), "hit": ak.Array([[3.0, 9], [4]])}
    with uproot.recreate(lab.folder / "a.root") as file:
        file.mktree("events", branches)
    tree, model = uproot.open(lab.folder / "a.root")["events"], rayrec.load_model(lab.folder / "model")
    arrays = tree.arrays(["ch", "hit"], library="np" if library == "pd" else library)
    found = model.reconstruct(
        pd.DataFrame(arrays) if library == "pd" else arrays, channel="ch", columns={"reading": "hit[4]"}
    )
    assert np.asarray(found["length"]) == pytest.approx([9, 12])
    if library != "pd":
        found = model.reconstruct(tree.arrays(["adc"], library=library), columns={"reading": "adc[1]"})
        assert found["length"].to_pylist() == pytest.approx([3, 6])


def test_records_and_rows_of_hits_are_reconstructed(lab):
    model = rayrec.load_model(lab.folder / "model")
    records = ak.Array([{"hits": [{"ch": 5, "adc": 9}, {"ch": 4, "adc": 1}]}])
    found = model.reconstruct(records, channel="hits.ch", columns={"reading": "hits.adc[4]"})
    assert found["length"].to_pylist() == pytest.approx([3])
    assert model.reconstruct(np.array([(2.0,)], [("reading", ">f4")]))["length"].to_pylist() == pytest.approx([6])
    hits = pd.DataFrame({"event": [7, 7, 8], "ch": [5, 4, 4], "adc": [9, 1, 2]})
    assert model.reconstruct(hits, channel="ch", columns={"reading": "adc[4]"})["event"].tolist() == [7, 8]
    with pytest.raises(rayrec.DataError, match="no named fields"):
        model.reconstruct(ak.Array([1.0]))
    with pytest.raises(rayrec.JobError, match="needs `channel`"):
        model.reconstruct(hits, coincidence={"time": "t", "window": 1})


@pytest.fixture
def no_ray(ruler, monkeypatch):
    def launch(order, emit, private):
        job = Job.from_json(order["job"])
        return Ended(run_job(job, plan_job(job), None, Context(InProcessEngine(), emit)))

    monkeypatch.setattr("rayrec.engine.launch.launch", launch)


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table, ak.Array, dict])
def test_a_table_gives_a_model_and_its_test_events(no_ray, tmp_path, monkeypatch, form):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    reading = np.random.default_rng(0).random(500)
    table = form({"adc": reading, "length": 5 * reading})
    model, events = rayrec.train(table, detector="ruler", columns={"reading": "adc"}, split=[2, 1, 1], quiet=True)
    assert isinstance(events, pd.DataFrame if form is pd.DataFrame else pa.Table)
    assert 90 < len(events) < 160
    assert np.asarray(model.reconstruct(events)["length"]) == pytest.approx(np.asarray(events["length"]), rel=1e-5)
    assert list(tmp_path.iterdir()) == []


def test_a_trained_model_may_be_kept_and_a_failure_is_raised(no_ray, tmp_path):
    for gain in (2, 3):
        table = {"reading": np.arange(99.0), "length": gain * np.arange(99.0)}
        trained = rayrec.train(table, detector="ruler", model=tmp_path / "model", quiet=True)
        assert rayrec.load_model(tmp_path / "model").metrics == trained.model.metrics == {"ratio": {"gain": gain}}
    with pytest.raises(rayrec.RayrecError, match="none of 99 events is left"):
        rayrec.train(table | {"reading": -np.ones(99)}, detector="ruler", quiet=True)
    with pytest.raises(rayrec.JobError, match="no column 'length'"):
        rayrec.train({"reading": [1.0]}, detector="ruler", quiet=True)


def test_training_never_names_its_temporary_folder(no_ray, tmp_path, capsys):
    table = {"reading": np.arange(99.0), "length": 2 * np.arange(99.0)}
    rayrec.train(table, detector="ruler")
    shown = capsys.readouterr().out
    assert shown.startswith("train ruler -> memory: done") and "rayrec-train-" not in shown
    rayrec.train(table, detector="ruler", report=tmp_path / "report")
    assert f"report: {tmp_path}/report/index.html" in capsys.readouterr().out
    with pytest.raises(rayrec.JobError, match=r"^train\(\): the table `readings`.* no column 'length'"):
        rayrec.train({"reading": [1.0]}, detector="ruler")


@pytest.mark.parametrize("runs", [2, np.int64(2), [2], range(2, 3), np.array([2]), "2"])
def test_runs_may_be_numbers(lab, runs):
    assert [run.run for run in rayrec.status(lab.reconstruction(), runs=runs)[0].runs] == [2]


def test_a_path_or_a_series_is_called_no_table(lab):
    model = rayrec.load_model(lab.folder / "model")
    with pytest.raises(rayrec.DataError, match="a path, and no table"):
        model.reconstruct(Path("run_1.parquet"))
    with pytest.raises(rayrec.DataError, match="a Series is no table"):
        model.reconstruct(pd.Series({"reading": 1.0}))


def test_hits_are_told_from_clusters_by_their_layer(demo):
    model = rayrec.load_model(demo / "demo/models/dc")
    hits = pd.read_parquet(demo / "demo/data/dc/hits/run_0101.parquet").query("event < 50")
    found = model.reconstruct(hits)
    assert len(found) > 50
    assert found.equals(model.reconstruct(hits, kind="hits"))


def test_read_takes_a_models_folder(lab):
    with pytest.raises(rayrec.JobError, match="did you mean 'readings'"):
        rayrec.read(lab.folder / "data/run_{run}.parquet", model=lab.folder / "model", kind="reading")
