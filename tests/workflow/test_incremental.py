"""A rerun does only what is new or outdated."""

import json
import shutil
import sys

import pyarrow.parquet as pq
import pytest

import rayrec
from rayrec.detectors import get_detector
from tests.inprocess import submit_in_process
from tests.lab import Lab

DONE = ("done", "")


@pytest.fixture(params=["lab", "s3_lab"])
def done(request):
    lab = request.getfixturevalue(request.param)
    assert lab.submit().state == "done"
    return lab


def redone(lab, **keys):
    before = lab.outputs()
    assert not lab.submit(**keys).failures
    return sorted(int(name.split("/")[1][4:]) for name, stamp in lab.outputs().items() if before.get(name) != stamp)


def test_with_nothing_to_do_nothing_is_written_and_ray_is_not_started(done, monkeypatch):
    monkeypatch.setitem(sys.modules, "rayrec.engine.launch", None)
    before = done.files()
    job = done.job(done.training(training={"workers": 4}), done.reconstruction(workers=7, method="ratio"))
    job.write_text("# a comment\n" + job.read_text())
    outcome = rayrec.submit(job, quiet=True)
    assert (outcome.exit_status, [result.state for result in outcome.results]) == (0, ["up to date"] * 2)
    assert {name: stamp for name, stamp in done.files().items() if name != "job.yaml"}.items() <= before.items()


def test_a_new_run_a_late_file_and_a_changed_file_are_picked_up(done):
    done.put_run(4)
    done.put_run(1, part="_late", first=100)
    done.put_run(2, events=50)
    assert done.states() == {
        1: ("outdated", "new file: run_1_late.parquet"),
        2: ("outdated", "the input run_2.parquet changed"),
        3: DONE,
        4: ("new", ""),
    }
    assert redone(done) == [1, 2, 4]
    assert len(done.rows()) == 200 + 50 + 100 + 100
    assert set(done.states().values()) == {DONE}


def test_a_setting_the_model_or_the_algorithm_outdates_every_run(done, monkeypatch):
    assert set(done.states(offset=2).values()) == {("outdated", "offset changed from 0.0 to 2.0")}
    assert redone(done, offset=2) == [1, 2, 3]
    assert done.states()[1] == ("outdated", "offset changed from 2.0 to 0.0")
    done.train(gain=5)
    assert done.states(offset=2)[1][1].startswith("model changed from")
    assert redone(done, offset=2) == [1, 2, 3]
    monkeypatch.setattr(type(get_detector("ruler")), "algorithm", 2)
    assert done.states(offset=2)[1] == ("outdated", "algorithm changed from 1 to 2")


def test_a_deleted_output_is_made_again(done):
    rows = done.rows()
    done.fs.rm_file(f"{done.base}/{min(done.outputs())}")
    assert done.states()[1] == ("outdated", "an output file is missing or was changed")
    assert redone(done) == [1]
    assert done.rows() == rows


def test_a_runs_own_conditions_outdate_only_that_run(lab):
    lab.put("offsets.csv", b"run,offset\n1,1\n2,2\n")
    lab.submit(offsets="offsets.csv")
    lab.put("offsets.csv", b"run,offset\n1,1\n2,5\n9,9\n")
    assert redone(lab, offsets="offsets.csv") == [2]


def test_each_range_of_runs_has_its_own_model(lab):
    lab.train(gain=5, model="later")
    lab.submit(model={"1-2": "model", "3-": "model"})
    assert redone(lab, model={"1": "model", "2-": "later"}) == [2, 3]
    readings = {run: pq.read_table(lab.folder / f"data/run_{run}.parquet")["reading"][0].as_py() for run in (1, 2, 3)}
    gains = [row["length"] / readings[row["run"]] for row in lab.rows() if row["event"] == 0]
    assert gains == pytest.approx([3, 5, 5], rel=1e-5)
    [failure] = lab.submit(model={"1": "model", "2": "later"}).failures
    assert "run_3.parquet: no model covers run 3" in failure


def test_runs_picks_some_runs_and_leaves_the_others(lab):
    lab.submit(runs="1,3-9")
    assert lab.states() == {1: DONE, 2: ("new", ""), 3: DONE}
    assert lab.submit(runs="1").state == "up to date"
    with pytest.raises(rayrec.JobError, match="no input file belongs"):
        lab.submit(runs="50")


def test_status_foresees_that_retraining_outdates_the_output(lab):
    lab.submit()
    lab.put_scan(gain=4)
    training, reconstruction = rayrec.status(lab.job(lab.training(), lab.reconstruction()))
    assert (training.state, training.why) == ("outdated", "the input files changed")
    assert {run.why for run in reconstruction.runs} == {"the model is about to be trained"}


def test_retraining_to_the_same_weights_outdates_nothing(lab):
    lab.submit()
    lab.put_scan()
    assert [r.state for r in submit_in_process(lab.job(lab.training(), lab.reconstruction()))] == ["done", "up to date"]


def test_a_lost_report_is_written_again_without_training(lab):
    job = lab.job(lab.training(report="report"))
    model = lab.files("model")
    submit_in_process(job)
    (lab.folder / "report" / "gains.csv").unlink()
    assert rayrec.status(job)[0].state == "outdated"
    submit_in_process(job)
    assert (lab.folder / "report" / "gains.csv").exists()
    assert lab.files("model") == model


def test_a_folder_with_inputs_and_outputs_can_move(lab, tmp_path_factory):
    lab.submit()
    moved = Lab(shutil.copytree(lab.folder, tmp_path_factory.mktemp("moved") / "lab"))
    assert moved.submit().state == "up to date"


def test_each_output_says_how_it_was_made(lab):
    lab.put_run(1, last_reading=-1)
    lab.submit(offset=2)
    schema = pq.read_schema(lab.folder / min(lab.outputs()))
    footer = json.loads(schema.metadata[b"rayrec"])
    assert footer["input"]["path"].endswith("data/run_1.parquet")
    assert footer["model"]["id"] == rayrec.load_model(lab.folder / "model").id
    assert (footer["rayrec"], footer["format_version"], footer["settings"]["offset"]) == (rayrec.__version__, 1, 2)
    assert footer["cuts"] == {"events_in": 100, "events_out": 99, "rejected": {"positive": 1}}
    assert (schema.names, str(schema.field("status").type)) == (["event", "length", "status"], "string")
    assert schema.field("length").metadata[b"unit"] == b"mm"


def test_a_simulation_is_redone_only_when_its_settings_change(lab):
    document = {"task": "simulate", "detector": "ruler", "output": "simulated"}
    states = [submit_in_process(lab.job(document | {"seed": seed}))[0].state for seed in (1, 1, 2)]
    assert states == ["done", "up to date", "done"]
    with pytest.raises(rayrec.JobError, match=r"run_1\.parquet was not written by rayrec"):
        submit_in_process(lab.job(document | {"output": "data"}))
