"""Bars as other electronics read them, and other sources of truth and gains."""

import numpy as np
import pandas as pd
import pytest
import yaml

import rayrec
from rayrec.core.contract import Conditions, Tally
from rayrec.core.errors import DataError
from rayrec.detectors.psd import DETECTOR
from rayrec.detectors.psd.selection.scan import scan_points
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from tests.inprocess import submit_in_process
from tests.psd.bench import Bench, reconstruct, run_of, train, with_column

TWO = {
    "channels": {"a": 0, "b": 1000},
    "attenuation_length": 800,
    "scan_points": 7,
    "events": 700,
    "beam_width": (8, 9),
}
pytestmark = pytest.mark.filterwarnings("ignore:run [0-9]+")


@pytest.fixture(scope="module")
def timed():
    return Bench(**TWO, time_resolution=0.2)


@pytest.fixture(scope="module")
def timed_model(timed):
    return timed.train(methods=["likelihood"]).model


def retrained(bench, change, conditions=None, truth="tracker", **keys):
    settings = bench.settings(truth, **{"methods": ["likelihood"]} | keys)
    units = [run_of(settings, run, **change(**tables)) for run, tables in bench.units(settings)]
    return train(settings, conditions or bench.conditions(truth), units)


def test_times_measure_the_gains_of_two_channels(timed, timed_model):
    (steady, x), (moved, _) = timed.flood(6000), timed.flood(6000, gain_steps={"a": 1.1, "b": 0.9}, faults_from=0)
    found, clean = reconstruct(timed_model, moved), reconstruct(timed_model, steady)
    assert np.divide(*found.tally.stretches[0]["gains"]) == pytest.approx(1.1 / 0.9, rel=0.01)
    assert found.rms(x) < 1.03 * clean.rms(x)


def test_pattern_and_times_tell_an_unseen_ion_from_pile_up():
    bench = Bench(scan_points=11, events=600, beam_width=(8, 9), time_resolution=0.1, adc_max=65535)
    helium, shares = bench.flood(2000, charge=2)[0], []
    daq, _, truth = BeamTest(bench.simulation.model_copy(update={"pile_up": 0.15}), 99).run(8000, None)
    for bar in {"times": None}, {}:
        model = bench.train(bar=bar, methods=["likelihood"]).model
        assert np.mean(reconstruct(model, helium).status == "high_light") > 0.97
        shares.append(np.mean(reconstruct(model, daq).status[truth["kind"].to_numpy() == "pileup"] == "pile_up"))
    assert 0.25 < shares[0] < shares[1] - 0.04


def test_times_that_carry_nothing_cost_nothing(timed):
    def scrambled(daq, tracker):
        return {
            "daq": with_column(daq, "a_time", np.random.default_rng(len(daq)).uniform(0, 50, len(daq))),
            "tracker": tracker,
        }

    model, plain = retrained(timed, scrambled).model, timed.train(bar={"times": None}, methods=["likelihood"]).model
    daq = timed.flood(2000)[0]
    assert np.array_equal(reconstruct(model, scrambled(daq, None)["daq"]).x, reconstruct(plain, daq).x)
    assert DETECTOR.model_warnings(model) == ["the times say nothing about position, and are not used"]


@pytest.mark.parametrize("baseline", [0, 9000])
def test_negative_pulses_are_found(baseline):
    bench = Bench(**TWO)

    def flipped(daq, **others):
        return {
            "daq": with_column(
                with_column(daq, "a", baseline - daq["a"].to_numpy()), "b", baseline - daq["b"].to_numpy()
            )
        } | others

    levels = {"level": (baseline - bench.beam.pedestals[:, 0]).tolist(), "noise": [6.0, 6.0]}
    model, daq = retrained(bench, flipped, Conditions({"pedestals": levels})).model, bench.flood(2000)[0]
    plain = reconstruct(bench.train(methods=["likelihood"]).model, daq)
    np.testing.assert_allclose(reconstruct(model, flipped(daq)["daq"]).x, plain.x, atol=1)


