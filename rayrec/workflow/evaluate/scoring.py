"""Streams inputs that carry truth through a detector's scorer, into tallies and a bounded sample of rows."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import column
from rayrec.core.contract import Contender, Scorer, Selected, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.settings import EvaluateSettings
from rayrec.workflow.job.load import Document
from rayrec.workflow.pipeline import Block, Sink
from rayrec.workflow.train.units import FileUnit, RunUnit

SAMPLE_ROWS = 2_000_000
SPARE, LEAST_ROWS_PER_UNIT = 4, 2000
_GETTING_READY = threading.Lock()


@dataclass
class Scores:
    """The sample is all rows whose key is below a limit, so it is fair, and the same in whatever order they came."""

    runs: dict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    refused: dict[int, str] = field(default_factory=dict)
    tables: list[pa.Table] = field(default_factory=list)
    highest_key: int = 2**64 - 1

    def add(self, other: "Scores", most_rows: int) -> None:
        for run, tally in other.runs.items():
            self.runs[run] += tally
        self.refused |= other.refused
        self.tables += other.tables
        self.highest_key = min(self.highest_key, other.highest_key)
        if sum(map(len, self.tables)) > 2 * most_rows:
            self.thin(most_rows)

    def thin(self, most_rows: int) -> None:
        """Leaves one table, ordered by key. Rows that share a key stay or go together."""
        if self.tables:
            table = pa.concat_tables(self.tables, promote_options="default").sort_by("key")
            key = column(table, "key")
            if len(key) > most_rows:
                self.highest_key = min(self.highest_key, max(int(key[most_rows]) - 1, int(key[0])))
            self.tables = [table.take(np.arange(np.searchsorted(key, np.uint64(self.highest_key), side="right")))]


@dataclass
class Scoring:
    """The stage from a run's tables to their scores. Each worker gets the models ready once."""

    document: Document[EvaluateSettings]
    contenders: dict[str, Contender]
    _scorer: Scorer | None = None

    def __call__(self, block: Block) -> Block:
        with _GETTING_READY:
            self._scorer = self._scorer or self.document.detector.scorer(self.document.settings, self.contenders)
        scored: Selected = self._scorer(block.run, block.tables)
        if scored.refusal:
            return Block(block.run, {}, Scores(refused={block.run: scored.refusal}))
        tally = Tally(CutFlow.rejecting(block.facts)) + scored.tally
        return Block(block.run, {}, Scores({block.run: tally}, {}, [] if scored.table is None else [scored.table]))


def gather(total_bytes: int, unit: FileUnit | RunUnit) -> Sink[Scores]:
    """A unit brings a few times its share of the sample at most, so the driver's memory does not grow with the data."""
    share = SPARE * unit.size / max(total_bytes, 1)
    scores, most_rows = Scores(), min(int(share * SAMPLE_ROWS) + LEAST_ROWS_PER_UNIT, SAMPLE_ROWS)
    while block := (yield):
        scores.add(block.facts, most_rows)
    scores.thin(most_rows)
    return scores
