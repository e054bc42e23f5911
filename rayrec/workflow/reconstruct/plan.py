"""Decides whether each input file's output is done, new, outdated or failed, and whether an archived one is stale."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions
from rayrec.core.digest import digest
from rayrec.core.errors import DataError, JobError, NoInputError
from rayrec.core.inputs import InputKind
from rayrec.core.runs import RunRanges
from rayrec.core.settings import ReconstructSettings
from rayrec.io.storage.patterns import Match, Pattern
from rayrec.io.storage.publish import read_json
from rayrec.io.storage.urls import Entry, is_local
from rayrec.workflow.inputs import find_files, no_input, probe_first, shared_runs
from rayrec.workflow.job.load import Document
from rayrec.workflow.reconstruct.bookkeeping.ledger import FAILED, Holding, Holdings, Ledger, Mark, outputs_digest
from rayrec.workflow.reconstruct.models import ModelChoice, choose_models, model_for
from rayrec.workflow.reconstruct.recipes import SIDE_FILE_CHANGED, Recipes, conditions_digest
from rayrec.workflow.status import Plan, RunStatus, State, Upstream, joined, status_of

_WORST_FIRST: tuple[State, ...] = ("failed", "outdated", "new", "stale", "done")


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

    @property
    def unit(self) -> str:
        return self.own_mark.unit

    @property
    def failed_mark(self) -> Mark:
        return replace(self.own_mark, outputs=FAILED)

    @property
    def may_have_changed(self) -> bool:
        """Its outputs may be of other events than it holds now."""
        finished = self.held.finished
        return bool(self.held.outputs) and (finished is None or finished.input != self.own_mark.input)

    def mark(self, outputs: dict[int, Entry], conditions: Conditions) -> Mark:
        """A file with nothing but the run in its name is untouched by the models of other runs."""
        mark = replace(self.own_mark, outputs=outputs_digest(outputs))
        if set(outputs) <= {self.match.run}:
            return mark
        return replace(mark, conditions=conditions_digest(conditions, outputs), recipe=self.mixed_recipe)


@dataclass(frozen=True)
class ReconstructPlan(Plan):
    document: Document[ReconstructSettings]
    kind_name: str
    kind: InputKind
    models: list[ModelChoice]
    conditions: Conditions
    identity: Json
    recipes: dict[str, Json]
    holdings: Holdings
    inputs: list[FileWork]
    files: list[FileWork]
    """The inputs that `--runs` picks."""
    archived: dict[int, str]
    """For each run with an output whose input is gone: why that is stale, or nothing."""
    simulated: bool

    @property
    def to_do(self) -> list[FileWork]:
        return [work for work in self.files if work.state != "done"]


def plan_reconstruction(
    document: Document[ReconstructSettings], upstream: Upstream, runs: RunRanges | None
) -> ReconstructPlan:
    settings = document.settings
    models, name, kind = choose_models(document, upstream)
    source = settings.inputs.given()[name]
    if runs is not None and not Pattern(source.path).has_run:
        raise JobError(f"--runs picks files by name, so it needs {{run}} in the path {source.path}")
    ledger = Ledger(settings.output)
    identity = ledger.identity(settings.detector, name, source.path)
    ledger.check_owner(identity)
    holdings = ledger.holdings()
    matches = _without_hard_links(find_files(source, document), holdings)
    if not matches and not any(held.outputs for held in holdings.units.values()):
        raise no_input(name, source)
    try:
        known: Conditions | None = document.detector.conditions(settings, models[0].manifest["layout"])
    except NoInputError:
        if matches:
            raise
        known = None  # The side files were archived with the inputs.
    conditions, recipes = known or Conditions(), Recipes(document, models, known)
    compared = _compare(matches, recipes, conditions, holdings, ledger)
    inputs = [_foresee(work, document, models, conditions) for work in compared]
    files = [work for work in inputs if runs is None or (work.match.run or 0) in runs]
    archived = _archived(holdings, {work.unit for work in inputs}, recipes, conditions)

    needs_ray = any(work.state != "done" for work in files)
    # A finished file shows that the job is right, so that a fault in a new one is that file's own.
    finished_first = [work.match for work in sorted(inputs, key=lambda work: work.state != "done")]
    found = probe_first(finished_first, source, kind) if settings.report or needs_ray else None
    by_run = _run_statuses(files, {run: why for run, why in archived.items() if runs is None or run in runs})
    status = status_of(document, _worst(run.state for run in by_run))
    if status.state in ("done", "stale") and not holdings.is_checked:
        status = status_of(document, "outdated", "its newest files have yet to be checked for copies")
    return ReconstructPlan(
        replace(status, runs=by_run),
        document,
        name,
        kind,
        models,
        conditions,
        identity,
        recipes.used,
        holdings,
        inputs,
        files,
        archived,
        simulated=bool(found and found.simulated),
        needs_ray=needs_ray,
    )


def _without_hard_links(matches: list[Match], holdings: Holdings) -> list[Match]:
    """Those to the output's own files, which no path shows."""
    outputs = {entry.stamp: entry.url for held in holdings.units.values() for entry in held.outputs.values()}

    def is_link(entry: Entry) -> bool:
        output = outputs.get(entry.stamp)
        return bool(output and is_local(output) and is_local(entry.url) and os.path.samefile(output, entry.url))

    return [match for match in matches if not is_link(match.entry)]


