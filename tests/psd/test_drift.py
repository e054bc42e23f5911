"""A detector that changes: `ok` must stay true, and a damaged bar must stay in use."""

import numpy as np
import pyarrow as pa
import pytest

from rayrec.core.contract import Conditions
from rayrec.detectors.psd import DETECTOR
from tests.psd.bench import Bench, readings, reconstruct, run_of, train, with_column

LEFT_DOWN = [0.8, 0.8, 0.8, 1, 1, 1]
UNEVEN = [1.18, 0.85, 1.05, 0.9, 1.2, 0.82]
PARTS = {"all": (0, 1), "half": (0.5, 1), "tenth": (0.4, 0.5)}


@pytest.fixture(scope="module")
def flood(herd):
    return herd.flood(20_000)


@pytest.fixture(scope="module")
def dim():
    """Few photoelectrons, and a scan of only the middle."""
    light = {"photoelectrons": 40, "gains": 20, "direct_light": 0.1, "attenuation_length": 500}
    return Bench(channels={"a": -200, "b": -130, "c": 130, "d": 200}, scan=(-80, 80), scan_points=9, **light)


@pytest.fixture(scope="module")
def dim_model(dim):
    return dim.train(methods=["lightnet", "ratio"], training={"epochs": 3}).model


def changed(bench, daq, change, part="all"):
    """`change` takes the readings as [channel, event]."""
    values = readings(bench.beam.bar, daq).astype(float)
    rows = slice(*(int(share * len(daq)) for share in PARTS[part]))
    values[:, rows] = change(values[:, rows])
    for name, own in zip(bench.beam.bar.names, np.rint(values), strict=True):
        daq = with_column(daq, name, own)
    return daq


def with_gains(bench, daq, gains, part="all"):
    pedestals = bench.beam.pedestals
    return changed(bench, daq, lambda values: pedestals + (values - pedestals) * np.reshape(gains, (-1, 1)), part)


def only(channel, make):
    return lambda values: np.where(np.arange(len(values))[:, None] == channel, make(values[channel]), values)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("gains", [LEFT_DOWN, UNEVEN, [1, 1, 1, 0.6, 0.6, 0.6]])
def test_gains_are_corrected_wherever_they_step(herd, model, flood, gains, part):
    daq, x = flood
    clean, found = reconstruct(model, daq), reconstruct(model, with_gains(herd, daq, gains, part))
    assert found.rms(x) < 1.04 * clean.rms(x)
    assert found.ok.mean() > 0.97
    assert found.confidently_wrong(x) < 0.005
    assert np.median(found.light) == pytest.approx(np.median(clean.light), rel=0.01)
    [moved] = [stretch for stretch in found.tally.stretches if stretch["state"] == "corrected"]
    np.testing.assert_allclose(moved["gains"], gains, rtol=0.02)
    assert any("steps at about event" in line for line in found.warnings) == (part != "all")


def test_a_slow_drift_is_followed():
    bench = Bench(scan_points=11, events=600, beam_width=(8, 9))
    model = bench.train(methods=["likelihood"]).model
    (steady, x), (drifting, _) = bench.flood(), bench.flood(gain_drift={"ch1": 0.8, "ch2": 0.8, "ch13": 1.15})
    assert reconstruct(model, drifting).rms(x) < 1.05 * reconstruct(model, steady).rms(x)


def test_the_check_does_not_hang_on_event_numbers_or_the_order_of_rows(herd, model, flood):
    daq, x = with_gains(herd, flood[0], LEFT_DOWN, "half"), flood[1]
    daq, order = (
        with_column(daq, "event", daq["event"].to_numpy() + 10**6),
        np.random.default_rng(0).permutation(len(x)),
    )
    found = reconstruct(model, daq)
    assert found.confidently_wrong(x) < 0.005
    assert np.array_equal(reconstruct(model, daq.take(order)).x, found.x[order])


