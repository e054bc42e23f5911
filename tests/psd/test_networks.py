"""Networks of a job's own shapes, and their export to ONNX."""

import json
import os
import shutil

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
import yaml
from typer.testing import CliRunner

import rayrec
from rayrec.cli.commands import app
from rayrec.core.errors import JobError
from rayrec.detectors.psd.answer import Hits
from rayrec.detectors.psd.methods.fitting import locator
from rayrec.detectors.psd.methods.gaps import GapErrors
from rayrec.detectors.psd.methods.lightnet import _gradients, _loss
from rayrec.networks.mlp import MLP
from rayrec.workflow.job.load import load_job
from rayrec.workflow.model_folder import read_model
from rayrec.workflow.recipe import recipe_of
from tests.inprocess import submit_in_process
from tests.stored import unpack

pytestmark = pytest.mark.filterwarnings("ignore:run [0-9]+")
NETWORKS = {
    "lightnet-wide": {"widths": [24, 12]},
    "mlp": {"widths": [16, 24, 8, 12, 8, 12], "head": [8]},
    "kan-fine": {"widths": [7, 12], "head": [8, 4], "grid": 9},
    "kan-o2": {"widths": [7, 12], "head": [8], "grid": 4, "order": 2},
}
CHANNELS = {"ch1": -150, "ch2": -120, "ch3": -90, "ch11": 150, "ch12": 120, "ch13": 90}
SCAN = {"inputs": {name: f"data/{name}/run_{{run}}.parquet" for name in ("daq", "tracker")}, "model": "model"}
BAR = {"pedestals": "data/pedestal.parquet", "tracker_distance": 400, "half_width": 15}
TRAIN = SCAN | {"task": "train", "bar": BAR | {"channels": CHANNELS}, "training": {"epochs": 4}}
FLOOD = "flood/daq/run_0108.parquet"


def job(folder, *documents):
    (folder / "job.yaml").write_text(yaml.safe_dump_all([d | {"detector": "psd"} for d in documents], sort_keys=False))
    return folder / "job.yaml"


def submit(folder, *documents):
    assert {result.exit_status for result in submit_in_process(job(folder, *documents))} == {0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("networks")
    train = TRAIN | {"methods": ["likelihood"], "networks": NETWORKS, "report": "report"}
    submit(folder, {"task": "simulate", "output": "data", "scan_points": 7, "events": 1500}, train)
    return folder


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpack(tmp_path_factory.mktemp("stored"))


def test_one_report_compares_them_all(folder):
    names = ["likelihood", *NETWORKS]
    assert rayrec.load_model(folder / "model").methods == names
    rms = pd.read_csv(folder / "report/deviations_in_production.csv", index_col=0).loc["RMS (mm)", names]
    assert rms.nunique() == len(names) and rms.max() < 25
    shapes = pd.read_csv(folder / "report/networks.csv", index_col=0, dtype=str)
    for name, keys in NETWORKS.items():
        for key, value in keys.items():
            assert shapes.loc[name, key] == " ".join(map(str, np.ravel(value)))
    assert "lightnet-wide" in set(pd.read_csv(folder / "report/held_out_points.csv").method)


def test_reconstruction_and_evaluation_pick_one_by_name(folder):
    apply = {"task": "reconstruct", "inputs": {"daq": "data/flood/daq/run_{run}.parquet"}, "model": "model"}
    evaluate = SCAN | {"task": "evaluate", "methods": ["kan-fine", "kan-o2"], "report": "scores"}
    submit(folder, apply | {"method": "kan-o2", "output": "positions"}, evaluate)
    model, daq = rayrec.load_model(folder / "model"), pd.read_parquet(folder / "data" / FLOOD)
    written = pd.read_parquet(folder / "positions/run=108").x
    np.testing.assert_array_equal(written, model.reconstruct(daq, method="kan-o2").x)
    assert (written - model.reconstruct(daq, method="kan-fine").x).std() > 0.1
    assert list(json.loads((folder / "scores/evaluation.json").read_text())["models"]) == ["kan-fine", "kan-o2"]


def test_only_a_job_that_shapes_a_network_has_that_in_its_recipe(tmp_path):
    plain, shaped = (load_job(job(tmp_path, TRAIN | keys)).documents[0] for keys in ({}, {"networks": NETWORKS}))
    assert "networks" not in recipe_of(plain)
    assert recipe_of(shaped)["networks"] == NETWORKS


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"networks": {"wide": {}}}, "'wide' cannot name a network.*kan-wide"),
        ({"networks": {"kan_held_out": {}}}, "cannot name a network"),
        ({"networks": {"ratio-2": {}}}, "cannot name a network"),
        ({"networks": {"mlp": {"grid": 3}}}, "mlp has no `grid`; it takes: widths, head"),
        ({"networks": {"kan": {"widths": [8, 8, 8]}}}, "two widths for each residual block"),
        ({"networks": {"kan": {"order": 6}}}, "networks.kan.order: .* less than or equal to 5"),
        ({"networks": {"kan": {"gird": 6}}}, "unknown key 'gird'.*grid"),
        ({"networks": {"lightnet": {"widths": [513]}}}, "less than or equal to 512"),
        ({"networks": {"lightnet": {"widths": [4] * 9}}}, "at most 8 items"),
        ({"networks": {"kan": {"widths": [512, 512], "grid": 50}}}, "the limit is 5,000,000"),
        ({"networks": {f"kan-{k}": {} for k in range(13)}}, "at most 12 items"),
        ({"methods": ["kan-fine"]}, "unknown method 'kan-fine'; describe it under `networks`"),
    ],
)
def test_what_cannot_be_built_is_refused(tmp_path, keys, cause):
    with pytest.raises(JobError, match=cause):
        load_job(job(tmp_path, TRAIN | keys))


