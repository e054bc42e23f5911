"""Streams training files through a detector's survey and selection, into scratch Parquet files and a bounded sample."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.core.arrays import Json, column
from rayrec.core.contract import Conditions, Tally
from rayrec.core.errors import DataError, RayrecError, StorageError
from rayrec.core.inputs import Batch
from rayrec.core.settings import TrainSettings
from rayrec.core.split import TRAIN, Sample, split_of
from rayrec.io.parquet_output import ParquetOutput
from rayrec.io.readers import read_batches
from rayrec.io.storage.patterns import Match, Pattern
from rayrec.io.storage.publish import Draft
from rayrec.io.storage.urls import filesystem
from rayrec.workflow.context import Context, Failure, Work
from rayrec.workflow.inputs import probe_file, shared_runs
from rayrec.workflow.job.load import Document
from rayrec.workflow.train.plan import TrainPlan

R = TypeVar("R")

SAMPLE_ROWS = 2_000_000
GROUP_ROWS = 16_384
"""Row groups are the pieces from which training mixes runs, so they are small."""


@dataclass(frozen=True)
class Unit:
    """Files that are selected together."""

    number: int
    document: Document[TrainSettings]
    files: list[tuple[str, Match, bool]]
    """Each with its kind of input, and whether its run has other files of that kind."""

    def batches(self, kind: str) -> Iterator[Batch]:
        settings = self.document.settings
        for name, match, _ in self.files:
            if name == kind:
                columns = self.document.detector.training_inputs(settings)[kind]
                yield from read_batches(match.entry.url, settings.inputs.given()[kind], columns, match.run)

    def is_simulated(self) -> bool:
        settings = self.document.settings
        kinds, sources = self.document.detector.training_inputs(settings), settings.inputs.given()
        probes = [probe_file(match, sources[name], kinds[name], shared) for name, match, shared in self.files]
        return any(found.simulated for found in probes)


@dataclass(frozen=True)
class Scratch:
    """The selected rows of one unit."""

    url: str
    rows: int
    train_rows: int
    row_groups: int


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
        self.simulated |= other.simulated

    def left_out(self) -> list[str]:
        return self.failures + [f"run {run}: {cause}" for run, cause in sorted(self.refused.items())]


def select(plan: TrainPlan, folder: str, context: Context) -> Selection:
    document, selection = plan.document, Selection()
    units = _units(plan)
    if document.detector.surveys:
        surveys = _over_units("Surveying", partial(_survey, plan.conditions), units, selection, context)
        if not surveys:
            raise RayrecError("\n".join(["no input could be read", *selection.failures]))
        units = [unit for unit, _ in surveys]
        selection.calibration = document.detector.calibrate(document.settings, plan.conditions, [s for _, s in surveys])
    step = partial(_select, plan.conditions, selection.calibration, folder)
    for _, part in _over_units("Selecting", step, units, selection, context):
        selection.add(part)
    selection.runs = dict(sorted(selection.runs.items()))
    return selection


def _units(plan: TrainPlan) -> list[Unit]:
    document = plan.document
    shared = {name: shared_runs(matches) for name, matches in plan.files.items()}
    files = [(name, match, match.run in shared[name]) for name, matches in plan.files.items() for match in matches]
    by_name = all(Pattern(source.path).has_run for source in document.settings.inputs.given().values())
    groups: dict[int | None, list[tuple[str, Match, bool]]] = defaultdict(list)
    for index, file in enumerate(files):
        groups[index if not document.detector.whole_runs else file[1].run if by_name else None].append(file)
    return [Unit(number, document, group) for number, group in enumerate(groups.values())]


def _over_units(
    stage: str, step: Callable[[Unit], R], units: list[Unit], selection: Selection, context: Context
) -> list[tuple[Unit, R]]:
    """A bad file fails alone: its unit is tried again without it. The results are in the order of the units."""
    results = []
    while units:
        sizes = [sum(match.entry.size for _, match, _ in unit.files) for unit in units]
        work, units = Work(step, units, sizes), []
        for unit, result in context.run(stage, work):
            if not isinstance(result, Failure):
                results.append((unit, result))
                continue
            if result.storage:
                raise StorageError(result.cause)
            urls = [match.entry.url for _, match, _ in unit.files]
            selection.failures.append(f"{result.path or ', '.join(urls[:3])}: {result.cause}")
            selection.passing_failures.update([] if result.lasting else selection.failures[-1:])
            rest = [file for file in unit.files if file[1].entry.url != result.path]
            if len(rest) < len(urls) and {file[0] for file in rest} == {file[0] for file in unit.files}:
                units.append(Unit(unit.number, unit.document, rest))
    selection.failures.sort()
    return sorted(results, key=lambda pair: pair[0].number)


def _survey(conditions: Conditions, unit: Unit) -> Any:
    return unit.document.detector.survey(unit.document.settings, conditions, unit)


def _select(conditions: Conditions, calibration: Json, folder: str, unit: Unit) -> Selection:
    settings = unit.document.settings
    selection = Selection(simulated=unit.is_simulated())
    rows = train_rows = 0
    with Draft(f"{folder}/{unit.number}.parquet") as draft:
        output = ParquetOutput(draft.path, most_group_rows=GROUP_ROWS)
        for selected in unit.document.detector.select(settings, conditions, calibration, unit):
            selection.runs[selected.run] += selected.tally
            if selected.refusal:
                selection.refused[selected.run] = selected.refusal
            elif selected.table is not None and len(selected.table):
                output.write(selected.table)
                rows += len(selected.table)
                train_rows += int(np.count_nonzero(split_of(column(selected.table, "key"), settings.split) == TRAIN))
        if rows:
            output.finish({})
            selection.scratch.append(Scratch(draft.url, rows, train_rows, pq.read_metadata(draft.path).num_row_groups))
            draft.publish()
    return selection


def draw_sample(selection: Selection, settings: TrainSettings, context: Context) -> Sample:
    """The rows with the lowest keys, which are the same however the files were cut."""
    rows = sum(scratch.rows for scratch in selection.scratch)
    if not rows:
        cuts = sum(selection.runs.values(), Tally()).cuts
        counts = ", ".join(f"{name}: {count:,}" for name, count in cuts.rejected.items() if count)
        headline = f"none of {cuts.events_in:,} events is left to train on" + (f" ({counts})" if counts else "")
        raise DataError("\n".join([headline, *selection.left_out()]))
    step = partial(_lowest_keys, min(2**64 * SAMPLE_ROWS // rows, 2**64 - 1))
    tables = context.run_all("Sampling", Work(step, selection.scratch, [64 * s.rows for s in selection.scratch]))
    ordered = [table for _, table in sorted(tables, key=lambda pair: pair[0])]
    sample = Sample.of(pa.concat_tables(ordered), settings.split, sum(s.train_rows for s in selection.scratch))
    if not (len(sample.train) and len(sample.validation) and len(sample.test)):
        raise DataError(f"only {rows} events passed the cuts: too few to split for training, validation and test")
    return sample


def _lowest_keys(highest: int, scratch: Scratch) -> tuple[str, pa.Table]:
    tables = read_row_groups(scratch.url, range(scratch.row_groups))
    return scratch.url, pa.concat_tables([table.filter(column(table, "key") <= np.uint64(highest)) for table in tables])


def read_row_groups(url: str, groups: range | list[int]) -> Iterator[pa.Table]:
    fs, path = filesystem(url)
    with fs.open(path, "rb") as file:
        parquet = pq.ParquetFile(file)
        for group in groups:
            yield parquet.read_row_group(group, use_threads=False).replace_schema_metadata(None)
