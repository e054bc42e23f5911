"""The stages of training a bar, in CPU time and without Ray."""

import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks import kan
from benchmarks.data import Data
from benchmarks.measure import python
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

    def train(self, request: Any, emit: Any) -> Any:
        self._enter("Training the networks")
        self.request, self.fits = request, super().train(request, lambda event: None)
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
    job = data.bar_training(events, data.scratch("model"), report=str(data.scratch("report")))
    yield compare("The same job, whole, through `rayrec submit`", python("-m", "rayrec", "submit", job).seconds, "s")
    for stage, seconds in large.seconds.items():
        work = f"{stage}, {210 * events:,} triggers"
        yield compare(work, seconds, "s", "a tenth", usual.seconds[stage], at_most=LINEAR)
