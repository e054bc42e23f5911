"""Whole jobs on a simulated plane, with times, two gain ranges and ions."""

import json
import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

import rayrec
from rayrec.core.errors import JobError
from rayrec.detectors.psd.report.charge import birks_light, fit_birks
from tests.inprocess import InProcessEngine, submit_in_process

FLOOD = "data/plane/flood/daq/run_0108.parquet"
pytestmark = pytest.mark.filterwarnings("ignore:run [0-9]+")


@pytest.fixture(scope="module")
def folder(demo):
    return demo / "demo"


@pytest.fixture(scope="module")
def plane_model(folder):
    return rayrec.load_model(folder / "models/plane")


def with_truth(folder, hits):
    """Of single particles well inside their bar."""
    truth = pd.read_parquet(folder / FLOOD.replace("/daq/", "/truth/")).query("kind == 'good'")
    both = hits.merge(truth, on="event", suffixes=("", "_true"))
    along_x, centre = both.bar.str[0] == "x", np.where(both.bar.str[1] == "0", -100, 100)
    both = both.assign(true=both.x_true.where(along_x, both.y), across=both.y.where(along_x, both.x_true) - centre)
    return both[(both.across.abs() < 95) & (both.true.abs() < 200)].assign(error=lambda own: own.x - own.true)


def rms(errors):
    return np.sqrt(np.mean(errors**2))


def job(folder, tmp_path, task, **keys):
    [document] = [d for d in yaml.safe_load_all((folder / "jobs/plane.yaml").read_text()) if d["task"] == task]
    document = json.loads(json.dumps(document).replace('"../', f'"{folder}/')) | {"report": None} | keys
    document["model" if task == "train" else "output"] = str(tmp_path / "made")
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(document))
    return tmp_path / "job.yaml"


def test_each_lit_bar_has_a_row_with_its_position_and_its_charge(folder):
    hits = pd.read_parquet(folder / "output/plane-hits")
    assert hits.event.is_monotonic_increasing
    assert not hits.duplicated(["event", "bar"]).any()
    both = with_truth(folder, hits)
    ok = both[both.status == "ok"]
    assert len(ok) > 0.97 * len(both)
    assert 0.64 < np.mean(ok.error.abs() < ok.x_sigma) < 0.73
    assert np.mean(ok.error.abs() > 4 * ok.x_sigma) < 0.004
    light = ok.groupby("charge").light.median()
    np.testing.assert_allclose(light, 1.04 * birks_light(light.index.to_numpy(), 0.012), rtol=0.05)
    assert ok.left_out.value_counts(normalize=True)["y1_b"] > 0.99


def test_the_report_compares_the_bars_and_has_a_page_for_each(folder):
    report = folder / "reports/plane"
    page, bars = (report / "index.html").read_text(), pd.read_csv(report / "bars.csv")
    assert page.index("<h2>Summary") == page.index("<h2>")
    assert all(f'href="bar_{name}.html"' in page and (report / f"bar_{name}.html").exists() for name in bars.bar)
    assert (report / "hit_map.pdf").exists()
    np.testing.assert_allclose(bars["attenuation length (mm)"], 370, rtol=0.08)
    np.testing.assert_allclose(bars["signal speed (mm per time)"], 150, rtol=0.03)
    np.testing.assert_allclose(pd.read_csv(report / "bar_x0_channels.csv")["high over low gain"], 20, rtol=0.01)
    peaks = pd.read_csv(report / "charge_peaks.csv")
    assert list(peaks.charge) == [1, 2, 3, 4, 6]
    assert (peaks["width after (%)"] < peaks["width before (%)"]).all()
    events = pd.read_parquet(report / "test_events.parquet").query("likelihood_status == 'ok'")
    stated = rayrec.load_model(folder / "models/plane").metrics["likelihood"]["rms_mm"]
    assert rms(events.likelihood_x - events.true_x) == pytest.approx(stated, rel=1e-4)


def test_charges_are_counted_on_past_missing_ones():
    charges = [1, 2, 6, 7, 8, 14]
    assert fit_birks(birks_light(np.array(charges), 0.008)) == (charges, pytest.approx((0.008, 0), rel=0.05))
    charges = list(range(1, 11))
    assert fit_birks(birks_light(np.array(charges), 0.05, 0.3)) == (charges, pytest.approx((0.05, 0.3), rel=0.05))


