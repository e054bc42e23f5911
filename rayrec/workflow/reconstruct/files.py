"""Runs the files that need work through the pipeline: whole, or in parts where one would keep the others waiting."""

import time
from collections.abc import Iterator
from dataclasses import replace

from rayrec.io.storage.publish import process_name
from rayrec.io.storage.urls import is_local
from rayrec.workflow.context import Context
from rayrec.workflow.parts import Part, split_files
from rayrec.workflow.pipeline import Failure, Pipeline
from rayrec.workflow.reconstruct.bookkeeping.publisher import Publisher
from rayrec.workflow.reconstruct.file_work import FileWork
from rayrec.workflow.reconstruct.joins import Joins
from rayrec.workflow.reconstruct.outputs import Outcome, Outputs, Results
from rayrec.workflow.reconstruct.plan import ReconstructPlan
from rayrec.workflow.reconstruct.stages import Inference, Models, Unit, read_events

MOST_THREADS_PER_FILE = 4
"""Beyond this, one thread's reading and writing sets the pace."""
PUBLISHED_AT_ONCE = 3
PARTS_PER_WORKER = 8
LEAST_PART_BYTES = 8 * 2**20


def reconstruct_files(
    plan: ReconstructPlan, to_do: list[FileWork], models: Models, publisher: Publisher, context: Context
) -> Iterator[tuple[FileWork, Outcome]]:
    settings, folder = plan.document.settings, f"{publisher.ledger.folder}/parts"
    source = settings.inputs.given()[plan.kind_name]
    trusts_order = bool(source.channel) and not source.coincidence
    files = [Part(work.match, source, plan.kind, work.shares_run, trusts_order=trusts_order) for work in to_do]
    cpus = 1 if settings.workers else _cpus_each(len(files), context)
    workers = min(sum(context.engine.slots(cpus, settings.gpus)), settings.workers or 2**31)
    fair_share = sum(file.size for file in files) // max(workers, 1)
    parts = split_files(files, max(fair_share, LEAST_PART_BYTES), max(fair_share // PARTS_PER_WORKER, LEAST_PART_BYTES))
    units = [Unit(work, part, settings.wanted_runs) for work, own in zip(to_do, parts, strict=True) for part in own]
    outputs = Outputs(plan.document, models, publisher, f"{folder}/{process_name()}.{time.time_ns()}")
    stages = {"reconstruct": Inference(plan.document, models, plan.conditions, plan.kind.kept)}

    joins = Joins(outputs, units)
    # Ray starts queued tasks in any order, and a part that comes late holds up the joining of all that follow.
    at_once = settings.workers or (workers + 1 if joins.is_here else None)

    def run(units: list[Unit]) -> Iterator[tuple[Unit, Outcome | Results]]:
        return context.run(
            Pipeline(
                "Reconstructing",
                units,
                [unit.part.size for unit in units],
                outputs.sink,
                read_events,
                stages,
                workers=at_once,
                cpus=cpus,
                gpus=settings.gpus,
                reads_ahead=cpus > 1 or not is_local(source.path),
                finishing_at_once=PUBLISHED_AT_ONCE,
            )
        )

    again = []
    with joins:
        for unit, outcome in run(units):
            if unit.part.entries is not None or isinstance(outcome, Results):
                joins.take(unit, outcome)
            elif trusts_order and isinstance(outcome, Failure) and not outcome.storage:
                again.append(replace(unit, part=replace(unit.part, trusts_order=False)))
            else:
                yield unit.work, outcome
        for unit, outcome in joins.finish(context):
            # Only the whole file shows whether it is a fault to have no events, as with a missing bank.
            if isinstance(outcome, Results):
                again.append(replace(unit, part=replace(unit.part, entries=None, trusts_order=False)))
            else:
                yield unit.work, outcome
        yield from ((unit.work, outcome) for unit, outcome in run(again) if not isinstance(outcome, Results))


def _cpus_each(files: int, context: Context) -> int:
    """The threads that each file can have without keeping another waiting. They cost less than splitting it."""
    shares = range(MOST_THREADS_PER_FILE, 1, -1)
    return next((cpus for cpus in shares if all(slots := context.engine.slots(cpus, 0)) and sum(slots) >= files), 1)
