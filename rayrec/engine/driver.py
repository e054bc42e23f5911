"""The process that runs a job on Ray, here or on a cluster's head. It prints events as lines of JSON.

python -m rayrec.engine.driver private|attached|cluster ORDER.json
"""

import json
import logging
import os
import sys
import time
from pathlib import Path

from rayrec.core.errors import JobError, RayrecError
from rayrec.core.runs import RunRanges
from rayrec.engine.local import start_private_ray
from rayrec.engine.ray_engine import RayEngine
from rayrec.workflow.context import Context
from rayrec.workflow.events import Ended, Event, Progress, encode
from rayrec.workflow.job.load import Job
from rayrec.workflow.planning import check_outputs, plan_job
from rayrec.workflow.runner import run_job


class _Printer:
    def __init__(self, pause: float) -> None:
        self._pause, self._stage, self._shown_at = pause, "", 0.0

    def __call__(self, event: Event) -> None:
        if isinstance(event, Progress):
            if event.stage == self._stage and time.monotonic() - self._shown_at < self._pause:
                return
            self._stage, self._shown_at = event.stage, time.monotonic()
        sys.stdout.write(f"{encode(event)}\n")
        sys.stdout.flush()


def _join_cluster() -> None:
    import ray

    try:
        ray.init(address="auto", log_to_driver=False, logging_level=logging.ERROR)
    except ConnectionError as error:
        raise JobError("--address auto: no Ray cluster runs on this machine") from error


def main(mode: str, order_path: Path) -> int:
    emit = _Printer(pause=2.0 if mode == "cluster" else 0.1)
    engine = RayEngine(start_private_ray if mode == "private" else _join_cluster, private=mode == "private")
    order = json.loads(order_path.read_text())
    if mode == "cluster":
        os.chdir("/")  # A second node on this host replaces the job's folder, and torch cannot load from a deleted one.
    try:
        job, runs = Job.from_json(order["job"]), order["runs"] and RunRanges.parse(order["runs"])
        plans = plan_job(job, runs)
        check_outputs(job, plans)
        ended = Ended(run_job(job, plans, runs, Context(engine, emit)))
    except RayrecError as error:
        ended = Ended(2 if isinstance(error, JobError) else 1, str(error))
    emit(ended)
    return ended.exit_status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