@pytest.mark.parametrize("part", ["all", "tenth"])
@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("dead", lambda own: np.random.default_rng(0).normal(200, 6, len(own))),
        ("stuck", lambda own: 900),
        ("stuck", lambda own: 900 + np.random.default_rng(0).integers(-1, 2, len(own))),
        ("clipped", lambda own: np.minimum(own, 1000)),
    ],
)
def test_the_other_channels_stand_in_for_a_damaged_one(herd, model, flood, kind, fault, part):
    daq, x = flood
    found = reconstruct(model, changed(herd, daq, only(4, fault), part))
    assert found.rms(x) < 1.2 * reconstruct(model, daq).rms(x)
    assert found.ok.mean() > 0.97
    assert 0.64 < found.within_sigma(x) < 0.73
    assert set(found.left_out) <= {"", "ch12"}
    share = np.mean(found.left_out == "ch12") / np.ptp(PARTS[part])
    assert share == pytest.approx(np.mean(daq["ch12"].to_numpy() >= 1000) if kind == "clipped" else 1, abs=0.05)
    assert any(f"channel ch12 is {kind}" in line for line in found.warnings) or (kind, part) == ("clipped", "tenth")


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (lambda values: values[:, :1], "stuck_channel"),
        (lambda values: values[[3, 4, 5, 0, 1, 2]], "swapped_channels"),
        (lambda values: values[[5, 1, 2, 3, 4, 0]], ["odd_pattern", "swapped_channels"]),
        (lambda values: np.minimum(values, 1023), "ok"),
    ],
)
def test_what_cannot_be_corrected_is_never_ok_and_wrong(herd, model, flood, fault, status, part):
    daq, x = flood
    found = reconstruct(model, changed(herd, daq, fault, part))
    first, last = (int(share * len(x)) for share in PARTS[part])
    assert np.isin(found.status[first:last], status).mean() > 0.5
    assert found.confidently_wrong(x) < 0.005
    assert part == "all" or found.ok[: first - 600].mean() > 0.97


@pytest.mark.parametrize("centre", [-140, -120, -100, -60, 0, 90])
def test_on_a_narrow_spot_a_drift_widens_the_errors_and_a_steady_run_pays_nothing(herd, model, centre):
    daq, x = herd.flood(3000, scan=(centre - 4, centre + 4))
    steady = reconstruct(model, daq)
    assert [stretch["state"] for stretch in steady.tally.stretches] == ["steady"]
    for gains in LEFT_DOWN, UNEVEN:
        found = reconstruct(model, with_gains(herd, daq, gains))
        assert found.confidently_wrong(x) < 0.01
        assert np.median(found.sigma) > 1.2 * np.median(steady.sigma)


def test_with_two_channels_a_changed_total_is_the_sign(long_bar, long_record):
    daq, x = long_bar.flood(4000)
    found = reconstruct(long_record.model, with_gains(long_bar, daq, [0.7, 1]))
    assert found.confidently_wrong(x) < 0.005
    assert np.median(found.sigma) > 2 * np.median(reconstruct(long_record.model, daq).sigma)
    assert "x_sigma is wider" in found.warnings[0]


def test_two_channels_that_are_swapped_in_mid_run_show_in_the_step(long_bar, long_record):
    daq, x = long_bar.flood(4000, scan=(800, 2200))
    found = reconstruct(long_record.model, changed(long_bar, daq, lambda values: values[::-1], "half"))
    assert found.confidently_wrong(x) < 0.005


def test_known_gains_are_applied(long_bar, long_record):
    daq, _ = long_bar.flood(2000)
    known = Conditions({"gains": {"level": [1.25, 0.8], "noise": [0, 0]}})
    found = reconstruct(long_record.model, with_gains(long_bar, daq, [1.25, 0.8]), conditions=known)
    np.testing.assert_allclose(found.x, reconstruct(long_record.model, daq).x, atol=1)
    np.testing.assert_allclose(found.tally.stretches[0]["gains"], [1.25, 0.8], rtol=0.03)


