"""What a new user leaves out of a training job."""

import pytest

from rayrec.core.contract import Conditions
from rayrec.core.errors import JobError
from tests.inprocess import submit_in_process
from tests.psd.bench import Bench, select


def calibration_without_pedestals(bench, **bar):
    settings = bench.settings(bar=bar)
    return select(settings, Conditions(), bench.units(settings))[0]


def test_pedestals_that_are_neither_given_nor_subtracted_are_asked_for(herd):
    with pytest.raises(JobError, match="pedestals is missing: triggers without light read about"):
        calibration_without_pedestals(herd)
    assert calibration_without_pedestals(herd, pedestals=dict.fromkeys(herd.beam.bar.names, 0))["pedestals"] == [0] * 6


@pytest.mark.parametrize("changes", [{}, {"noise_triggers": 0, "photoelectrons": 3000, "charge": {1: 1, 3: 5}}])
def test_readings_without_pedestals_need_none(changes):
    bench = Bench(pedestal=0, scan_points=7, events=800, **{"gains": 0.2 if changes else 2.5} | changes)
    assert calibration_without_pedestals(bench)["pedestals"] == [0] * 6


def test_a_path_without_the_run_is_one_mistake_and_not_a_failure_for_each_run(demo, lab):
    data = demo / "demo/data/psd"
    inputs = {"daq": f"{data}/daq/run_*.parquet", "tracker": f"{data}/tracker/run_{{run}}.parquet"}
    bar = {"channels": {"ch1": -150, "ch11": 150}, "tracker_distance": 400}
    with pytest.raises(JobError, match=r"inputs.daq: .* put \{run\} in its path"):
        submit_in_process(lab.job({"task": "train", "detector": "psd", "inputs": inputs, "bar": bar, "model": "new"}))


@pytest.mark.parametrize(("model", "advice"), [("models", "its folders: dc"), ("models/psd/model.json", "models/psd$")])
def test_a_near_miss_of_a_models_folder_is_put_right(demo, lab, model, advice):
    job = {"task": "reconstruct", "detector": "psd", "model": f"{demo}/demo/{model}", "output": "out"}
    with pytest.raises(JobError, match=advice):
        submit_in_process(lab.job(job | {"inputs": {"daq": f"{demo}/demo/data/psd/daq/run_{{run}}.parquet"}}))
