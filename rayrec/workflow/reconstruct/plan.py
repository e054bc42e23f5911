"""Plans a reconstruction: the files to do, the outputs to withdraw, the exports, and which archived runs are stale."""

import os
from collections import defaultdict
from dataclasses import dataclass, replace

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions
from rayrec.core.digest import digest
from rayrec.core.errors import JobError, NoInputError
from rayrec.core.inputs import InputKind
from rayrec.core.runs import RunRanges
from rayrec.core.settings import ReconstructSettings
from rayrec.io.storage.patterns import Match, Pattern
from rayrec.io.storage.urls import Entry, is_local
from rayrec.workflow.failures import is_due
from rayrec.workflow.inputs import all_files, no_input, probe_first
from rayrec.workflow.job.load import Document
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holdings, Ledger
from rayrec.workflow.reconstruct.bookkeeping.skipping import Moves, as_wanted
from rayrec.workflow.reconstruct.exports.plan import ExportPlan, plan_exports
from rayrec.workflow.reconstruct.file_work import FileWork, compare, foresee
from rayrec.workflow.reconstruct.kept import keeping
from rayrec.workflow.reconstruct.models import ModelChoice, choose_models
from rayrec.workflow.reconstruct.recipes import SIDE_FILE_CHANGED, Recipes, conditions_digest
from rayrec.workflow.reconstruct.run_states import run_statuses, worst
from rayrec.workflow.status import Plan, Upstream, joined, status_of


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
    """As they will be after the `moves`."""
    moves: list[Moves]
    inputs: list[FileWork]
    files: list[FileWork]
    """The inputs that `--runs` picks."""
    to_do: list[FileWork]
    archived: dict[int, str]
    """For each run with an output whose input is gone: why that is stale, or nothing."""
    runs: RunRanges | None
    exports: ExportPlan
    simulated: bool

    @property
    def has_work(self) -> bool:
        return self.needs_ray or bool(self.moves)


def plan_reconstruction(
    document: Document[ReconstructSettings], upstream: Upstream, runs: RunRanges | None
) -> ReconstructPlan:
    settings = document.settings
    models, name, kind = choose_models(document, upstream)
    source, kind, wanted = settings.inputs.given()[name], keeping(kind, settings.keep), settings.wanted_runs
    if runs is not None and not Pattern(source.path).has_run:
        raise JobError(f"--runs picks files by name, so it needs {{run}} in the path {source.path}")
    ledger = Ledger(settings.output)
    identity = ledger.identity(settings.detector, name, source.path)
    ledger.check_owner(identity)
    holdings, moves = as_wanted(ledger, ledger.holdings(), wanted)
    every = _without_hard_links(all_files(source, document), holdings)
    if not every and not any(held.made for held in holdings.units.values()):
        raise no_input(name, source)
    matches = [match for match in every if match.run in wanted]
    try:
        known: Conditions | None = document.detector.conditions(settings, models[0].manifest["layout"])
    except NoInputError:
        if matches:
            raise
        known = None  # The side files were archived with the inputs.
    conditions, recipes = known or Conditions(), Recipes(document, models, known)
    compared = compare(document, matches, recipes, conditions, holdings)
    inputs = [foresee(work, document, models, conditions) for work in compared]
    files = [work for work in inputs if runs is None or (work.match.run or 0) in runs]
    archived = _archived(holdings, {work.unit for work in inputs}, recipes, conditions)

    to_do = [work for work in files if work.state != "done" and is_due(work.failed, document)]
    exports = plan_exports(document, holdings, {work.unit: work.match for work in inputs}, runs)
    needs_ray = bool(to_do) or any(is_due(work.failed, document) for work in exports.to_write)
    # A finished file shows that the job is right, so that a fault in a new one is that file's own.
    finished_first = [work.match for work in sorted(inputs, key=lambda work: work.state != "done")]
    found = probe_first(finished_first, source, kind) if settings.report or needs_ray else None
    skipped = [match for match in every if match.run not in wanted]
    by_run = run_statuses(files, skipped, holdings, wanted, archived, moves, exports)
    if runs is not None:  # A file's banks may give another run than its name.
        picked = {work.match.name for work in files}
        by_run = [run for run in by_run if (run.run or 0) in runs or picked.intersection(run.files)]
    status = status_of(document, worst(run.state for run in by_run if run.state != "skipped"))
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
        moves,
        inputs,
        files,
        to_do,
        archived,
        runs,
        exports,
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


def _archived(holdings: Holdings, live: set[str], recipes: Recipes, conditions: Conditions) -> dict[int, str]:
    reasons: dict[int, list[str]] = defaultdict(list)
    of_all_runs = digest(conditions.per_run)
    for held in (held for unit, held in holdings.units.items() if unit not in live):
        had, entries = held.finished, [conditions.per_run[run] for run in held.made if run in conditions.per_run]
        current = {of_all_runs, conditions_digest(conditions, held.made), *map(digest, entries)}
        for run in held.outputs:
            if had is None:
                reasons[run].append("there is no record of how it was made")
                continue
            # A run's own side file may have been archived with it.
            reasons[run].append(SIDE_FILE_CHANGED if entries and had.conditions not in current else "")
            reasons[run].append(recipes.changes(had.recipe, run))
    return {run: joined(*whys) for run, whys in sorted(reasons.items())}
