"""Whole jobs through `rayrec submit`, by the wall clock."""

import json
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import components, kan
from benchmarks.data import Data, check_rows, in_process
from benchmarks.measure import Marginal, Ran, core_count, on_cores, python, require_two_cores
from benchmarks.table import LINEAR, Row, compare, shown
from rayrec.engine.local import private_environment, private_folder
from rayrec.io.formats.datafile import BATCH_ROWS
from rayrec.io.parquet_output import ParquetOutput

SMALL, LARGE, LARGE_FOR_PEER = 4, 54, 24
"""Files in a job."""
RATE = "events/s"


def per_file(data: Data) -> int:
    return data.size(2_000_000, 20_000)


def _plain_ray_seconds() -> float:
    """Ray with all its own processes. Its environment keeps it off the network."""
    code = "import ray; ray.init('local', include_dashboard=False, _node_ip_address='127.0.0.1'); "
    with private_folder() as folder:
        environment = private_environment(folder)
        return python("-c", code + "ray.get(ray.remote(lambda: None).remote())", environment=environment).seconds


@cache
def _start_ray_once() -> None:
    _plain_ray_seconds()


@cache
def warm_up(data: Data, kind: str) -> bytes:
    """Fills numba's cache and the system's. Gives the output of one file."""
    output = data.scratch("output")
    in_process(data.reconstruction(kind, data.runs(kind, 1, per_file(data)), output))
    if not data.quick:
        _start_ray_once()
    return next(output.rglob("*.parquet")).read_bytes()


def one_round(data: Data, kind: str, cores: int, **options: Any) -> Marginal:
    """The options are those of `Data.submit`."""
    warm_up(data, kind)
    events = per_file(data)
    with on_cores(cores):
        jobs = [(n * events, data.submit(kind, n, events, **options).seconds) for n in (SMALL, LARGE)]
    return Marginal.between(*jobs)


@cache
def marginal(data: Data, kind: str) -> Marginal:
    return Marginal.median([one_round(data, kind, 2) for _ in range(data.size(3, 1))])


def _peer(data: Data, kind: str) -> Marginal:
    events, output = per_file(data), data.scratch("output")
    small, large = (data.runs(kind, files, events) for files in (SMALL, LARGE_FOR_PEER))
    ran = python("-m", "benchmarks.peers", data.model(kind), output, small, small, large)
    _, on_small, on_large = json.loads(re.findall("^seconds: (.*)", ran.output, re.MULTILINE)[-1])
    check_rows(output, (2 * SMALL + LARGE_FOR_PEER) * events)
    start = ran.seconds - on_small - on_large  # Of Ray, with the first, cold job.
    return Marginal.between((SMALL * events, start), (LARGE_FOR_PEER * events, start + on_large - on_small))


def _floor(data: Data, kind: str) -> float:
    """Events a second for reading the input and writing rayrec's own output from memory, a thread to a core."""
    table = pq.read_table(pa.BufferReader(warm_up(data, kind)), read_dictionary=["status"]).combine_chunks()
    paths, folder = list(data.runs(kind, LARGE_FOR_PEER, len(table)).iterdir()), data.scratch("output")

    def copy(path: Path) -> None:
        output, first = ParquetOutput(str(folder / path.name)), 0
        for batch in pq.ParquetFile(path).iter_batches(BATCH_ROWS, use_threads=False):
            output.write(table.slice(first, len(batch)))
            first += len(batch)
        output.finish({})

    started = time.perf_counter()
    with ThreadPoolExecutor(core_count()) as pool:
        list(pool.map(copy, paths))
    return len(paths) * len(table) / (time.perf_counter() - started)


def _against_ray_data(data: Data, kind: str) -> Iterator[Row]:
    ours, peer = marginal(data, kind), _peer(data, kind)
    yield compare("Marginal throughput", ours.rate, RATE, "the same model in stock Ray Data", peer.rate, 3)
    yield compare(
        "The same; the aim is half the floor", ours.rate, RATE, "only reading and writing", _floor(data, kind)
    )
    yield compare("Fixed cost", ours.fixed_seconds, "s", "stock Ray Data", peer.fixed_seconds)


def bar(data: Data) -> Iterator[Row]:
    """The bar's default model, Parquet to Parquet"""
    return _against_ray_data(data, "bar")


def wires(data: Data) -> Iterator[Row]:
    """Filling in wires, Parquet to Parquet"""
    return _against_ray_data(data, "wires")


