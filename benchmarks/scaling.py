"""What more nodes, workers and cores gain, in whole jobs by the wall clock."""

import shutil
from collections.abc import Iterator

import numpy as np

import rayrec
from benchmarks.data import BEAM, SUBMIT, Data, in_process
from benchmarks.measure import ROOT, on_cores, python, require_two_cores
from benchmarks.table import Row, compare
from benchmarks.throughput import RATE, warm_up
from rayrec.cli.starters import write_demo
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from tests.servers import two_nodes


def nodes(data: Data) -> Iterator[Row]:
    """One huge file on two one-CPU nodes, against one"""
    require_two_cores()
    warm_up(data, "bar")
    events, rates = data.size(200_000_000, 3_000_000), []
    for count in 2, 1:
        with on_cores(count), two_nodes({"PYTHONPATH": str(ROOT)}, workers=count, cpus=1) as cluster:
            command = ("-m", "rayrec", "submit", "--address", "auto")
            options = {"command": command, "environment": cluster.environment | {"RAY_ADDRESS": cluster.gcs}}
            data.submit("bar", 2, 10_000, **options)
            rates.append(events / min(data.submit("bar", 1, events, **options).seconds for _ in range(2)))
    data.scratch("output")
    yield compare(f"One Parquet file of {events:,} events, the whole job", rates[0], RATE, "one node", rates[1], 1.6)


def workers(data: Data) -> Iterator[Row]:
    """PSD-KAN on two training workers, against one"""
    require_two_cores()
    events, epochs = data.size((14_000, 12), (1500, 1))
    flood, _, truth = BeamTest(BEAM, stream=1000).run(data.size(100_000, 5000), None)
    keys, seconds, errors = {"methods": ["kan"], "held_out": "none"}, [], []
    in_process(data.bar_training(1500, data.scratch("model"), **keys, training={"epochs": 1}))  # It compiles.
    for count in 2, 1:
        job = data.bar_training(
            events, model := data.scratch("model"), **keys, training={"epochs": epochs, "workers": count}
        )
        seconds.append(python(*SUBMIT, job).seconds)
        found = rayrec.load_model(model).reconstruct(flood).to_pandas()
        errors.append(float(np.sqrt(((found.x - truth["x"].to_numpy())[found.status == "ok"] ** 2).mean())))
    work = f"`kan`, {epochs} epochs, {21 * events:,} triggers, `workers: 2`"
    yield compare(work, 3600 / seconds[0], "jobs/h", "`workers: 1`", 3600 / seconds[1], 1.25)
    yield compare("RMS on a flood", errors[0], "mm", "`workers: 1`", errors[1], at_most=1.03)


def fits(data: Data) -> Iterator[Row]:
    """The paper's comparison, whose fits run side by side, on two cores against one"""
    require_two_cores()
    folder, seconds = data.scratch("checkout"), []
    in_process(write_demo(folder / "demo"))
    shutil.copytree(ROOT / "jobs", folder / "jobs")
    job = folder / "jobs" / "paper-bar.yaml"
    job.write_text(job.read_text() + data.size("", "training: {epochs: 1}\n"))
    for count in 2, 1:
        shutil.rmtree(folder / "demo" / "models" / "psd-paper", ignore_errors=True)
        with on_cores(count):
            seconds.append(python(*SUBMIT, job).seconds)
    yield compare("jobs/paper-bar.yaml on two cores", 3600 / seconds[0], "jobs/h", "one core", 3600 / seconds[1], 1.3)
