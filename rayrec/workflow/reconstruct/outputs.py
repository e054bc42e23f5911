"""Writes a file's results as drafts, and has those published. A split file's parts wait until all can be joined."""

import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial

import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.contract import Tally
from rayrec.core.errors import DataError
from rayrec.core.redact import redact
from rayrec.core.settings import ReconstructSettings
from rayrec.io.fingerprint import Fingerprint, Fingerprinter
from rayrec.io.parquet_join import JoinedParquet
from rayrec.io.parquet_output import FORMAT_VERSION, ParquetOutput
from rayrec.io.run_spill import RunSpill
from rayrec.io.storage.publish import Draft
from rayrec.io.storage.urls import stat, with_retries
from rayrec.report.sections import statuses
from rayrec.workflow.job.load import Document
from rayrec.workflow.pipeline import Failed, Failure, Sink
from rayrec.workflow.provenance import file_facts, now, stamp
from rayrec.workflow.reconstruct.bookkeeping.publisher import Drafted, Published, Publisher
from rayrec.workflow.reconstruct.file_work import FileWork
from rayrec.workflow.reconstruct.kept import without_kept
from rayrec.workflow.reconstruct.stages import Models, Unit

MOST_RUNS_PER_FILE = 10_000

Outcome = Published | Failure | None
"""None for a file that is still being written."""


@dataclass
class Results:
    """What the blocks of a file, or of a part of it, add up to."""

    tallies: dict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    fingerprints: list[Fingerprint] = field(default_factory=list)
    schema: pa.Schema = None
    waiting: dict[int, str] = field(default_factory=dict)
    """By run, where a part's rows wait to be joined."""
    unread: set[int] = field(default_factory=set)
    """The runs that were skipped."""

    def count(self, run: int, tally: Tally) -> None:
        self.tallies[run] += tally
        if len(self.tallies) > MOST_RUNS_PER_FILE:
            raise DataError(f"it has more than {MOST_RUNS_PER_FILE:,} runs; is its `run` column the right one?")


