"""Runs whole jobs with no Ray: the same planner, tasks and workers, one unit after another.

python -m tests.inprocess JOB.yaml
"""

import pickle
import sys

from rayrec.core.runs import RunRanges
from rayrec.workflow.context import Context
from rayrec.workflow.events import Progress, Result
from rayrec.workflow.first_files import SerialEngine
from rayrec.workflow.job.load import load_job
from rayrec.workflow.planning import check_outputs, plan_job
from rayrec.workflow.runner import run_job
from rayrec.workflow.train.networks import train_networks


class InProcessEngine(SerialEngine):
    def __init__(self, workers=1):
        """With several, large files are split."""
        self.workers = workers

    def train(self, request, sample, emit):
        request.prepare(sample)
        request = pickle.loads(pickle.dumps(request))
        train_networks(
            request, list(request.networks), lambda name, *epochs: emit(Progress(f"Training {name}", *epochs))
        )
        return {name: request.load(name, "result") for name in request.networks}

    def slots(self, cpus, gpus):
        return [1 // cpus] * self.workers


def submit_in_process(path, runs=None, engine=None, retrain=False, force=False, retry=True):
    """The Result of each document. A mistake in the job raises JobError."""
    job, ranges, events = load_job(path).retraining(retrain), runs and RunRanges.parse(runs), []
    job = job.redoing(force, retry, reconstruction_only=bool(runs))
    plans = plan_job(job, ranges)
    check_outputs(job, plans)
    run_job(job, plans, ranges, Context(engine or InProcessEngine(), events.append))
    return [event for event in events if isinstance(event, Result)]


if __name__ == "__main__":
    results = submit_in_process(sys.argv[1])
    for result in results:
        print(
            result.task, result.detector, result.state, *result.summary, *result.warnings, *result.failures, sep="\n  "
        )
    sys.exit(max(result.exit_status for result in results))