def cores(data: Data) -> Iterator[Row]:
    """Two cores against one"""
    require_two_cores()
    # A shared machine's speed drifts by more than the margin, so each ratio is of neighbouring runs.
    jobs, plain = [], []
    for _ in range(data.size(5, 1)):
        jobs.append([one_round(data, "bar", count).rate for count in (2, 1)])
        plain.append([_products(count) for count in (2, 1)])
    for pairs in jobs, plain:
        pairs.sort(key=lambda pair: pair[0] / pair[1])
    two, one = jobs[len(jobs) // 2]
    yield compare("Bar, marginal throughput on two cores: the median round", two, RATE, "one core", one, 1.8)
    for name, (two, one) in ("The worst round", jobs[0]), ("The best round", jobs[-1]):
        yield compare(name, two, RATE, "one core", one)
    two, one = plain[len(plain) // 2]
    yield compare("What the machine allows: plain processes on two cores", two, "products/s", "one", one)


def _products(processes: int, count: int = 100_000) -> float:
    """Small matrix products, which need no memory or disk."""
    code = f"import numpy, timeit; a = numpy.ones((64, 64), 'f'); print(timeit.timeit(lambda: a @ a, number={count}))"
    with ThreadPoolExecutor(processes) as pool:
        runs = pool.map(lambda _: python("-c", code, environment={"OPENBLAS_NUM_THREADS": "1"}), range(processes))
        return sum(count / float(ran.output) for ran in runs)


def _fastest(*arguments: object, rounds: int = 3) -> float:
    return min(python(*arguments).seconds for _ in range(rounds))


def startup(data: Data) -> Iterator[Row]:
    """The commands that should feel instant, and a small job"""
    warm_up(data, "bar")
    rounds = data.size(3, 1)
    small = min(data.submit("bar", 2, 10_000).seconds for _ in range(rounds))
    job = data.reconstruction("bar", data.runs("bar", 2, 10_000), data.last_output)
    yield compare("`rayrec --help`", _fastest("-m", "rayrec", "--help"), "s", at_most=1)
    yield compare("`rayrec status`", _fastest("-m", "rayrec", "status", job), "s", at_most=1)
    yield compare("`rayrec submit` with nothing to do", _fastest("-m", "rayrec", "submit", job), "s", at_most=1)
    stock = _fastest("-m", "benchmarks.peers", data.model("bar"), data.scratch("output"), data.runs("bar", 2, 10_000))
    yield compare("A job of 20,000 events", small, "s", "the same job on stock Ray Data", stock, at_most=1)
    idle = min(_plain_ray_seconds() for _ in range(rounds))
    yield compare("The same job", small, "s", "starting Ray, one empty task, stopping it", idle)


@cache
def one_file(data: Data) -> dict[int, Ran]:
    """By events: a job of one large file, and one of ten times the size."""
    warm_up(data, "bar")
    events = data.size(20_000_000, 1_000_000)
    jobs = {count: data.submit("bar", 1, count, watch_memory=True) for count in (events, 10 * events)}
    data.scratch("output")
    return jobs


def files(data: Data) -> Iterator[Row]:
    """One huge file, and 5,000 small ones"""
    (few, small), (many, large) = one_file(data).items()
    rate = Marginal.between((few, small.seconds), (many, large.seconds)).rate
    usual = f"files of {per_file(data):,}", marginal(data, "bar").rate
    yield compare(f"One file of {many:,} events, marginal", rate, RATE, *usual)
    yield compare("The whole job", large.seconds, "s", "a tenth of the events", small.seconds, at_most=LINEAR)

    few, many = data.size((500, 5000), (10, 100))
    small, large = (data.submit("bar", count, 1000, watch_memory=True) for count in (few, many))
    rate = Marginal.between((few, small.seconds), (many, large.seconds)).rate
    yield compare(f"{many:,} files of 1,000 events, marginal", rate, "files/s")
    yield compare("The whole job", large.seconds, "s", "a tenth of the files", small.seconds, at_most=LINEAR)
    yield compare("Its largest process", large.peak(), "B", "a tenth of the files", small.peak(), at_most=LINEAR)
    job = data.reconstruction("bar", data.runs("bar", many, 1000), data.last_output)
    yield compare("Submitting it again, with nothing to do", _fastest("-m", "rayrec", "submit", job, rounds=1), "s")


def storage(data: Data) -> Iterator[Row]:
    """MinIO against local disk"""
    events, jobs = per_file(data), []
    with data.minio() as server:
        local, store, output = marginal(data, "bar"), server.filesystem(), "s3://bucket/output"
        for count in SMALL, LARGE_FOR_PEER:
            if store.exists(output):
                store.rm(output, recursive=True)
            job = data.reconstruction("bar", data.uploaded(server, count, events), output)
            jobs.append((count * events, python("-m", "rayrec", "submit", job, environment=server.environment).seconds))
    remote = Marginal.between(*jobs)
    yield compare("Bar, marginal throughput, with MinIO on the same cores", remote.rate, RATE, "local disk", local.rate)
    yield compare("Fixed cost", remote.fixed_seconds, "s", "local disk", local.fixed_seconds)


def sizing(data: Data) -> Iterator[Row]:
    """An estimate for 10¹⁰ events, from the rates of this run"""

    def estimate(work: str, per_core: float, kind: str | None = None) -> Row:
        row = {"Work": work, "Measured, a second per core": shown(per_core)}
        row |= {"Estimate: core-hours": shown(1e10 / per_core / 3600)}
        row |= {"Estimate: minutes on 64 cores": shown(1e10 / per_core / 64 / 60)}
        sizes = (data.file(kind, per_file(data)).stat().st_size, len(warm_up(data, kind))) if kind else ()
        return row | {"Estimate: input, output": ", ".join(shown(1e10 * n / per_file(data), "B") for n in sizes)}

    yield estimate("Bar, default model", marginal(data, "bar").rate / core_count(), "bar")
    yield estimate("Filling in wires", marginal(data, "wires").rate / core_count(), "wires")
    yield estimate("Finding tracks in sector-events, without files", components.ordinary_finding_rate(data))
    yield estimate("PSD-KAN, the network alone", kan.inference_rate(data))
