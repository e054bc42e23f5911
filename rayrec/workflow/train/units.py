"""The units that training and evaluation read: parts of input files or, for a detector that needs them, whole runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import methodcaller
from typing import Any, TypeVar

import pyarrow as pa

from rayrec.core.errors import InputError, StorageError
from rayrec.core.inputs import InputKind
from rayrec.core.runs import WantedRuns
from rayrec.io.formats.opening import format_of
from rayrec.io.run_spill import RunSpill, Spilled
from rayrec.io.storage.patterns import Match
from rayrec.io.storage.publish import Draft
from rayrec.workflow.context import Context
from rayrec.workflow.inputs import probe_file, shared_runs
from rayrec.workflow.job.load import Document
from rayrec.workflow.parts import PART_BYTES, Part, split_files
from rayrec.workflow.pipeline import Block, Failure, Pipeline, Sink

U = TypeVar("U", bound="FileUnit | RunUnit")
R = TypeVar("R")


@dataclass(frozen=True)
class FileUnit:
    name: str
    kind: str
    part: Part
    wanted: WantedRuns

    @property
    def origin(self) -> str:
        return self.part.url

    @property
    def size(self) -> int:
        return self.part.size

    def blocks(self) -> Iterator[Block]:
        batches = (batch for batch in self.part.batches() if batch.run in self.wanted)
        return (Block(batch.run, {self.kind: batch.table}, batch.skipped) for batch in batches)


@dataclass(frozen=True)
class RunUnit:
    run: int
    origin: str
    tables: dict[str, list[Spilled]]
    """By kind of input, in file order."""

    @property
    def name(self) -> str:
        return f"run_{self.run}"

    @property
    def size(self) -> int:
        return sum(spilled.end - spilled.start for own in self.tables.values() for spilled in own)

    def blocks(self) -> Iterator[Block]:
        tables = {kind: [spilled.read() for spilled in own] for kind, own in self.tables.items()}
        yield Block(self.run, {k: pa.concat_tables(own, promote_options="default") for k, own in tables.items()}, {})


def sort_into_runs(folder: str, unit: FileUnit) -> Sink[dict[int, list[Spilled]]]:
    """Each input is thus parsed once, however its runs are spread over files."""
    with Draft(f"{folder}/{unit.name}.arrows") as draft:
        spill = RunSpill(draft.path, draft.url)
        while block := (yield):
            spill.add(block.run, block.tables[unit.kind])
        if spill.by_run:
            draft.publish(durably=False)
        return spill.by_run


def run_units(sorted_parts: Sequence[tuple[FileUnit, dict[int, list[Spilled]]]]) -> list[RunUnit]:
    runs: dict[int, RunUnit] = {}
    for unit, by_run in sorted_parts:
        for run, tables in by_run.items():
            runs.setdefault(run, RunUnit(run, f"{unit.origin}, run {run}", defaultdict(list))).tables[unit.kind] += (
                tables
            )
    return [runs[run] for run in sorted(runs)]


@dataclass
class Reading:
    """Passes over a document's inputs. A bad file fails alone, and with all its parts."""

    context: Context
    workers: int | None = None
    gpus: int = 0
    failures: list[str] = field(default_factory=list)
    passing_failures: set[str] = field(default_factory=set)
    """Those of them that another try may not have."""
    simulated: bool = False

    def units(
        self, document: Document[Any], kinds: Mapping[str, InputKind], matches: dict[str, list[Match]], scratch: str
    ) -> Sequence[FileUnit | RunUnit]:
        files = _file_units(document, kinds, matches)
        with ThreadPoolExecutor(8) as pool:
            self.simulated = any(pool.map(_is_simulated, (unit.part for unit in files)))
        if not document.detector.whole_runs:
            return files
        sorted_parts = self.run("Sorting into runs", files, partial(sort_into_runs, scratch))
        # A run that lacks a whole kind of input through a bad file needs no message of its own.
        read = {unit.name for unit, _ in sorted_parts}
        lost = {(unit.part.match.run, unit.kind) for unit in files if unit.name not in read}
        runs = run_units(sorted_parts)
        return [unit for unit in runs if lost.isdisjoint((unit.run, k) for k in matches.keys() - unit.tables.keys())]

    def run(
        self, name: str, units: Sequence[U], sink: Callable[[U], Sink[R]], **stages: Callable[[Block], Block]
    ) -> list[tuple[U, R]]:
        """The results of the units that did not fail, in their order."""
        sizes, gpus = [unit.size for unit in units], self.gpus if stages else 0
        pipeline = Pipeline(name, units, sizes, sink, methodcaller("blocks"), stages, self.workers, gpus=gpus)
        by_name, failed = {unit.name: result for unit, result in self.context.run(pipeline)}, set()
        results = [(unit, by_name[unit.name]) for unit in units]
        for unit, result in results:
            if isinstance(result, Failure) and result.storage:
                raise StorageError(result.cause)
            if isinstance(result, Failure) and unit.origin not in failed:
                failed.add(unit.origin)
                self.failures.append(f"{unit.origin}: {result.cause}")
                self.passing_failures.update([] if result.lasting else self.failures[-1:])
        return [(unit, own) for unit, own in results if not isinstance(own, Failure) and unit.origin not in failed]


def _file_units(
    document: Document[Any], kinds: Mapping[str, InputKind], matches: dict[str, list[Match]]
) -> list[FileUnit]:
    sources, names, files = document.settings.inputs.given(), [], []
    for name, own in matches.items():
        shared = shared_runs(own)
        names += [name] * len(own)
        files += [Part(match, sources[name], kinds[name], match.run in shared) for match in own]
    split = zip(names, split_files(files, PART_BYTES, PART_BYTES), strict=True)
    parts = [(name, part) for name, own in split for part in own]
    wanted = document.settings.wanted_runs
    return [FileUnit(f"part_{number}", name, part, wanted) for number, (name, part) in enumerate(parts)]


def _is_simulated(part: Part) -> bool:
    """Only a Parquet file can say so. One that cannot be read fails later."""
    with suppress(InputError):
        is_parquet = format_of(part.url, part.source) == "parquet"
        return is_parquet and probe_file(part.match, part.source, part.kind, shares_run=False).simulated
    return False
