"""Plans a whole job, and finds its mistakes before anything is written."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import permutations
from typing import Any

from rayrec.core.errors import JobError, NoInputError, RayrecError, StorageError
from rayrec.core.runs import RunRanges
from rayrec.core.settings import EvaluateSettings, ReconstructSettings, SimulateSettings, TrainSettings
from rayrec.io.storage.publish import check_writable
from rayrec.io.storage.urls import READ_ONLY, is_storage_fault
from rayrec.report.folder import report_files
from rayrec.workflow.evaluate.plan import choose_entrants, plan_evaluation
from rayrec.workflow.inputs import check_column_names
from rayrec.workflow.job.load import Document, Job
from rayrec.workflow.job.paths import (
    export_folders,
    is_within,
    paths_in,
    reads_export_of,
    reads_from,
    real_path,
    sources,
    target,
)
from rayrec.workflow.reconstruct.models import choose_models
from rayrec.workflow.reconstruct.plan import ReconstructPlan, plan_reconstruction
from rayrec.workflow.simulate.plan import plan_simulation
from rayrec.workflow.status import Plan, Upstream, status_of
from rayrec.workflow.train.plan import TrainPlan, plan_training


def _folders(document: Document[Any]) -> list[str]:
    folders = [target(document), getattr(document.settings, "report", None), *export_folders(document).values()]
    return list(dict.fromkeys(filter(None, folders)))


@contextmanager
def _mistakes_of(document: Document[Any]) -> Iterator[None]:
    try:
        yield
    except NoInputError as error:
        raise NoInputError(f"{document.where}: {error}") from error
    except Exception as error:
        if is_storage_fault(error):
            raise StorageError(f"{document.where}: {error}") from error
        if isinstance(error, RayrecError | OSError):
            raise JobError(f"{document.where}: {error}") from error
        raise


def _lacks_layout(document: Document[Any]) -> bool:
    """It is in a file, such as a channel map, that an earlier document has yet to simulate."""
    try:
        document.detector.layout(document.settings)
    except NoInputError:
        return True
    return False


def plan_document(document: Document[Any], upstream: Upstream, runs: RunRanges | None) -> Plan:
    settings = document.settings
    with _mistakes_of(document):
        if isinstance(settings, SimulateSettings):
            return plan_simulation(document)
        is_simulated = reads_from(document, upstream.folders) is not None
        if isinstance(settings, TrainSettings) and not (is_simulated and _lacks_layout(document)):
            kinds = document.detector.training_inputs(settings)
            for name, source in settings.inputs.given().items():
                check_column_names(name, source, kinds[name])
        if settings.report:
            report_files(settings.report).check_free(["index.html"])
        if is_simulated or any(reads_export_of(document, other) for other in upstream.exporting):
            has_layout = not set(paths_in(getattr(settings, "model", None))) & set(upstream.folders)
            if isinstance(settings, ReconstructSettings) and has_layout:
                choose_models(document, upstream)
            if isinstance(settings, EvaluateSettings) and has_layout:
                choose_entrants(document, upstream)
            return Plan(
                status_of(document, "new", f"its input is about to be {'simulated' if is_simulated else 'exported'}")
            )
        if isinstance(settings, TrainSettings):
            return plan_training(document)
        if isinstance(settings, EvaluateSettings):
            return plan_evaluation(document, upstream)
        return plan_reconstruction(document, upstream, runs)


def plan_job(job: Job, runs: RunRanges | None = None) -> list[Plan]:
    """Each plan allows for what the documents before it are about to do."""
    _check_folders(job)
    upstream, plans, given_up = Upstream(), [], list[str]()
    for document in job.documents:
        if missing := reads_from(document, given_up):
            plans.append(Plan(status_of(document, "skipped", f"it needs {missing}"), needs_ray=False))
            given_up.append(target(document))
            continue
        plan = plan_document(document, upstream, runs)
        plans.append(plan)
        if isinstance(plan, TrainPlan) and plan.given_up is not None:
            given_up.append(target(document))
        settings, detector = document.settings, document.detector
        if isinstance(settings, SimulateSettings) and plan.needs_ray:
            upstream.folders.append(settings.output)
        if isinstance(settings, ReconstructSettings) and plan.has_work:
            upstream.exporting.append(document)
        if isinstance(settings, TrainSettings) and not isinstance(plan, TrainPlan) and _lacks_layout(document):
            upstream.folders.append(settings.model)
        elif isinstance(settings, TrainSettings) and not (isinstance(plan, TrainPlan) and plan.current):
            future = {"layout": detector.layout(settings), "methods": detector.method_names(settings)}
            upstream.models[settings.model] = {"detector": settings.detector} | future
    picked = [not isinstance(p, ReconstructPlan) or p.status.runs for p in plans if p.status.task == "reconstruct"]
    if runs is not None and not picked:
        raise JobError("--runs picks runs to reconstruct, and this job reconstructs none")
    if runs is not None and not any(picked):
        raise NoInputError(f"--runs {runs}: no input file belongs to these runs")
    return plans


def check_outputs(job: Job, plans: list[Plan]) -> None:
    for document, plan in zip(job.documents, plans, strict=True):
        with _mistakes_of(document):
            for folder in _folders(document) if plan.has_work else []:
                check_writable(folder)


def _check_folders(job: Job) -> None:
    written = [(document, folder) for document in job.documents for folder in _folders(document)]
    for (first, folder), (second, other) in permutations(written, 2):
        if real_path(folder) == real_path(other):
            raise JobError(f"{second.where}: {folder} is also written by the document at {first.where}")
    for document in (document for document in job.documents if document.settings.task == "reconstruct"):
        output = target(document)
        for other in [*(folder for _, folder in written if folder != output), *sources(document)]:
            real, real_output = real_path(other), real_path(output)
            if is_within(real, real_output) and not real.removeprefix(real_output).startswith("/_"):
                raise JobError(f"{document.where}: {other} lies in the output {output}, which must hold results only")
        if document.settings.report == output:
            raise JobError(f"{document.where}: the report and the output need a folder each")
        if output in export_folders(document).values():
            raise JobError(f"{document.where}: an export and the output need a folder each")
    for document, folder in written:
        if folder.startswith(READ_ONLY):
            scheme = folder.partition("://")[0]
            raise JobError(f"{document.where}: cannot write to {folder}: rayrec can only read {scheme}:// URLs")
        if "{run}" in folder or "*" in folder:
            raise JobError(f"{document.where}: {folder} is a folder to write, so it cannot have {{run}} or *")
