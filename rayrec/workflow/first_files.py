"""A dry run's look at the data: it reads the first file that each document would, as a worker does."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from rayrec.core.method import Fitted
from rayrec.core.split import Sample
from rayrec.io.storage.temporary import temporary_folder
from rayrec.workflow.context import Context
from rayrec.workflow.evaluate.plan import EvaluatePlan
from rayrec.workflow.events import Event
from rayrec.workflow.inputs import shared_runs
from rayrec.workflow.parts import Part
from rayrec.workflow.pipeline import Failure, Pipeline, R, U, Writing, attempt, read_through_faults
from rayrec.workflow.reconstruct.plan import ReconstructPlan
from rayrec.workflow.status import Plan
from rayrec.workflow.train.networks import TrainingRequest
from rayrec.workflow.train.plan import TrainPlan
from rayrec.workflow.train.selection import draw_sample, select

MOST_REHEARSED_BYTES = 16 * 2**20


class SerialEngine:
    """Runs a pipeline in this process, one unit after another."""

    def run(self, pipeline: Pipeline[U, R], emit: Callable[[Event], None]) -> Iterator[tuple[int, R | Failure]]:
        for index, unit in enumerate(pipeline.units):
            writing = Writing(pipeline.sink, unit)
            for block in read_through_faults(pipeline.read, unit):
                for stage in pipeline.stages.values():
                    block = block if isinstance(block, Failure) else attempt(stage, block)
                if not writing.takes(block):
                    break
            yield index, writing.finish()

    def train(self, request: TrainingRequest, sample: Sample, emit: Callable[[Event], None]) -> dict[str, Fitted]:
        raise AssertionError("a dry run fits nothing")

    def slots(self, cpus: int, gpus: int) -> list[int]:
        return [1]


def first_faults(plan: Plan) -> list[str]:
    parts = list(_first_files(plan)) if plan.needs_ray else []
    outcomes = {part.url: attempt(_read, part) for part in parts}
    faults = [f"{url}: {outcome.cause}" for url, outcome in outcomes.items() if isinstance(outcome, Failure)]
    if faults or not parts or not isinstance(plan, TrainPlan):
        return faults
    is_all = len(parts) == sum(map(len, plan.files.values()))
    if is_all and sum(part.size for part in parts) <= MOST_REHEARSED_BYTES:
        left_out = attempt(_rehearse, plan)
        return [f"to train: {left_out.cause}"] if isinstance(left_out, Failure) else left_out
    return []


def _rehearse(plan: TrainPlan) -> list[str]:
    """Where the first files are all that there is, they also show what selection would refuse."""
    settings, context = plan.document.settings, Context(SerialEngine(), lambda event: None)
    with temporary_folder("rayrec-dry-run-") as folder:
        selection = select(plan, folder, context)
        sample = draw_sample(selection, settings, context)
    review = plan.document.detector.review(settings, plan.conditions, selection.calibration, sample, selection.runs)
    return replace(selection, refused=selection.refused | review.refused).left_out() + review.failures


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