def test_a_tracker_may_lack_slopes_chi2_and_some_tracks():
    def bare(daq, tracker):
        x0 = np.where(np.arange(len(tracker)) % 10, tracker["x0"], np.nan)
        tracker = with_column(with_column(tracker, "x0", x0), "y0", np.where(x0 == x0, tracker["y0"], np.nan))
        return {"daq": daq, "tracker": tracker.select(["event", "x0", "y0"])}

    cuts = sum(retrained(Bench(**TWO), bare).runs.values(), Tally()).cuts
    assert cuts.rejected["trigger_match"] / cuts.events_in == pytest.approx(0.13, abs=0.03)
    assert cuts.rejected["track_chi2"] == cuts.rejected["track_slope"] == 0


def test_a_scan_over_a_sliver_of_the_bar_is_refused_until_its_unit_is_given():
    def in_cm(daq):
        return {"daq": with_column(daq, "x", daq["x"].to_numpy() / 10)}

    with pytest.raises(DataError, match=r"covers 10% of the bar.*units: \{x: cm\}"):
        retrained(Bench(**TWO), in_cm, truth="column")


@pytest.mark.parametrize("beam_width", [2, 40])
def test_one_scan_point_is_never_split_in_two(beam_width):
    bench = Bench(**TWO | {"channels": {"a": 0, "b": 430}, "scan_points": 3, "beam_width": (beam_width, 9)})
    bench.runs |= {run + 10: BeamTest(bench.simulation, run + 10).run(700, x) for run, x in enumerate(bench.beam.scan)}
    assert len(scan_points(bench.beam.bar, bench.train(methods=["likelihood"]).sample.train)) == 3


def test_a_tracker_measures_the_gains_that_a_narrow_beam_hides(demo, tmp_path):
    data, model = demo / "demo/data/psd", demo / "demo/models/psd"
    daq, tracker = (pd.read_parquet(data / kind / "run_0111.parquet") for kind in ("daq", "tracker"))
    pedestals = pd.read_parquet(data / "pedestal.parquet").mean()
    gains = {"ch1": 0.9, "ch2": 0.9, "ch3": 0.9, "ch11": 1.1, "ch12": 1.1, "ch13": 1.1}
    moved = daq.assign(**{name: pedestals[name] + (daq[name] - pedestals[name]) * gain for name, gain in gains.items()})
    moved.to_parquet(tmp_path / "run_1.parquet")
    tracker.assign(event=tracker.event + 300).to_parquet(tmp_path / "tracks_1.parquet")
    pd.DataFrame([gains]).to_csv(tmp_path / "gains_1.csv", index=False)
    plain = {"task": "reconstruct", "detector": "psd", "inputs": {"daq": "run_{run}.parquet"}, "model": str(model)}
    tracked = plain | {"inputs": plain["inputs"] | {"tracker": "tracks_{run}.parquet"}, "output": "tracked"}
    known = plain | {"bar": {"gains": "gains_{run}.csv"}, "output": "known"}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all([tracked, known]))
    assert [result.exit_status for result in submit_in_process(tmp_path / "job.yaml")] == [0, 0]
    right = rayrec.load_model(model).reconstruct(daq).x.median()
    assert [pd.read_parquet(tmp_path / name).x.median() for name in ("tracked", "known")] == pytest.approx(
        [right] * 2, abs=1.5
    )
    tracker.to_parquet(tmp_path / "tracks_1.parquet")
    assert [result.state for result in submit_in_process(tmp_path / "job.yaml")] == ["done", "up to date"]


def test_a_bar_trains_with_its_model_on_an_object_store(demo, s3_lab):
    documents = (demo / "demo/jobs/train-psd.yaml").read_text().replace("../", f"{demo}/demo/")
    job = yaml.safe_load(documents) | {"methods": ["likelihood"], "held_out": "none", "report": None}
    models = [f"{s3_lab.root}/bar", str(s3_lab.folder / "bar")]
    (s3_lab.folder / "job.yaml").write_text(
        yaml.safe_dump_all([job | {"model": own} for own in models], sort_keys=False)
    )
    assert [result.exit_status for result in submit_in_process(s3_lab.folder / "job.yaml")] == [0, 0]
    assert len({rayrec.load_model(own).id for own in models}) == 1
