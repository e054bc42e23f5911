"""The stages of training a bar, in CPU time and without Ray."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import yaml

from benchmarks import kan
from benchmarks.data import SUBMIT, Data, in_process
from benchmarks.measure import ROOT, python
from benchmarks.release import RELEASE, released_tree
from benchmarks.table import LINEAR, Row, compare
from rayrec.core.arrays import column
from rayrec.detectors.psd.methods.paper_networks import PAPER_TRAINING
from rayrec.detectors.psd.selection import steps
from rayrec.workflow.context import Context
from rayrec.workflow.events import Event, Progress, Result
from rayrec.workflow.job.load import load_job
from rayrec.workflow.planning import plan_job
from rayrec.workflow.runner import run_job
from tests.inprocess import InProcessEngine

MATCHING = "Matching triggers"
REPORT_CLOCK = """
import importlib, sys, time
from tests.inprocess import submit_in_process
task = importlib.import_module(sys.argv[2])
write = task.write_report
def timed(*arguments):
    started = time.process_time()
    write(*arguments)
    print("report:", time.process_time() - started)
task.write_report = timed
submit_in_process(sys.argv[1])
"""
"""A program that runs in either tree, given the job and the module that trains."""


class StageClock(InProcessEngine):
    """Runs a job in this process, and books its CPU time to the stages that it announces."""

    def __init__(self) -> None:
        super().__init__()
        self.seconds: dict[str, float] = defaultdict(float)
        self._stage, self._since = "Planning", time.process_time()

    def _enter(self, stage: str) -> str:
        before, now = self._stage, time.process_time()
        self.seconds[before] += now - self._since
        self._stage, self._since = stage, now
        return before

    def _hear(self, event: Event) -> None:
        if isinstance(event, Result) and event.exit_status:
            raise RuntimeError("\n".join(event.failures))
        self._enter(event.stage if isinstance(event, Progress) else "Done")

    def train(self, request: Any, sample: Any, emit: Any) -> Any:
        self._enter("Training the networks")
        self.request, self.fits = request, super().train(request, sample, lambda event: None)
        return self.fits

    def time_job(self, path: Path) -> "StageClock":
        job, match = load_job(path), steps.match_triggers

        def timed_match(*arguments: Any) -> Any:
            stage = self._enter(MATCHING)
            pairing = match(*arguments)
            self._enter(stage)
            return pairing

        with patch.object(steps, "match_triggers", timed_match):
            run_job(job, plan_job(job, None), None, Context(self, self._hear))
        del self.seconds["Planning"]
        return self


def training(data: Data) -> Iterator[Row]:
    """Selection, trigger matching, training and the report, at the paper's size and at ten times that"""

    def run(events: int, **keys: Any) -> StageClock:
        job = data.bar_training(events, data.scratch("model"), report=str(data.scratch("report")), **keys)
        return StageClock().time_job(job)

    events, short = data.size(14_000, 1500), {"training": {"epochs": 1}}
    peer_rate = max(kan.training_rates(data)[1:])
    run(1500, **short)  # Imports and compiles.
    usual, large = (run(count, **data.size({}, short)) for count in (events, 10 * events))

    paper_rows = usual.request.train_rows * column(usual.request.validation, "paper_cuts").mean()
    loop = usual.fits[usual.methods[0]].training["cpu_seconds"]
    peer = "the paper's recipe on inkan, extrapolated", PAPER_TRAINING.epochs * paper_rows / peer_rate
    yield compare(f"The default's training loop, {21 * events:,} triggers", loop, "s", *peer, at_most=1 / 20)
    for stage, seconds in large.seconds.items():
        work = f"{stage}, {210 * events:,} triggers"
        yield compare(work, seconds, "s", "a tenth", usual.seconds[stage], at_most=LINEAR)


def _with_channels(data: Data, count: int, events: int) -> Path:
    """The default job, with its report, for a bar with so many sensors near its two ends."""
    side = np.linspace(90, 150, count // 2)
    channels = {f"ch{number}": float(x) for number, x in enumerate(np.r_[-side, side])}
    scan = data.folder / f"psd-channels{count}-events{events}"
    in_process(data.job(task="simulate", detector="psd", output=str(scan), events=events, channels=channels))
    document = yaml.safe_load(data.bar_training(events, data.scratch("model")).read_text())
    document["inputs"] = {name: f"{scan}/{name}/run_{{run}}.parquet" for name in document["inputs"]}
    document["bar"] |= {"channels": channels, "pedestals": f"{scan}/pedestal.parquet"}
    return data.job(**document, report=str(data.scratch("report")))


def waiting(data: Data) -> Iterator[Row]:
    """The default training with its report, whole: against the last release, and with 64 channels"""
    events, trees = (
        data.size(14_000, 1500),
        {ROOT: "rayrec.workflow.train.task", released_tree(data): "rayrec.tasks.train"},
    )

    def whole(tree: Path, channels: int = 6) -> float:
        return python(*SUBMIT, _with_channels(data, channels, events), tree=tree).seconds

    def report(tree: Path) -> float:
        ran = python("-c", REPORT_CLOCK, _with_channels(data, 6, events), trees[tree], tree=tree)
        return float(re.findall("^report: (.*)", ran.output, re.MULTILINE)[-1])

    for tree in trees:
        report(tree)  # Compiles.
    now, then, many, drawn_now, drawn_then = *map(whole, trees), whole(ROOT, 64), *map(report, trees)
    yield compare(f"The job, {21 * events:,} triggers", 3600 / now, "jobs/h", RELEASE, 3600 / then, 1.3)
    yield compare("Drawing and writing its report, CPU time", drawn_now, "s", RELEASE, drawn_then, at_most=1 / 3)
    yield compare("The job with 64 channels", many, "s", "six", now, at_most=3)
