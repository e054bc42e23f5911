"""Training is redone when its inputs, side files, settings or algorithm change, unless inputs have been archived."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions
from rayrec.core.digest import digest
from rayrec.core.errors import InputError, JobError, NoInputError
from rayrec.core.settings import TrainSettings
from rayrec.io.storage.patterns import Match
from rayrec.report.folder import report_files
from rayrec.workflow.failures import is_due
from rayrec.workflow.inputs import find_files, probe_inputs
from rayrec.workflow.job.load import Document
from rayrec.workflow.model_folder import read_manifest
from rayrec.workflow.recipe import changes, recipe_of
from rayrec.workflow.status import FORCED, Plan, joined, status_of
from rayrec.workflow.train.failures import past_failure
from rayrec.workflow.train.trained_on import TrainedOn, trained_on

_OPAQUE = ("input files", "side files", "layout")
_NOT_FROM_THE_JOB_FILE = ("algorithm", "input files", "side files")


@dataclass(frozen=True)
class TrainPlan(Plan):
    document: Document[TrainSettings]
    recipe: Json
    files: dict[str, list[Match]]
    conditions: Conditions
    current: Json | None = None
    """The manifest of the stored model, if that stays. Then at most the report is left to do."""
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """What the stored model lacks."""
    given_up: str | None = None
    """Why this training has failed for good, where a watch leaves it alone."""


def plan_training(document: Document[TrainSettings]) -> TrainPlan:
    plan = _compared_with_stored(document)
    failed = past_failure(document.settings, plan.recipe) if plan.needs_ray and not document.retry else None
    if failed and not is_due(failed, document):
        return replace(plan, status=status_of(document, "failed", failed.cause), needs_ray=False, given_up=failed.cause)
    return plan


def _compared_with_stored(document: Document[TrainSettings]) -> TrainPlan:
    settings, detector = document.settings, document.detector
    manifest = read_manifest(settings.model)
    if manifest and manifest["detector"] != settings.detector:
        raise JobError(f"{settings.model} holds a model for the detector {manifest['detector']}; choose another folder")
    files = {name: find_files(source, document) for name, source in settings.inputs.given().items()}
    layout = detector.layout(settings)
    recipe = recipe_of(document) | {
        "layout": json.dumps(layout),  # As text, since the order of its keys matters too.
        "input files": {
            name: digest([(match.name, match.run, match.entry.stamp) for match in matches])
            for name, matches in files.items()
        },
    }
    provenance = manifest["provenance"] if manifest else {}
    earlier = provenance.get("recipe", {})
    used = trained_on(provenance, settings, files) if earlier else TrainedOn()
    is_edited = changes(earlier, recipe, _OPAQUE, ignored=_NOT_FROM_THE_JOB_FILE)
    if manifest and used.archived and not (is_edited or document.retrain):
        return _keep(document, manifest, used)

    kinds = detector.training_inputs(settings)
    probe_inputs(document, files, kinds)
    conditions = detector.conditions(settings, layout)
    recipe |= _side_files(conditions)
    plan = TrainPlan(status_of(document, "new"), document, recipe, files, conditions)
    if manifest is None:
        return plan
    if changed := changes(earlier, recipe, _OPAQUE) or FORCED * document.force:
        warnings = [f"{used}, and the new model is trained without them"] if used.archived else []
        return replace(plan, status=status_of(document, "outdated", changed, *warnings), warnings=warnings)
    if passing := set(used.failures) - set(provenance.get("lasting_failures", [])):
        return replace(plan, status=status_of(document, "outdated", f"trained without: {'; '.join(sorted(passing))}"))
    if _lacks_report(settings, manifest["id"], recipe):
        status = status_of(document, "outdated", "the report is missing or outdated; the model stays")
        return replace(plan, status=status, current=manifest)
    return _with_nothing_to_do(replace(plan, status=status_of(document, "done")), manifest, used)


def _keep(document: Document[TrainSettings], manifest: Json, used: TrainedOn) -> TrainPlan:
    """Training again would lose what the archived files taught, and outdate every output."""
    settings, earlier = document.settings, manifest["provenance"]["recipe"]
    now = earlier | {"algorithm": document.detector.algorithm} | ({"input files": None} if used.has_changed else {})
    with suppress(NoInputError, InputError):  # Side files may be archived too.
        now |= _side_files(document.detector.conditions(settings, manifest["layout"]))
    report = "its report is missing or outdated" if _lacks_report(settings, manifest["id"], earlier) else ""
    though = joined(changes(earlier, now, _OPAQUE), report)
    why = f"{used}, so it stays{f', although {though}' if though else ''}; `--retrain` trains on what is there"
    status = status_of(document, "stale" if though else "done", why)
    plan = TrainPlan(status, document, earlier, {}, Conditions(), warnings=[why] if though else [])
    return _with_nothing_to_do(plan, manifest, used)


def _with_nothing_to_do(plan: TrainPlan, manifest: Json, used: TrainedOn) -> TrainPlan:
    failed = status_of(plan.document, "failed", f"trained without: {'; '.join(used.failures)}", plan.status.why)
    status = failed if used.failures else plan.status
    return replace(plan, status=status, current=manifest, needs_ray=False, failures=used.failures)


def _side_files(conditions: Conditions) -> Json:
    return {"side files": digest([conditions.common, conditions.per_run])}


def report_recipe(model_id: str, recipe: Json) -> Json:
    return {"model": model_id, "training": digest(recipe)}


def _lacks_report(settings: TrainSettings, model_id: str, recipe: Json) -> bool:
    return bool(settings.report and not report_files(settings.report).is_current(report_recipe(model_id, recipe)))
