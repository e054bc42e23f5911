import pytest
from typer.testing import CliRunner

import rayrec
from rayrec.cli.commands import app
from tests.inprocess import submit_in_process


def by_time(lab, folder, **columns):
    path = f"{lab.root}/{folder}/CH*_run_{{run}}*.csv"
    keys = {"channel": "ch", "coincidence": {"time": "t", "window": 5}, "columns": {"reading": "adc[0]"} | columns}
    return {"readings": {"path": path} | keys}


def put_hits(lab, name, channel, numbers, gain=1):
    lab.put(name, ("ch;t;adc\n" + "".join(f"{channel};{100 * n + channel};{gain * n}\n" for n in numbers)).encode())


def test_training_joins_a_runs_files(lab):
    for run in (1, 2):
        put_hits(lab, f"hits/CH0_run_{run}.csv", 0, range(1, 200))
        put_hits(lab, f"hits/CH1_run_{run}.csv", 1, range(1, 200), gain=7)
    job = lab.job(lab.training(inputs=by_time(lab, "hits", length="adc[1]"), model=f"{lab.root}/joined"))
    assert submit_in_process(job)[0].failures == []
    model = rayrec.load_model(f"{lab.root}/joined")
    assert model.metrics["ratio"]["gain"] == pytest.approx(7)
    assert len(model.provenance["inputs"]) == 4
    assert (rayrec.status(job)[0].state, rayrec.status(job)[0].why) == ("done", "")
    put_hits(lab, "hits/CH1_run_2.csv", 1, range(1, 201), gain=7)
    assert rayrec.status(job)[0].state == "outdated"


def test_a_runs_files_are_one_output_and_are_redone_together(lab):
    keys = {"inputs": by_time(lab, "hits")}
    put_hits(lab, "hits/CH0_run_1_b.csv", 0, range(10, 20))
    put_hits(lab, "hits/CH0_run_2.csv", 0, range(30, 35))
    assert lab.submit(**keys).failures == []
    put_hits(lab, "hits/CH0_run_1_a.csv", 0, range(10))
    assert {run: state for run, (state, _) in lab.states(**keys).items()} == {1: "outdated", 2: "done"}
    assert lab.submit(**keys).failures == []
    rows = lab.rows()
    assert [row["length"] for row in rows] == pytest.approx([3 * n for n in (*range(20), *range(30, 35))])
    assert len(lab.outputs()) == 2

    lab.put("hits/CH0_run_1_b.csv", b"ch;t;adc\n0;1000;x\n")
    assert "CH0_run_1_b.csv: line 2: 'adc' holds 'x'" in lab.submit(**keys).failures[0]
    lab.fs.rm(f"{lab.base}/hits/CH0_run_1_b.csv")
    assert "built with CH0_run_1_b.csv, which is gone" in lab.submit(**keys).failures[0]
    lab.fs.rm(f"{lab.base}/hits/CH0_run_1_a.csv")
    assert lab.submit(**keys).failures == []
    assert lab.rows() == rows


@pytest.mark.parametrize("task", ["training", "reconstruction"])
def test_a_dry_run_reads_the_first_file(lab, task):
    lab.put_table("bad/run_1.parquet", ch=[[0], [1, 0]] * 30, adc=[[1.0], [2.0, 3.0]] * 30, length=[1, 2] * 30)
    source = {"path": f"{lab.root}/bad/run_{{run}}.parquet", "columns": {"reading": "adc[0]"}}

    def dry_run(**keys):
        job = lab.job(getattr(lab, task)(inputs={"readings": source | keys}))
        return CliRunner().invoke(app, ["submit", str(job), "--dry-run"])

    refused = dry_run()
    assert refused.exit_code == 1
    assert "run_1.parquet: 'ch' seems to hold the channel" in refused.output
    assert dry_run(channel="ch").exit_code == 0


def test_a_dry_run_selects_from_a_single_training_file(lab):
    lab.put_table("scan/run_1.parquet", reading=[-1.0] * 9, length=[1.0] * 9)
    before = lab.files()
    refused = CliRunner().invoke(app, ["submit", str(lab.job(lab.training(), name="train.yaml")), "--dry-run"])
    assert (refused.exit_code, lab.files().keys()) == (1, before.keys())
    assert "It would refuse to train: none of 9 events is left" in refused.output
