"""What a worker does with one input file: stream it through the model, publish its outputs, and then record it."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.core.arrays import Json, column
from rayrec.core.contract import Conditions, Reconstructor, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.errors import DataError, InputError, RayrecError
from rayrec.core.inputs import Batch, InputKind
from rayrec.core.method import Model
from rayrec.core.redact import redact
from rayrec.core.settings import Input, ReconstructSettings
from rayrec.io.parquet_output import ParquetOutput, read_footer
from rayrec.io.publish import Draft, write_json
from rayrec.io.readers import read_batches
from rayrec.io.storage import Entry, filesystem, remove, stat
from rayrec.job.load import Document
from rayrec.plan.inputs import probe_file
from rayrec.plan.ledger import FORMAT_VERSION, Ledger, tallies_to_json
from rayrec.plan.models import ModelChoice
from rayrec.plan.reconstruct import FileWork
from rayrec.report.common import STATUS_PREFIX, statuses
from rayrec.tasks.provenance import file_facts, stamp

MOST_RUNS_PER_FILE = 10_000
FILES_AT_ONCE = 4
"""Per worker. Two are read and computed, so that one can wait for its input, while the others are published."""
_COMPUTING = threading.Semaphore(2)
_GETTING_READY = threading.Lock()


@dataclass
class FileReconstructor:
    """Goes to each worker once, and keeps the models that it has got ready."""

    document: Document[ReconstructSettings]
    source: Input
    kind: InputKind
    models: list[tuple[ModelChoice, Model]]
    conditions: Conditions
    threads: int
    _ready: dict[str, Reconstructor] = field(default_factory=dict)

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.document.settings.output)

    def model_for(self, run: int, needed: bool = True) -> tuple[ModelChoice, Model]:
        """A run without rows does not need a model of its own: any gives the output's columns."""
        for choice, model in self.models:
            if run in choice.runs:
                return choice, model
        if not needed:
            return self.models[0]
        raise DataError(f"no model covers run {run}; `model` has {', '.join(str(c.runs) for c, _ in self.models)}")

    def __call__(self, work: FileWork) -> dict[int, Tally] | None:
        """None where the file changed meanwhile: it is still being written, and nothing of it is published."""
        with ExitStack() as cleanup:
            try:
                with _COMPUTING:
                    drafts, tallies = self._draft_outputs(work, cleanup)
            except (InputError, DataError, FileNotFoundError):
                if _has_changed(work.match.entry):
                    return None
                raise
            if _has_changed(work.match.entry):
                return None
            self._check_names(work, drafts)
            for draft in drafts.values():
                draft.publish()
        self._record(work, list(drafts), tallies)
        return tallies

    def _reconstruct(self, batch: Batch, ready: Reconstructor) -> tuple[int, pa.Table, Tally]:
        table, tally = ready(batch.run, batch.table)
        return batch.run, table, tally + Tally(CutFlow.rejecting(batch.skipped), _count_statuses(table))

    def _reconstructor(self, batch: Batch) -> Reconstructor:
        choice, model = self.model_for(batch.run, needed=len(batch.table) > 0)
        with _GETTING_READY:
            if choice.folder not in self._ready:
                settings, detector = self.document.settings, self.document.detector
                self._ready[choice.folder] = detector.reconstructor(settings, self.conditions, model, choice.method)
        return self._ready[choice.folder]

    def _draft_outputs(self, work: FileWork, cleanup: ExitStack) -> tuple[dict[int, Draft], dict[int, Tally]]:
        match = work.match
        if work.shares_run:
            probe_file(match, self.source, self.kind, shares_run=True)
        drafts: dict[int, Draft] = {}
        outputs: dict[int, ParquetOutput] = {}
        tallies: dict[int, Tally] = defaultdict(Tally)

        def write(run: int, table: pa.Table) -> None:
            if run not in drafts:
                if len(drafts) == MOST_RUNS_PER_FILE:
                    raise DataError(f"it has more than {MOST_RUNS_PER_FILE:,} runs; is its `run` column the right one?")
                url = self.ledger.output_url(work.own_mark.unit, run)
                drafts[run] = cleanup.enter_context(Draft(url, self.ledger.drafts))
                outputs[run] = ParquetOutput(drafts[run].path)
                cleanup.callback(outputs[run].abandon)
            outputs[run].write(table)

        batches = read_batches(match.entry.url, self.source, self.kind, match.run)
        for run, table, tally in _in_order(self._reconstruct, batches, self._reconstructor, self.threads):
            tallies[run] += tally
            if run != 0 or len(table):  # Run 0 without rows stands for events that have no run.
                write(run, table)
        if not drafts:
            write(match.run or 0, table)
        for run, output in outputs.items():
            output.finish(self._footer(work, run, tallies[run]))
        return drafts, dict(tallies)

    def _footer(self, work: FileWork, run: int, tally: Tally) -> Json:
        choice, model = self.model_for(run, needed=False)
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

    def _check_names(self, work: FileWork, drafts: dict[int, Draft]) -> None:
        """Refuses to replace or delete another's file, or to add events that the output already holds."""
        for entry in work.outputs.values():
            if all(record.outputs != work.mark(work.outputs).outputs for record in work.records) and _is_foreign(entry):
                raise RayrecError(f"{entry.url} was not written by rayrec, and is in the way of this file's output")
        for run, draft in drafts.items():
            for url in work.orphans.get(run, []):
                if np.isin(_events(draft.path), _events(url)).any():
                    raise RayrecError(
                        f"its events are already in {url}, whose own input is gone; "
                        "if this file replaces that input, delete that output"
                    )

    def _record(self, work: FileWork, runs: list[int], tallies: dict[int, Tally]) -> None:
        for run in set(work.outputs) - set(runs):
            remove(work.outputs[run].url)
        outputs = {}
        for run in runs:
            url = self.ledger.output_url(work.own_mark.unit, run)
            # The stamp first and then the footer: an overlapping job's file is never recorded as this work.
            entry, footer = stat(url), read_footer(url)
            if entry is None or footer is None or footer["work"] != asdict(work.own_mark):
                return
            outputs[run] = entry
        mark = work.mark(outputs)
        record = {"format_version": FORMAT_VERSION, "input": redact(work.match.name), "runs": tallies_to_json(tallies)}
        write_json(self.ledger.record_url(mark), record, indent=None)
        for stale in set(work.records) - {mark}:
            remove(self.ledger.record_url(stale))


def _has_changed(entry: Entry) -> bool:
    now = stat(entry.url)
    return now is not None and now.stamp != entry.stamp


def _is_foreign(entry: Entry) -> bool:
    """A damaged file under rayrec's own name counts as rayrec's only if it at least starts as Parquet."""
    fs, path = filesystem(entry.url)
    try:
        return read_footer(entry.url) is None and bool(pq.read_metadata(path, filesystem=fs))
    except FileNotFoundError:
        return False
    except pa.ArrowInvalid:
        return bool(fs.cat_file(path, 0, 4) not in (b"", b"PAR1"))


def _events(url: str) -> np.typing.NDArray[np.int64]:
    fs, path = filesystem(url)
    with fs.open(path, "rb") as file:
        return column(pq.ParquetFile(file).read(["event"]), "event")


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
