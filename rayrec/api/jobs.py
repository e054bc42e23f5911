"""Submitting a job, asking where it stands, and stopping it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from rayrec.api.terminal import Terminal
from rayrec.core.errors import JobError, NoInputError, RayrecError
from rayrec.core.redact import redact
from rayrec.core.runs import RunRanges
from rayrec.workflow.events import Ended, Event, Progress, Result
from rayrec.workflow.history.records import History, Submission
from rayrec.workflow.history.standing import standing
from rayrec.workflow.job.load import Job, JobLike, load_job
from rayrec.workflow.job.paths import job_name, target
from rayrec.workflow.planning import check_outputs, plan_job
from rayrec.workflow.status import Status

CANCEL_SECONDS = 60.0
Runs = str | int | Iterable[str | int] | None
"""As for `--runs`; or a run, or several."""


@dataclass(frozen=True)
class Outcome:
    exit_status: int
    """As on the command line: 0 when all is done, 1 when some input failed or a document broke, 130 if cancelled."""
    results: list[Result]
    """One for each document, in order."""
    cluster_job: str | None = None
    """The job's id, where it went through a cluster's Jobs API."""


def status(path: JobLike, *, runs: Runs = None, retrain: bool = False) -> list[Status]:
    """Where each document and run stands, and why. It writes nothing, and starts no Ray."""
    return [standing(plan, with_submissions=True) for plan in plan_job(_load(path, runs, retrain), _parse(runs))]


def dry_run(path: JobLike, runs: Runs, retrain: bool, force: bool) -> tuple[list[Status], list[str]]:
    """What `submit` would do, whatever other submissions are doing; and what it would refuse in the first files."""
    from rayrec.workflow.first_files import first_faults

    plans = plan_job(_load(path, runs, retrain, force), _parse(runs))
    faults = [redact(fault) for plan in plans for fault in first_faults(plan)]
    return [standing(plan, with_submissions=False) for plan in plans], list(dict.fromkeys(faults))


def history(path: JobLike, *, last: int = 20) -> list[Submission]:
    """The last submissions of each document that had work, the oldest first."""
    found = [each for document in load_job(path).documents for each in History(target(document)).last(last)]
    return sorted(found, key=lambda submission: submission.id)


def cancel(path: JobLike) -> list[Submission]:
    """Stops every submission that works on the job's folders, wherever it runs, and gives their last records."""
    folders = list(map(target, load_job(path).documents))
    asked = [(folder, each) for folder in folders for each in History(folder).live()]
    for folder, submission in asked:
        History(folder).ask_to_stop(submission)
    ids, deadline = {submission.id for _, submission in asked}, time.monotonic() + CANCEL_SECONDS
    while any(each.id in ids for folder in folders for each in History(folder).live()):
        if time.monotonic() > deadline:
            raise RayrecError(f"a submission has not stopped after {CANCEL_SECONDS:g} s; it will when it next looks")
        time.sleep(0.3)
    return [each for folder, own in asked if (each := History(folder).read(own.id))]


def submit(
    path: JobLike,
    *,
    runs: Runs = None,
    retrain: bool = False,
    force: bool = False,
    retry: bool = True,
    address: str | None = None,
    wait: bool = True,
    shared_filesystem: bool = False,
    quiet: bool = False,
) -> Outcome:
    """Does what is new or outdated in a job, as `rayrec submit` does. A mistake in the job raises JobError.

    The job is a file, a document as a dict, or a list of those.
    Without `retry`, as in a watch, files that have failed for good are named and not tried again.
    """
    job = _load(path, runs, retrain, force, retry)
    if not wait and address in (None, "auto"):
        raise JobError("--no-wait needs the --address of a cluster's Jobs API")
    with Terminal(quiet) as terminal:
        return submit_loaded(job, terminal.show, runs, retry, address, wait, shared_filesystem)


def submit_loaded(
    job: Job,
    show: Callable[[Event], None],
    runs: Runs = None,
    retry: bool = True,
    address: str | None = None,
    wait: bool = True,
    shared_filesystem: bool = False,
) -> Outcome:
    results: list[Result] = []

    def emit(event: Event) -> None:
        if isinstance(event, Result):
            results.append(event)
        show(event)

    ranges, cluster_job = _parse(runs), None
    order = {"job": job.to_json(), "runs": None if ranges is None else str(ranges)}
    if address is None or address == "auto":
        ended = _without_ray(job, ranges, emit)
        if ended is None:
            from rayrec.engine.launch import launch

            emit(Progress("Starting Ray"))
            ended = launch(order, emit, private=address is None)
    else:
        from rayrec.engine.cluster import check_shippable, submit_to_cluster

        check_shippable(job, shared_filesystem)
        if retry or not (ended := _if_idle(job, ranges, emit)):
            cluster_job, ended = submit_to_cluster(order, job_name(job), address, wait, emit)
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
    from rayrec.workflow.history.journal import Journal
    from rayrec.workflow.runner import run_job

    def never() -> None:
        raise AssertionError("no plan asked for Ray")

    with (journal := Journal(job, plans, "no Ray", emit)).kept(cancel=lambda: None):
        return Ended(run_job(job, plans, runs, Context(RayEngine(never, private=True), journal.emit)))


def _if_idle(job: Job, runs: RunRanges | None, emit: Callable[[Event], None]) -> Ended | None:
    """Spares the cluster a job without work. Where this machine cannot use the job's storage, the cluster decides."""
    events: list[Event] = []
    try:
        ended = _without_ray(job, runs, events.append)
    except NoInputError:
        raise
    except RayrecError:
        return None
    # A training fails without Ray only when it has failed for good.
    if any(isinstance(event, Result) and event.state == "failed" and event.task != "train" for event in events):
        return None
    for event in events:
        emit(event)
    return ended


def _load(path: JobLike, runs: Runs, retrain: bool, force: bool = False, retry: bool = True) -> Job:
    return load_job(path).retraining(retrain).redoing(force, retry, reconstruction_only=runs is not None)


def _parse(runs: Runs) -> RunRanges | None:
    if runs is None:
        return None
    parts = runs if isinstance(runs, Iterable) and not isinstance(runs, str) else [runs]
    try:
        return RunRanges.parse(",".join(map(str, parts)))
    except ValueError as error:
        raise JobError(f"--runs: {error}") from error
