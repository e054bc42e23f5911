"""Training on tables in memory."""

import os
import warnings
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.api.jobs import submit
from rayrec.api.model import LoadedModel, load_model
from rayrec.api.tables import as_arrow, is_table
from rayrec.core.errors import JobError, RayrecError, suggest
from rayrec.core.settings.block import resolve_path
from rayrec.core.settings.inputs import Input
from rayrec.detectors import detector_names, get_detector
from rayrec.io.storage.temporary import temporary_folder
from rayrec.io.storage.urls import read_bytes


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
        (result,) = submit(_with_files(document | own, folder), quiet=quiet).results
        if result.state not in ("done", "up to date"):
            raise RayrecError(f"train(): {'; '.join(result.failures).replace(f'{folder}/', '')}")
        for failure in result.failures:
            warnings.warn(f"trained without: {failure.replace(f'{folder}/', '')}", stacklevel=2)
        report = resolve_path(os.fspath(document["report"]), os.getcwd())
        events = pq.read_table(pa.BufferReader(read_bytes(f"{report}/test_events.parquet")))
        return Trained(load_model(document["model"]), events.to_pandas() if hasattr(table, "iloc") else events)


def _with_files(document: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """Puts a Parquet file in the place of each table, since the workers read files."""
    numbers = count(1)

    def stored(value: Any) -> Any:
        if is_table(value):
            pq.write_table(as_arrow(value), path := f"{folder}/table_{next(numbers)}.parquet")
            return path
        return {key: stored(item) for key, item in value.items()} if isinstance(value, Mapping) else value

    return {key: stored(value) for key, value in document.items()}
