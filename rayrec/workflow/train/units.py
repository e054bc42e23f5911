"""The units of selection: parts of input files or, for a detector that needs them, whole runs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from rayrec.io.run_spill import RunSpill, Spilled
from rayrec.io.storage.publish import Draft
from rayrec.workflow.parts import Part
from rayrec.workflow.pipeline import Block, Sink


@dataclass(frozen=True)
class FileUnit:
    name: str
    kind: str
    part: Part

    @property
    def origin(self) -> str:
        return self.part.url

    @property
    def size(self) -> int:
        return self.part.size

    def blocks(self) -> Iterator[Block]:
        return (Block(batch.run, {self.kind: batch.table}, batch.skipped) for batch in self.part.batches())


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
