"""Runs a job's documents in order, on any engine."""

import traceback
from collections.abc import Callable
from typing import Any

from rayrec.core.errors import JobError, RayrecError
from rayrec.core.runs import RunRanges
from rayrec.io.storage.urls import is_storage_fault
from rayrec.workflow.context import Context
from rayrec.workflow.evaluate.task import evaluate
from rayrec.workflow.events import Progress, Result
from rayrec.workflow.job.load import Document, Job
from rayrec.workflow.job.paths import reads_export_of, reads_from, target
from rayrec.workflow.planning import plan_document
from rayrec.workflow.reconstruct.task import reconstruct
from rayrec.workflow.simulate.task import simulate
from rayrec.workflow.status import Plan, Upstream
from rayrec.workflow.train.task import train

_TASKS: dict[str, Callable[[Any, Context], Result]] = {
    "simulate": simulate,
    "train": train,
    "reconstruct": reconstruct,
    "evaluate": evaluate,
}


def run_job(job: Job, plans: list[Plan], runs: RunRanges | None, context: Context) -> int:
    """Emits a Result for each document, and gives the exit status."""
    written: list[Document[Any]] = []
    absent: list[str] = []
    exit_status = 0
    for document, plan in zip(job.documents, plans, strict=True):
        if missing := reads_from(document, absent):
            result = Result(*_head(document), "skipped", failures=[f"it needs {missing}, which was not made"])
        else:
            context.emit(Progress("Starting {} {}".format(*_head(document))))
            is_stale = reads_from(document, map(target, written)) or any(reads_export_of(document, w) for w in written)
            result = _run(document, None if is_stale else plan, runs, context)
        if result.state in ("failed", "skipped", "refused"):
            absent.append(target(document))
        elif plan.has_work:
            written.append(document)
        context.emit(result)
        exit_status = max(exit_status, result.exit_status)
    return exit_status


def _head(document: Document[Any]) -> tuple[str, str, str]:
    return document.settings.task, document.settings.detector, target(document)


def _run(document: Document[Any], plan: Plan | None, runs: RunRanges | None, context: Context) -> Result:
    """Without a plan, what the document reads has changed since the job was planned."""
    try:
        return _TASKS[document.settings.task](plan or plan_document(document, Upstream(), runs), context)
    except JobError as error:
        return Result(*_head(document), "refused", failures=[str(error)])
    except Exception as error:
        known = isinstance(error, RayrecError | PermissionError) or is_storage_fault(error)
        cause = str(error) if known else f"a bug in rayrec; please report it\n{traceback.format_exc()}"
        return Result(*_head(document), "failed", failures=[cause])