def test_a_model_too_large_to_open_is_refused_before_training(folder, monkeypatch):
    monkeypatch.setattr("rayrec.detectors.psd.methods.fitting.MOST_WEIGHTS_IN_MODEL", 700_000)
    [result] = submit_in_process(job(folder, TRAIN | {"model": "large", "methods": ["kan"], "held_out": "all"}))
    assert result.exit_status == 1 and "1,365,802 weights, and the limit is 700,000" in result.failures[0]


def test_lightnets_gradients_by_hand_are_autograds():
    torch.manual_seed(0)
    module, batch = MLP([7, 16, 9, 2]), {"features": torch.randn(99, 7), "x": torch.randn(99), "weight": torch.rand(99)}
    (expected := _loss(module, batch)).backward()
    arrays = [parameter.detach().numpy() for parameter in module.parameters()]
    loss, gradients = _gradients(arrays, {name: values.numpy() for name, values in batch.items()})
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    for got, parameter in zip(gradients, module.parameters(), strict=True):
        np.testing.assert_allclose(got, parameter.grad, atol=1e-6)


class Exported:
    """Uses an ONNX file as another program would, with nothing but its metadata."""

    def __init__(self, model, path, *options):
        result = CliRunner().invoke(app, ["export", str(model), str(path), *options], catch_exceptions=False)
        assert result.exit_code == 0
        onnx.checker.check_model(str(path), full_check=True)
        self.session = onnxruntime.InferenceSession(str(path))
        self.metadata = self.session.get_modelmeta().custom_metadata_map

    def signals(self, daq):
        channels, pedestals, sign = (json.loads(self.metadata[key]) for key in ("channels", "pedestals", "polarity"))
        return ((daq[channels].to_numpy() - pedestals) * sign).astype(np.float32)

    def __call__(self, signals):
        return self.session.run(["x", "x_sigma"], {"signals": signals})

    def assert_gives(self, daq, expected):
        sound = ((expected.status == "ok") & expected.left_out.isna()).to_numpy()
        assert sound.mean() > 0.3
        got = np.array(self(self.signals(daq)))
        np.testing.assert_allclose(got[:, sound], expected[["x", "x_sigma"]].T.loc[:, sound], rtol=0, atol=0.01)