def test_only_differences_of_times_matter(folder, plane_model):
    daq = pd.read_parquet(folder / FLOOD)
    times = [name for name in daq if name.endswith("_time")]
    plain, clock = plane_model.reconstruct(daq), daq.event * 10**9 + 2**62
    shifted = daq.assign(
        **{name: (daq[name].astype(float) + daq.event * 1e4).where(daq[name] > -999) for name in times}
    )
    np.testing.assert_allclose(plane_model.reconstruct(shifted).x, plain.x, atol=0.05)
    # Whole ns lose precision, and a clock that no float can hold must lose no more.
    whole = daq.assign(**{name: daq[name].round().astype("int64") for name in times})
    late = whole.assign(**{name: (whole[name] + clock).where(whole[name] > -999, -999) for name in times})
    assert plane_model.reconstruct(late).x.equals(plane_model.reconstruct(whole).x)


def test_times_sharpen_positions_and_missing_ones_do_no_harm(folder, plane_model):
    daq, random = pd.read_parquet(folder / FLOOD)[:4500], np.random.default_rng(0)
    times, results = [name for name in daq if name.endswith("_time")], []
    for missing in 0, 0.3, 1:
        holed = daq.assign(**{name: daq[name].where(random.random(len(daq)) >= missing, -999) for name in times})
        ok = with_truth(folder, plane_model.reconstruct(holed).reset_index(drop=True)).query("status == 'ok'")
        assert 0.63 < np.mean(ok.error.abs() < ok.x_sigma) < 0.74
        results.append(rms(ok.error))
    assert results[0] < results[1] < results[2] > 1.3 * results[0]


def test_a_broken_bar_fails_alone_and_one_that_the_beam_missed_is_normal(folder, tmp_path):
    sensors = pd.read_parquet(folder / "data/plane/channels.parquet")
    spare = sensors[sensors.bar == "x0"].assign(bar="spare", centre=5000, low_gain="", time="")
    pd.concat([sensors, spare.assign(signal="spare_" + spare.signal)]).to_csv(tmp_path / "map.csv", index=False)
    pedestals = pd.read_parquet(folder / "data/plane/pedestal.parquet")
    extra = {f"spare_{name}": pedestals[name] for name in spare.signal}
    pedestals.assign(**extra).to_parquet(tmp_path / "pedestal.parquet")
    for path in (folder / "data/plane/daq").iterdir():
        daq = pd.read_parquet(path)
        quiet = {name: own[: len(daq)] for name, own in extra.items()} | {"y0_c": pedestals.y0_c[: len(daq)]}
        daq.assign(**quiet).to_parquet(tmp_path / path.name)
    inputs = {"daq": f"{tmp_path}/run_{{run}}.parquet", "tracker": f"{folder}/data/plane/tracker/run_{{run}}.parquet"}
    bar = {"channels": "map.csv", "pedestals": "pedestal.parquet", "tracker_distance": 400}
    [result] = submit_in_process(job(folder, tmp_path, "train", inputs=inputs, bar=bar))
    assert [failure[:19] for failure in result.failures] == ["bar y0: not trained"]
    assert any("channel y0_c is dead" in line and "likewise runs" in line for line in result.warnings)
    hits = rayrec.load_model(tmp_path / "made").reconstruct(pd.read_parquet(tmp_path / "run_0104.parquet"))
    assert set(hits.status[hits.bar == "y0"]) == {"untrained_bar"}
    assert np.mean(hits.status[hits.bar != "y0"] == "ok") > 0.95


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows.assign(axis="z"), "bar x0: its axis is 'z'"),
        (lambda rows: rows.assign(centre=range(len(rows))), "bar x0: its sensors differ in 'centre'"),
        (lambda rows: rows.assign(signal="adc"), "it names 'adc' more than once"),
        (lambda rows: rows.assign(position=0), "two or more different positions"),
        (lambda rows: rows.assign(position=rows.position.where(rows.index != 2)), "sensor 3 has no 'position'"),
        (lambda rows: rows.drop(columns="axis"), "no column 'axis'"),
    ],
)
def test_a_mistake_in_the_channel_map_is_named(folder, tmp_path, change, cause):
    change(pd.read_parquet(folder / "data/plane/channels.parquet")).to_csv(tmp_path / "map.csv", index=False)
    with pytest.raises(JobError, match=rf"map\.csv.*{cause}"):
        submit_in_process(job(folder, tmp_path, "train", bar={"channels": "map.csv"}))


