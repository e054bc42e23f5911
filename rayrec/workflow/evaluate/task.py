"""The `evaluate` task: score every model on the same events, and write the report and its figures as JSON."""

import json
import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rayrec.core.arrays import Json
from rayrec.core.contract import Contender, EvaluationRecord, Tally
from rayrec.core.errors import DataError
from rayrec.core.page import Section, Table
from rayrec.core.redact import redact, redact_json
from rayrec.io.storage.lease import lease
from rayrec.report.folder import write_report
from rayrec.report.sections import cut_flow_section, folded, warnings_section
from rayrec.workflow.context import Context
from rayrec.workflow.evaluate import scoring
from rayrec.workflow.evaluate.plan import FIGURES_FILE, EvaluatePlan, plan_evaluation
from rayrec.workflow.evaluate.scoring import Scores, Scoring
from rayrec.workflow.events import Progress, Result
from rayrec.workflow.model_folder import read_model
from rayrec.workflow.provenance import input_facts, stamp
from rayrec.workflow.status import Upstream
from rayrec.workflow.train.units import Reading
from rayrec.workflow.train.workspace import workspace

FORMAT, FORMAT_VERSION = "rayrec-evaluation", 1


def evaluate(plan: EvaluatePlan, context: Context) -> Result:
    settings = plan.document.settings
    if plan.needs_ray:
        waiting = Progress("Waiting for another submission that writes this evaluation")
        with lease(f"{settings.report}/_leases", lambda: context.emit(waiting)) as held:
            again = plan_evaluation(plan.document, Upstream())  # Whoever held the lease may have done the work.
            assert isinstance(again, EvaluatePlan)
            if (plan := again).needs_ray:
                with workspace(f"{settings.report}/_work", held) as space:
                    record, reading = _score(plan, space.selected, context)
                held.check()
                return _publish(plan, record, reading, context)
    state, why = plan.status.state, [plan.status.why] if plan.status.why else []
    summary, warnings = why * (state == "done"), why * (state == "stale")
    return Result("evaluate", settings.detector, settings.report, "up to date", summary, warnings, plan.failures)


def _score(plan: EvaluatePlan, scratch: str, context: Context) -> tuple[EvaluationRecord, Reading]:
    settings = plan.document.settings
    contenders = {}
    for name, each in plan.entrants.items():
        model = read_model(each.folder, each.manifest)
        light = replace(model, provenance={"data": model.provenance["data"]})  # Workers need no list of files.
        contenders[name] = Contender(light, each.method, each.conditions)
    reading, scores = Reading(context, settings.workers, settings.gpus), Scores()
    units = reading.units(plan.document, plan.kinds, plan.files, scratch)
    sink = partial(scoring.gather, sum(unit.size for unit in units))
    for _, part in reading.run("Evaluating", units, sink, score=Scoring(plan.document, contenders)):
        scores.add(part, scoring.SAMPLE_ROWS)
    scores.thin(scoring.SAMPLE_ROWS)
    reading.failures += [f"run {run}: {cause}" for run, cause in sorted(scores.refused.items())]
    runs = dict(sorted(scores.runs.items()))
    if not (cuts := sum(runs.values(), Tally()).cuts).events_out:
        counts = ", ".join(f"{name}: {count:,}" for name, count in cuts.rejected.items() if count)
        headline = f"none of {cuts.events_in:,} events can be scored" + (f" ({counts})" if counts else "")
        raise DataError("\n".join([headline, *reading.failures]))
    return EvaluationRecord(contenders, runs, next(iter(scores.tables), None)), reading


def _publish(plan: EvaluatePlan, record: EvaluationRecord, reading: Reading, context: Context) -> Result:
    settings, detector = plan.document.settings, plan.document.detector
    context.emit(Progress("Writing the report"))
    card = detector.scorecard(settings, record)
    data, failures = "simulated" if reading.simulated else settings.data, sorted(map(redact, reading.failures))
    notes = [f"run {run}: {note}" for run, tally in record.runs.items() for note in tally.notes]
    warnings = [*_seen_in_training(plan), *card.warnings, *notes]
    cuts = sum(record.runs.values(), Tally()).cuts
    models = [
        {"name": name, "folder": each.folder, "id": each.manifest["id"], "method": each.method}
        for name, each in plan.entrants.items()
    ]
    inputs = input_facts(plan.files)
    figures = {"format": FORMAT, "format_version": FORMAT_VERSION, "detector": settings.detector, "data": data}
    figures |= card.figures | {"events": {"in": cuts.events_in, "out": cuts.events_out, "rejected": cuts.rejected}}
    figures |= {"warnings": warnings, "failures": failures, "compared": models, "inputs": inputs} | stamp(settings)

    files = [{"input": file["input"], "file": file["path"], "bytes": file["bytes"]} for file in inputs]
    made = [
        Table("models", "The models that were scored.", models),
        Table("inputs", "The files that were read.", files),
    ]
    sections = [
        *warnings_section([f"Left out: {cause}" for cause in failures] + warnings),
        *card.sections,
        cut_flow_section(record.runs),
        Section("Provenance", made),
    ]
    recipe = {"evaluation": plan.recipe, "failures": failures, "worth_retrying": bool(reading.passing_failures)}
    beside = {FIGURES_FILE: json.dumps(redact_json(_plain(figures)), indent=1).encode()}
    write_report(settings.report, f"{detector.title}: evaluation", data, sections, recipe, beside)
    summary = [*card.summary, f"report: {settings.report}/index.html, and its figures in {FIGURES_FILE}"]
    return Result(
        "evaluate",
        settings.detector,
        settings.report,
        "done",
        summary,
        folded(warnings),
        failures,
        len(inputs),
        cuts.events_in,
    )


def _seen_in_training(plan: EvaluatePlan) -> list[str]:
    scored = {file["path"] for file in input_facts(plan.files)}
    warnings = {}
    for each in plan.entrants.values():
        if seen := sorted(scored & {file["path"] for file in each.manifest["provenance"]["inputs"]}):
            files = seen[0] + (f" and {len(seen) - 1:,} more of these files" if len(seen) > 1 else "")
            warnings[each.folder] = f"the model in {each.folder} was trained on {files}, so its figures may flatter it"
    return list(warnings.values())


def _plain(value: Any) -> Json | Any:
    """As strict JSON has it: a figure that is not known is null."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
