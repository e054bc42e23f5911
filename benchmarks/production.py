"""What a nightly job relies on: planning by listings, flat memory, and training that streams."""

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import rayrec
from benchmarks.data import BEAM, SUBMIT, Data, check_rows, in_process
from benchmarks.measure import python
from benchmarks.table import LINEAR, Row, compare
from benchmarks.throughput import one_file
from rayrec.workflow.train.networks import IN_MEMORY_ROWS

"""Near the least that Ray accepts."""


def _plan(job: Any) -> tuple[float, Counter[str]]:
    """The seconds that planning takes, and its requests by kind."""
    from aiobotocore.client import AioBaseClient

    requests, call = Counter[str](), AioBaseClient._make_api_call

    def counted(client: Any, kind: str, parameters: Any) -> Any:
        requests[kind] += 1
        return call(client, kind, parameters)

    with patch.object(AioBaseClient, "_make_api_call", counted):
        started = time.perf_counter()
        rayrec.status(job)
        return time.perf_counter() - started, requests


def planning(data: Data) -> Iterator[Row]:
    """Planning 1,000 and 10,000 files on MinIO, with a twentieth of them done"""
    few, many = data.size((1000, 10_000), (20, 200))
    with data.minio() as server:
        plans = []
        for count in few, many:
            job = data.reconstruction("bar", data.uploaded(server, count, 100), f"s3://bucket/planned-{count}")
            in_process(job, runs=f"1-{count // 20}")
            plans.append(min((_plan(job) for _ in range(2)), key=lambda plan: plan[0]))
    (small, few_requests), (large, requests) = plans
    yield compare(f"Planning {many:,} files", large, "s", f"{few:,} files", small, at_most=LINEAR)
    for kind, count in sorted(requests.items()):
        # Only listings may grow with the number of files.
        bound = LINEAR if kind.startswith("List") else 1
        yield compare(
            f"{kind} requests", count, "", f"{few:,} files", few_requests[kind] or float("nan"), at_most=bound
        )


def memory(data: Data) -> Iterator[Row]:
    """A worker's peak memory as one file grows tenfold: in events, in runs, and in the width of an array"""
    (few, small), (many, large) = ((events, ran.peak("ray::Read")) for events, ran in one_file(data).items())
    yield compare(f"One file of {many:,} events", large, "B", f"{few:,} events", small, at_most=1.2)
    few, many = data.size((60, 600), (6, 60))
    small, large = (_peak(data, f"{runs}-runs", partial(_write_runs, data, runs)) for runs in (few, many))
    yield compare(f"One file of {many} runs", large, "B", f"{few} runs", small, at_most=1.2)
    columns = {name: f"adc[{place}]" for place, name in enumerate(BEAM.channels)}
    small, large = (_peak(data, f"{n}-wide", partial(_write_array, data, n), columns=columns) for n in (100, 1000))
    yield compare("Six elements of an array of 1,000", large, "B", "of 100", small, at_most=1.2)


def _write_runs(data: Data, runs: int, path: Path) -> None:
    events = data.size(90_000, 1000)
    tables = (
        data.events("bar", events, run=run).append_column("run", [np.full(events, run)]) for run in range(1, runs + 1)
    )
    first = next(tables)
    with pq.ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_array(data: Data, width: int, path: Path) -> None:
    table = data.events("bar", data.size(300_000, 1000))
    adc = np.zeros((len(table), width), np.int16)
    adc[:, : len(BEAM.channels)] = np.column_stack([table[name] for name in BEAM.channels])
    pq.write_table(pa.table({"adc": pa.FixedSizeListArray.from_arrays(adc.ravel(), width)}), path)


def _peak(data: Data, name: str, write: Callable[[Path], None], **keys: Any) -> int:
    inputs, model = {"daq": {"path": str(data.cached(f"bar-{name}.parquet", write))} | keys}, str(data.model("bar"))
    job = data.job(task="reconstruct", detector="psd", inputs=inputs, model=model, output=str(data.scratch("output")))
    return python(*SUBMIT, job, watch_memory=True).peak("ray::Read")


def streaming(data: Data) -> Iterator[Row]:
    """Training on more rows than a worker keeps in memory"""
    events, jobs = data.size(600_000, 15_000), []
    keys = {"methods": ["lightnet"], "held_out": "none", "training": {"epochs": 1}}
    in_process(data.bar_training(1500, data.scratch("model"), **keys))  # It compiles.
    for count in events // 10, events:
        model = data.scratch("model")
        job = data.bar_training(count, model, **keys)
        jobs.append(python("-m", "rayrec", "submit", job, watch_memory=True))
    small, large = jobs
    rows = 0.6 * rayrec.load_model(model).provenance["events"]["out"]  # The default split.
    yield compare("Training set", rows, "rows", "what a worker keeps", IN_MEMORY_ROWS, at_least=1)
    yield compare("The whole job, with one epoch", large.seconds, "s", "a tenth", small.seconds, at_most=LINEAR)
    worker = "ray::RayTrainWorker"
    yield compare("The training worker's peak memory", large.peak(worker), "B", "a tenth", small.peak(worker))
    yield compare("The largest process", large.peak(), "B", "a tenth", small.peak(), at_most=LINEAR)


def archive(data: Data) -> Iterator[Row]:
    """New files of one run, beside ten times as many archived ones"""
    new, seconds, model = data.size(200, 5), {}, data.model("bar")
    for archived in data.size((500, 5000), (10, 100)):
        folder, output = data.scratch("input"), data.scratch("output")
        inputs = {"daq": f"{folder}/*.parquet"}
        job = data.job(task="reconstruct", detector="psd", inputs=inputs, model=str(model), output=str(output))
        for parts in range(1, archived + 1), range(archived + 1, archived + new + 1):
            data.scratch("input")
            for part in parts:
                os.link(data.file("bar", 1000, part), folder / f"part_{part}.parquet")
            seconds[archived] = python(*SUBMIT, job).seconds
        check_rows(output, 1000 * (archived + new))
    (few, small), (many, large) = seconds.items()
    yield compare(f"A job of {new} files, with {many:,} archived", large, "s", f"with {few:,}", small)