def test_repeated_rows_and_a_smooth_ramp_are_no_stuck_channel(model, flood):
    repeated = pa.concat_tables([flood[0].slice(0, 6)] * 500)
    ramp = flood[0].take(np.argsort(flood[0]["ch1"].to_numpy() + np.random.default_rng(0).random(len(flood[1])))[::8])
    ramp = with_column(with_column(ramp, "ch1", np.linspace(700, 1400, len(ramp))), "event", np.arange(len(ramp)))
    for daq in with_column(repeated, "event", np.arange(3000)), ramp:
        assert np.mean(reconstruct(model, daq).left_out != "") < 0.01


@pytest.mark.parametrize("method", ["lightnet", "ratio"])
def test_hits_from_the_unscanned_part_are_not_folded_back(dim, dim_model, method):
    daq, x = dim.flood(scan=(-200, 200))
    found = reconstruct(dim_model, daq, method)
    assert found.confidently_wrong(x) < 0.003
    assert found.ok[abs(x) > 120].mean() < 0.05
    assert found.ok[abs(x) < 30].mean() > 0.6
    assert any("the scan covers only" in line for line in DETECTOR.model_warnings(dim_model))


def test_ends_keep_hits_inside(dim):
    model = dim.train(bar={"ends": [-80, 80]}, methods=["likelihood"]).model
    found = reconstruct(model, dim.flood(3000)[0])
    assert found.ok.mean() > 0.97
    assert abs(found.x).max() <= 80
    assert not any("the scan covers only" in line for line in DETECTOR.model_warnings(model))


def trained_with(bench, change, runs, part="all"):
    settings = bench.settings(methods=["likelihood"])
    units = [
        run_of(settings, run, daq=change(daq, part) if run in runs else daq, tracker=tracker)
        for run, (daq, tracker, _) in bench.runs.items()
    ]
    return train(settings, bench.conditions(), units)


@pytest.mark.parametrize("runs", [(0, 1, 2), (4, 10, 15)])
def test_training_runs_with_swapped_cables_are_refused(herd, model, flood, runs):
    record = trained_with(herd, lambda daq, part: changed(herd, daq, lambda v: v[[3, 4, 5, 0, 1, 2]]), runs)
    assert set(record.refused) == set(runs)
    assert all("swapped" in cause for cause in record.refused.values())
    daq, x = herd.flood(5000, scan=(-100, 150))
    assert reconstruct(record.model, daq).rms(x) < 1.1 * reconstruct(model, daq).rms(x)


def test_a_training_run_with_another_gain_is_left_out_in_whole_or_in_part(herd):
    def change(daq, part):
        return with_gains(herd, daq, [1, 1, 1, 1, 1.2, 1], part)

    [(run, cause)] = trained_with(herd, change, [7]).refused.items()
    assert (run, cause[:17]) == (7, "channel ch12 has ")
    record = trained_with(herd, change, [7], "half")
    assert (record.refused, record.model.calibration["unlike_stretches"]) == ({}, [701])


def test_a_steady_run_is_not_corrected_where_a_pattern_fits_either_side_of_a_sensor():
    bench = Bench(channels={"a": -90, "b": 90}, scan=(-150, 150), scan_points=7, events=1500)
    daq = bench.flood(20_000)[0]
    found = reconstruct(bench.train(methods=["likelihood"]).model, daq)
    assert [stretch["state"] for stretch in found.tally.stretches] == ["steady"]


@pytest.mark.parametrize("pair", [("ch1", "ch2"), ("ch11", "ch12"), ("ch11", "ch13"), ("ch12", "ch13")])
def test_swapped_neighbours_are_named_although_most_hits_fit(model, flood, pair):
    (daq, _), (first, second) = flood, pair
    swapped = with_column(with_column(daq, first, daq[second].to_numpy()), second, daq[first].to_numpy())
    found = reconstruct(model, swapped)
    assert not found.ok.any() and np.mean(found.status == "swapped_channels") > 0.95
