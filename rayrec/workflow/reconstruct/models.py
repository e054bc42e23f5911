"""Which models a reconstruction applies, and which input they read."""

from dataclasses import dataclass

from rayrec.core.arrays import Json
from rayrec.core.errors import DataError, JobError, suggest
from rayrec.core.inputs import InputKind
from rayrec.core.runs import RunRanges
from rayrec.core.settings import ReconstructSettings
from rayrec.workflow.inputs import check_column_names
from rayrec.workflow.job.load import Document
from rayrec.workflow.model_folder import require_manifest
from rayrec.workflow.status import Upstream


@dataclass(frozen=True)
class ModelChoice:
    runs: RunRanges
    folder: str
    manifest: Json
    """Without an `id` where an earlier document is about to train it."""
    method: str


def model_for(models: list[ModelChoice], run: int) -> ModelChoice:
    for model in models:
        if run in model.runs:
            return model
    raise DataError(f"no model covers run {run}; `model` has {', '.join(str(model.runs) for model in models)}")


def choose_method(wanted: str | None, methods: list[str], folder: str) -> str:
    if wanted is not None and wanted not in methods:
        raise JobError(f"the model in {folder} has no method '{wanted}'; it has: {', '.join(methods)}")
    return wanted or methods[0]


def manifest_for(folder: str, detector: str, upstream: Upstream) -> Json:
    manifest = upstream.models.get(folder) or require_manifest(folder)
    if manifest["detector"] != detector:
        raise JobError(f"{folder} holds a model for the detector {manifest['detector']}, not {detector}")
    return manifest


def choose_models(
    document: Document[ReconstructSettings], upstream: Upstream
) -> tuple[list[ModelChoice], str, InputKind]:
    """Checks all that can be checked without the input files."""
    settings = document.settings
    models = []
    for runs, folder in settings.models().items():
        manifest = manifest_for(folder, settings.detector, upstream)
        models.append(ModelChoice(runs, folder, manifest, choose_method(settings.method, manifest["methods"], folder)))
    kinds = [document.detector.reconstruction_inputs(model.manifest["layout"]) for model in models]
    given = {name: own for name, own in settings.inputs.given().items() if name not in document.detector.side_inputs}
    if len(given) != 1:
        raise JobError(f"inputs: give exactly one of: {', '.join(kinds[0])}")
    [(name, source)] = given.items()
    if name not in kinds[0]:
        raise JobError(f"inputs.{name} cannot be reconstructed; {suggest(name, kinds[0])}")
    for model, other in zip(models, kinds, strict=True):
        if set(other[name].required) != set(kinds[0][name].required):
            raise JobError(f"the models in {models[0].folder} and {model.folder} read different columns")
    check_column_names(name, source, kinds[0][name])
    return models, name, kinds[0][name]
