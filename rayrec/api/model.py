"""A trained model, applied to a table in memory with no Ray running."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pyarrow as pa

from rayrec.api.tables import as_arrow
from rayrec.core.arrays import Array, Json, column
from rayrec.core.contract import SOURCE_ROW, Reconstructor, Tally
from rayrec.core.digest import digest
from rayrec.core.errors import DataError, JobError
from rayrec.core.inputs import Batch, InputKind
from rayrec.core.method import Model
from rayrec.core.settings import resolve_path
from rayrec.core.verdicts.judging import judge
from rayrec.detectors import get_detector
from rayrec.io.buffers import to_arrow
from rayrec.io.parquet_output import plain_schema
from rayrec.io.readers import table_batches
from rayrec.io.storage.publish import check_writable, write_bytes
from rayrec.workflow.job.load import validate
from rayrec.workflow.job.yaml_text import RawDocument
from rayrec.workflow.model_folder import read_model
from rayrec.workflow.reconstruct.kept import keeping, reconstruct_keeping
from rayrec.workflow.reconstruct.models import choose_method

if TYPE_CHECKING:
    import pandas as pd

HIPO_ENTRY = "hipo_entry"
"""In what `rayrec.read` gives, an event's place in its HIPO file, where event numbers may repeat."""
_ROW, _NUMBER = "row of the table", "number of the event"
_INPUT_KEYS = ("channel", "coincidence", "by_position", "units")


class LoadedModel:
    """What `load_model` gives."""

    def __init__(self, folder: str, model: Model) -> None:
        self._folder, self._model, self._detector = folder, model, get_detector(model.detector)
        self.inputs: Mapping[str, InputKind] = self._detector.reconstruction_inputs(model.layout)
        self._ready: dict[str, Reconstructor] = {}
        self.id: str = model.id
        self.detector: str = model.detector
        self.methods: list[str] = list(model.methods)
        self.metrics: Json = model.metrics
        self.provenance: Json = model.provenance

    def __repr__(self) -> str:
        return f"<rayrec {self.detector} model {self.id}: {', '.join(self.methods)}>"

    def __getstate__(self) -> Json:
        return vars(self) | {"_ready": {}}

    def __call__(self, batch: Any, **options: Any) -> Any:
        """The same as `reconstruct`, so that the model itself is a function for Ray Data's `map_batches`."""
        return self.reconstruct(batch, **options)

    @overload
    def reconstruct(self, table: "pd.DataFrame", **options: Any) -> "pd.DataFrame": ...

    @overload
    def reconstruct(self, table: object, **options: Any) -> pa.Table: ...  # type: ignore[overload-cannot-match]

    def reconstruct(self, table: Any, **options: Any) -> Any:
        """The rows that a `reconstruct` job would write for this input, with `run` first.

        A pandas DataFrame gives a DataFrame. An Arrow table, uproot's or awkward's arrays, or a dict of columns gives
        an Arrow table. Where each input row gives one, rows keep their order, and a DataFrame its index. The options
        are an input's `columns`, `channel`, `coincidence` and `by_position`; `kind` (the input's name, where the
        columns leave it open); `run` (for a table without that column); and the keys of a `reconstruct` document.
        """
        is_pandas = hasattr(table, "iloc")
        rows = as_arrow(table)
        keys = {key: options.pop(key) for key in _INPUT_KEYS if key in options}
        columns, run = options.pop("columns", None) or {}, options.pop("run", None)
        name = options.pop("kind", None) or self._kind_of(rows, columns)
        reconstructor, kind = self._reconstructor(name, options), keeping(self.inputs[name], options.get("keep"))
        kind = replace(kind, optional={**kind.optional, _ROW: pa.int64()})
        parts, places, tallies = [], [], defaultdict[int, Tally](Tally)
        for batch in _batches(rows.append_column(_ROW, to_arrow(np.arange(len(rows)))), kind, columns, keys):
            number = batch.run if run is None else run
            part, tally = reconstruct_keeping(reconstructor, number, batch.table.drop_columns(_ROW), kind.kept)
            places += [] if kind.grouped else [_rows_behind(part, batch.table)]
            tallies[number] += tally
            part = part.select([name for name in part.column_names if name != SOURCE_ROW])
            parts.append(part.add_column(0, "run", pa.array(np.full(len(part), number, dtype=np.int64))))
        judged = judge(self._detector, tallies, lambda run: self._model) if len(rows) else {}
        for number, tally in tallies.items():
            reasons = judged[number].reasons if judged else []
            for text in (*reasons, *tally.notes, *self._detector.run_warnings(self._model, tally)):
                warnings.warn(f"run {number}: {text}", stacklevel=2)
        output = pa.concat_tables(parts).cast(plain_schema(parts[0].schema))
        if kind.grouped:
            return output.to_pandas() if is_pandas else output
        place = np.concatenate(places)
        if (place[1:] < place[:-1]).any():  # The batches went run by run.
            output, place = output.take(np.argsort(place, kind="stable")), np.sort(place)
        return _with_index(output.to_pandas(), table.index.take(place)) if is_pandas else output

    def export(self, path: str | os.PathLike[str], method: str | None = None, bar: str | None = None) -> None:
        """Writes a bar's network as an ONNX file, at a path or an fsspec URL. A plane needs the name of a `bar`."""
        url, method = resolve_path(os.fspath(path), os.getcwd()), choose_method(method, self.methods, self._folder)
        if not url.lower().endswith(".onnx") or os.path.isdir(url):
            raise JobError(f"{url}: give the name of a file that ends in .onnx")
        try:
            content = self._detector.onnx_file(self._model, method, bar)
        except JobError as error:
            raise JobError(f"{self._folder}: {error}") from error
        check_writable(os.path.dirname(url))
        write_bytes(url, content)

    def _kind_of(self, table: pa.Table, columns: Mapping[str, str]) -> str:
        """The first kind of input that lacks the fewest columns, and then has the most optional ones."""
        present = {name.strip().lower() for name in [*table.column_names, *columns]}

        def misfit(kind: InputKind) -> tuple[int, int]:
            lacking = sum(name.lower() not in present for name in kind.required)
            return lacking, -sum(name.lower() in present for name in kind.optional)

        if not table.num_columns:
            raise DataError("the table has no columns")
        return min(self.inputs, key=lambda name: misfit(self.inputs[name]))

    def _reconstructor(self, kind: str, options: Json) -> Reconstructor:
        key = digest([kind, repr(options)])
        if key not in self._ready:
            document = {"task": "reconstruct", "detector": self.detector, "model": self._folder, "output": "memory"}
            raw = RawDocument(document | {"inputs": {kind: "memory"}} | options)
            settings = validate(raw, "reconstruct()", os.getcwd())
            method = choose_method(settings.method, self.methods, self._folder)
            conditions = self._detector.conditions(settings, self._model.layout)
            self._ready[key] = self._detector.reconstructor(settings, conditions, self._model, method)
        return self._ready[key]


