"""Whole jobs in other shapes than Parquet on the command line: from Python, on a cluster, and in other formats."""

import os
from collections.abc import Iterator
from functools import partial

from benchmarks import components
from benchmarks.data import FROM_PYTHON, SUBMIT, Data, rows_in
from benchmarks.measure import Marginal, python
from benchmarks.table import Row, compare
from benchmarks.throughput import RATE, marginal, one_round, warm_up
from tests.servers import two_nodes


def interfaces(data: Data) -> Iterator[Row]:
    """The bar's job from Python and on a cluster, against the command line"""
    local = marginal(data, "bar")
    results = {"`rayrec.submit`": one_round(data, "bar", 2, command=FROM_PYTHON)}
    with two_nodes({}) as nodes:
        command = (*SUBMIT, "--address", nodes.address, "--shared-filesystem")
        token = {"RAY_AUTH_TOKEN": nodes.environment["RAY_AUTH_TOKEN"], "RAY_AUTH_MODE": "token"}
        data.submit("bar", 2, 10_000, command, environment=token)  # Ships the code, and compiles it.
        results["`--address`"] = one_round(data, "bar", 2, command=command, environment=token)
    for name, result in results.items():
        yield compare(f"{name}, marginal throughput", result.rate, RATE, "`rayrec submit`", local.rate)
        yield compare("Fixed cost", result.fixed_seconds, "s", "`rayrec submit`", local.fixed_seconds)


def _seconds(data: Data, format_name: str, files: int, **document: object) -> tuple[float, int]:
    """Of a job over so many files, with the rows that it wrote."""
    folder, output = data.scratch("input"), data.scratch("output")
    for run in range(1, files + 1):
        source = components.sample_file(data, format_name, 10, run)
        os.link(source, folder / f"run_{run}{source.suffix}")
    inputs = {document.pop("kind"): f"{folder}/run_{{run}}{source.suffix}"}
    job = data.job(task="reconstruct", inputs=inputs, output=str(output), **document)
    return python(*SUBMIT, job).seconds, rows_in(output)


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
        run = partial(_seconds, data, name, **document)
        result = Marginal.between(*((rows, seconds) for seconds, rows in (run(2), run(files))))
        yield compare(f"{work}, marginal throughput", result.rate, unit)
