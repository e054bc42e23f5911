"""The monitoring report. It covers every run in the output, and not only those that were just done."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

from rayrec.core.contract import AnyDetector, Tally
from rayrec.core.digest import digest
from rayrec.core.method import Model
from rayrec.core.runs import RunRanges
from rayrec.io.storage.publish import read_json
from rayrec.report.folder import report_files, write_report
from rayrec.report.sections import cut_flow_section, status_section, warnings_section
from rayrec.workflow.context import Context
from rayrec.workflow.events import Progress, Result
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holdings, Ledger, tallies_from_json
from rayrec.workflow.reconstruct.plan import ReconstructPlan
from rayrec.workflow.reconstruct.stages import Models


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
        f"run{'s' * (len(runs) > 1)} {RunRanges.of(runs)}: archived and stale ({why}); put the input back to redo it"
        for why, runs in alike.items()
        if why
    ]


def monitor(plan: ReconstructPlan, holdings: Holdings, folder: str, context: Context, result: Result) -> None:
    settings, detector = plan.document.settings, plan.document.detector
    ledger, report = Ledger(settings.output), report_files(folder)
    picked = {work.unit for work in plan.files}
    not_tried = [work for work in plan.inputs if work.state == "failed" and work.unit not in picked]
    failures = [
        *result.failures,
        *(work.match.entry.url + work.why.removeprefix(work.match.name) for work in not_tried),
    ]
    problems = [f"Failed: {cause}" for cause in sorted(failures)] + stale_warnings(plan.archived)
    finished = {mark: held for _, held in sorted(holdings.units.items()) if held.outputs and (mark := held.finished)}
    # With every input archived, only the last report knows what kind of data they were.
    simulated = plan.simulated if plan.inputs else (report.record()["recipe"] or {}).get("simulated", False)
    data = "simulated" if simulated else settings.data
    shown = [[astuple(mark), sorted(held.outputs)] for mark, held in finished.items()]
    recipe = {"records": digest([shown, problems, data]), "simulated": simulated}
    if not (finished or problems) or report.is_current(recipe):
        return
    context.emit(Progress("Writing the report"))
    with ThreadPoolExecutor(8) as pool:
        records = zip(pool.map(read_json, map(ledger.record_url, finished)), finished.values(), strict=True)
        runs = tallies_from_json(
            # Run 0 may have counts and no file.
            {run: tally for run, tally in record["runs"].items() if int(run) in held.outputs or run == "0"}
            for record, held in records
            if record
        )
    model_of = Models.read(plan.models).any_for
    sections = warnings_section(problems + run_warnings(detector, runs, model_of))
    if runs:
        sections += [*detector.monitor(runs, model_of), status_section(runs), cut_flow_section(runs)]
    write_report(folder, f"{detector.title}: monitoring report", data, sections, recipe)
    result.summary.append(f"report: {folder}/index.html")
