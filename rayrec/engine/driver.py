"""The process that runs a job on Ray, here or on a cluster's head. It prints its events, as a log.

python -m rayrec.engine.driver private|attached|cluster ORDER.json
"""

import json
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from functools import partial
from pathlib import Path

from rayrec.core.arrays import Json
from rayrec.core.errors import JobError, RayrecError
from rayrec.core.runs import RunRanges
from rayrec.engine.background import in_background
from rayrec.engine.local import start_private_ray
from rayrec.engine.ray_engine import RayEngine
from rayrec.workflow.context import Context
from rayrec.workflow.events import CANCELLED, Ended, Event, Note, Throttled, encode
from rayrec.workflow.history.journal import Journal
from rayrec.workflow.job.load import Job
from rayrec.workflow.planning import check_outputs, plan_job
from rayrec.workflow.runner import run_job

STOP_SECONDS = 10.0


def _print(event: Event) -> None:
    sys.stdout.write(f"{encode(event)}\n")
    sys.stdout.flush()


def _join_cluster() -> None:
    import ray

    try:
        ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise JobError("--address auto: no Ray cluster runs on this machine") from error


def _stop_cluster_job(name: str) -> None:
    """So that Ray's dashboard says `STOPPED`, and not `FAILED`."""
    from ray.job_submission import JobSubmissionClient

    JobSubmissionClient().stop_job(name)
    time.sleep(STOP_SECONDS)


def _run(mode: str, order: Json, emit: Callable[[Event], None]) -> int:
    job, runs = Job.from_json(order["job"]), order["runs"] and RunRanges.parse(order["runs"])
    plans = plan_job(job, runs)
    check_outputs(job, plans)
    where = {"private": "a private Ray", "attached": "this node's cluster"}.get(mode)
    journal = Journal(job, plans, where or f"the cluster job {order['cluster_job']}", emit)

    told = threading.Lock()

    def cancel(by_signal: bool = False) -> None:
        """Work may be killed at any step, so there is nothing to wait for."""
        try:
            journal.close("cancelled")
            if told.acquire(blocking=False):
                emit(Ended(CANCELLED))
            if mode == "cluster" and not by_signal:
                wait([in_background(partial(_stop_cluster_job, order["cluster_job"]))], STOP_SECONDS)
        finally:
            os._exit(CANCELLED)

    def hear_signals() -> None:
        signal.signal(signal.SIGTERM, lambda *_: in_background(partial(cancel, by_signal=True)))

    def connect() -> None:
        (start_private_ray if mode == "private" else _join_cluster)()
        hear_signals()  # Ray has put in a handler of its own.
        warnings.simplefilter("ignore", DeprecationWarning)  # They are for rayrec's tests, and not for its log.
        from rayrec.engine.capacity import describe_cluster

        journal.emit(Note(describe_cluster()))

    hear_signals()
    with journal.kept(cancel):
        return run_job(job, plans, runs, Context(RayEngine(connect, private=mode == "private"), journal.emit))


def main(mode: str, order_path: Path) -> int:
    emit, order = Throttled(_print, 2.0 if mode == "cluster" else 0.1), json.loads(order_path.read_text())
    if mode == "cluster":
        os.chdir("/")  # A second node on this host replaces the job's folder, and torch cannot load from a deleted one.
    try:
        ended = Ended(_run(mode, order, emit))
    except RayrecError as error:
        ended = Ended(2 if isinstance(error, JobError) else 1, str(error))
    emit(ended)
    return ended.exit_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