def _batches(rows: pa.Table, kind: InputKind, columns: Mapping[str, str], keys: Json) -> Iterator[Batch]:
    """Rows from a HIPO file are grouped by their entry, as in a job."""
    if HIPO_ENTRY not in rows.column_names:
        yield from table_batches(rows, kind, columns, **keys)
        return
    kind = replace(kind, required={**kind.required, _NUMBER: pa.int64()})
    for batch in table_batches(rows, kind, {**columns, "event": HIPO_ENTRY, _NUMBER: columns.get("event", "event")}):
        yield replace(batch, table=batch.table.rename_columns({"event": "entry", _NUMBER: "event"}))


def _rows_behind(output: pa.Table, batch: pa.Table) -> Array:
    """The input row of each output row. A detector may have left out some events."""
    rows = column(batch, _ROW)
    if SOURCE_ROW in output.column_names:
        return np.asarray(rows[column(output, SOURCE_ROW)])
    return rows if len(output) == len(batch) else rows[np.isin(column(batch, "event"), column(output, "event"))]


def _with_index(frame: "pd.DataFrame", index: "pd.Index") -> "pd.DataFrame":
    """A level loses its name where a column has it too, or pandas would refuse to sort or group by that name."""
    frame.index = index.set_names([None if name in frame.columns else name for name in index.names])
    return frame


def load_model(path: str | os.PathLike[str]) -> LoadedModel:
    """Opens a model folder, at a path or an fsspec URL. It runs no code from the folder."""
    folder = str(resolve_path(os.fspath(path), os.getcwd()))
    return LoadedModel(folder, read_model(folder))
