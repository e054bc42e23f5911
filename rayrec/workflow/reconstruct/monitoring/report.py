"""Judges every run in the output, and not only those that were just done, and keeps the monitoring report current."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress

from rayrec.core.contract import AnyDetector, Tally
from rayrec.core.digest import digest
from rayrec.core.errors import StorageError
from rayrec.core.method import Model
from rayrec.core.page import Section
from rayrec.core.runs import named_runs
from rayrec.report.folder import report_files, write_report
from rayrec.report.sections import cut_flow_section, status_section, warnings_section
from rayrec.report.timelines import timeline_section
from rayrec.report.verdicts import run_sections, verdict_section
from rayrec.workflow.context import Context
from rayrec.workflow.events import Progress, Result
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holdings, Ledger
from rayrec.workflow.reconstruct.monitoring.totals import records_of
from rayrec.workflow.reconstruct.monitoring.verdicts import (
    Judgement,
    Verdicts,
    basis_of,
    judge_output,
    store,
    stored_verdicts,
)
from rayrec.workflow.reconstruct.plan import ReconstructPlan

LONGEST_LIST = 60


def run_warnings(detector: AnyDetector, runs: dict[int, Tally], model_of: Callable[[int], Model]) -> list[str]:
    return [
        f"run {run}: {text}"
        for run, tally in runs.items()
        for text in (*tally.notes, *detector.run_warnings(model_of(run), tally))
    ]


def stale_warnings(archived: dict[int, str]) -> list[str]:
    alike = defaultdict(list)
    for run, why in archived.items():
        alike[why].append(run)
    return [
        f"{named_runs(runs)}: archived and stale ({why}); put the input back to redo it"
        for why, runs in alike.items()
        if why
    ]


def monitor(
    plan: ReconstructPlan, holdings: Holdings, fresh: Mapping[str, dict[int, Tally]], context: Context, result: Result
) -> None:
    """`fresh` has the tallies of the records that were just written."""
    ledger, records, judgement = Ledger(plan.document.settings.output), records_of(holdings), None
    basis, earlier = stored_verdicts(ledger)
    if basis != basis_of(records) and (records or basis):
        judgement = judge_output(plan.document, records, fresh)
        with suppress(StorageError, PermissionError):  # They can be found again from the records.
            store(ledger, records, judgement)
    verdicts = judgement.verdicts if judgement else earlier
    result.summary.extend(_summary(verdicts))
    just_done = {run for tallies in fresh.values() for run in tallies}
    result.warnings.extend(
        f"run {run}: {verdict}: {'; '.join(reasons)}"
        for run, (verdict, reasons) in sorted(verdicts.items(), key=lambda item: item[1][0] != "bad")
        if reasons and (run in just_done or earlier.get(run, ("good",))[0] != verdict)
    )
    if not (folder := plan.document.settings.report):
        return
    report, problems = report_files(folder), _problems(plan, result)
    # With every input archived, only the last report knows what kind of data they were.
    simulated = plan.simulated if plan.inputs else (report.record()["recipe"] or {}).get("simulated", False)
    data = "simulated" if simulated else plan.document.settings.data
    recipe = {"records": digest([basis_of(records), problems, data]), "simulated": simulated}
    if (records or problems or basis) and not report.is_current(recipe):
        context.emit(Progress("Writing the report"))
        detector = plan.document.detector
        sections = _sections(detector, judgement or judge_output(plan.document, records, fresh), problems)
        write_report(folder, f"{detector.title}: monitoring report", data, sections, recipe)
        result.summary.append(f"report: {folder}/index.html")


def _summary(verdicts: Verdicts) -> list[str]:
    counts = []
    for name in ("good", "suspect", "bad"):
        if runs := [run for run, (verdict, _) in verdicts.items() if verdict == name]:
            is_listed = name != "good" and len(named_runs(runs)) < LONGEST_LIST
            counts.append(f"{len(runs):,} {name}" + f" ({named_runs(runs)})" * is_listed)
    return [f"verdicts: {', '.join(counts)}"] if counts else []


def _problems(plan: ReconstructPlan, result: Result) -> list[str]:
    picked = {work.unit for work in plan.files}
    not_tried = [work.failure for work in plan.inputs if work.state == "failed" and work.unit not in picked]
    return [f"Failed: {cause}" for cause in sorted([*result.failures, *not_tried])] + stale_warnings(plan.archived)


def _sections(detector: AnyDetector, judgement: Judgement, problems: list[str]) -> list[Section]:
    counted = {run: total.tally for run, total in judgement.totals.items()}
    runs, model_of = {run: counted[run] for run in judgement.runs}, judgement.model_of
    warnings = warnings_section(problems + run_warnings(detector, runs, model_of))
    if not runs:
        return warnings
    return [
        verdict_section(judgement.runs),
        *warnings,
        timeline_section(judgement.runs, runs),
        *detector.monitor(runs, model_of),
        *run_sections(judgement.runs, runs),
        status_section(counted),
        cut_flow_section(counted),
    ]