def test_rows_depend_neither_on_how_a_file_is_stored_nor_on_the_workers(folder, plane_model, tmp_path, monkeypatch):
    monkeypatch.setattr("rayrec.detectors.psd.plane.WINDOW_EVENTS", (2048, 2048))
    monkeypatch.setattr("rayrec.io.formats.datafile.SECTION_ROWS", 500)
    monkeypatch.setattr("rayrec.workflow.reconstruct.files.LEAST_PART_BYTES", 1000)
    daq, outputs = pq.read_table(folder / FLOOD), []
    for group_rows, workers in (100_000, 1), (700, 3):
        pq.write_table(daq, tmp_path / "run_1.parquet", row_group_size=group_rows)
        shutil.rmtree(tmp_path / "made", ignore_errors=True)
        path = job(folder, tmp_path, "reconstruct", inputs={"daq": "run_{run}.parquet"}, keep=["x0_a"])
        assert submit_in_process(path, engine=InProcessEngine(workers))[0].exit_status == 0
        outputs.append(pd.read_parquet(tmp_path / "made").drop(columns="run"))
    in_memory = rayrec.load_model(folder / "models/plane").reconstruct(daq).to_pandas().drop(columns="run")
    assert outputs[0].equals(outputs[1])
    assert outputs[0].drop(columns="x0_a").equals(in_memory)
    assert (outputs[0].x0_a == daq.to_pandas().set_index("event").x0_a[outputs[0].event].to_numpy()).all()


def test_an_evaluation_compares_methods_on_the_same_hits(folder, tmp_path):
    inputs = {kind: f"{folder}/data/psd/{kind}/run_{{run}}.parquet" for kind in ("daq", "tracker")}
    document = {"task": "evaluate", "detector": "psd", "inputs": inputs, "model": f"{folder}/models/psd"}
    plane = json.loads(json.dumps(document).replace("/psd", "/plane")) | {"report": "plane"}
    documents = [document | {"methods": ["ratio", "lightnet"], "report": "bar"}, plane]
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(documents))
    assert [result.exit_status for result in submit_in_process(tmp_path / "job.yaml")] == [0, 0]
    ratio, lightnet = json.loads((tmp_path / "bar/evaluation.json").read_text())["models"].values()
    assert ratio["hits"] == lightnet["hits"] > 20_000
    assert lightnet["against_first"]["change in RMS (mm)"] < -2
    assert abs(lightnet["bias_mm"]["value"]) < 0.3
    assert 0.9 < lightnet["pull_width"]["value"] < 1.1
    [figures] = json.loads((tmp_path / "plane/evaluation.json").read_text())["models"].values()
    assert list(figures["by_bar"]) == ["x0", "x1", "y0", "y1"]
    assert 64 < figures["within_1_sigma_percent"]["value"] < 73


def test_a_faint_correlation_on_one_bar_is_not_taken_for_triggers_out_of_step(folder, tmp_path):
    """At the outermost sensor, where light says least about position."""
    simulation = next(yaml.safe_load_all((folder / "jobs/plane.yaml").read_text()))
    simulation |= {"output": str(data := tmp_path / "data"), "bars": [1, 1], "half_widths": [45, 50], "events": 1400}
    simulation |= {"beam_width": [20, 20], "scan_points": 11, "gain_steps": None, "dead_channels": None}
    inputs = {name: f"{data}/{name}/run_{{run}}.parquet" for name in ("daq", "tracker")}
    bar = {"channels": f"{data}/channels.parquet", "pedestals": f"{data}/pedestal.parquet", "tracker_distance": 400}
    training = job(folder, tmp_path, "train", inputs=inputs, bar=bar)
    training.write_text(f"{yaml.safe_dump(simulation)}---\n{training.read_text()}")
    assert [result.failures for result in submit_in_process(training)] == [[], []]
