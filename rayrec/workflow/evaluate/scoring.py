"""Streams inputs that carry truth through a detector's scorer, into tallies and a bounded sample of rows."""

import threading
from collections import defaultdict
from dataclasses import dataclass, field

import pyarrow as pa

from rayrec.core.contract import Contender, Scorer, Selected, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.settings import EvaluateSettings
from rayrec.workflow.job.load import Document
from rayrec.workflow.pipeline import Block, Sink

SAMPLE_ROWS = 2_000_000
_GETTING_READY = threading.Lock()


@dataclass
class Scores:
    runs: dict[int, Tally] = field(default_factory=lambda: defaultdict(Tally))
    refused: dict[int, str] = field(default_factory=dict)
    tables: list[pa.Table] = field(default_factory=list)

    def add(self, other: "Scores") -> None:
        for run, tally in other.runs.items():
            self.runs[run] += tally
        self.refused |= other.refused
        self.tables += other.tables
        if sum(map(len, self.tables)) > 2 * SAMPLE_ROWS:
            self.tables = [self.sample()]

    def sample(self) -> pa.Table | None:
        """The rows with the lowest keys, which are the same however the files were cut."""
        if not self.tables:
            return None
        return pa.concat_tables(self.tables, promote_options="default").sort_by("key").slice(0, SAMPLE_ROWS)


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


def gather(unit: object) -> Sink[Scores]:
    scores = Scores()
    while block := (yield):
        scores.add(block.facts)
    return scores
