"""The reference jobs as they are, scored by the reference script."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import yaml

from tests.inprocess import submit_in_process

pytestmark = pytest.mark.slow
LEFT, RIGHT = ["ch1", "ch2", "ch3"], ["ch11", "ch12", "ch13"]
PARTS = {"all": (0, 1), "half": (0.5, 1), "tenth": (0.4, 0.5)}


@pytest.fixture(scope="module")
def submit(shared, tmp_path_factory):
    results = tmp_path_factory.mktemp("results")

    def run(name):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("RESULTS", str(results))
            assert {result.exit_status for result in submit_in_process(shared / "jobs" / f"{name}.yaml")} == {0}
        return results / name

    return run


def scored(shared, kind, output, truth):
    command = [sys.executable, shared / "score.py", kind, output, shared / "data" / truth]
    print(output.name, score := json.loads(subprocess.check_output(command)))
    return score


def test_the_simulated_flood(shared, submit):
    score = scored(shared, "positions", submit("psd") / "positions", "psd-flood/truth")
    assert score["rms"] <= 6.13
    assert score["within_5"] >= 0.678
    assert score["answered"] >= 0.995
    assert score["ok"] >= 0.99
    assert 0.65 <= score["within_1_sigma"] <= 0.71


def with_gains(names, gains):
    return lambda daq, pedestals: (pedestals[names] + (daq[names] - pedestals[names]) * gains).round()


FAULTS = {
    "one side at 0.8": with_gains(LEFT, 0.8),
    "one side at 0.6": with_gains(RIGHT, 0.6),
    "each gain within 20%": with_gains(LEFT + RIGHT, np.random.default_rng(0).uniform(0.8, 1.2, 6)),
    "ch12 dead": with_gains(["ch12"], 0),
    "ch12 stuck": lambda daq, _: daq[["ch12"]] * 0 + 900 + np.random.default_rng(0).integers(-1, 2, (len(daq), 1)),
    "all clipped": lambda daq, _: daq[LEFT + RIGHT].clip(upper=1023),
    "frozen": lambda daq, _: daq[LEFT + RIGHT] * 0 + daq[LEFT + RIGHT].median().round(),
    "swapped": lambda daq, _: daq[LEFT + RIGHT].set_axis(RIGHT + LEFT, axis=1),
}


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_simulated_flood_with_a_fault(shared, submit, tmp_path, fault, part):
    daq = pd.read_parquet(shared / "data/psd-flood/daq/run_0900.parquet")
    pedestals = pd.read_parquet(shared / "data/psd-scan/pedestal.parquet").mean()
    rows = daq[slice(*(int(share * len(daq)) for share in PARTS[part]))]
    changed = FAULTS[fault](rows, pedestals)
    daq = daq.astype(dict.fromkeys(changed, float))
    daq.loc[changed.index, changed.columns] = changed
    daq.to_parquet(tmp_path / "run_900.parquet")
    source = {"path": "run_{run}.parquet", "columns": {"event": "trigger"}}
    job = {"task": "reconstruct", "detector": "psd", "inputs": {"daq": source}, "model": str(submit("psd") / "model")}
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"output": (name := f"{fault[:20]}, {part}")}))
    assert submit_in_process(tmp_path / "job.yaml")[0].exit_status == 0
    if (fault, part) == ("frozen", "all"):  # There is no position to score.
        assert set(pd.read_parquet(tmp_path / name).status) == {"stuck_channel"}
        return
    score = scored(shared, "positions", tmp_path / name, "psd-flood/truth")
    assert score["wrong"] <= 0.01
    if fault.startswith(("one side", "each", "ch12")):
        assert score["rms"] <= (1.2 * 6.12 if fault.startswith("ch12") else 6.3)
        assert score["ok"] >= 0.95
        assert 0.64 <= score["within_1_sigma"] <= 0.72


def test_the_simulated_plane(shared, submit):
    score = scored(shared, "plane", submit("plane") / "hits", "plane/truth.parquet")
    for run, limit in {201: 9.25, 202: 9.23, 203: 9.58}.items():
        limits = {"ok": (0.96, 1), "wrong": (0, 0.003), "ghosts": (0, 0.001), "rms": (0, 1.08 * limit)}
        limits |= {"within_1_sigma": (0.64, 0.72), "proton_light": (1.02, 1.11)}
        limits |= {"carbon_width": (0, 0.07), "carbon_tilt": (0, 0.02)}
        assert [name for name, (low, high) in limits.items() if not low <= score[f"{run}_{name}"] <= high] == []


@pytest.mark.parametrize(("name", "half_width"), [("long-bar", 100), ("long-bar-timed", 67)])
def test_the_measured_long_bar(shared, submit, name, half_width):
    score = scored(shared, "positions", submit(name) / "positions", "long-bar/runs.csv")
    assert score["rms"] <= 178
    assert score["half_width_68"] <= half_width
    assert score["answered"] >= 0.99


def test_the_measured_bar_whose_amplitudes_say_little(submit):
    assert "These amplitudes say little about position" in (submit("easiroc") / "report/index.html").read_text()
