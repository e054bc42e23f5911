"""Training is redone when its inputs, side files, settings or algorithm change, unless inputs have been archived."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions
from rayrec.core.digest import differences, digest
from rayrec.core.errors import InputError, JobError, NoInputError
from rayrec.core.settings import TrainSettings
from rayrec.io.storage.patterns import Match
from rayrec.report.folder import report_files
from rayrec.workflow.inputs import find_files, no_input, probe_first
from rayrec.workflow.job.load import Document
from rayrec.workflow.job.paths import physics_settings
from rayrec.workflow.model_folder import read_manifest
from rayrec.workflow.status import State, Status
from rayrec.workflow.train.trained_on import TrainedOn, trained_on

_NOT_FROM_THE_JOB_FILE = dict.fromkeys(("algorithm", "input files", "side files"))


@dataclass(frozen=True)
class TrainPlan:
    document: Document[TrainSettings]
    status: Status
    recipe: Json
    files: dict[str, list[Match]]
    conditions: Conditions
    current: Json | None = None
    """The manifest of the stored model, if that stays. Then at most the report is left to do."""
    needs_ray: bool = True
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """What the stored model lacks."""


def plan_training(document: Document[TrainSettings]) -> TrainPlan:
    settings, detector = document.settings, document.detector
    manifest = read_manifest(settings.model)
    if manifest and manifest["detector"] != settings.detector:
        raise JobError(f"{settings.model} holds a model for the detector {manifest['detector']}; choose another folder")
    files = {name: find_files(source, document) for name, source in settings.inputs.given().items()}
    layout = detector.layout(settings)
    recipe: Json = {
        "algorithm": detector.algorithm,
        **physics_settings(settings),
        "layout": json.dumps(layout),  # As text, since the order of its keys matters too.
        "input files": {
            name: digest([(match.name, match.run, match.entry.stamp) for match in matches])
            for name, matches in files.items()
        },
    }
    provenance = manifest["provenance"] if manifest else {}
    earlier = provenance.get("recipe", {})
    used = trained_on(provenance, settings, files) if earlier else TrainedOn()
    is_edited = _changes(earlier | _NOT_FROM_THE_JOB_FILE, recipe | _NOT_FROM_THE_JOB_FILE)
    if manifest and used.archived and not (is_edited or document.retrain):
        return _keep(document, manifest, recipe, used)

    kinds = detector.training_inputs(settings)
    for name, source in settings.inputs.given().items():
        if not files[name]:
            raise no_input(name, source)
        probe_first(files[name], source, kinds[name])
    conditions = detector.conditions(settings, layout)
    recipe |= _side_files(conditions)
    plan = TrainPlan(document, _status(settings, "new"), recipe, files, conditions)
    if manifest is None:
        return plan
    if changes := _changes(earlier, recipe):
        warnings = [f"{used}, and the new model is trained without them"] if used.archived else []
        return replace(plan, status=_status(settings, "outdated", "; ".join([changes, *warnings])), warnings=warnings)
    if passing := set(used.failures) - set(provenance.get("lasting_failures", [])):
        return replace(plan, status=_status(settings, "outdated", f"trained without: {'; '.join(sorted(passing))}"))
    if settings.report and not report_files(settings.report).is_current(report_recipe(manifest["id"], recipe)):
        status = _status(settings, "outdated", "the report is missing or outdated; the model stays")
        return replace(plan, status=status, current=manifest)
    return _with_nothing_to_do(replace(plan, status=_status(settings, "done")), manifest, used)


def _keep(document: Document[TrainSettings], manifest: Json, recipe: Json, used: TrainedOn) -> TrainPlan:
    """Training again would lose what the archived files taught, and outdate every output."""
    settings, earlier = document.settings, manifest["provenance"]["recipe"]
    now = earlier | {"algorithm": recipe["algorithm"]} | ({"input files": None} if used.has_changed else {})
    with suppress(NoInputError, InputError):  # Side files may be archived too.
        now |= _side_files(document.detector.conditions(settings, manifest["layout"]))
    missed = [_changes(earlier, now)]
    if settings.report and not report_files(settings.report).is_current(report_recipe(manifest["id"], earlier)):
        missed.append("its report is missing or outdated")
    though = "; ".join(filter(None, missed))
    why = f"{used}, so it stays{f', although {though}' if though else ''}; `--retrain` trains on what is there"
    status = _status(settings, "stale" if though else "done", why)
    plan = TrainPlan(document, status, earlier, {}, Conditions(), warnings=[why] if though else [])
    return _with_nothing_to_do(plan, manifest, used)


def _with_nothing_to_do(plan: TrainPlan, manifest: Json, used: TrainedOn) -> TrainPlan:
    why = "; ".join(filter(None, [f"trained without: {'; '.join(used.failures)}", plan.status.why]))
    status = replace(plan.status, state="failed", why=why) if used.failures else plan.status
    return replace(plan, status=status, current=manifest, needs_ray=False, failures=used.failures)


def _status(settings: TrainSettings, state: State, why: str = "") -> Status:
    return Status("train", settings.detector, settings.model, state, why)


def _side_files(conditions: Conditions) -> Json:
    return {"side files": digest([conditions.common, conditions.per_run])}


def report_recipe(model_id: str, recipe: Json) -> Json:
    return {"model": model_id, "training": digest(recipe)}


def _changes(old: Json, new: Json) -> str:
    hashed = ("input files", "side files", "layout")
    plain = differences(old | dict.fromkeys(hashed), new | dict.fromkeys(hashed))
    return "; ".join(plain + [f"the {key} changed" for key in hashed if old.get(key) != new[key]])