@dataclass(frozen=True)
class Outputs:
    document: Document[ReconstructSettings]
    models: Models
    publisher: Publisher
    parts_prefix: str
    """The start of the URLs at which parts wait."""

    def sink(self, unit: Unit) -> Sink[Published | Results | None]:
        """None where the file changed meanwhile: it is still being written, and nothing of it is published."""
        work, results = unit.work, Results()
        with ExitStack() as cleanup:
            try:
                drafts = yield from self._draft_runs(work, results, cleanup)
            except (Failed, DataError) as error:
                if not (isinstance(error, Failed) and error.failure.storage) and _has_changed(work):
                    return None
                raise
            if unit.part.entries is None:
                if not (drafts or results.unread):
                    run = work.match.run or 0
                    drafts = {run: self._draft(work, results, run, [results.schema.empty_table()], cleanup)}
                return self._publish(work, drafts, results)
            for run, draft in drafts.items():
                results.waiting[run] = draft.url = f"{self.parts_prefix}.{uuid.uuid4().hex}"
                draft.publish(durably=False)
            return results

    def join(self, split: tuple[FileWork, Iterable[Outcome | Results]]) -> Outcome | Results:
        """Publishes what the file would have given unsplit. Where no part has events, it gives back their results."""
        (work, parts), whole, done = split, Results(), list[Results]()
        with ExitStack() as cleanup:
            drafts, files = dict[int, Draft](), dict[int, JoinedParquet]()
            for part in parts:
                if not isinstance(part, Results):
                    return None if _has_changed(work) else part
                done.append(part)
                whole.unread |= part.unread
                for run, tally in part.tallies.items():
                    whole.count(run, tally)
                for run, url in part.waiting.items():
                    if run not in drafts:
                        drafts[run] = self._new_draft(work, run, cleanup)
                        files[run], whole.schema = JoinedParquet(drafts[run].path), part.schema
                    files[run].append(url)
            if not any(part.waiting and part.fingerprints[0].events for part in done):
                return whole
            alike = zip(*(part.fingerprints for part in done), strict=True)
            whole.fingerprints = list(map(Fingerprint.joined, alike))
            for run, file in files.items():
                file.finish(self._draft(work, whole, run, [whole.schema.empty_table()], cleanup).path)
            return self._publish(work, dict(sorted(drafts.items())), whole)

    def _publish(self, work: FileWork, drafts: dict[int, Draft], results: Results) -> Published | None:
        drafted = Drafted(drafts, dict(results.tallies), results.fingerprints, results.unread)
        return None if _has_changed(work) else with_retries(partial(self.publisher, work, drafted), "")

    def _draft_runs(self, work: FileWork, results: Results, cleanup: ExitStack) -> Sink[dict[int, Draft]]:
        """The first run is written as it comes. Any others wait on disk, since a run may come back until the end."""
        ledger, first = self.publisher.ledger, None
        spill = RunSpill(cleanup.enter_context(Draft(f"{ledger.output}/spill", ledger.drafts)).path)
        of_results = [Fingerprinter(of_results=True)] if self.publisher.needs_results(work) else []
        while block := (yield):
            if block.facts is None:
                results.unread.add(block.run)
                continue
            if (table := block.tables.get("results")) is None:
                results.fingerprints = [block.facts, *(fingerprinter.finish() for fingerprinter in of_results)]
                continue
            results.count(block.run, block.facts)
            results.schema = table.schema
            for fingerprinter in of_results:
                fingerprinter.add_results(block.run, without_kept(table))
            if block.run == 0 and not len(table):  # It stands for events that have no run.
                continue
            if first is None:
                first, (draft, output) = block.run, self._open(work, block.run, cleanup)
            if block.run == first:
                output.write(table)
            else:
                spill.add(block.run, table)
        if first is None:
            return {}
        output.finish(self._footer(work, first, results.tallies[first]))
        return {first: draft} | {run: self._draft(work, results, run, spill.tables(run), cleanup) for run in spill.runs}

    def _new_draft(self, work: FileWork, run: int, cleanup: ExitStack) -> Draft:
        ledger = self.publisher.ledger
        return cleanup.enter_context(Draft(ledger.output_url(work.unit, run), ledger.drafts))

    def _open(self, work: FileWork, run: int, cleanup: ExitStack) -> tuple[Draft, ParquetOutput]:
        draft = self._new_draft(work, run, cleanup)
        return draft, cleanup.enter_context(closing(ParquetOutput(draft.path)))

    def _draft(
        self, work: FileWork, results: Results, run: int, tables: Iterable[pa.Table], cleanup: ExitStack
    ) -> Draft:
        draft, output = self._open(work, run, cleanup)
        for table in tables:
            output.write(table)
        output.finish(self._footer(work, run, results.tallies[run]))
        return draft

    @cached_property
    def _stamp(self) -> Json:
        return stamp(self.document.settings)

    @cached_property
    def _models_used(self) -> dict[str, Json]:
        used = {}
        for choice in self.models.choices:
            model = self.models.by_folder[choice.folder]
            used[choice.folder] = {"id": model.id, "method": choice.method, "path": redact(choice.folder)}
            used[choice.folder]["training_data"] = model.provenance["data"]
        return used

    def _footer(self, work: FileWork, run: int, tally: Tally) -> Json:
        conditions = self.publisher.conditions
        names = [redact(file.name) for file in work.match.joined]
        return {
            "format_version": FORMAT_VERSION,
            **self._stamp,
            "created": now(),
            "algorithm": self.document.detector.algorithm,
            "input": file_facts(work.match.entry) | ({"files": names} if names else {}),
            "model": self._models_used[self.models.any_choice(run).folder],
            "conditions": {"common": conditions.common, "run": conditions.per_run.get(run)},
            "cuts": vars(tally.cuts),
            "statuses": statuses(tally),
            "work": asdict(work.own_mark),
        }


def _has_changed(work: FileWork) -> bool:
    return any((now := stat(file.entry.url)) and now.stamp != file.entry.stamp for file in work.match.files)
