"""Ray Train, on a real local Ray."""

import shutil

import pytest
import yaml

from rayrec.workflow.model_folder import read_model
from rayrec.workflow.train import networks, selection
from tests.inprocess import submit_in_process


def train(folder, document, engine=None, **keys):
    (folder / "jobs" / "job.yaml").write_text(yaml.safe_dump(document | keys | {"report": None}, sort_keys=False))
    [result] = submit_in_process(folder / "jobs" / "job.yaml", engine=engine)
    assert not result.failures
    return read_model(str(folder / "jobs" / keys["model"]))


@pytest.fixture
def documents(demo, tmp_path):
    """The demo's first training of each detector, beside its data."""
    shutil.copytree(demo / "demo" / "data", tmp_path / "data")
    (tmp_path / "jobs").mkdir()
    every = list(yaml.safe_load_all((demo / "demo" / "jobs" / "demo.yaml").read_text()))
    return {document["detector"]: document for document in reversed(every) if document["task"] == "train"}


def test_networks_that_train_side_by_side_come_out_as_they_do_in_turn(engine, documents, tmp_path):
    keys = {"training": {"epochs": 2}}
    in_turn = train(tmp_path, documents["dc"], **keys, model="in_turn")
    side_by_side = train(tmp_path, documents["dc"], engine, **keys, model="side_by_side")
    networks = [name for name, fitted in in_turn.fits.items() if fitted.training]
    assert len(networks) == 2
    for name in networks:  # A worker has one thread and this process may have more, so sums round differently.
        assert side_by_side.fits[name].training["train_loss"] == pytest.approx(
            in_turn.fits[name].training["train_loss"], rel=2e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("detector", "methods", "epochs", "figure"),
    [("psd", ["kan", "mlp", "lightnet"], 8, "rms_paper_cuts_mm"), ("dc", ["autoencoder"], None, "rms_wires")],
)
def test_two_workers_learn_about_as_well_as_one(engine, documents, tmp_path, detector, methods, epochs, figure):
    keys = {"methods": methods} | ({"held_out": "none"} if detector == "psd" else {})
    one = train(tmp_path, documents[detector], **keys, training={"epochs": epochs}, model="one")
    two = train(tmp_path, documents[detector], engine, **keys, training={"epochs": epochs, "workers": 2}, model="two")
    print(one.metrics, two.metrics)
    for method in methods:
        assert two.fits[method].training["workers"] == 2
        assert two.metrics[method][figure] < 1.15 * one.metrics[method][figure]


@pytest.mark.slow
def test_a_divergence_on_the_workers_is_named(engine, lab):
    lab.put_scan(gain=float("inf"))
    [result] = submit_in_process(lab.job(lab.training(methods=["line"], training={"workers": 2})), engine=engine)
    assert result.failures == ["training diverged in epoch 1; try a lower training.learning_rate"]


@pytest.mark.slow
def test_rows_that_do_not_fit_in_memory_stream_through_two_workers(engine, lab, monkeypatch):
    lab.put_scan(events=networks.IN_MEMORY_ROWS * 4)
    monkeypatch.setattr(selection, "SAMPLE_ROWS", 10_000)
    training = {"batch_size": 20_000, "epochs": 2, "workers": 2}
    [result] = submit_in_process(lab.job(lab.training(methods=["line"], training=training)), engine=engine)
    assert not result.failures
    assert read_model(f"{lab.root}/model").fits["line"].state["gain"] == pytest.approx(3, abs=0.02)
