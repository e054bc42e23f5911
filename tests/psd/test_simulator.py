import numpy as np
import pytest

from rayrec.detectors.psd import DETECTOR
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from rayrec.detectors.psd.simulator.settings import BarSimulate


def settings(**keys):
    return BarSimulate(task="simulate", detector="psd", output="/unused", **keys)


def test_each_file_gets_a_table_and_the_seed_decides_it():
    small = settings(scan_points=3, events=50, flood_events=50)
    for group, names in enumerate(DETECTOR.simulated_files(small)):
        tables = DETECTOR.simulate(small, group)
        assert len(tables) == len(names)
        assert tables == DETECTOR.simulate(small, group)
        assert tables[0] != DETECTOR.simulate(small.model_copy(update={"seed": 1}), group)[0]


def test_light_falls_with_the_attenuation_length():
    beam = BeamTest(settings(channels={"a": 0, "b": 1000}, attenuation_length=500, direct_light=0), 0)
    light = beam.light(np.array([250.0]), np.zeros(1))
    assert light[0] / light[1] == pytest.approx(np.e)


def test_the_deposit_has_a_tail_and_the_edges_are_thin():
    beam, x = BeamTest(settings(), 0), np.zeros(20_000)
    middle = beam.light(x, x)[0]
    low, median, high = np.quantile(middle, [0.01, 0.5, 0.99])
    assert high - median > 3 * (median - low)
    assert np.median(beam.light(x, x + 20)[0]) == pytest.approx(median / 2, rel=0.02)


def test_each_system_loses_its_own_triggers_and_tracks_point_at_the_hit():
    daq, tracker, truth = BeamTest(settings(), 0).run(5000, 30.0)
    assert len(daq) == pytest.approx(4800, abs=60)
    both = truth.join(tracker, "event", join_type="inner")
    assert len(both) == pytest.approx(5000 * 0.96**2, abs=80)
    good = both.filter(both["kind"].to_numpy() == "good")
    assert np.std(good["x0"].to_numpy() + 400 * good["slope_x"].to_numpy() - good["x"].to_numpy()) < 0.1
