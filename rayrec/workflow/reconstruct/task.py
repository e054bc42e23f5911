"""The `reconstruct` task: hands out the files that need work, records those that fail, and sums up."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal

from rayrec.core.arrays import Array
from rayrec.core.contract import Tally
from rayrec.core.errors import StorageError
from rayrec.core.runs import RunRanges, named_runs
from rayrec.io.storage.publish import sweep_drafts, write_json
from rayrec.io.storage.urls import remove
from rayrec.report.sections import statuses
from rayrec.workflow.context import Context
from rayrec.workflow.events import Event, Note, Progress, Result
from rayrec.workflow.failures import is_due, write_failure
from rayrec.workflow.pipeline import Failure, each
from rayrec.workflow.reconstruct.bookkeeping import copies
from rayrec.workflow.reconstruct.bookkeeping.catalogue import Catalogue
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holdings, Ledger, is_of_results, unit_of
from rayrec.workflow.reconstruct.bookkeeping.publisher import Published, Publisher
from rayrec.workflow.reconstruct.bookkeeping.skipping import make_moves
from rayrec.workflow.reconstruct.exports.plan import plan_exports
from rayrec.workflow.reconstruct.exports.task import export
from rayrec.workflow.reconstruct.file_work import FileWork
from rayrec.workflow.reconstruct.files import reconstruct_files
from rayrec.workflow.reconstruct.monitoring.report import monitor, run_warnings, stale_warnings
from rayrec.workflow.reconstruct.plan import ReconstructPlan
from rayrec.workflow.reconstruct.stages import Models


def reconstruct(plan: ReconstructPlan, context: Context) -> Result:
    document, settings, ledger = plan.document, plan.document.settings, Ledger(plan.document.settings.output)
    given_up = [work.failure for work in plan.files if work.state == "failed" and not is_due(work.failed, document)]
    state: Literal["done", "up to date"] = "done" if plan.has_work else "up to date"
    result = Result("reconstruct", settings.detector, settings.output, state, failures=given_up)
    holdings: Holdings | None = plan.holdings
    _forget_failures(plan, ledger)
    if plan.moves:
        _move_outputs(plan, ledger, result)
    files = _Reconstruction(plan, ledger, context, result)
    if plan.to_do or plan.moves or not plan.holdings.is_checked:
        holdings = files.run()
    if archived := {run.run: plan.archived[run.run] for run in plan.status.runs if run.run in plan.archived}:
        result.summary.append(f"{len(archived):,} run{'s have' if len(archived) > 1 else ' has'} archived inputs")
        result.warnings[:0] = stale_warnings(archived)
    if skipped := sum(run.state == "skipped" for run in plan.status.runs):
        result.summary.append(f"{skipped:,} run{'s are' if skipped > 1 else ' is'} left out by `runs` or `skip_runs`")
    if holdings is None:
        return result
    try:
        exports = plan.exports
        if holdings is not plan.holdings and settings.export:
            inputs = {holdings.unit_for(work.match.name): work.match for work in plan.inputs}
            exports = plan_exports(document, holdings, inputs, plan.runs)
        export(exports, document, context, result)
        fresh = {each.record.name: each.tallies for each in files.published.values() if each.record}
        monitor(plan, holdings, fresh, context, result)
    except StorageError as error:  # The user should still hear what became of each file.
        result.failures.append(str(error))
    return replace(result, files=len(files.published), events=sum(each.events for each in files.published.values()))


def _forget_failures(plan: ReconstructPlan, ledger: Ledger) -> None:
    """Those of inputs that are gone, changed or skipped, or that have been done since."""
    standing = {work.failed_mark for work in plan.inputs if work.state == "failed"}
    for held in plan.holdings.units.values():
        for mark in held.records:
            if mark.has_failed and mark not in standing:
                remove(ledger.record_url(mark))


def _move_outputs(plan: ReconstructPlan, ledger: Ledger, result: Result) -> None:
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(partial(make_moves, ledger), plan.moves))
    if withdrawn := {run for moves in plan.moves for run in moves.withdrawn}:
        result.summary.append(f"{named_runs(withdrawn)}: skipped, and withdrawn into {ledger.folder}/skipped")
    if restored := {run for moves in plan.moves for run in moves.restored}:
        result.summary.append(f"{named_runs(restored)}: no longer skipped, and put back")


@dataclass
class _Reconstruction:
    plan: ReconstructPlan
    ledger: Ledger
    context: Context
    result: Result
    published: dict[str, Published] = field(default_factory=dict)
    """By unit."""
    cards: dict[str, Array] = field(default_factory=dict)
    """By name, of the fingerprints that workers took."""

    def run(self) -> Holdings | None:
        """Gives what the output then holds, unless storage failed at the end."""
        plan, result = self.plan, self.result
        self.ledger.claim(plan.identity)
        known = copies.read_catalogue(self.ledger, plan.holdings)
        if not plan.to_do:
            return self._withdraw_copies(known, Catalogue())
        sweep_drafts(self.ledger.drafts)
        for name, recipe in plan.recipes.items():
            write_json(self.ledger.recipe_url(name), recipe)
        migrated = self._fingerprint_old_outputs()
        known = Catalogue([known.cards, *(self.cards[name] for name in migrated.values())])
        to_do = [
            replace(work, held=replace(work.held, fingerprints=[migrated[work.unit]]))
            if work.unit in migrated
            else work
            for work in plan.to_do
        ]
        models, publisher = Models.read(plan.models), self._publisher(known)
        self._reconstruct_files(to_do, models, publisher)
        sweep_drafts(self.ledger.drafts)
        try:
            holdings = self._withdraw_copies(known, publisher.catalogue)
        except StorageError as error:  # The user should still hear what became of each file.
            holdings = None
            result.failures.append(f"the check for copies is left for the next submission: {error}")

        runs: dict[int, Tally] = defaultdict(Tally)
        for published in self.published.values():
            result.warnings.extend(published.warnings)
            for run, tally in published.tallies.items():
                runs[run] += tally
        result.failures.sort()
        result.summary[:0] = _summary(runs, len(self.published), sum(work.state == "done" for work in plan.files))
        result.warnings.extend(run_warnings(plan.document.detector, dict(sorted(runs.items())), models.any_for))
        return holdings

    def _fingerprint_old_outputs(self) -> dict[str, str]:
        """By unit, the fingerprints of outputs that had none, and are not about to be made again from the same file."""
        redone = {work.unit for work in self.plan.to_do if not work.may_have_changed}
        units = self.plan.holdings.units.items()
        old = [(unit, held) for unit, held in units if held.outputs and not held.fingerprints and unit not in redone]
        sizes = [sum(entry.size for entry in held.outputs.values()) for _, held in old]
        fingerprint, names = partial(copies.fingerprint_results, self.ledger), {}
        for (unit, _), taken in self.context.run(each("Fingerprinting older outputs", fingerprint, old, sizes)):
            if not isinstance(taken, Failure):
                names[unit], self.cards[taken[0]] = taken
            elif taken.storage:
                raise StorageError(taken.cause)
        return names

    def _publisher(self, known: Catalogue) -> Publisher:
        plan = self.plan
        if plan.document.settings.allow_copies:
            return Publisher(self.ledger, plan.conditions, Catalogue(), {})
        # A changed file may be about to give up its events, as when two files swap their names.
        changing = {work.unit for work in plan.to_do if work.may_have_changed}
        live = {work.unit for work in plan.inputs}
        by_stamp = {
            mark.input: [entry.url for entry in held.outputs.values()]
            for unit, held in plan.holdings.units.items()
            if unit not in live
            and all(map(is_of_results, held.fingerprints))
            and held.outputs
            and (mark := held.finished)
        }
        settled = known.only(name for name in known.names if unit_of(name) not in changing)
        return Publisher(self.ledger, plan.conditions, settled, by_stamp)

    def _reconstruct_files(self, to_do: list[FileWork], models: Models, publisher: Publisher) -> None:
        events = 0

        def emit(event: Event) -> None:
            finished = len(self.published), events
            self.context.emit(replace(event, finished=finished) if isinstance(event, Progress) else event)

        for file, outcome in reconstruct_files(self.plan, to_do, models, publisher, replace(self.context, emit=emit)):
            if outcome is None:
                self.result.warnings.append(
                    f"{file.match.entry.url} is still being written; a later submission will take it"
                )
            elif isinstance(outcome, Failure):
                self._record_failure(file, outcome)
            else:
                self.published[unit_of(outcome.fingerprint)], self.cards[outcome.fingerprint] = outcome, outcome.card
                events += outcome.events

    def _record_failure(self, file: FileWork, failure: Failure) -> None:
        self.result.failures.append(f"{file.match.entry.url}: {failure.cause}")
        self.context.emit(Note(f"failed: {self.result.failures[-1]}"))
        settings = self.plan.document.settings
        write_failure(
            self.ledger.record_url(file.failed_mark), settings, failure, file.failed, file.match.files[0].entry
        )

    def _withdraw_copies(self, known: Catalogue, seen_by_workers: Catalogue) -> Holdings:
        ledger, holdings = self.ledger, self.ledger.holdings()
        known, units = known.only(holdings.fingerprints), dict(holdings.units)
        catalogue = copies.with_new_cards(ledger, holdings, known, self.cards)
        inputs = {holdings.unit_for(work.match.name): work for work in self.plan.inputs}
        found = copies.find_copies(ledger, catalogue, len(known.cards), seen_by_workers.places, self.cards)
        for unit, cause in () if self.plan.document.settings.allow_copies else found:
            held, work = units.pop(unit), inputs.get(unit)
            if work and work.state != "done" and unit not in self.published:
                work = None  # The file may hold other events by now.
            kept = [] if work else [ledger.set_aside(entry) for entry in held.made.values()]
            copies.withdraw(ledger, held)
            self.published.pop(unit, None)
            if work:
                self._record_failure(work, Failure(cause, lasting=True))
            else:
                self.result.failures.append(f"the output of an archived file was moved to {kept[0]}: {cause}")
        holdings = Holdings(units, holdings.catalogues)
        if not holdings.is_checked:
            copies.write_catalogue(ledger, catalogue, holdings.fingerprints, holdings.catalogues)
        return holdings


def _summary(runs: dict[int, Tally], finished: int, untouched: int) -> list[str]:
    total = sum(runs.values(), Tally())
    named = str(RunRanges.of(runs))
    which = f"run{'s' * (len(runs) != 1)} {named}" if 0 < len(named) < 40 else f"{len(runs):,} runs"
    head = f"{total.cuts.events_in:,} events from {finished:,} file{'s' * (finished != 1)}, {which}"
    lines = [head + (f"; {untouched:,} more up to date" if untouched else "")]
    if counts := statuses(total):
        shares = sorted(counts.items(), key=lambda item: -item[1])
        lines.append(f"{sum(counts.values()):,} rows: " + ", ".join(f"{name} {count:,}" for name, count in shares))
    if rejected := [f"{name} {count:,}" for name, count in total.cuts.rejected.items() if count]:
        lines.append("events without a row: " + ", ".join(rejected))
    return lines
