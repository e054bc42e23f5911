"""Each shape of file in the reference data, through whole jobs."""

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import rayrec
from rayrec.cli.commands import app
from rayrec.cli.inspection import describe
from tests.inprocess import submit_in_process

pytestmark = pytest.mark.slow

BAR = {"channels": {"left": 0, "right": 500}}
PLACES = [60, 130, 200, 270, 340, 410]
JANUS = {"channel": "CH_Id", "columns": {"event": "Trg_Id", "left": "PHA_LG[4]", "right": "PHA_LG[5]"}}
SIX_EVENTS = {
    "row-per-hit/hits.csv": JANUS,
    "janus-list/Run1_list.txt": {"channel": "Ch", "columns": {"event": "TrgID", "left": "LG[4]", "right": "LG[5]"}},
    "compass-samples/wave.CSV": {"columns": {"left": "ENERGY", "right": "ENERGYSHORT"}},
    "geant4/bar_nt_Bar_t0.csv": {},
    "no-header/run.txt": {"columns": {"left": 0, "right": 1}},
}
TRACK = {name: f"{name}[0]" for name in ("x0", "y0", "slope_x", "slope_y", "chi2")}


@pytest.fixture(autouse=True)
def among_the_files(shared, monkeypatch):
    monkeypatch.chdir(shared / "data/inputs")


def training(folder, daq, bar=BAR, tracker=None, **keys):
    inputs = {"daq": daq} | ({"tracker": tracker} if tracker else {})
    document = {"task": "train", "detector": "psd", "inputs": inputs, "bar": bar, "methods": ["ratio"]}
    return document | {"model": str(folder / "model")} | keys


def trained(folder, daq, **keys):
    (result,) = submit_in_process(training(folder, daq, **keys))
    assert result.failures == []
    return rayrec.load_model(folder / "model")


def reconstructing(model, output, source, detector="psd", kind="daq"):
    document = {"task": "reconstruct", "detector": detector, "inputs": {kind: source}}
    return document | {"model": model, "output": output}


def reconstructed(model, output, source, **keys):
    (result,) = submit_in_process(reconstructing(model, output, source, **keys))
    assert result.failures == []
    return pd.read_parquet(output)


def inspected(path):
    text = describe(path)
    return yaml.safe_load(text[text.index("\ndetector:") :])


@pytest.fixture(scope="module")
def toy(shared, tmp_path_factory):
    """The model's folder, and where it places the six events."""
    folder, files = tmp_path_factory.mktemp("toy"), shared / "data/inputs/toy"
    trained(folder, str(files / "scan.csv"), methods=["lightnet"])
    x = reconstructed(folder / "model", folder / "out", str(files / "six_events.csv")).x.tolist()
    assert x == pytest.approx(PLACES, abs=25)
    return folder / "model", x


@pytest.mark.parametrize("path", SIX_EVENTS)
def test_the_six_events(toy, tmp_path, path):
    assert reconstructed(toy[0], tmp_path / "a", {"path": path} | SIX_EVENTS[path]).x.tolist() == toy[1]
    assert reconstructed(toy[0], tmp_path / "b", inspected(path)["inputs"]["daq"]).x.tolist() == toy[1]


def test_a_file_per_channel(toy, tmp_path):
    source = inspected("compass/DataR_CH0@DT5730_100_run_1.CSV")["inputs"]["daq"]
    assert source["coincidence"] == {"time": "TIMETAG", "window": 10_000}
    rows = reconstructed(toy[0], tmp_path / "out", source)
    lone = rows.event.isin([2, 5])
    assert (len(rows), rows.x[~lone].tolist()) == (8, toy[1])
    assert rows.x[lone].isna().all() and "ok" not in set(rows.status[lone])


def test_hit_vectors(toy, tmp_path):
    source = inspected("hit-vectors/run.root")["inputs"]["daq"]
    (result,) = submit_in_process(reconstructing(toy[0], tmp_path / "out", source) | {"keep": ["true_x"]})
    rows = pd.read_parquet(tmp_path / "out")
    assert (result.failures, len(rows)) == ([], 200)
    assert np.sqrt(np.mean((rows.x - rows.true_x) ** 2)) < 10
    by_place = {"path": source["path"], "columns": {"left": "adc[0]", "right": "adc[1]"}}
    assert "set `channel: ch`" in submit_in_process(reconstructing(toy[0], tmp_path / "no", by_place))[0].failures[0]


