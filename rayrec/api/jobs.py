"""Submitting a job, and asking where it stands."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from rayrec.core.errors import JobError, RayrecError
from rayrec.core.runs import RunRanges
from rayrec.workflow.events import Ended, Event, Progress, Result
from rayrec.workflow.job.load import Job, load_job
from rayrec.workflow.planning import check_outputs, plan_job
from rayrec.workflow.status import Status


@dataclass(frozen=True)
class Outcome:
    exit_status: int
    """As on the command line: 0 when all is done, 1 when some input failed or a document broke."""
    results: list[Result]
    """One for each document, in order."""
    cluster_job: str | None = None
    """The job's id, where it went through a cluster's Jobs API."""


def status(path: str | os.PathLike[str], *, runs: str | None = None, retrain: bool = False) -> list[Status]:
    """What `submit` would do with each document and run, and why. It writes nothing, and starts no Ray."""
    return [plan.status for plan in plan_job(load_job(path).retraining(retrain), _parse(runs))]


def submit(
    path: str | os.PathLike[str],
    *,
    runs: str | None = None,
    retrain: bool = False,
    address: str | None = None,
    wait: bool = True,
    shared_filesystem: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Does what is new or outdated in a job, as `rayrec submit` does. A mistake in the job raises JobError."""
    from rayrec.api.terminal import Terminal

    job, ranges = load_job(path).retraining(retrain), _parse(runs)
    if not wait and address in (None, "auto"):
        raise JobError("--no-wait needs the --address of a cluster's Jobs API")
    results: list[Result] = []
    with Terminal(quiet) as terminal:

        def emit(event: Event) -> None:
            if isinstance(event, Result):
                results.append(event)
            terminal.show(event)

        order = {"job": job.to_json(), "runs": runs}
        cluster_job = None
        if address is None or address == "auto":
            ended = _without_ray(job, ranges, emit)
            if ended is None:
                from rayrec.engine.launch import launch

                emit(Progress("Starting Ray"))
                ended = launch(order, emit, private=address is None)
        else:
            from rayrec.engine.cluster import check_shippable, submit_to_cluster

            check_shippable(job, shared_filesystem)
            cluster_job, ended = submit_to_cluster(order, address, wait, emit)
    if ended.fault is not None:
        raise (JobError if ended.exit_status == 2 else RayrecError)(ended.fault)
    return Outcome(ended.exit_status, results, cluster_job)


def _without_ray(job: Job, runs: RunRanges | None, emit: Callable[[Event], None]) -> Ended | None:
    """Checks the job, and finishes it if no part of it needs Ray."""
    plans = plan_job(job, runs)
    check_outputs(job, plans)
    if any(plan.needs_ray for plan in plans):
        return None
    from rayrec.engine.ray_engine import RayEngine
    from rayrec.workflow.context import Context
    from rayrec.workflow.runner import run_job

    def never() -> None:
        raise AssertionError("no plan asked for Ray")

    return Ended(run_job(job, plans, runs, Context(RayEngine(never, private=True), emit)))


def _parse(runs: str | None) -> RunRanges | None:
    try:
        return None if runs is None else RunRanges.parse(runs)
    except ValueError as error:
        raise JobError(f"--runs: {error}") from error
