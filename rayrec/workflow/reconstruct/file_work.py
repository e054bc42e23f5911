"""Decides whether an input file's output is done, new, outdated or failed."""

from dataclasses import dataclass, replace

from rayrec.core.contract import Conditions
from rayrec.core.digest import digest
from rayrec.core.errors import DataError
from rayrec.core.runs import named_runs
from rayrec.core.settings import ReconstructSettings
from rayrec.io.storage.patterns import Match
from rayrec.io.storage.urls import Entry
from rayrec.workflow.failures import PastFailure, read_failure
from rayrec.workflow.inputs import shared_runs
from rayrec.workflow.job.load import Document
from rayrec.workflow.reconstruct.bookkeeping.ledger import FAILED, Holding, Holdings, Ledger, Mark, outputs_digest
from rayrec.workflow.reconstruct.models import ModelChoice, model_for
from rayrec.workflow.reconstruct.recipes import SIDE_FILE_CHANGED, Recipes, conditions_digest
from rayrec.workflow.status import FORCED, State, joined


@dataclass(frozen=True)
class FileWork:
    """One input file, and what the output folder held for it when it was planned."""

    match: Match
    own_mark: Mark
    mixed_recipe: str
    state: State
    why: str
    shares_run: bool
    held: Holding
    failed: PastFailure | None = None

    @property
    def unit(self) -> str:
        return self.own_mark.unit

    @property
    def failure(self) -> str:
        """Of a file whose state is `failed`, as the terminal names it."""
        return self.match.entry.url + self.why.removeprefix(self.match.name)

    @property
    def failed_mark(self) -> Mark:
        return replace(self.own_mark, outputs=FAILED)

    @property
    def may_have_changed(self) -> bool:
        """Its outputs may be of other events than it holds now."""
        finished = self.held.finished
        return bool(self.held.made) and (finished is None or finished.input != self.own_mark.input)

    def mark(self, outputs: dict[int, Entry], conditions: Conditions) -> Mark:
        """A file with nothing but the run in its name is untouched by the models of other runs."""
        mark = replace(self.own_mark, outputs=outputs_digest(outputs))
        if set(outputs) <= {self.match.run}:
            return mark
        return replace(mark, conditions=conditions_digest(conditions, outputs), recipe=self.mixed_recipe)


def compare(
    document: Document[ReconstructSettings],
    matches: list[Match],
    recipes: Recipes,
    conditions: Conditions,
    holdings: Holdings,
) -> list[FileWork]:
    settings, ledger, wanted_runs = document.settings, Ledger(document.settings.output), document.settings.wanted_runs
    shared, of_all_runs = shared_runs(matches), digest(conditions.per_run)
    files = []
    for match in matches:
        unit = holdings.unit_for(match.name)
        own_conditions = of_all_runs if match.run is None else digest(conditions.per_run.get(match.run))
        mark = Mark(unit, digest(match.entry.stamp), own_conditions, recipes.name(match.run), "")
        held = holdings.of(unit)
        work = FileWork(match, mark, recipes.name(None), "done", "", match.run in shared, held)
        wanted = work.mark(held.made, conditions)
        # Format 1 recorded the conditions of all runs for a file with a `run` column.
        is_recorded = wanted in held.records or replace(wanted, conditions=of_all_runs) in held.records
        missed = [run for run in held.unread if run in wanted_runs]
        if is_recorded and not (missed or document.force):
            files.append(work)
            continue
        if work.failed_mark in held.records and (
            failed := read_failure(ledger.record_url(work.failed_mark), settings, holdings.lacks_output_named_in)
        ):
            work = replace(work, state="failed", why=f"{match.name}: {failed.cause}", failed=failed)
        elif is_recorded:
            why = f"{match.name} was read without {named_runs(missed)}" if missed else FORCED
            work = replace(work, state="outdated", why=why)
        else:
            state, why = _judge(work, wanted, recipes, of_all_runs)
            work = replace(work, state=state, why=why)
        files.append(work)
    return files


def _judge(work: FileWork, wanted: Mark, recipes: Recipes, of_all_runs: str) -> tuple[State, str]:
    had = work.held.finished
    if had is None:
        return "new", ""
    why = joined(
        f"the input {work.match.name} changed" if had.input != wanted.input else "",
        SIDE_FILE_CHANGED if had.conditions not in (wanted.conditions, of_all_runs) else "",
        recipes.changes(had.recipe, None if wanted.recipe == work.mixed_recipe else work.match.run),
    )
    return "outdated", why or "an output file is missing or was changed"


def foresee(
    work: FileWork, document: Document[ReconstructSettings], models: list[ModelChoice], conditions: Conditions
) -> FileWork:
    """Work that is bound to fail counts as failed before it has been tried."""
    if work.state in ("new", "outdated") and work.match.run is not None:
        try:
            model_for(models, work.match.run)
            document.detector.check_run(conditions, work.match.run)
        except DataError as error:
            return replace(work, state="failed", why=f"{work.match.name}: {error}")
    return work
