"""A dry run's look at the data: it reads the first file that each document would, as a worker does."""

from collections import deque
from collections.abc import Iterator

from rayrec.workflow.evaluate.plan import EvaluatePlan
from rayrec.workflow.inputs import shared_runs
from rayrec.workflow.parts import Part
from rayrec.workflow.pipeline import Failure, attempt
from rayrec.workflow.reconstruct.plan import ReconstructPlan
from rayrec.workflow.status import Plan
from rayrec.workflow.train.plan import TrainPlan


def first_faults(plan: Plan) -> Iterator[str]:
    for part in _first_files(plan) if plan.needs_ray else ():
        if isinstance(outcome := attempt(_read, part), Failure):
            yield f"{part.url}: {outcome.cause}"


def _read(part: Part) -> None:
    deque(part.batches(), 0)


def _first_files(plan: Plan) -> Iterator[Part]:
    if isinstance(plan, ReconstructPlan):
        source = plan.document.settings.inputs.given()[plan.kind_name]
        yield from (Part(work.match, source, plan.kind, work.shares_run) for work in plan.to_do[:1])
    elif isinstance(plan, TrainPlan | EvaluatePlan):
        settings = plan.document.settings
        kinds = plan.kinds if isinstance(plan, EvaluatePlan) else plan.document.detector.training_inputs(settings)
        for name, matches in plan.files.items():
            shares_run = matches[0].run in shared_runs(matches)
            yield Part(matches[0], settings.inputs.given()[name], kinds[name], shares_run)
