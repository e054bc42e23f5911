"""Writes and withdraws exports. Each is made from published outputs, so it needs no new reconstruction."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.core.digest import digest
from rayrec.core.errors import DataError
from rayrec.core.export import ExportSource
from rayrec.core.runs import named_runs
from rayrec.core.settings import ReconstructSettings
from rayrec.io.buffers import to_arrow
from rayrec.io.formats.datafile import BATCH_ROWS, open_binary
from rayrec.io.parquet_output import read_footer
from rayrec.io.storage.publish import Draft, move, read_json, sweep_drafts, write_json
from rayrec.io.storage.urls import Entry, is_local, remove, stat
from rayrec.workflow.context import Context
from rayrec.workflow.events import Result
from rayrec.workflow.failures import is_due, write_failure
from rayrec.workflow.job.load import Document
from rayrec.workflow.pipeline import Failure, each
from rayrec.workflow.reconstruct.exports.folder import (
    BEGUN,
    FORMAT_VERSION,
    Exported,
    ExportFolder,
    Record,
    checksum_of,
    head_of,
)
from rayrec.workflow.reconstruct.exports.plan import ExportPlan, ExportWork


def export(plan: ExportPlan, document: Document[ReconstructSettings], context: Context, result: Result) -> None:
    settings = document.settings
    for name, runs in plan.impossible.items():
        result.warnings.append(f"{named_runs(runs)}: no {name} export, since that needs the archived input")
    for folder, identity in plan.identities.items() if plan.to_write else ():
        folder.claim(identity)
        sweep_drafts(folder.drafts)
    withdrawn = Counter(folder for folder, record in plan.to_withdraw if _withdraw(folder, record))
    for folder, count in withdrawn.items():
        result.summary.append(f"{folder.format}: {count:,} withdrawn, into {folder.folder}/withdrawn")

    works, written = [], Counter[ExportFolder]()
    for work in plan.to_write:
        if work.failed and not is_due(work.failed, document):
            result.failures.append(f"{work.url}: {work.failed.cause}")
        else:
            works.append(work)
    sizes = [sum(entry.size for entry in _read_by(work)) for work in works]
    for work, outcome in context.run(replace(each("Exporting", _write, works, sizes), workers=settings.workers)):
        if isinstance(outcome, Failure):
            result.failures.append(f"{work.url}: {outcome.cause}")
            write_failure(work.folder.record_url(work.failed_record), settings, outcome, work.failed)
        elif outcome:
            written[work.folder] += 1
        else:
            result.warnings.append(f"{work.url} is left for a later submission, since what it is made from has changed")
    for folder, count in written.items():
        result.summary.append(f"{folder.format}: {count:,} file{'s' * (count > 1)} written in {folder.output}")


def _withdraw(folder: ExportFolder, record: Record) -> bool:
    """It is moved and not deleted, since its input may be archived."""
    name = (read_json(folder.record_url(record)) or {}).get("name")
    entry = stat(f"{folder.output}/{name}") if name and ".." not in name.split("/") else None
    if is_there := bool(entry and folder.is_own(entry, record)):
        move(f"{folder.output}/{name}", folder.withdrawn_url(record.unit, record.source, str(name)))
    remove(folder.record_url(record))
    return is_there


def _read_by(work: ExportWork) -> list[Entry]:
    return [*work.outputs.values(), *([work.input] if work.input and work.exporter.copies_input else [])]


def _write(work: ExportWork) -> bool:
    """False where an output or the input changed meanwhile."""
    folder = work.folder
    _refuse_foreign(work)
    with Draft(work.url, folder.drafts) as draft:
        kept = stat(folder.withdrawn_url(work.unit, work.source, work.name)) if work.had.withdrawn else None
        if not kept:
            footers = [read_footer(entry.url) or {} for _, entry in sorted(work.outputs.items())]
            source = ExportSource(work.input.url if work.input else None, partial(_rows, work.outputs), footers)
            work.exporter.write(source, draft.path)
            if any(stat(entry.url) != entry for entry in _read_by(work)):
                return False
            _refuse_foreign(work)
        content, size = (kept.url, kept.size) if kept else (draft.path, os.path.getsize(draft.path))
        head, facts = head_of(content), {"format_version": FORMAT_VERSION, "name": work.name, "bytes": size}
        facts |= {"head": head.hex(), "crc32": checksum_of(content)}
        begun = Record(work.unit, work.source, f"{BEGUN}-{digest(facts)}")
        write_json(folder.record_url(begun), facts)
        if kept:
            move(kept.url, work.url)
        else:
            draft.publish()
    # The stamp first and then the head: an overlapping job's file is never recorded as this work.
    if (entry := stat(work.url)) and (entry.size, head_of(work.url)) == (size, head):
        done = replace(begun, state=digest(entry.stamp))
        write_json(folder.record_url(done), facts)
        for record in {begun, *work.had.records} - {done}:
            remove(folder.record_url(record))
    return True


def _refuse_foreign(work: ExportWork) -> None:
    if not (entry := stat(work.url)):
        return
    inputs = [work.input.url] if work.input and is_local(work.input.url) and is_local(work.url) else []
    if any(os.path.exists(url) and os.path.samefile(url, work.url) for url in inputs):
        raise DataError("it is the input itself, which is never overwritten; export into another folder")

    def is_recorded(had: Exported) -> bool:
        return any(work.folder.is_own(entry, record) for record in had.records)

    # An overlapping submission may have written it since this one was planned.
    if not (is_recorded(work.had) or is_recorded(work.folder.exported().get(work.unit, Exported()))):
        raise DataError("it was not written by rayrec, or has been edited, and is in the way of this export; move it")


def _rows(outputs: dict[int, Entry], columns: list[str] | None) -> Iterator[pa.Table]:
    for run, entry in sorted(outputs.items()):
        with open_binary(entry.url) as file:
            parquet = pq.ParquetFile(file)
            batches = parquet.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
            empty = parquet.schema_arrow.empty_table().select(columns or parquet.schema_arrow.names)
            for rows in (pa.Table.from_batches([batch]) for batch in batches) if parquet.metadata.num_rows else [empty]:
                yield rows.add_column(0, "run", to_arrow(np.full(len(rows), run, np.int64)))
