"""What a worker does with one input file: stream it through the model into drafts, and have those published."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions, Reconstructor, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.errors import DataError, InputError
from rayrec.core.inputs import Batch, InputKind, event_identity
from rayrec.core.method import Model
from rayrec.core.redact import redact
from rayrec.core.settings import Input, ReconstructSettings
from rayrec.io.fingerprint import Fingerprinter
from rayrec.io.parquet_output import FORMAT_VERSION, ParquetOutput
from rayrec.io.readers import read_batches
from rayrec.io.run_spill import RunSpill
from rayrec.io.storage.publish import Draft
from rayrec.io.storage.urls import Entry, stat
from rayrec.report.sections import STATUS_PREFIX, statuses
from rayrec.workflow.inputs import probe_file
from rayrec.workflow.job.load import Document
from rayrec.workflow.model_folder import read_model
from rayrec.workflow.provenance import file_facts, stamp
from rayrec.workflow.reconstruct.models import ModelChoice, model_for
from rayrec.workflow.reconstruct.plan import FileWork
from rayrec.workflow.reconstruct.publisher import Drafted, Published, Publisher

MOST_RUNS_PER_FILE = 10_000
FILES_AT_ONCE = 4
"""Per worker. Two are read and computed, so that one can wait for its input, while the others are published."""
_COMPUTING = threading.Semaphore(2)
_GETTING_READY = threading.Lock()


@dataclass(frozen=True)
class Models:
    """A document's models, without their manifests and lists of training files, which workers do not need."""

    choices: list[ModelChoice]
    by_folder: dict[str, Model]

    @classmethod
    def read(cls, choices: list[ModelChoice]) -> "Models":
        models = {choice.folder: read_model(choice.folder, choice.manifest) for choice in choices}
        light = {folder: replace(m, provenance={"data": m.provenance["data"]}) for folder, m in models.items()}
        return cls([replace(choice, manifest={}) for choice in choices], light)

    def any_choice(self, run: int) -> ModelChoice:
        """A run without rows does not need a model of its own: any gives the output's columns."""
        with suppress(DataError):
            return model_for(self.choices, run)
        return self.choices[0]

    def any_for(self, run: int) -> Model:
        return self.by_folder[self.any_choice(run).folder]


