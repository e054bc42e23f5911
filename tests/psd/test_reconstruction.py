import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayrec.core.contract import Conditions, Tally
from rayrec.core.errors import DataError
from rayrec.core.inputs import ABSENT
from rayrec.detectors.psd.output import SCHEMA
from rayrec.detectors.psd.reconstruction import PlaneReconstructor
from tests.conftest import ROOT
from tests.psd.bench import Bench, as_read, reconstruct, with_column

METHODS = ["lightnet", "ratio"]


@pytest.fixture(scope="module")
def flood(herd):
    return herd.flood(8000)


@pytest.fixture(scope="module")
def mixed(herd, model):
    return as_read(model, herd.beam.run(20_000, None)[0])


@pytest.fixture(scope="module")
def timed_ions():
    ions = {"charge": {1: 3, 2: 1, 4: 1}, "adc_max": 4095, "low_gain_ratio": 20, "time_resolution": 0.2}
    bench = Bench(scan_points=7, events=500, beam_width=(15, 9), **ions)
    return bench.train(methods=["likelihood"]).model, bench.flood(1000)[0]


@settings(max_examples=10)
@given(seed=st.integers(0, 1000), cuts=st.lists(st.integers(0, 19_000), max_size=4), method=st.sampled_from(METHODS))
def test_in_a_steady_run_row_order_and_batching_change_nothing(model, mixed, seed, cuts, method):
    run = PlaneReconstructor(model, method, Conditions())
    whole, tally = run(0, mixed)
    parts = [
        run(0, mixed.take(rows)) for rows in np.split(np.random.default_rng(seed).permutation(len(mixed)), sorted(cuts))
    ]
    assert all(output.schema == SCHEMA for output, _ in parts)
    assert pa.concat_tables(output for output, _ in parts).sort_by("event").equals(whole)
    summed = sum((part for _, part in parts), Tally())
    assert summed.cuts == tally.cuts
    np.testing.assert_equal(summed.counts, tally.counts)
    assert {stretch["state"] for stretch in summed.stretches} == {"steady"}


def test_a_torch_device_gives_the_same(model, mixed):
    plain, on_device = (
        PlaneReconstructor(model, "lightnet", Conditions(), None, d)(0, mixed)[0] for d in (None, "cpu")
    )
    np.testing.assert_allclose(on_device["x"], plain["x"], atol=0.01)
    np.testing.assert_allclose(on_device["x_sigma"], plain["x_sigma"], rtol=1e-3)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("reading", "status"),
    [
        (np.nan, "invalid_input"),
        (np.inf, "invalid_input"),
        (1e30, "pile_up"),
    ],
)
def test_one_bad_reading_flags_its_event_alone(model, flood, method, reading, status):
    daq, _ = flood
    clean, bad = reconstruct(model, daq, method), np.arange(len(daq)) % 1000 == 0
    found = reconstruct(model, with_column(daq, "ch12", np.where(bad, reading, daq["ch12"])), method)
    assert set(found.status[bad]) == {status}
    assert np.isnan(found.x[bad]).all() == (status == "invalid_input")
    assert np.array_equal(found.x[~bad], clean.x[~bad])
    assert np.array_equal(found.status[~bad], clean.status[~bad])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("reading", [0, ABSENT, 8191])
def test_one_silent_or_clipped_reading_is_left_out_of_its_event_alone(model, flood, method, reading):
    daq, x = flood
    bad = np.arange(len(daq)) % 200 == 0
    found = reconstruct(model, with_column(daq, "ch12", np.where(bad, reading, daq["ch12"])), method)
    assert np.array_equal(found.x[~bad], reconstruct(model, daq, method).x[~bad])
    assert set(found.left_out[bad & found.ok]) == ({"ch12"} if reading < 1 else set())
    assert found.ok[bad].mean() > 0.9 or reading > 1
    assert (abs(found.x - x) < 4 * found.sigma)[bad & found.ok].all()


