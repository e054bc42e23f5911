"""Every track's chi2 is its true trigger's tag, so a wrong pair cannot hide."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayrec.core.errors import DataError
from rayrec.detectors.psd.inputs.runs import Tracks
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from rayrec.detectors.psd.simulator.settings import BarSimulate
from rayrec.detectors.psd.triggers.matching import UNMATCHED, match_triggers
from tests.psd.bench import readings

TRIGGERS = 6000
RATIO_SLOPE = -0.006
quick = settings(max_examples=8)


@cache
def recorded(seed, width=3.0):
    beam = BeamTest(BarSimulate(task="simulate", detector="psd", output="/x", seed=seed, beam_width=(width, 9)), 0)
    daq, tracker, _ = beam.run(TRIGGERS, -30.0)
    signals = (readings(beam.bar, daq) - beam.pedestals).astype(np.float32)
    return beam.bar, daq["event"].to_numpy(), signals, {name: tracker[name].to_numpy() for name in tracker.column_names}


def same(numbers):
    return numbers


def pair(daq=same, tracker=same, seed=0, track_seed=None, track_rows=slice(None), width=3.0):
    """The share of the possible pairs that is found, and the notes. It fails on any wrong pair."""
    bar, true, signals, _ = recorded(seed, width)
    t = {name: v[track_rows] for name, v in recorded(seed if track_seed is None else track_seed, width)[3].items()}
    slopes = np.stack([t["slope_x"], t["slope_y"]])
    tracks = Tracks(tracker(t["event"]), t["x0"], t["y0"], slopes, t["event"].astype(float))
    pairing = match_triggers(bar, daq(true), signals, (signals > 30).all(axis=0), tracks, t["chi2"] < 5, RATIO_SLOPE)
    matched = pairing.track != UNMATCHED
    assert np.array_equal(tracks.chi2[pairing.track[matched]], true[matched])
    return matched.sum() / len(np.intersect1d(true, t["event"])), " | ".join(pairing.notes)


@pytest.mark.parametrize("seed", range(8))
def test_a_sound_run_is_paired_in_full_without_a_word(seed):
    assert pair(seed=seed) == (1, "")


@quick
@given(start=st.integers(0, 70_000), bits=st.sampled_from([8, 10, 12]), who=st.sampled_from(["both", "daq", "tracker"]))
def test_counters_that_wrap(start, bits, who):
    def counter(name):
        return lambda numbers: (numbers + start) % 2**bits if who in (name, "both") else numbers + start

    found, notes = pair(counter("daq"), counter("tracker"))
    assert found == 1
    assert "wrap" in notes


@quick
@given(at=st.integers(1500, 4500), seed=st.integers(0, 3), who=st.sampled_from(["both", "daq", "tracker"]))
def test_counters_that_reset(at, seed, who):
    def counter(name):
        return lambda numbers: np.where(numbers >= at, numbers - at, numbers) if who in (name, "both") else numbers

    found, notes = pair(counter("daq"), counter("tracker"), seed)
    assert found == 1 if who == "both" else found > 0.85
    assert "reset" in notes or "wrap" in notes


@quick
@given(offset=st.integers(-20, 20).filter(bool), seed=st.integers(0, 3))
def test_systems_out_of_step_from_the_start(offset, seed):
    found, notes = pair(tracker=lambda numbers: numbers + offset, seed=seed)
    assert found > 0.95
    assert f"by {offset:+} from the start" in notes


@settings(max_examples=12)
@given(at=st.integers(600, 5400), offset=st.integers(-5, 5).filter(bool), seed=st.integers(0, 7))
def test_systems_that_slip_in_mid_run(at, offset, seed):
    found, notes = pair(tracker=lambda numbers: numbers + offset * (numbers >= at), seed=seed)
    assert found > 0.8
    assert "out of step" in notes


def test_several_slips():
    found, notes = pair(daq=lambda numbers: numbers + numbers // 2000)
    assert found > 0.75
    assert "-1 from about trigger" in notes
    assert "-2 from about trigger" in notes


@pytest.mark.parametrize("offset", [25, 100, -100, 777, -2500, 5201])
def test_any_constant_offset_is_found(offset):
    assert pair(tracker=lambda numbers: numbers + offset)[0] > 0.95


def test_an_offset_is_found_though_one_system_started_late():
    assert pair(tracker=lambda numbers: numbers + 40_000, track_rows=slice(1500, None))[0] > 0.95


def test_counters_that_start_far_apart():
    found, notes = pair(daq=lambda numbers: numbers + 1_000_003)
    assert found > 0.95
    assert "lined them up" in notes


@quick
@given(every=st.integers(10, 500))
def test_a_number_that_two_events_share_pairs_neither(every):
    found, notes = pair(daq=lambda numbers: numbers - (numbers % every == 0) * np.isin(numbers - 1, numbers))
    assert 1 - 2.2 / every < found < 1
    assert "DAQ rows have a duplicated trigger number" in notes


def test_rows_that_were_written_twice_count_once():
    found, notes = pair(track_rows=np.r_[0:3000, 2500:5600])
    assert found == 1
    assert "500 tracker rows that are exact copies" in notes


def test_files_in_the_wrong_order_are_no_reset():
    assert pair(track_rows=np.r_[3000:5600, 0:3000]) == (1, "")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"track_seed": 1}, "do not correlate"),
        ({"tracker": lambda numbers: np.arange(len(numbers))}, "do not correlate"),
        ({"tracker": lambda numbers: 0 * numbers}, "duplicated trigger number"),
        ({"tracker": lambda numbers: numbers * 100_003}, "trigger numbers are in the tracker's file too"),
        (
            {"tracker": lambda numbers: numbers % 1024, "track_rows": np.random.default_rng(0).permutation(5600)},
            "order does not tell",
        ),
    ],
)
def test_what_is_ambiguous_is_refused(fault, cause):
    with pytest.raises(DataError, match=cause):
        pair(**fault)
