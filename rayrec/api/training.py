"""Training on tables in memory."""

import os
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.api.jobs import submit_loaded
from rayrec.api.model import LoadedModel, load_model
from rayrec.api.tables import as_arrow, is_table
from rayrec.api.terminal import Terminal
from rayrec.core.errors import JobError, RayrecError, suggest
from rayrec.core.settings.block import resolve_path
from rayrec.core.settings.inputs import Input
from rayrec.detectors import detector_names, get_detector
from rayrec.io.storage.temporary import temporary_folder
from rayrec.io.storage.urls import read_bytes
from rayrec.workflow.events import Event, Result
from rayrec.workflow.job.load import load_job


class Trained(NamedTuple):
    model: LoadedModel
    test_events: Any
    """Those that it was not fitted to, with their truth: a DataFrame if it was trained on one, else an Arrow table."""


def train(table: Any, *, detector: str, kind: str | None = None, quiet: bool = False, **keys: Any) -> Trained:
    """Runs a `train` document on a table: pandas, Arrow, uproot's or awkward's arrays, or a dict of columns.

    `kind` is the input's name, by default the detector's first. The keys are the input's, such as `columns`, and the
    document's, such as `bar`; a further input goes under its name. A table may stand wherever a path may. Without
    `model` and `report`, nothing stays on disk.
    """
    if detector not in detector_names():
        raise JobError(f"train(): unknown detector '{detector}'; {suggest(detector, detector_names())}")
    inputs = get_detector(detector).train_settings.model_fields["inputs"].annotation
    names = list((get_args(inputs) or [inputs])[0].model_fields)
    main = {"path": as_arrow(table)} | {
        key: keys.pop(key) for key in Input.model_fields.keys() & keys.keys() - {"path"}
    }
    others = {name: keys.pop(name) for name in names if name in keys} | keys.pop("inputs", {})
    with temporary_folder("rayrec-train-") as folder:
        document = {"model": f"{folder}/model", "report": f"{folder}/report"}
        document |= {key: value for key, value in keys.items() if value is not None}
        own = {"task": "train", "detector": detector, "inputs": {kind or names[0]: main} | others}
        result = _submit(_with_files(document | own, folder), folder, quiet)
        if result.state not in ("done", "up to date"):
            raise (JobError if result.state == "refused" else RayrecError)(f"train(): {'; '.join(result.failures)}")
        for failure in result.failures:
            warnings.warn(f"trained without: {failure}", stacklevel=2)
        report = resolve_path(os.fspath(document["report"]), os.getcwd())
        events = pq.read_table(pa.BufferReader(read_bytes(f"{report}/test_events.parquet")))
        return Trained(load_model(document["model"]), events.to_pandas() if hasattr(table, "iloc") else events)


def _submit(document: dict[str, Any], folder: str, quiet: bool) -> Result:
    """Nothing that it shows, gives or raises names the temporary folder, which is gone when the user reads it."""

    def plain(text: str) -> str:
        text = re.sub(rf"{re.escape(folder)}/(\w+)\.parquet", r"the table `\1`", text)
        return text.replace(f"{folder}/model", "memory")

    def for_user(result: Result) -> Result:
        summary = [line for line in result.summary if folder not in line]
        notes, failures = list(map(plain, result.warnings)), list(map(plain, result.failures))
        return replace(result, target=plain(result.target), summary=summary, warnings=notes, failures=failures)

    with Terminal(quiet) as terminal:

        def show(event: Event) -> None:
            terminal.show(for_user(event) if isinstance(event, Result) else event)

        try:
            return for_user(submit_loaded(load_job(document), show).results[0])
        except JobError as error:
            raise JobError(plain(str(error)).replace("the job, document 1", "train()")) from None


def _with_files(block: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """Puts a Parquet file in the place of each table, since the workers read files. It is named after its key."""

    def stored(key: str, value: Any) -> Any:
        if is_table(value):
            pq.write_table(as_arrow(value), path := f"{folder}/{key}.parquet")
            return path
        if isinstance(value, Mapping):
            return {own: stored(key if own == "path" else own, item) for own, item in value.items()}
        return value

    return {key: stored(key, value) for key, value in block.items()}
