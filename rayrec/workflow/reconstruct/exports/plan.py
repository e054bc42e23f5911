"""Decides which exports are missing or outdated, and which have to be withdrawn with their outputs."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from rayrec.core.arrays import Json
from rayrec.core.digest import digest
from rayrec.core.errors import JobError
from rayrec.core.export import Exporter
from rayrec.core.runs import RunRanges
from rayrec.core.settings import ReconstructSettings
from rayrec.io.root_output import write_root
from rayrec.io.storage.patterns import Match, Pattern
from rayrec.io.storage.urls import Entry, list_files
from rayrec.workflow.failures import PastFailure, read_failure
from rayrec.workflow.job.load import Document
from rayrec.workflow.job.paths import export_folders, is_within, real_path
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holding, Holdings, generation, outputs_digest, unit_name
from rayrec.workflow.reconstruct.exports.folder import BEGUN, FAILED, Exported, ExportFolder, Record


@dataclass(frozen=True)
class ExportWork:
    """One file to write."""

    folder: ExportFolder
    exporter: Exporter
    unit: str
    name: str
    source: str
    outputs: dict[int, Entry]
    input: Entry | None
    had: Exported
    failed_record: Record
    """Its name changes with whatever stands in the file's place."""
    failed: PastFailure | None

    @property
    def url(self) -> str:
        return f"{self.folder.output}/{self.name}"


@dataclass
class ExportPlan:
    identities: dict[ExportFolder, Json] = field(default_factory=dict)
    to_write: list[ExportWork] = field(default_factory=list)
    to_withdraw: list[tuple[ExportFolder, Record]] = field(default_factory=list)
    impossible: dict[str, set[int]] = field(default_factory=dict)
    """By format, the runs whose export needs an input that is archived."""


def plan_exports(
    document: Document[ReconstructSettings], holdings: Holdings, inputs: Mapping[str, Match], runs: RunRanges | None
) -> ExportPlan:
    """`inputs` are by unit."""
    settings, plan = document.settings, ExportPlan()
    for name, url in export_folders(document).items():
        exporter = {"root": Exporter(write_root), **document.detector.exporters(settings)}[name]
        folder = ExportFolder(url, name)
        _refuse_among_inputs(document, folder, [_name(folder, exporter, unit, inputs[unit]) for unit in inputs])
        plan.identities[folder] = folder.identity(settings.detector, "exports", settings.output)
        folder.check_owner(plan.identities[folder])
        exported = folder.exported()
        deepest = max((match.name.count("/") for match in inputs.values() if exporter.copies_input), default=0)
        present = list_files(url, deepest + 1)
        for unit in sorted({*holdings.units, *exported}):
            held, had, match = holdings.of(unit), exported.get(unit, Exported()), inputs.get(unit)
            source = _source(held, exporter)
            if held.withdrawn or not held.outputs:  # An earlier export has rows that have left the data set.
                plan.to_withdraw += [(folder, record) for record in had.records if record.source != source]
            if not held.outputs or (runs and not any(run in runs for run in held.outputs)):
                continue
            can_write = not exporter.copies_input or _is_input_of(match, held)
            if not (can_write or source in had.withdrawn):
                if not match and all(record.state.startswith((BEGUN, FAILED)) for record in had.records):
                    plan.impossible.setdefault(name, set()).update(held.outputs)
                continue
            file = had.withdrawn.get(source) or _name(folder, exporter, unit, match)
            stamp = digest(present[file].stamp if file in present else None)
            if Record(unit, source, stamp) in had.records and not document.force:
                continue
            failure = Record(unit, source, f"{FAILED}-{stamp}")
            record, is_past = folder.record_url(failure), holdings.lacks_output_named_in
            failed = read_failure(record, settings, is_past) if failure in had.records else None
            had = replace(had, withdrawn={}) if document.force and can_write else had
            entry = match.entry if match else None
            plan.to_write.append(
                ExportWork(folder, exporter, unit, file, source, held.outputs, entry, had, failure, failed)
            )
    return plan


def _source(held: Holding, exporter: Exporter) -> str:
    """Outputs that are moved, or made again in the same way, hold the same results."""
    mark = held.recorded
    made = [mark.input, mark.conditions, mark.recipe] if mark else outputs_digest(held.made)
    return digest([exporter.version, made, sorted(held.outputs)])


def _is_input_of(match: Match | None, held: Holding) -> bool:
    return bool(match and (mark := held.recorded) and mark.input == digest(match.entry.stamp))


def _name(folder: ExportFolder, exporter: Exporter, unit: str, match: Match | None) -> str:
    """As with the Parquet, new data under an input's old name gets a number, and the archived data stays."""
    if not (exporter.copies_input and match):
        return f"{unit}.{folder.format}"
    stem, ending = os.path.splitext(match.name)
    return match.name if unit == unit_name(match.name) else f"{stem}-{generation(unit)[1]}{ending}"


def _refuse_among_inputs(document: Document[ReconstructSettings], folder: ExportFolder, names: list[str]) -> None:
    def urls(within: str) -> Iterator[str]:
        real = real_path(folder.output)
        return (url for name in names if is_within(url := f"{real}/{name}", within))

    for source in document.settings.inputs.given().values():
        pattern = Pattern(source.path)
        top = real_path(pattern.folder)
        if any(pattern.covers(url.removeprefix(f"{top}/")) for url in urls(top)):
            raise JobError(
                f"export.{folder.format}: its files in {folder.output} would replace the inputs {source.path}, "
                "or be taken for inputs; choose another folder"
            )
