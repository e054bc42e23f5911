"""Runs whole jobs with no Ray: the same planner, tasks and workers, one unit after another.

python -m tests.inprocess JOB.yaml
"""

import pickle
import sys

from rayrec.core.runs import RunRanges
from rayrec.workflow.context import Context, attempt
from rayrec.workflow.events import Result
from rayrec.workflow.job.load import load_job
from rayrec.workflow.planning import check_outputs, plan_job
from rayrec.workflow.runner import run_job
from rayrec.workflow.train.networks import Stage, own_share, read_bundle, train_networks


class InProcessEngine:
    def __init__(self, cpus=1):
        self.cpus = cpus

    def map(self, work):
        return ((index, attempt(work.function, unit)) for index, unit in enumerate(work.units))

    def train(self, request, emit):
        request = pickle.loads(pickle.dumps(request))
        rows = own_share([read_bundle(request.split, bundle) for bundle in request.bundles()], 0, 1)
        return train_networks(request, lambda: [rows], "cpu", Stage(), lambda stage: None, emit)

    def cpus_each(self, units):
        return self.cpus


def submit_in_process(path, runs=None, engine=None, retrain=False):
    """The Result of each document. A mistake in the job raises JobError."""
    job, ranges, events = load_job(path).retraining(retrain), runs and RunRanges.parse(runs), []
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
