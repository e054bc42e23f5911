"""Streams training files through a detector's survey and selection, into scratch Parquet files and a bounded sample."""

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Json, column
from rayrec.core.contract import Conditions, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.errors import DataError, RayrecError, StorageError
from rayrec.core.settings import TrainSettings
from rayrec.core.split import Sample
from rayrec.workflow.context import Context
from rayrec.workflow.job.load import Document
from rayrec.workflow.pipeline import Block, Sink, each
from rayrec.workflow.train.plan import TrainPlan
from rayrec.workflow.train.scratch import Scratch, ScratchWriter, read_row_groups
from rayrec.workflow.train.units import FileUnit, Reading, RunUnit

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

    def too_little(self, headline: str) -> RayrecError:
        """The data is at fault only if none of it was out of reach."""
        return (StorageError if self.passing_failures else DataError)("\n".join([headline, *self.left_out()]))

    def left_out(self) -> list[str]:
        return sorted(self.failures) + [f"run {run}: {cause}" for run, cause in sorted(self.refused.items())]


def select(plan: TrainPlan, folder: str, context: Context) -> Selection:
    document, detector, reading = plan.document, plan.document.detector, Reading(context)
    units = reading.units(document, detector.training_inputs(document.settings), plan.files, folder)
    selection = Selection(
        failures=reading.failures, passing_failures=reading.passing_failures, simulated=reading.simulated
    )
    if detector.surveys:
        surveys = reading.run("Surveying", units, _gather_facts, survey=partial(_survey, document, plan.conditions))
        if not surveys:
            raise selection.too_little("no input could be read")
        units, summaries = [unit for unit, _ in surveys], [summary for _, own in surveys for summary in own]
        selection.calibration = detector.calibrate(document.settings, plan.conditions, summaries)
    stage = partial(_select, document, plan.conditions, selection.calibration)
    for _, part in reading.run("Selecting", units, partial(_store, document.settings, folder), select=stage):
        selection.add(part)
    selection.runs = dict(sorted(selection.runs.items()))
    return selection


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
        raise selection.too_little(headline)
    lowest = partial(_lowest_keys, min(2**64 * SAMPLE_ROWS // rows, 2**64 - 1))
    tables = context.run_all(each("Sampling", lowest, files, [64 * file.rows for file in files]))
    sample = Sample.of(pa.concat_tables(tables), settings.split, sum(file.train_rows for file in files))
    if not (len(sample.train) and len(sample.validation) and len(sample.test)):
        raise selection.too_little(f"only {rows} events passed the cuts: too few for training, validation and test")
    return sample


def _lowest_keys(highest: int, scratch: Scratch) -> pa.Table:
    tables = read_row_groups(scratch.url, range(scratch.row_groups))
    return pa.concat_tables([table.filter(column(table, "key") <= np.uint64(highest)) for table in tables])
