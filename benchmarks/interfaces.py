"""Whole jobs in other shapes than Parquet on the command line: from Python, on a cluster, and in other formats."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks import components
from benchmarks.data import Data, check_rows
from benchmarks.measure import Marginal, python
from benchmarks.table import Row, compare
from benchmarks.throughput import LARGE, RATE, SMALL, marginal, per_file, warm_up
from tests.servers import two_nodes


def _bar_jobs(data: Data, submit: Callable[[Path], float]) -> Marginal:
    events, jobs = per_file(data), []
    for files in SMALL, LARGE:
        output = data.scratch("output")
        jobs.append((files * events, submit(data.reconstruction("bar", data.runs("bar", files, events), output))))
        check_rows(output, files * events)
    return Marginal.between(*jobs)


def interfaces(data: Data) -> Iterator[Row]:
    """The bar's job from Python and on a cluster, against the command line"""
    local = marginal(data, "bar")
    code = "import sys, rayrec; sys.exit(rayrec.submit(sys.argv[1]).exit_status)"
    results = {"`rayrec.submit`": _bar_jobs(data, lambda job: python("-c", code, job).seconds)}
    with two_nodes({}) as nodes:
        options = "--address", nodes.address, "--shared-filesystem"
        token = {"RAY_AUTH_TOKEN": nodes.environment["RAY_AUTH_TOKEN"], "RAY_AUTH_MODE": "token"}

        def submit(job: Path) -> float:
            return python("-m", "rayrec", "submit", job, *options, environment=token).seconds

        submit(data.reconstruction("bar", data.runs("bar", 2, 10_000), data.scratch("output")))
        results["`--address`"] = _bar_jobs(data, submit)
    for name, result in results.items():
        yield compare(f"{name}, marginal throughput", result.rate, RATE, "`rayrec submit`", local.rate)
        yield compare("Fixed cost", result.fixed_seconds, "s", "`rayrec submit`", local.fixed_seconds)


def _seconds(data: Data, source: Path, files: int, **document: object) -> tuple[float, int]:
    """Of a job over so many links to one file, with the rows that it wrote."""
    folder, output = data.scratch("input"), data.scratch("output")
    for run in range(1, files + 1):
        os.link(source, folder / f"run_{run}{source.suffix}")
    inputs = {document.pop("kind"): f"{folder}/run_{{run}}{source.suffix}"}
    job = data.job(task="reconstruct", inputs=inputs, output=str(output), **document)
    seconds = python("-m", "rayrec", "submit", job).seconds
    return seconds, sum(pq.read_metadata(path).num_rows for path in output.rglob("*.parquet"))


def formats(data: Data) -> Iterator[Row]:
    """Whole jobs from CSV, ROOT and HIPO files"""
    bar = {"detector": "psd", "kind": "daq", "model": str(data.model("bar"))}
    chambers = {"detector": "dc", "kind": "clusters", "model": str(data.model("wires"))}
    warm_up(data, "bar")
    components.ordinary_finding_rate(data)  # Compiles the search.
    for name, work, unit, files, document in (
        ("CSV", "Bar from CSV", RATE, 10, bar),
        ("ROOT", "Bar from ROOT", RATE, 14, bar),
        ("HIPO", "Finding tracks in HIPO", "tracks/s", 6, chambers),
    ):
        run = partial(_seconds, data, components.sample_file(data, name, 10), **document)
        result = Marginal.between(*((rows, seconds) for seconds, rows in (run(2), run(files))))
        yield compare(f"{work}, marginal throughput", result.rate, unit)