def test_an_empty_cell_is_invalid_input(model, flood):
    daq = flood[0].slice(0, 2)
    found = reconstruct(model, with_column(daq, "ch1", [None, daq["ch1"][1].as_py()]))
    assert found.status[0] == "invalid_input"
    assert found.x[1] == reconstruct(model, daq).x[1]


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_a_channel_stuck_at_a_likely_value_gives_no_position(long_bar, long_record, share):
    daq, _ = long_bar.flood(3000)
    stuck = np.arange(len(daq)) >= (1 - share) * len(daq)
    found = reconstruct(long_record.model, with_column(daq, "far", np.where(stuck, 1777.0, daq["far"])))
    assert set(found.status[stuck]) == {"stuck_channel"}
    assert found.ok[~stuck].sum() >= 0.97 * (~stuck).sum()


def test_helium_is_flagged_and_placed_rightly(herd, model):
    daq, x = herd.flood(4000, charge=2)
    found = reconstruct(model, daq)
    assert np.mean(found.status == "high_light") > 0.97
    assert not found.ok.any()
    assert np.mean(abs(found.x - x) < 3 * found.sigma) > 0.97
    assert np.median(found.light) == pytest.approx(4.1, rel=0.04)


def test_pile_up_and_noise_are_flagged(herd, model):
    daq, x = herd.flood(40_000, kind="pileup")
    # This bar's Landau tail reaches twice the light, so the dimmer pairs that lie close together stay hidden in it.
    assert reconstruct(model, daq).confidently_wrong(x) < 0.07
    assert set(reconstruct(model, herd.flood(kind="noise")[0]).status) == {"no_signal"}


def test_a_run_s_own_pedestals_replace_the_model_s(herd, model, flood):
    daq, pedestals = flood[0], herd.conditions().common["pedestals"]
    raised = pedestals | {"level": [pedestals["level"][0] + 100, *pedestals["level"][1:]]}
    raw = pedestals | {"noise": [120.0] * 6}
    conditions = Conditions({"pedestals_per_run": True}, {5: {"pedestals": raised}, 6: {"pedestals": raw}})
    moved = with_column(daq, "ch1", daq["ch1"].to_numpy() + 100)
    np.testing.assert_allclose(reconstruct(model, moved, None, conditions, 5).x, reconstruct(model, daq).x, atol=0.01)
    for run, cause in ((6, "not a pedestal run"), (7, "no pedestals for run 7")):
        with pytest.raises(DataError, match=cause):
            reconstruct(model, moved, None, conditions, run)


def test_importing_the_detector_loads_no_heavy_library():
    code = (
        "import sys, rayrec.detectors.psd; print(*{'torch', 'scipy', 'numba', 'pandas', 'matplotlib'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == ""


@settings(max_examples=60)
@given(seed=st.integers(0, 10**6), rows=st.sampled_from([0, 1, 2, 13, 33, 49, 400]), timed=st.booleans())
@pytest.mark.filterwarnings("error")
def test_no_table_of_numbers_breaks_it(model, flood, timed_ions, seed, rows, timed):
    random, (model, daq) = np.random.default_rng(seed), timed_ions if timed else (model, flood[0])
    daq = daq.slice(0, rows)
    for name in random.choice(daq.column_names[1:], random.integers(1, 7), replace=False):
        wild = random.choice([np.nan, np.inf, ABSENT, 0, -1e30, 3e38, 4095, 700, -999], random.integers(1, 3))
        is_wild = random.random(rows) < random.choice([0.05, 0.5, 1])
        scaled = daq[name].to_numpy() * random.choice([1, 1, 0.01, 2, 100, -1])
        daq = with_column(daq, name, np.where(is_wild, random.choice(wild, rows), scaled))
    found = reconstruct(model, daq)
    assert len(found.x) == rows
    assert np.isfinite([found.x[found.ok], found.sigma[found.ok], found.light[found.ok]]).all()
    json.dumps(found.tally.stretches, allow_nan=False)
