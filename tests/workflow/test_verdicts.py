"""What verdicts and the monitoring report are for every detector."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest

import rayrec
from rayrec.core.verdicts.measures import Measure, departures
from rayrec.workflow.reconstruct.monitoring import totals

GAIN = Measure("gain", np.ones(2), np.full(2, 0.01), ["left", "right"], 1.0, (0.9, 1.1), (0.96, 1.04))


def named(values, measure=GAIN):
    series = [replace(measure, values=np.broadcast_to(value, len(measure.parts))) for value in values]
    return {place: fault.reason for place, fault in departures(series)}


def test_a_departure_is_named_with_its_part_and_its_reference():
    assert named([1, 1, [1, 1.2], 1, [1.06, 1]]) == {
        2: "gain unlike training (right: 1.2 against 1)",
        4: "gain unlike neighbouring runs (left: 1.06 against 1)",
    }


def test_a_departure_must_be_both_large_and_beyond_chance():
    assert not named([1, 1, 1.2, 1], replace(GAIN, errors=np.full(2, 0.1)))
    assert not named([1, 1, 1.03, 1], replace(GAIN, errors=np.full(2, 1e-6)))
    assert not named([1, 1, np.nan, 1])


def test_the_healthy_run_among_faulty_ones_is_not_blamed():
    assert sorted(named([1.2, 1.2, 1, 1.2, 1.2])) == [0, 1, 3, 4]


def test_a_long_fault_stands_out_and_a_slow_drift_does_not():
    free = replace(GAIN, trained=None)
    assert sorted(named([1] * 160 + [4] * 40, free)) == list(range(160, 200))
    assert not named(np.linspace(1, 3, 400), free)


@pytest.mark.parametrize("parts", [1, 200])
def test_many_parts_raise_no_more_false_alarms_than_one(parts):
    strict = Measure("gain", np.ones(parts), np.ones(parts), [""] * parts, 100.0, (1, 1))
    assert len(named(np.random.default_rng(parts).normal(100, 1, (5000, parts)), strict)) <= 4


def put_bright(lab, run):
    lab.put_table(f"data/run_{run}.parquet", reading=4 * np.random.default_rng(run).random(100))


def verdicts(lab, **keys):
    return {run.run: run.verdict for run in rayrec.status(lab.job(lab.reconstruction(**keys)))[0].runs}


def test_a_verdict_is_in_the_summary_the_status_and_the_report_but_not_in_the_exit_status(lab):
    put_bright(lab, 4)
    lab.put_table("data/run_5.parquet", reading=-np.linspace(0.1, 1, 100))
    assert set(verdicts(lab).values()) == {None}
    result = lab.submit(report="report")
    assert result.exit_status == 0 and "verdicts: 3 good, 1 suspect (run 4), 1 bad (run 5)" in result.summary
    assert [warning[:34] for warning in result.warnings] == [
        "run 5: bad: none of its 100 events",
        "run 4: suspect: mean reading unlik",
    ]
    expected = {1: "good", 2: "good", 3: "good", 4: "suspect", 5: "bad"}
    assert verdicts(lab) == expected
    shutil.rmtree(lab.folder / "out/_rayrec/monitoring")
    assert verdicts(lab) == expected and not lab.files("out/_rayrec/monitoring")

    first_section = lab.get("report/index.html").decode().split("<section")[1]
    links = re.findall(r'href="([\w-]+\.html)#([\w-]+)"', first_section)
    assert [anchor for _, anchor in links] == ["run-5", "run-4"]
    assert all(f'id="{anchor}"'.encode() in lab.get(f"report/{page}") for page, anchor in links)


def test_runs_are_held_only_against_those_of_their_own_model(lab):
    lab.train(gain=5, model="later")
    for run in (4, 5):
        put_bright(lab, run)
    keys = {"model": {"1-3": "model", "4-": "later"}, "report": "report"}
    lab.submit(**keys)
    assert set(verdicts(lab, **keys).values()) == {"good"}
    assert len(set(pq.read_table(lab.folder / "report/runs.parquet")["model"].to_pylist())) == 2


def test_a_new_file_updates_the_report_without_any_record_being_read_again(lab, monkeypatch):
    lab.put_run(1, "_b", first=100)
    lab.submit(report="report")
    read, read_json = [], totals.read_json
    monkeypatch.setattr(totals, "read_json", lambda url: ("/files/" in url and read.append(url)) or read_json(url))
    lab.put_run(4)
    lab.put_run(2, "_b", first=100, events=7)
    lab.submit(report="report")
    assert not read
    lab.put_run(1, "_b", first=100, events=150)
    lab.submit(report="report")
    assert len(read) == 1
    assert lab.get("report/statuses.csv").split() == [b"run,ok", b"1,250", b"2,107", b"3,100", b"4,100"]
