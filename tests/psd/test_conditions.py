import numpy as np
import pytest
from pydantic import ValidationError

from rayrec.core.errors import DataError, InputError, JobError
from rayrec.detectors.psd import DETECTOR
from rayrec.detectors.psd.inputs.conditions import given_for
from rayrec.detectors.psd.settings import BarTrain


def job(folder, bar=(), tracker=False, columns=(), **keys):
    inputs = {"daq": {"path": "daq.csv", "columns": dict(columns)}} | ({"tracker": "t.csv"} if tracker else {})
    bar = {"channels": {"left": 0, "right": 100}} | dict(bar)
    document = {"task": "train", "detector": "psd", "inputs": inputs, "bar": bar, "model": "model"} | keys
    return BarTrain.model_validate(document, context={"folder": str(folder)})


def read(folder, files, **keys):
    for name, text in files.items():
        (folder / name).write_text(text)
    settings = job(folder, **keys)
    return DETECTOR.conditions(settings, DETECTOR.layout(settings))


def test_a_pedestal_run_gives_level_and_noise_despite_stray_hits(tmp_path):
    readings = np.random.default_rng(0).normal([200, 300], [4, 8], (3000, 2))
    readings[::50] += 500
    text = "run,adc0,adc1\n" + "".join(f"7,{a:.0f},{b:.0f}\n" for a, b in readings)
    conditions = read(tmp_path, {"p.csv": text}, bar={"pedestals": "p.csv"}, columns={"left": "adc0", "right": "adc1"})
    assert given_for(conditions, "pedestals", 1)["level"] == pytest.approx([200, 300], abs=0.5)
    assert given_for(conditions, "pedestals", 1)["noise"] == pytest.approx([4, 8], rel=0.08)


def test_a_table_of_pedestals_by_run_may_use_the_job_s_names(tmp_path):
    files = {"p.csv": "Run;Left;Right\n1;10,5;20\n2;11;21\n"}
    conditions = read(tmp_path, files, bar={"pedestals": "p.csv"}, columns={"left": "adc[0]"})
    assert [given_for(conditions, "pedestals", run)["level"] for run in (1, 2)] == [[10.5, 20], [11, 21]]
    with pytest.raises(DataError, match="no pedestals for run 3"):
        given_for(conditions, "pedestals", 3)


def test_a_new_or_broken_pedestal_file_touches_only_its_own_run(tmp_path):
    before = read(tmp_path, {"p_1.csv": "left,right\n1,2\n"}, bar={"pedestals": "p_{run}.csv"})
    after = read(tmp_path, {"p_2.csv": "left\n1\n"}, bar={"pedestals": "p_{run}.csv"})
    assert (after.common, after.per_run[1]) == (before.common, before.per_run[1])
    with pytest.raises(DataError, match=r"p_2\.csv.*right"):
        given_for(after, "pedestals", 2)


def test_a_missing_pedestal_file_is_a_mistake_in_the_job(tmp_path):
    with pytest.raises(JobError, match="no file matches"):
        read(tmp_path, {}, bar={"pedestals": "p.csv"})


def test_a_run_with_an_empty_cell_is_not_listed(tmp_path):
    conditions = read(tmp_path, {"r.csv": "run,x,comment\n1,5.5,fine\n2,,forgot\n1,5.5,again\n"}, run_table="r.csv")
    assert conditions.per_run == {1: {"listed": True, "x": 5.5}}


@pytest.mark.parametrize(
    ("text", "tracker", "cause"),
    [
        ("run,x\n1,5\n1,6\n", False, "run 1 is listed twice"),
        ("run,x\n1,5\n", True, "shift_x"),
        ("run\n1\n", False, "x"),
    ],
)
def test_a_run_table_that_cannot_be_right(tmp_path, text, tracker, cause):
    with pytest.raises(InputError, match=rf"r\.csv.*{cause}"):
        read(tmp_path, {"r.csv": text}, run_table="r.csv", tracker=tracker)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"bar": {"channels": {"left": 0}}}, "two or more"),
        ({"bar": {"channels": {"x": 0, "b": 1}}}, "cannot name a channel"),
        ({"bar": {"channels": {"ch1": 0, "CH_1": 1}}}, "differ only"),
        ({"bar": {"pedestals": {"left": 1, "rigth": 2}}}, "did you mean 'right'"),
        ({"bar": {"pedestals": {"left": 1}}}, "no value for the channel 'right'"),
        ({"methods": ["kann"]}, "did you mean 'kan'"),
        ({"cuts": {"energy": [300, 2000]}}, "multiples of the median"),
    ],
)
def test_mistakes_in_the_settings_are_named(tmp_path, keys, cause):
    with pytest.raises(ValidationError, match=cause):
        job(tmp_path, **keys)


@pytest.mark.parametrize(("row", "cause"), [("2,,21", "run 2 .*p.csv.*'left'"), (",11,21", "no pedestals for run 2")])
def test_an_empty_cell_in_a_table_of_pedestals_fails_its_own_run_alone(tmp_path, row, cause):
    conditions = read(tmp_path, {"p.csv": f"run,left,right\n1,10,20\n{row}\n3,12,22\n"}, bar={"pedestals": "p.csv"})
    assert [given_for(conditions, "pedestals", run)["level"] for run in (1, 3)] == [[10, 20], [12, 22]]
    with pytest.raises(DataError, match=cause):
        DETECTOR.check_run(conditions, 2)


def test_a_run_number_that_heads_a_block_of_pedestal_rows_is_not_taken_for_the_block(tmp_path):
    text = "run,left,right\n" + "".join(f"{run},10,20\n" + ",11,21\n" * 5 for run in (1, 2))
    with pytest.raises(InputError, match="most of its rows have an empty `run`"):
        read(tmp_path, {"p.csv": text}, bar={"pedestals": "p.csv"})
