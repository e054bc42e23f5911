"""A fault that passes leaves no mark on a model."""

from contextlib import nullcontext

import numpy as np
import pytest

import rayrec
from rayrec.io.storage.lease import lease
from rayrec.io.storage.urls import list_files, remove
from rayrec.workflow.pipeline import Failure
from tests.inprocess import InProcessEngine, submit_in_process


class LosesAWorker(InProcessEngine):
    def run(self, pipeline, emit):
        for index, result in super().run(pipeline, emit):
            is_hit = "run_2.parquet" in getattr(pipeline.units[index], "origin", "")
            yield index, Failure("its worker died") if is_hit else result


def test_a_file_whose_worker_died_is_trained_on_by_the_next_submission(lab):
    lab.put_table("scan/run_2.parquet", reading=np.ones(400), length=np.full(400, 3.0))
    job = lab.job(lab.training())
    assert submit_in_process(job, engine=LosesAWorker())[0].exit_status == 1
    assert rayrec.status(job)[0].state == "outdated"
    assert [(result.state, result.exit_status) for result in submit_in_process(job)] == [("done", 0)]
    assert rayrec.load_model(lab.folder / "model").provenance["events"]["in"] == 800


@pytest.mark.parametrize("place", ["lab", "s3_lab"])
@pytest.mark.parametrize("crashes", [False, True])
def test_a_trainer_that_lost_its_lease_leaves_its_successors_work_alone(request, place, crashes):
    lab = request.getfixturevalue(place)
    job, seen = lab.job(lab.training(methods=["line"])), {}

    class Overtaken(InProcessEngine):
        def train(self, request, sample, emit):
            for entry in list_files(f"{lab.root}/model/_leases").values():
                remove(entry.url)
            submit_in_process(job)
            lab.put("model/_work/third/training/checkpoint", b"in work")
            seen.update(lab.files("model"))
            if crashes:
                raise FileNotFoundError("its selected events are gone")
            return super().train(request, sample, emit)

    [result] = submit_in_process(job, engine=Overtaken())
    assert (result.state, result.exit_status) == ("up to date", 0)
    assert lab.files("model") == seen


def test_a_heartbeat_does_not_bring_a_lost_lease_back(tmp_path, monkeypatch):
    beats = []
    monkeypatch.setattr("rayrec.io.storage.lease.repeating", lambda beat, _: beats.append(beat) or nullcontext())
    with lease(str(tmp_path)) as held:
        remove(held.url)
        beats[0]()
        assert not held.is_held()