def _compare(
    matches: list[Match], recipes: Recipes, conditions: Conditions, holdings: Holdings, ledger: Ledger
) -> list[FileWork]:
    shared, of_all_runs = shared_runs(matches), digest(conditions.per_run)
    files = []
    for match in matches:
        unit = holdings.unit_for(match.name)
        own_conditions = of_all_runs if match.run is None else digest(conditions.per_run.get(match.run))
        mark = Mark(unit, digest(match.entry.stamp), own_conditions, recipes.name(match.run), "")
        held = holdings.units.get(unit) or Holding()
        work = FileWork(match, mark, recipes.name(None), "done", "", match.run in shared, held)
        wanted = work.mark(held.outputs, conditions)
        # Format 1 recorded the conditions of all runs for a file with a `run` column.
        if wanted not in held.records and replace(wanted, conditions=of_all_runs) not in held.records:
            state, why = _judge(work, wanted, ledger, recipes)
            work = replace(work, state=state, why=why)
        files.append(work)
    return files


def _judge(work: FileWork, wanted: Mark, ledger: Ledger, recipes: Recipes) -> tuple[State, str]:
    if work.failed_mark in work.held.records and (record := read_json(ledger.record_url(work.failed_mark))):
        return "failed", f"{work.match.name}: {record['cause']}"
    had = work.held.finished
    if had is None:
        return "new", ""
    why = joined(
        f"the input {work.match.name} changed" if had.input != wanted.input else "",
        SIDE_FILE_CHANGED if had.conditions != wanted.conditions else "",
        recipes.changes(had.recipe, None if wanted.recipe == work.mixed_recipe else work.match.run),
    )
    return "outdated", why or "an output file is missing or was changed"


def _foresee(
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


def _archived(holdings: Holdings, live: set[str], recipes: Recipes, conditions: Conditions) -> dict[int, str]:
    reasons: dict[int, list[str]] = defaultdict(list)
    of_all_runs = digest(conditions.per_run)
    for held in (held for unit, held in holdings.units.items() if unit not in live):
        had, entries = held.finished, [conditions.per_run[run] for run in held.outputs if run in conditions.per_run]
        current = {of_all_runs, conditions_digest(conditions, held.outputs), *map(digest, entries)}
        for run in held.outputs:
            if had is None:
                reasons[run].append("there is no record of how it was made")
                continue
            # A run's own side file may have been archived with it.
            reasons[run].append(SIDE_FILE_CHANGED if entries and had.conditions not in current else "")
            reasons[run].append(recipes.changes(had.recipe, run))
    return {run: joined(*whys) for run, whys in sorted(reasons.items())}


def _run_statuses(files: list[FileWork], archived: dict[int, str]) -> list[RunStatus]:
    by_run: dict[int | None, list[FileWork]] = {run: [] for run in archived}
    for work in files:
        for run in work.held.outputs or [work.match.run]:
            by_run.setdefault(run, []).append(work)
    return [_run_status(run, by_run[run], archived) for run in sorted(by_run, key=lambda run: (run is None, run))]


def _run_status(run: int | None, works: list[FileWork], archived: dict[int, str]) -> RunStatus:
    states, whys = [work.state for work in works], [work.why for work in works]
    if run is not None and run in archived:
        states.append("stale" if archived[run] else "done")
        since = f", and since then {archived[run]}" if archived[run] else ""
        whys.append(f"partly archived{since}" if works else f"archived{since}")
    new = [work.match.name for work in works if work.state == "new"]
    if 0 < len(new) < len(states):
        states.append("outdated")
        whys.append(f"new file: {', '.join(new)}")
    return RunStatus(run, _worst(states), joined(*whys), [work.match.name for work in works], run in archived)


def _worst(states: Iterable[State]) -> State:
    return min(states, key=_WORST_FIRST.index, default=_WORST_FIRST[-1])
