"""Reads a file's events, and applies the model to each block of them."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Arrays
from rayrec.core.contract import SOURCE_ROW, Conditions, Reconstructor, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.errors import DataError
from rayrec.core.inputs import event_identity
from rayrec.core.method import Model
from rayrec.core.runs import WantedRuns
from rayrec.core.settings import ReconstructSettings
from rayrec.io.fingerprint import Fingerprinter
from rayrec.report.sections import STATUS_PREFIX
from rayrec.workflow.job.load import Document
from rayrec.workflow.model_folder import read_model
from rayrec.workflow.parts import Part
from rayrec.workflow.pipeline import Block
from rayrec.workflow.reconstruct.file_work import FileWork
from rayrec.workflow.reconstruct.kept import reconstruct_keeping
from rayrec.workflow.reconstruct.models import ModelChoice, model_for

_GETTING_READY = threading.Lock()


@dataclass(frozen=True)
class Unit:
    work: FileWork
    part: Part
    wanted: WantedRuns


def read_events(unit: Unit) -> Iterator[Block]:
    """A last block, without events, brings their fingerprint. A skipped run's blocks have neither."""
    kind, fingerprinter = unit.part.kind, Fingerprinter(of_results=False)
    for batch in unit.part.batches():
        fingerprinter.add(batch.run, batch.table, kind.required, event_identity(batch.table) if kind.grouped else None)
        if batch.run in unit.wanted or not (batch.run or len(batch.table)):
            yield Block(batch.run, {"events": batch.table}, batch.skipped)
        else:
            yield Block(batch.run, {})
    yield Block(0, {}, fingerprinter.finish())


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
class Inference:
    """The stage from `events` to `results` and their tally. Each worker keeps the models that it has got ready."""

    document: Document[ReconstructSettings]
    models: Models
    conditions: Conditions
    kept: tuple[str, ...]
    _ready: dict[str, Reconstructor] = field(default_factory=dict)

    def __call__(self, block: Block) -> Block:
        if (events := block.tables.get("events")) is None:
            return block
        choice = model_for(self.models.choices, block.run) if len(events) else self.models.any_choice(block.run)
        results, tally = reconstruct_keeping(self._reconstructor(choice), block.run, events, self.kept)
        tally += Tally(CutFlow.rejecting(block.facts), _count_statuses(results))
        if SOURCE_ROW in results.column_names:
            results = results.drop_columns(SOURCE_ROW)
        return Block(block.run, {"results": results}, tally)

    def _reconstructor(self, choice: ModelChoice) -> Reconstructor:
        with _GETTING_READY:
            if choice.folder not in self._ready:
                settings, model = self.document.settings, self.models.by_folder[choice.folder]
                ready = self.document.detector.reconstructor(settings, self.conditions, model, choice.method)
                self._ready[choice.folder] = ready
        return self._ready[choice.folder]


def _count_statuses(table: pa.Table) -> Arrays:
    counts: dict[str, int] = defaultdict(int)
    for chunk in table.column("status").chunks:
        codes = chunk.indices.to_numpy()
        for code, name in enumerate(chunk.dictionary.to_pylist()):
            counts[STATUS_PREFIX + name] += int(np.count_nonzero(codes == code))
    return {name: np.asarray(count) for name, count in counts.items()}
