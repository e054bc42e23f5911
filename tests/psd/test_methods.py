import numpy as np
import pytest

from rayrec.core.errors import DataError
from rayrec.detectors.psd import DETECTOR
from tests.psd.bench import Bench, readings, reconstruct, train


def rms(errors):
    return np.sqrt(np.nanmean(errors**2))


def limit(bench, daq, x):
    """The RMS of the posterior mean under the simulator's own light model."""
    beam, grid = bench.beam, np.linspace(bench.beam.scan[0], bench.beam.scan[-1], 300)
    light = beam.light(grid, 0 * grid)
    photoelectrons = np.maximum(readings(beam.bar, daq) - beam.pedestals, 0) / beam.gains / 1.04
    likelihood = photoelectrons.T @ np.log(light / light.sum(axis=0))
    posterior = np.exp(likelihood - likelihood.max(axis=1, keepdims=True))
    return rms(posterior @ grid / posterior.sum(axis=1) - x)


def assert_near_the_limit(bench, model, tolerance):
    daq, x = bench.flood(10_000)
    found = reconstruct(model, daq)
    assert rms(found.x - x) < tolerance * limit(bench, daq, x)
    assert 0.64 < np.mean(abs(found.x - x) < found.sigma) < 0.73
    assert found.ok.mean() > 0.98
    assert found.warnings == []


def test_the_default_is_near_the_limit_between_the_beam_spots(herd, model):
    assert_near_the_limit(herd, model, 1.04)


def test_the_default_suits_an_uneven_bar_in_other_units():
    gains = {"a": 300, "b": 2000, "c": 800}
    light = {"attenuation_length": 700, "gains": gains, "noise": 900, "pedestal": 5e4, "adc_max": 2**24 - 1}
    bench = Bench(channels={"a": 5000, "b": 5120, "c": 5900}, scan_points=13, events=600, beam_width=(8, 9), **light)
    assert_near_the_limit(bench, bench.train("column", methods=["lightnet"]).model, 1.06)


def test_a_run_table_s_positions_attract_nothing(long_bar, long_record):
    assert_near_the_limit(long_bar, long_record.model, 1.12)
    found = reconstruct(long_record.model, long_bar.flood()[0])
    nearest = abs(found.x[:, None] - long_bar.beam.scan[1:-1]).min(axis=1)
    assert np.mean(nearest < 100) == pytest.approx(np.mean((nearest >= 100) & (nearest < 200)), rel=0.15)


def test_beyond_the_scan_no_answer_is_confident_and_wrong(long_bar, long_record):
    daq, x = long_bar.flood(scan=(0, 3000))
    found = reconstruct(long_record.model, daq)
    assert found.confidently_wrong(x) < 0.002
    assert np.mean(found.status[(x < 200) | (x > 2600)] == "out_of_range") > 0.8
    assert found.ok[(x < 200) | (x > 2600)].mean() < 0.01


def test_held_out_points_are_never_seen_and_cost_little(herd, herd_record):
    fits = herd_record.model.fits
    assert len(fits["ratio_held_out"].state["points.x"]) == len(fits["ratio"].state["points.x"]) - 5
    method = DETECTOR.fits(herd.settings(held_out="quick"), herd_record.model.calibration, herd_record.sample)
    train_rows, blind = herd_record.sample.train, method["lightnet_held_out"]
    at_point = train_rows.filter(abs(train_rows["spot"].to_numpy() + 15) < 1)
    assert len(blind.network(fits["lightnet_held_out"].state).examples(at_point)["x"]) == 0
    daq, x = herd.flood(5000, scan=(-20, -10))
    seen, unseen = (reconstruct(herd_record.model, daq, fit).x for fit in ("lightnet", "lightnet_held_out"))
    assert rms(unseen - x) < 1.1 * rms(seen - x)


def test_the_paper_s_methods_learn_and_give_errors():
    bench = Bench(scan_points=11, events=400, beam_width=(8, 9))
    model = bench.train(methods=["kan", "mlp", "ratio"], training={"epochs": 2}).model
    assert model.methods[0] == "kan"
    daq, x = bench.flood(2000)
    for name in model.methods:
        found = reconstruct(model, daq, name)
        assert rms(found.x - x) < 20
        assert 0.55 < np.mean(abs(found.x - x) < found.sigma) < 0.8
        assert found.ok.mean() > 0.95


def test_swapped_channels_are_named(long_bar, long_record):
    assert [line[:24] for line in DETECTOR.model_warnings(long_record.model)] == ["the scan covers only 62%"]
    swapped = long_bar.train("run_table", bar={"channels": {"near": 3000, "far": 0}}, methods=["ratio"]).model
    assert any("swapped left for right (far and near)" in line for line in DETECTOR.model_warnings(swapped))


def test_one_position_is_not_enough(long_bar):
    settings = long_bar.settings("run_table")
    with pytest.raises(DataError, match="two or more positions"):
        train(settings, long_bar.conditions("run_table"), long_bar.units(settings)[:1])
