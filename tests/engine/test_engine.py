"""Pipelines on a real local Ray."""

import os
import signal
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rayrec.core.errors import DataError, InputError, JobError, RayrecError
from rayrec.engine.ray_engine import RayEngine
from rayrec.workflow.pipeline import Block, Failure, Pipeline, each
from tests.inprocess import submit_in_process


def run(engine, function, count, events=None, **options):
    pipeline = replace(each("Testing", function, range(count), [10] * count), **options)
    return list(engine.run(pipeline, ([] if events is None else events).append))


def doubling(units, **options):
    """Unit n has n blocks of 1,000 rows, and gives their sums. The stage refuses unit 3, and unit 4 is unreadable."""

    def read(unit):
        for block in range(unit):
            yield Block(unit, {"rows": pa.table({"value": np.full(1000, block)})})
            if unit == 4:
                raise InputError("four.csv", "cut short")

    def double(block):
        if block.run == 3:
            raise DataError("three")
        return replace(block, tables={"rows": pa.table({"value": 2 * block.tables["rows"]["value"].to_numpy()})})

    def sink(unit):
        sums = []
        while block := (yield):
            sums.append(block.tables["rows"]["value"].to_numpy().sum())
        return sums

    return Pipeline("Doubling", units, [10] * len(units), sink, read, {"double": double}, **options)


def test_each_unit_is_answered_once_by_a_worker(engine):
    results = run(engine, lambda unit: (unit * unit, os.getpid()), 60)
    assert sorted((index, square) for index, (square, _) in results) == [(n, n * n) for n in range(60)]
    assert os.getpid() not in {pid for _, (_, pid) in results}


def test_a_library_that_the_workers_lack_is_named(engine):
    class Absent:
        def __reduce__(self):
            return __import__, ("absent_library",)

    [(_, failure)] = engine.run(replace(doubling([1]), read=Absent()), print)
    assert "No module named 'absent_library'" in failure.cause


def test_a_unit_may_be_large(engine):
    assert list(engine.run(each("Testing", len, [bytes(3_000_000)], [1]), print)) == [(0, 3_000_000)]


@pytest.mark.parametrize("options", [{}, {"reads_ahead": True, "finishing_at_once": 2}, {"cpus": 2}])
def test_blocks_reach_the_sink_whole_and_in_order_and_a_unit_fails_alone(engine, options):
    if sum(engine.slots(options.get("cpus", 1), 0)) < 1:
        pytest.skip("needs two CPUs")
    results = dict(engine.run(doubling(range(12), **options), print))
    assert (results.pop(3), results.pop(4)) == (Failure("three", lasting=True), Failure("cut short", lasting=True))
    assert results == {n: [2000 * block for block in range(n)] for n in range(12) if n not in (3, 4)}


def test_rays_statistics_name_the_stages_and_count_the_rows(engine):
    from rayrec.engine.data.pipeline import dataset_of

    dataset = dataset_of(doubling([1, 2, 5, 7]), [[0, 1], [2, 3]]).materialize()
    assert dataset.count() == 15_000
    assert "ReadEvents->MapBatches(double)->MapBatches(write): 2 tasks" in dataset.stats()


@pytest.mark.parametrize("fault", ["crash", pytest.param("stop", marks=pytest.mark.slow)])
def test_a_unit_that_always_loses_its_worker_fails_alone(engine, fault):
    def work(unit):
        if unit == 3:
            os.kill(os.getpid(), signal.SIGKILL if fault == "crash" else signal.SIGSTOP)
        return unit

    results = dict(run(engine, work, 60))
    assert "worker died, ran out of memory or hung" in results.pop(3).cause
    assert results == {n: n for n in range(60) if n != 3}


def test_the_work_of_a_hanging_worker_goes_elsewhere_and_a_busy_one_is_left_alone(engine, tmp_path):
    patience = float(os.environ["RAYREC_HANG_SECONDS"])

    def work(unit):
        is_first = not (tmp_path / str(unit)).exists()
        (tmp_path / str(unit)).touch()
        if unit == 0 and is_first:
            time.sleep(1000)
        until = time.monotonic() + 1.5 * patience * unit
        while time.monotonic() < until:
            pass
        return is_first

    assert dict(run(engine, work, 2)) == {0: False, 1: True}


def test_a_gpu_that_is_not_there_is_refused_and_not_waited_for(engine):
    with pytest.raises(JobError, match="asks for 99 GPUs"):
        run(engine, abs, 1, gpus=99)


def test_a_cluster_that_never_gets_the_node_is_given_up(engine, monkeypatch):
    monkeypatch.setenv("RAYREC_NODE_WAIT_SECONDS", "1")
    events = []
    with pytest.raises(RayrecError, match=r"needs 99 GPUs; the cluster has [0-9]+, and no node came in 1 s"):
        run(RayEngine(lambda: None, private=False), abs, 1, events, gpus=99)
    assert [event.stage[:31] for event in events if event.is_delay] == ["Waiting up to 1 s for 99 GPUs: "]


def test_a_job_says_that_it_waits_for_a_busy_cluster(engine, monkeypatch):
    import ray

    monkeypatch.setattr("rayrec.engine.capacity.BUSY_AFTER_SECONDS", 0)
    others = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    ray.get(others.ready())
    said = []

    def hear(event):
        said.append(event.stage)
        ray.util.remove_placement_group(others)

    assert list(RayEngine(lambda: None, private=False).run(each("Testing", abs, [-1], [1]), hear)) == [(0, 1)]
    assert said[0].startswith("Waiting for 1 CPU: other work holds")


def test_threads_change_no_row(engine, lab):
    lab.put_run(1, events=700_000)
    submit_in_process(lab.job(lab.reconstruction(output="plain")), runs="1")
    submit_in_process(lab.job(lab.reconstruction(output="threads")), runs="1", engine=engine)
    assert pq.read_table(lab.folder / "plain" / "run=1").equals(pq.read_table(lab.folder / "threads" / "run=1"))
