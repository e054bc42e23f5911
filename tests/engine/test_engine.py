import os
import signal
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from rayrec.core.errors import InputError, JobError
from rayrec.workflow.context import Failure, Work
from rayrec.workflow.model_folder import read_model
from rayrec.workflow.train import networks, selection
from tests.inprocess import submit_in_process


def test_each_unit_is_answered_once_by_a_worker(engine):
    results = list(engine.map(Work(lambda unit: (unit * unit, os.getpid()), range(60), sizes=[10] * 60)))
    assert sorted((index, square) for index, (square, _) in results) == [(n, n * n) for n in range(60)]
    assert os.getpid() not in {pid for _, (_, pid) in results}


def test_a_unit_that_raises_or_always_kills_its_worker_fails_alone(engine):
    def work(unit):
        if unit == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        if unit == 4:
            raise InputError("four.csv", "cut short")
        return unit

    results = dict(engine.map(Work(work, range(24), sizes=[10] * 24)))
    assert "worker died" in results.pop(3).cause
    assert results.pop(4) == Failure("cut short", "four.csv", lasting=True)
    assert results == {n: n for n in range(24) if n not in (3, 4)}


def test_a_private_ray_starts_nothing_for_a_dashboard(engine):
    list(engine.map(Work(abs, [1, 2])))
    titles = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            titles.append(process.cmdline()[0])
    assert any(title.startswith("ray::") for title in titles)
    assert not [title for title in titles if "DashboardAgent" in title or "StatsActor" in title]


def test_ray_datas_loop_does_not_wait_for_a_second_task(engine):
    import ray
    from ray.data._internal.execution import streaming_executor_state

    list(engine.map(Work(abs, [1])))
    done, running = ray.put(1), ray.remote(lambda: time.sleep(60)).remote()
    try:
        assert streaming_executor_state.ray.wait([running, done], num_returns=2, timeout=120) == ([done], [running])
    finally:
        ray.cancel(running, force=True)


def test_a_gpu_that_is_not_there_is_refused_and_not_waited_for(engine):
    with pytest.raises(JobError, match="asks for 99 GPUs"):
        engine.map(Work(abs, [1], gpus=99))


def test_two_workers_take_the_steps_that_one_would(engine, lab):
    """With one step an epoch, the summed gradients of two halves are those of the whole, up to rounding."""
    lab.put_scan(events=2001)
    keys = {"methods": ["line"], "training": {"batch_size": 5000, "epochs": 12}}
    submit_in_process(lab.job(lab.training(**keys, model="one")))
    keys["training"]["workers"] = 2
    job = lab.job(lab.training(**keys), lab.reconstruction())
    assert [result.state for result in submit_in_process(job, engine=engine)] == ["done", "done"]

    one, two = (read_model(f"{lab.root}/{name}").fits["line"] for name in ("one", "model"))
    assert (one.training["workers"], two.training["workers"]) == (1, 2)
    np.testing.assert_allclose(two.training["train_loss"], one.training["train_loss"], rtol=1e-4)
    np.testing.assert_allclose(two.state["gain"], one.state["gain"], rtol=1e-4)
    assert len(lab.rows()) == 300


@pytest.mark.slow
def test_rows_that_do_not_fit_in_memory_stream_through_two_workers(engine, lab, monkeypatch):
    lab.put_scan(events=networks.IN_MEMORY_ROWS * 2)
    monkeypatch.setattr(selection, "SAMPLE_ROWS", 10_000)
    training = {"batch_size": 20_000, "epochs": 2, "workers": 2}
    [result] = submit_in_process(lab.job(lab.training(methods=["line"], training=training)), engine=engine)
    assert not result.failures
    assert read_model(f"{lab.root}/model").fits["line"].state["gain"] == pytest.approx(3, abs=0.02)
