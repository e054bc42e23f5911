"""Runs the files that need work through the pipeline: whole, or in parts where one would keep the others waiting."""

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from rayrec.core.errors import StorageError
from rayrec.io.storage.publish import is_abandoned, process_name
from rayrec.io.storage.urls import is_local, list_files, remove
from rayrec.workflow.context import Context
from rayrec.workflow.parts import Part, split_files
from rayrec.workflow.pipeline import Failure, Pipeline, each
from rayrec.workflow.reconstruct.bookkeeping.publisher import Published, Publisher
from rayrec.workflow.reconstruct.file_work import FileWork
from rayrec.workflow.reconstruct.outputs import Outputs, Results
from rayrec.workflow.reconstruct.plan import ReconstructPlan
from rayrec.workflow.reconstruct.stages import Inference, Models, Unit, read_events

MOST_THREADS_PER_FILE = 4
"""Beyond this, one thread's reading and writing sets the pace."""
PUBLISHED_AT_ONCE = 3
PARTS_PER_WORKER = 4
LEAST_PART_BYTES = 8 * 2**20

Outcome = Published | Failure | None
"""None for a file that is still being written."""


def reconstruct_files(
    plan: ReconstructPlan, to_do: list[FileWork], models: Models, publisher: Publisher, context: Context
) -> Iterator[tuple[FileWork, Outcome]]:
    settings, folder = plan.document.settings, f"{publisher.ledger.folder}/parts"
    source = settings.inputs.given()[plan.kind_name]
    files = [Part(work.match, source, plan.kind, work.shares_run) for work in to_do]
    cpus = 1 if settings.workers else _cpus_each(len(files), context)
    workers = min(sum(context.engine.slots(cpus, settings.gpus)), settings.workers or 2**31)
    fair_share = sum(file.size for file in files) // max(workers, 1)
    parts = split_files(files, max(fair_share, LEAST_PART_BYTES), max(fair_share // PARTS_PER_WORKER, LEAST_PART_BYTES))
    units = [Unit(work, part, settings.wanted_runs) for work, own in zip(to_do, parts, strict=True) for part in own]
    outputs = Outputs(plan.document, models, publisher, f"{folder}/{process_name()}.{time.time_ns()}")
    stages = {"reconstruct": Inference(plan.document, models, plan.conditions, plan.kind.kept)}

    def run(units: list[Unit]) -> Iterator[tuple[Unit, Outcome | Results]]:
        return context.run(
            Pipeline(
                "Reconstructing",
                units,
                [unit.part.size for unit in units],
                outputs.sink,
                read_events,
                stages,
                workers=settings.workers,
                cpus=cpus,
                gpus=settings.gpus,
                reads_ahead=cpus > 1 or not is_local(source.path),
                finishing_at_once=PUBLISHED_AT_ONCE,
            )
        )

    try:
        split: dict[str, list[tuple[Unit, Outcome | Results]]] = defaultdict(list)
        for unit, outcome in run(units):
            if unit.part.entries is None and not isinstance(outcome, Results):
                yield unit.work, outcome
            else:
                split[unit.work.unit].append((unit, outcome))
        joinable, empty = [], []
        for pairs in split.values():
            pairs.sort(key=lambda pair: pair[0].part.entries[0] if pair[0].part.entries else 0)
            unit, results = pairs[0][0], [outcome for _, outcome in pairs if isinstance(outcome, Results)]
            if faults := [outcome for _, outcome in pairs if not isinstance(outcome, Results)]:
                yield unit.work, None if None in faults else faults[0]
            elif any(part.waiting and part.fingerprints[0].events for part in results):
                joinable.append((unit.work, results))
            else:  # Only the whole file shows whether that is a fault, such as a missing bank.
                empty.append(replace(unit, part=replace(unit.part, entries=None)))
        joining = each("Joining parts", outputs.join, joinable, [work.match.entry.size for work, _ in joinable])
        yield from ((work, outcome) for (work, _), outcome in context.run(joining))
        yield from ((unit.work, outcome) for unit, outcome in run(empty) if not isinstance(outcome, Results))
    finally:
        with suppress(StorageError):
            _sweep_parts(folder, outputs.parts_prefix)


def _cpus_each(files: int, context: Context) -> int:
    """The threads that each file can have without keeping another waiting. They cost less than splitting it."""
    shares = range(MOST_THREADS_PER_FILE, 1, -1)
    return next((cpus for cpus in shares if all(slots := context.engine.slots(cpus, 0)) and sum(slots) >= files), 1)


def _sweep_parts(folder: str, own: str) -> None:
    """This submission's, and those that killed ones left."""
    for name, entry in list_files(folder).items():
        left = re.match(r"([\w-]+)\.([0-9]+)\.", name)
        if entry.url.startswith(own) or (left and is_abandoned(left[1], int(left[2]) / 1e9)):
            remove(entry.url)
