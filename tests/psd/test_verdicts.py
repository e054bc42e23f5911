"""A night of 200 short runs, of which a few have a fault."""

import pytest

from rayrec.core.contract import Conditions
from rayrec.core.verdicts.judging import judge
from rayrec.detectors.psd import DETECTOR
from rayrec.detectors.psd.reconstruction import PlaneReconstructor
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from tests.psd.bench import as_read

FAULTS = {
    20: ({"dead_channels": ["ch2"], "faults_from": 0}, "channel ch2 is dead"),
    50: ({"dead_channels": ["ch13"], "faults_from": 0.7}, "channel ch13 is dead"),
    80: ({"gain_steps": {"ch11": 1.2}}, "the gain of channel ch11 steps"),
    110: ({"gain_steps": {"ch3": 0.85}, "faults_from": 0}, "channel ch3: 0.8"),
    140: ({"gain_steps": dict.fromkeys(["ch1", "ch2", "ch3"], 0.85)}, "gain "),
    160: ({"pile_up": 0.15}, "share of hits with pile-up"),
    170: ({"pile_up": 0.45}, "share of hits with pile-up"),
}


@pytest.mark.parametrize("events", [500, 2000])
def test_every_fault_is_named_and_at_most_one_healthy_run(herd, model, events):
    reconstruct, runs = PlaneReconstructor(model, "lightnet", Conditions()), {}
    for run in range(200):
        beam = BeamTest(herd.simulation.model_copy(update=FAULTS.get(run, ({},))[0]), 5000 + run)
        runs[run] = reconstruct(run, as_read(model, beam.run(events, None)[0]))[1]
    reasons = {
        run: " ".join(f.reason for f in own.faults) for run, own in judge(DETECTOR, runs, lambda _: model).items()
    }
    assert {run: reasons[run] for run, (_, cause) in FAULTS.items() if cause not in reasons[run]} == {}
    assert "gain " not in reasons[170]
    assert len({run: text for run, text in reasons.items() if text and run not in FAULTS}) <= 1