@dataclass
class FileReconstructor:
    """Goes to each worker once, and keeps the models that it has got ready."""

    document: Document[ReconstructSettings]
    source: Input
    kind: InputKind
    models: Models
    conditions: Conditions
    publisher: Publisher
    threads: int
    _ready: dict[str, Reconstructor] = field(default_factory=dict)

    def __call__(self, work: FileWork) -> Published | None:
        """None where the file changed meanwhile: it is still being written, and nothing of it is published."""
        with ExitStack() as cleanup:
            try:
                with _COMPUTING:
                    drafted = self._draft_outputs(work, cleanup)
            except (InputError, DataError, FileNotFoundError):
                if _has_changed(work.match.entry):
                    return None
                raise
            return None if _has_changed(work.match.entry) else self.publisher(work, drafted)

    def _reconstruct(self, batch: Batch, ready: Reconstructor) -> tuple[int, pa.Table, Tally]:
        table, tally = ready(batch.run, batch.table)
        return batch.run, table, tally + Tally(CutFlow.rejecting(batch.skipped), _count_statuses(table))

    def _reconstructor(self, batch: Batch) -> Reconstructor:
        choice = model_for(self.models.choices, batch.run) if len(batch.table) else self.models.any_choice(batch.run)
        with _GETTING_READY:
            if choice.folder not in self._ready:
                settings, model = self.document.settings, self.models.by_folder[choice.folder]
                ready = self.document.detector.reconstructor(settings, self.conditions, model, choice.method)
                self._ready[choice.folder] = ready
        return self._ready[choice.folder]

    def _results(
        self, work: FileWork, events: Fingerprinter, tallies: dict[int, Tally]
    ) -> Iterator[tuple[int, pa.Table]]:
        """The output rows, each table with its run. There is at least one."""
        match = work.match
        if work.shares_run:
            probe_file(match, self.source, self.kind, shares_run=True)

        def batches() -> Iterator[Batch]:
            for batch in read_batches(match.entry.url, self.source, self.kind, match.run):
                identity = event_identity(batch.table) if self.kind.grouped else None
                events.add(batch.run, batch.table, self.kind.required, identity)
                yield batch

        is_empty = True
        for run, table, tally in _in_order(self._reconstruct, batches(), self._reconstructor, self.threads):
            tallies[run] += tally
            if len(tallies) > MOST_RUNS_PER_FILE:
                raise DataError(f"it has more than {MOST_RUNS_PER_FILE:,} runs; is its `run` column the right one?")
            if run != 0 or len(table):  # Run 0 without rows stands for events that have no run.
                is_empty = False
                yield run, table
        if is_empty:
            yield match.run or 0, table

    def _draft_outputs(self, work: FileWork, cleanup: ExitStack) -> Drafted:
        """The first run is written as it comes. Any others wait on disk, since a run may come back until the end."""
        ledger, with_results = self.publisher.ledger, self.publisher.needs_results(work)
        events, results = Fingerprinter(of_results=False), Fingerprinter(of_results=True)
        tallies: dict[int, Tally] = defaultdict(Tally)
        drafts: dict[int, Draft] = {}
        spill = RunSpill(cleanup.enter_context(Draft(f"{ledger.output}/spill", ledger.drafts)).path)

        def write(run: int, tables: Iterable[pa.Table]) -> None:
            drafts[run] = cleanup.enter_context(Draft(ledger.output_url(work.unit, run), ledger.drafts))
            with closing(ParquetOutput(drafts[run].path)) as output:
                for table in tables:
                    output.write(table)
                    if with_results:
                        results.add_results(run, table)
                output.finish(self._footer(work, run, tallies[run]))

        stream = self._results(work, events, tallies)
        first_run, first_table = next(stream)

        def of_first_run() -> Iterator[pa.Table]:
            yield first_table
            for run, table in stream:
                if run == first_run:
                    yield table
                else:
                    spill.add(run, table)

        write(first_run, of_first_run())
        for run in spill.runs:
            write(run, spill.tables(run))
        return Drafted(drafts, dict(tallies), [events.finish(), *([results.finish()] if with_results else [])])

    def _footer(self, work: FileWork, run: int, tally: Tally) -> Json:
        choice, model = self.models.any_choice(run), self.models.any_for(run)
        used = {"id": model.id, "method": choice.method, "path": redact(choice.folder)}
        return {
            "format_version": FORMAT_VERSION,
            **stamp(self.document.settings),
            "algorithm": self.document.detector.algorithm,
            "input": file_facts(work.match.entry),
            "model": used | {"training_data": model.provenance.get("data")},
            "conditions": {"common": self.conditions.common, "run": self.conditions.per_run.get(run)},
            "cuts": asdict(tally.cuts),
            "statuses": statuses(tally),
            "work": asdict(work.own_mark),
        }


def _has_changed(entry: Entry) -> bool:
    now = stat(entry.url)
    return now is not None and now.stamp != entry.stamp


def _count_statuses(table: pa.Table) -> dict[str, np.typing.NDArray[np.int64]]:
    counts: dict[str, int] = defaultdict(int)
    for chunk in table.column("status").chunks:
        codes = chunk.indices.to_numpy()
        for code, name in enumerate(chunk.dictionary.to_pylist()):
            counts[STATUS_PREFIX + name] += int(np.count_nonzero(codes == code))
    return {name: np.asarray(count) for name, count in counts.items()}


def _in_order(
    step: Callable[[Batch, Reconstructor], tuple[int, pa.Table, Tally]],
    batches: Iterable[Batch],
    ready: Callable[[Batch], Reconstructor],
    threads: int,
) -> Iterator[tuple[int, pa.Table, Tally]]:
    """With CPUs to spare, as for one huge file, a few batches are computed while others are read and written."""
    if threads == 1:
        yield from (step(batch, ready(batch)) for batch in batches)
        return
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[tuple[int, pa.Table, Tally]]] = deque()
        for batch in batches:
            running.append(pool.submit(step, batch, ready(batch)))
            if len(running) > threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
