"""An evaluation is redone when its inputs, side files, models, settings or algorithm change."""

from collections import Counter
from dataclasses import dataclass, field, replace

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions
from rayrec.core.digest import digest
from rayrec.core.errors import JobError
from rayrec.core.inputs import InputKind
from rayrec.core.settings import EvaluateSettings
from rayrec.io.storage.patterns import Match
from rayrec.report.folder import report_files
from rayrec.workflow.inputs import check_column_names, find_files, probe_inputs
from rayrec.workflow.job.load import Document
from rayrec.workflow.recipe import changes, recipe_of
from rayrec.workflow.reconstruct.models import choose_method, manifest_for
from rayrec.workflow.status import FORCED, Plan, Upstream, status_of

FIGURES_FILE = "evaluation.json"
_OPAQUE = ("input files", "side files", "models")


@dataclass(frozen=True)
class Entrant:
    """One method of one model."""

    folder: str
    manifest: Json
    """Without an `id` where an earlier document is about to train it."""
    method: str
    conditions: Conditions = field(default_factory=Conditions)


@dataclass(frozen=True)
class EvaluatePlan(Plan):
    document: Document[EvaluateSettings]
    recipe: Json
    entrants: dict[str, Entrant]
    kinds: dict[str, InputKind]
    files: dict[str, list[Match]]
    failures: list[str] = field(default_factory=list)
    """What the stored evaluation lacks."""


def choose_entrants(
    document: Document[EvaluateSettings], upstream: Upstream
) -> tuple[dict[str, Entrant], dict[str, InputKind]]:
    """Those to compare, by name, and the columns that serve them all. It checks all that needs no input file."""
    settings, entrants = document.settings, {}
    models, methods = _named(settings.model), list(dict.fromkeys(settings.methods or [""]))
    kinds: dict[str, InputKind] = {}
    for name, folder in models.items():
        manifest = manifest_for(folder, settings.detector, upstream)
        for method in methods:
            label = name if len(methods) == 1 else method if len(models) == 1 else f"{name}: {method}"
            entrants[label] = Entrant(folder, manifest, choose_method(method or None, manifest["methods"], folder))
        for input_name, kind in document.detector.evaluation_inputs(settings, manifest["layout"]).items():
            other = kinds.get(input_name, kind)
            required = {**other.required, **kind.required}
            optional = {key: value for key, value in {**other.optional, **kind.optional}.items() if key not in required}
            kinds[input_name] = replace(other, required=required, optional=optional)
    for name, source in settings.inputs.given().items():
        if name not in kinds:
            raise JobError(f"inputs.{name} cannot be evaluated; the choices are: {', '.join(kinds)}")
        check_column_names(name, source, kinds[name])
    return entrants, kinds


def _named(models: str | list[str] | dict[str, str]) -> dict[str, str]:
    """A model without a name gets the end of its path, as much of it as tells the models apart."""
    if isinstance(models, dict):
        return models
    folders = [models] if isinstance(models, str) else models
    if twice := [folder for folder, count in Counter(folders).items() if count > 1]:
        raise JobError(f"model: {twice[0]} is listed twice")
    depth = 1
    while len(names := {"/".join(folder.split("/")[-depth:]): folder for folder in folders}) < len(folders):
        depth += 1
    return names


def plan_evaluation(document: Document[EvaluateSettings], upstream: Upstream) -> Plan:
    settings, detector = document.settings, document.detector
    entrants, kinds = choose_entrants(document, upstream)
    report = report_files(settings.report)
    report.check_free([FIGURES_FILE])
    stored = report.record()["recipe"] or {}
    earlier = stored.get("evaluation")
    files = {name: find_files(source, document) for name, source in settings.inputs.given().items()}
    models = [[name, each.manifest.get("id"), each.method] for name, each in entrants.items()]
    recipe = recipe_of(document, {"detector": settings.detector, "models": digest(models)})
    plan = EvaluatePlan(status_of(document, "new"), document, recipe, entrants, kinds, files)
    if earlier and not all(files.values()) and report.is_current(stored):
        though = changes(earlier, recipe, _OPAQUE, ignored=("input files", "side files"))
        why = f"its inputs are archived, so the report stays{f', although {though}' if though else ''}"
        return replace(plan, status=status_of(document, "stale" if though else "done", why), needs_ray=False)

    probe_inputs(document, files, kinds)
    for name, each in entrants.items():
        entrants[name] = replace(each, conditions=detector.conditions(settings, each.manifest["layout"]))
    if any(each.folder in upstream.models for each in entrants.values()):
        return Plan(status_of(document, "outdated" if earlier else "new", "its model is about to be trained"))
    recipe |= {
        "side files": digest([[each.conditions.common, each.conditions.per_run] for each in entrants.values()]),
        "input files": digest([[(m.name, m.run, m.entry.stamp) for m in matches] for matches in files.values()]),
    }
    if not earlier:
        return plan
    lacking = f"made without: {'; '.join(stored['failures'])}" if stored["failures"] else ""
    why = changes(earlier, recipe, _OPAQUE) or (lacking if stored["worth_retrying"] else "") or FORCED * document.force
    if why or not report.is_current(stored):
        return replace(plan, status=status_of(document, "outdated", why or "a file of the report is missing"))
    status = status_of(document, "failed" if lacking else "done", lacking)
    return replace(plan, status=status, failures=stored["failures"], needs_ray=False)
