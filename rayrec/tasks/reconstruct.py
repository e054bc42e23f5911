"""The `reconstruct` task: hands out the files that need work, records those that fail, and sums up."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import astuple, replace

from rayrec.core.contract import AnyDetector, Tally
from rayrec.core.digest import digest
from rayrec.core.errors import StorageError
from rayrec.core.method import Model
from rayrec.core.runs import RunRanges
from rayrec.io.parquet_output import event_range
from rayrec.io.publish import read_json, sweep_drafts, write_json
from rayrec.io.storage import remove
from rayrec.models.folder import read_model
from rayrec.plan.ledger import FAILED, FORMAT_VERSION, Ledger, tallies_from_json
from rayrec.plan.reconstruct import FileWork, ReconstructPlan
from rayrec.report.common import cut_flow_section, status_section, statuses, warnings_section
from rayrec.report.folder import report_files, write_report
from rayrec.tasks.context import Context, Failure, Work
from rayrec.tasks.events import Progress, Result
from rayrec.tasks.reconstruct_file import FILES_AT_ONCE, FileReconstructor


def reconstruct(plan: ReconstructPlan, context: Context) -> Result:
    settings = plan.document.settings
    result = Result("reconstruct", settings.detector, settings.output, "done" if plan.to_do else "up to date")
    if plan.to_do:
        _reconstruct_files(plan, context, result)
    if settings.report:
        _monitor(plan, settings.report, context, result)
    return result


def _worker(plan: ReconstructPlan, threads: int = 1) -> FileReconstructor:
    models = [(choice, read_model(choice.folder, choice.manifest)) for choice in plan.models]
    # Workers need neither a model's list of training files nor its manifest.
    light = [(replace(c, manifest={}), replace(m, provenance={"data": m.provenance["data"]})) for c, m in models]
    source = plan.document.settings.inputs.given()[plan.kind_name]
    return FileReconstructor(plan.document, source, plan.kind, light, plan.conditions, threads)


def _reconstruct_files(plan: ReconstructPlan, context: Context, result: Result) -> None:
    settings, to_do = plan.document.settings, plan.to_do
    cpus = 1 if settings.workers else context.engine.cpus_each(len(to_do))
    worker = _worker(plan, cpus)
    ledger = worker.ledger
    ledger.claim(plan.identity)
    sweep_drafts(ledger.drafts)
    for name, recipe in plan.recipes.items():
        write_json(ledger.recipe_url(name), recipe)

    runs: dict[int, Tally] = defaultdict(Tally)
    finished: dict[str, list[int]] = {}
    sizes = [file.match.entry.size for file in to_do]
    work = Work(worker, to_do, sizes, settings.workers, cpus, settings.gpus, overlap=FILES_AT_ONCE)
    for file, tallies in context.run("Reconstructing", work):
        if tallies is None:
            result.warnings.append(f"{file.match.entry.url} is still being written; a later submission will take it")
        elif isinstance(tallies, Failure):
            result.failures.append(f"{file.match.entry.url}: {tallies.cause}")
            _record_failure(ledger, file, tallies)
        else:
            finished[file.own_mark.unit] = list(tallies)
            for run, tally in tallies.items():
                runs[run] += tally
    sweep_drafts(ledger.drafts)
    result.failures.sort()
    result.summary.extend(_summary(runs, len(finished), len(plan.files) - len(to_do)))
    result.warnings.extend(_copies(plan, finished))
    result.warnings.extend(_warnings(plan.document.detector, dict(sorted(runs.items())), _model_of(worker)))


def _record_failure(ledger: Ledger, file: FileWork, failure: Failure) -> None:
    mark = replace(file.own_mark, outputs=FAILED)
    with suppress(StorageError):  # The terminal and the exit status tell of it anyway.
        write_json(ledger.record_url(mark), {"format_version": FORMAT_VERSION, "cause": failure.cause})
        for earlier in {record for record in file.records if record.outputs == FAILED} - {mark}:
            remove(ledger.record_url(earlier))


def _copies(plan: ReconstructPlan, finished: dict[str, list[int]]) -> Iterator[str]:
    """Files of one run that start or end on the same event: a stray copy, or else a counter that restarts."""
    ledger, touched = Ledger(plan.document.settings.output), {run for runs in finished.values() for run in runs}
    inputs: dict[int, dict[str, str]] = defaultdict(dict)
    for file in plan.files:
        for run in touched.intersection(finished.get(file.own_mark.unit, file.outputs if file.state == "done" else ())):
            inputs[run][ledger.output_url(file.own_mark.unit, run)] = file.match.name
    for run, names in sorted(item for item in inputs.items() if len(item[1]) > 1):
        holder: dict[int, str] = {}
        with ThreadPoolExecutor(8) as pool, suppress(FileNotFoundError):
            for name, ends in zip(names.values(), pool.map(event_range, names), strict=True):
                shared = [event for event in ends or () if holder.setdefault(event, name) != name]
                if shared:
                    yield (
                        f"run {run}: {holder[shared[0]]} and {name} both have event {shared[0]}; "
                        "if one is a copy, delete it and its output"
                    )
                    break


def _model_of(worker: FileReconstructor) -> Callable[[int], Model]:
    return lambda run: worker.model_for(run, needed=False)[1]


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


def _warnings(detector: AnyDetector, runs: dict[int, Tally], model_of: Callable[[int], Model]) -> list[str]:
    return [
        f"run {run}: {text}"
        for run, tally in runs.items()
        for text in (*tally.notes, *detector.warnings(model_of(run), tally))
    ]


def _monitor(plan: ReconstructPlan, folder: str, context: Context, result: Result) -> None:
    """Covers every run in the output, and not only those that were just done."""
    detector, ledger = plan.document.detector, Ledger(plan.document.settings.output)
    marks = ledger.current_marks()
    recipe = {"records": digest([astuple(mark) for mark in marks])}
    if not marks or report_files(folder).is_current(recipe):
        return
    context.emit(Progress("Writing the report"))
    with ThreadPoolExecutor(8) as pool:
        records = pool.map(read_json, map(ledger.record_url, marks))
        runs = tallies_from_json(record["runs"] for record in records if record)
    model_of = _model_of(_worker(plan))
    sections = [
        *warnings_section([f"Failed: {cause}" for cause in result.failures] + _warnings(detector, runs, model_of)),
        *detector.monitor(runs, model_of),
        status_section(runs),
        cut_flow_section(runs),
    ]
    data = "simulated" if plan.simulated else plan.document.settings.data
    write_report(folder, f"{detector.title}: monitoring report", data, sections, recipe)
    result.summary.append(f"report: {folder}/index.html")