def assert_is_exported(model, daq, method, path):
    exported, loaded = Exported(model, path, "--method", method), rayrec.load_model(model)
    assert (exported.metadata["model"], exported.metadata["method"]) == (loaded.id, method)
    exported.assert_gives(daq, loaded.reconstruct(daq, method=method))
    # Also where the statuses would warn: far beyond the splines' knots and the brightness of training.
    wild = exported.signals(daq)[:200] * np.random.default_rng(0).choice([-0.1, 0.2, 1, 4], (200, 6)).astype("f4")
    ready = locator(read_model(str(model)), method)
    answer = ready.estimate(Hits(np.ascontiguousarray(wild.T)))
    in_gaps = np.interp(answer.x, ready.posterior.nodes, GapErrors(ready.posterior).at_nodes(np.ones(6, bool), False))
    np.testing.assert_allclose(exported(wild), [answer.x, np.hypot(answer.sigma, in_gaps)], rtol=0, atol=0.01)
    assert [values.shape for values in exported(wild[:1])] == [(1,), (1,)]


@pytest.mark.parametrize("method", NETWORKS)
def test_an_exported_network_gives_rayrecs_answers(folder, tmp_path, method):
    assert_is_exported(folder / "model", pd.read_parquet(folder / "data" / FLOOD), method, tmp_path / "bar.onnx")


@pytest.mark.parametrize("method", ["lightnet", "mlp", "kan"])
def test_so_does_one_of_the_first_release(released, tmp_path, method):
    daq = pd.read_parquet(released / "data/psd" / FLOOD)
    assert_is_exported(released / "models/psd", daq, method, tmp_path / "bar.onnx")


def test_a_plane_exports_one_bar_at_a_time(folder, tmp_path):
    shutil.copytree(folder / "data", tmp_path / "data")
    rows = [(name, "upper" if x in (-150, -90, 120) else "lower", x) for name, x in CHANNELS.items()]
    table = pd.DataFrame(rows, columns=["signal", "bar", "position"]).assign(axis="x", centre=0, half_width=15)
    table.to_csv(tmp_path / "map.csv", index=False)
    submit(tmp_path, TRAIN | {"bar": BAR | {"channels": "map.csv"}, "methods": ["lightnet"], "held_out": "none"})
    model, daq = rayrec.load_model(tmp_path / "model"), pd.read_parquet(folder / "data" / FLOOD)
    for name in "upper", "lower":
        exported = Exported(tmp_path / "model", tmp_path / "bar.onnx", "--bar", name)
        assert json.loads(exported.metadata["channels"]) == [channel for channel, bar, _ in rows if bar == name]
        hits = model.reconstruct(daq).query("bar == @name")
        exported.assert_gives(daq.loc[hits.index], hits)
    for bar, cause in (None, "choose one with --bar: .*lower"), ("lowr", "no bar 'lowr'.*lower"):
        with pytest.raises(JobError, match=cause):
            model.export(tmp_path / "bar.onnx", bar=bar)


def test_a_refused_or_broken_export_leaves_the_earlier_file(folder, released, tmp_path, monkeypatch):
    path, model = tmp_path / "bar.onnx", rayrec.load_model(folder / "model")
    path.write_text("earlier")
    for refused, cause in [
        (lambda: model.export(path), "`likelihood` is no network.*--method: lightnet-wide, mlp"),
        (lambda: model.export(path, "kan"), "no method 'kan'"),
        (lambda: model.export(path, "mlp", "x0"), "leave out --bar"),
        (lambda: model.export(folder / "model/model.json", "mlp"), "ends in .onnx"),
        (lambda: model.export(path / "inner.onnx", "mlp"), "is not a folder"),
        (lambda: rayrec.load_model(released / "models/dc").export(path), "detector dc has no network"),
    ]:
        with pytest.raises(JobError, match=cause):
            refused()

    def interrupt(file):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.export(path, "mlp")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