def test_the_measured_janus_file_gives_the_positions_of_its_labelled_events(tmp_path):
    labelled = {"path": "janus-measured/labelled.csv", "columns": {"left": "PHA_LG_18", "right": "PHA_LG_17"}}
    trained(tmp_path, labelled, bar={"channels": {"left": 0, "right": 250}}, methods=["lightnet"])
    columns = {"event": "Trg_Id", "left": "PHA_LG[18]", "right": "PHA_LG[17]"}
    hits = JANUS | {"path": "janus-measured/Validated_Positions_PHA.csv", "columns": columns}
    wide, long = (reconstructed(tmp_path / "model", tmp_path / f"{n}", own) for n, own in enumerate([labelled, hits]))
    assert (len(wide), len(long)) == (434, 1088)
    assert wide.x.notna().sum() > 400
    np.testing.assert_array_equal(long.x.iloc[wide.event], wide.x)  # The labels count events, not triggers.


@pytest.mark.parametrize(
    ("path", "columns", "events"),
    [("track-vectors/tracks.root", TRACK, 540), ("tracker-xy/tracks.csv", {"x0": "x", "y0": "y"}, 600)],
)
def test_trackers(tmp_path, path, columns, events):
    assert inspected(path)["inputs"] == {"tracker": {"path": path, "columns": columns}}
    model = trained(tmp_path, f"{path.partition('/')[0]}/daq.csv", tracker={"path": path, "columns": columns})
    assert 0.9 * events < model.provenance["events"]["out"] <= events
    assert model.metrics["ratio"]["rms_mm"] < 15


@pytest.mark.parametrize(
    ("daq", "keys"),
    [
        ("negative/scan.csv", {}),
        ("inverted/scan.csv", {"bar": BAR | {"pedestals": {"left": 8000, "right": 8000}}}),
        ({"path": "metres/scan.csv", "units": {"x": "m"}}, {}),
        ("logbook-names/run_{run}.csv", {"run_table": "logbook-names/runs.xlsx"}),
        ("logbook-names/run_{run}.csv", {"run_table": "logbook-names/runs.csv"}),
    ],
)
def test_the_scan(tmp_path, daq, keys):
    if keys.get("run_table", "").endswith(".csv"):
        keys = {"run_table": inspected(keys["run_table"])["run_table"]}
        assert keys["run_table"]["columns"] == {"run": "Run #", "x": "Xpos"}
    model = trained(tmp_path, daq, **keys)
    assert model.provenance["events"]["in"] == 600
    assert 5 < model.metrics["ratio"]["rms_mm"] < 15


def test_a_scan_in_metres_is_refused_by_a_dry_run_too(tmp_path, shared):
    document = training(tmp_path, str(shared / "data/inputs/metres/scan.csv"))
    assert "covers 0.08% of the bar" in submit_in_process(document)[0].failures[0]
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(document))
    dry = CliRunner().invoke(app, ["submit", str(tmp_path / "job.yaml"), "--dry-run"])
    assert dry.exit_code == 1 and "covers 0.08% of the bar" in dry.output


@pytest.mark.parametrize(("path", "holds"), [("wavedump/wave0.txt", "WaveDump"), ("binary-dat/run.dat", "DRS4")])
def test_waveforms(toy, tmp_path, path, holds):
    with pytest.raises(rayrec.JobError, match=f"{holds}.*rayrec needs each pulse as one number"):
        submit_in_process(reconstructing(toy[0], tmp_path / "out", path))


@pytest.fixture(scope="module")
def chamber_model(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chamber")
    tracks = str(shared / "data/clas12/tracks.csv")
    (result,) = submit_in_process({"task": "train", "detector": "dc", "inputs": {"tracks": tracks}, "model": folder})
    assert result.failures == []
    return folder


@pytest.mark.parametrize(
    ("shape", "kind", "events"),
    [
        ("merged-mc", "clusters", 4),
        ("other-bank", "clusters", None),
        ("hrec", "clusters", None),
        ("event-count", "tracks", 2),
    ],
)
def test_hipo_files(chamber_model, tmp_path, shape, kind, events):
    (result,) = submit_in_process(reconstructing(chamber_model, tmp_path / "out", f"hipo-{shape}/rec.hipo", "dc", kind))
    rows = pd.read_parquet(tmp_path / "out")
    assert (result.failures, len(rows)) == ([], 4)
    assert events in (None, result.events)
    assert shape != "merged-mc" or rows.event.tolist() == [1, 2, 1, 2]
