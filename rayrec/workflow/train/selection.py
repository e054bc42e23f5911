"""Streams training files through a detector's survey and selection, into scratch Parquet files and a bounded sample."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import TypeVar

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Json, column
from rayrec.core.contract import Conditions, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.errors import DataError, InputError, RayrecError, StorageError
from rayrec.core.settings import TrainSettings
from rayrec.core.split import Sample
from rayrec.io.readers import format_of
from rayrec.workflow.context import Context
from rayrec.workflow.inputs import probe_file, shared_runs
from rayrec.workflow.job.load import Document
from rayrec.workflow.parts import PART_BYTES, Part, split_files
from rayrec.workflow.pipeline import Block, Failure, Pipeline, Sink, each
from rayrec.workflow.train.plan import TrainPlan
from rayrec.workflow.train.scratch import Scratch, ScratchWriter, read_row_groups
from rayrec.workflow.train.units import FileUnit, RunUnit, run_units, sort_into_runs

U = TypeVar("U", bound=FileUnit | RunUnit)
R = TypeVar("R")

SAMPLE_ROWS = 2_000_000


@dataclass
class Selection:
    calibration: Json = field(default_factory=dict)
    scratch: list[Scratch] = field(default_factory=list)
    runs: dict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    refused: dict[int, str] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    passing_failures: set[str] = field(default_factory=set)
    """Those of them that another try may not have."""
    simulated: bool = False

    def add(self, other: "Selection") -> None:
        self.scratch += other.scratch
        for run, tally in other.runs.items():
            self.runs[run] += tally
        self.refused |= other.refused

    def left_out(self) -> list[str]:
        return sorted(self.failures) + [f"run {run}: {cause}" for run, cause in sorted(self.refused.items())]


def select(plan: TrainPlan, folder: str, context: Context) -> Selection:
    document, detector, selection = plan.document, plan.document.detector, Selection()

    def run(
        name: str, units: Sequence[U], sink: Callable[[U], Sink[R]], **stages: Callable[[Block], Block]
    ) -> list[tuple[U, R]]:
        pipeline = Pipeline(name, units, [unit.size for unit in units], sink, methodcaller("blocks"), stages)
        return _results(pipeline, selection, context)

    files = _file_units(plan)
    with ThreadPoolExecutor(8) as pool:
        selection.simulated = any(pool.map(_is_simulated, (unit.part for unit in files)))
    units: Sequence[FileUnit | RunUnit] = files
    if detector.whole_runs:
        sorted_parts = run("Sorting into runs", files, partial(sort_into_runs, folder))
        # A run that lacks a whole kind of input through a bad file needs no message of its own.
        read = {unit.name for unit, _ in sorted_parts}
        lost = {(unit.part.match.run, unit.kind) for unit in files if unit.name not in read}
        kinds = plan.files.keys()
        units = [u for u in run_units(sorted_parts) if lost.isdisjoint((u.run, k) for k in kinds - u.tables.keys())]
    if detector.surveys:
        surveys = run("Surveying", units, _gather_facts, survey=partial(_survey, document, plan.conditions))
        if not surveys:
            raise RayrecError("\n".join(["no input could be read", *selection.left_out()]))
        units, summaries = [unit for unit, _ in surveys], [summary for _, own in surveys for summary in own]
        selection.calibration = detector.calibrate(document.settings, plan.conditions, summaries)
    stage = partial(_select, document, plan.conditions, selection.calibration)
    for _, part in run("Selecting", units, partial(_store, document.settings, folder), select=stage):
        selection.add(part)
    selection.runs = dict(sorted(selection.runs.items()))
    return selection


def _file_units(plan: TrainPlan) -> list[FileUnit]:
    settings, names, files = plan.document.settings, [], []
    kinds, sources = plan.document.detector.training_inputs(settings), settings.inputs.given()
    for name, matches in plan.files.items():
        shared = shared_runs(matches)
        names += [name] * len(matches)
        files += [Part(match, sources[name], kinds[name], match.run in shared) for match in matches]
    split = zip(names, split_files(files, PART_BYTES, PART_BYTES), strict=True)
    parts = [(name, part) for name, own in split for part in own]
    return [FileUnit(f"part_{number}", name, part) for number, (name, part) in enumerate(parts)]


def _is_simulated(part: Part) -> bool:
    """Only a Parquet file can say so. One that cannot be read fails later."""
    with suppress(InputError):
        is_parquet = format_of(part.url, part.source) == "parquet"
        return is_parquet and probe_file(part.match, part.source, part.kind, shares_run=False).simulated
    return False


def _results(pipeline: Pipeline[U, R], selection: Selection, context: Context) -> list[tuple[U, R]]:
    """In the order of the units. A bad file fails alone, and with all its parts."""
    by_name, failed = {unit.name: result for unit, result in context.run(pipeline)}, set()
    results = [(unit, by_name[unit.name]) for unit in pipeline.units]
    for unit, result in results:
        if isinstance(result, Failure) and result.storage:
            raise StorageError(result.cause)
        if isinstance(result, Failure) and unit.origin not in failed:
            failed.add(unit.origin)
            selection.failures.append(f"{unit.origin}: {result.cause}")
            selection.passing_failures.update([] if result.lasting else selection.failures[-1:])
    return [(unit, result) for unit, result in results if not isinstance(result, Failure) and unit.origin not in failed]


def _survey(document: Document[TrainSettings], conditions: Conditions, block: Block) -> Block:
    return Block(block.run, {}, document.detector.survey(document.settings, conditions, block.run, block.tables))


def _gather_facts(unit: FileUnit | RunUnit) -> Sink[list[object]]:
    facts = []
    while block := (yield):
        facts.append(block.facts)
    return facts


def _select(document: Document[TrainSettings], conditions: Conditions, calibration: Json, block: Block) -> Block:
    selected = document.detector.select(document.settings, conditions, calibration, block.run, block.tables)
    tables = {} if selected.refusal or selected.table is None else {"selected": selected.table}
    return Block(block.run, tables, (Tally(CutFlow.rejecting(block.facts)) + selected.tally, selected.refusal))


def _store(settings: TrainSettings, folder: str, unit: FileUnit | RunUnit) -> Sink[Selection]:
    selection = Selection()
    with ExitStack() as cleanup:
        scratch = ScratchWriter(f"{folder}/{unit.name}", settings.split, settings.training.workers, cleanup)
        while block := (yield):
            tally, refusal = block.facts
            selection.runs[block.run] += tally
            selection.refused |= {block.run: refusal} if refusal else {}
            for table in block.tables.values():
                scratch.write(table)
        return replace(selection, scratch=list(scratch.publish()))


def draw_sample(selection: Selection, settings: TrainSettings, context: Context) -> Sample:
    """The rows with the lowest keys, which are the same however the files were cut."""
    files = selection.scratch
    if not (rows := sum(file.rows for file in files)):
        cuts = sum(selection.runs.values(), Tally()).cuts
        counts = ", ".join(f"{name}: {count:,}" for name, count in cuts.rejected.items() if count)
        headline = f"none of {cuts.events_in:,} events is left to train on" + (f" ({counts})" if counts else "")
        raise DataError("\n".join([headline, *selection.left_out()]))
    lowest = partial(_lowest_keys, min(2**64 * SAMPLE_ROWS // rows, 2**64 - 1))
    tables = context.run_all(each("Sampling", lowest, files, [64 * file.rows for file in files]))
    sample = Sample.of(pa.concat_tables(tables), settings.split, sum(file.train_rows for file in files))
    if not (len(sample.train) and len(sample.validation) and len(sample.test)):
        raise DataError(f"only {rows} events passed the cuts: too few to split for training, validation and test")
    return sample


def _lowest_keys(highest: int, scratch: Scratch) -> pa.Table:
    tables = read_row_groups(scratch.url, range(scratch.row_groups))
    return pa.concat_tables([table.filter(column(table, "key") <= np.uint64(highest)) for table in tables])
