"""Input files as a Ray Dataset, for pipelines of the user's own."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from rayrec.api.model import HIPO_ENTRY, LoadedModel, load_model
from rayrec.core.errors import JobError, LayoutError, suggest
from rayrec.core.inputs import InputKind
from rayrec.core.settings.inputs import Input, checked_input
from rayrec.detectors import get_detector
from rayrec.io.formats.contents import list_contents
from rayrec.io.readers import probe
from rayrec.io.storage.patterns import Pattern
from rayrec.workflow.inputs import no_input, shared_runs
from rayrec.workflow.parts import Part, split_files

_KEYS = ("run", "event")
_PART_BYTES = 64 * 2**20


def read(
    path: str | os.PathLike[str],
    *,
    model: LoadedModel | str | os.PathLike[str] | None = None,
    detector: str | None = None,
    kind: str | None = None,
    **keys: Any,
) -> Any:
    """A `ray.data.Dataset` of the files that match a path, with `run` and `event` first. No block parts an event.

    It has the columns that a `model`, or any model of a `detector`, reads for one `kind` of input. With neither, it has
    every column of plain numbers. The keys are those of a job's input, such as `columns` and `channel`.
    """
    source = checked_input("read()", {"path": os.fspath(path)} | keys)
    if not (matches := Pattern(source.path).matches()):
        raise no_input("path", source)
    matches = Pattern(source.path).joined_by_run(matches) if source.coincidence else matches
    model = load_model(model) if isinstance(model, str | os.PathLike) else model
    kinds = model.inputs if model else get_detector(detector).recognised_inputs() if detector else {}
    columns = _choose(kinds, kind, matches[0].entry.url, source) if kinds or kind else InputKind({})
    columns = columns if columns.required else _numbers(matches[0].entry.url, source)
    shared = shared_runs(matches)
    files = [Part(match, source, columns, match.run in shared) for match in matches]
    parts = [part for own in split_files(files, _PART_BYTES, _PART_BYTES) for part in own]
    from rayrec.engine.data.datasource import read_events

    return read_events([partial(_tables, part) for part in parts])


def _choose(kinds: Mapping[str, InputKind], name: str | None, url: str, source: Input) -> InputKind:
    if name is not None:
        if name not in kinds:
            raise JobError(f"read(): the model or detector has no kind of input '{name}'; {suggest(name, kinds)}")
        return kinds[name]
    fitting = []
    for name, kind in kinds.items():
        with suppress(LayoutError):
            fitting += [name] if len(kinds) == 1 or probe(url, source, kind) else []
    if len(fitting) != 1:
        raise JobError(f"{url}: say with `kind` which input it is: {', '.join(fitting or kinds)}")
    return kinds[fitting[0]]


def _numbers(url: str, source: Input) -> InputKind:
    """The columns that `columns` names, or else all of the first file's. Whole numbers stay whole."""
    contents = list_contents(url)
    if contents.format == "hipo":
        raise JobError(f"{url}: to turn its banks into rows, give a `model` or `detector`, and a `kind`")
    stored = {
        column.name: pa.int64() if "int" in column.type.partition(",")[0] else pa.float64()
        for listing in contents.listings
        for column in listing.columns
        if column.name in listing.scalars and source.tree in (None, listing.name)
    }
    kinds = {} if source.units else stored  # A length may become fractional.
    chosen = {name: kinds.get(own, pa.float64()) for name, own in source.columns.items() if name not in _KEYS}
    types = chosen or {name: kinds.get(name, pa.float64()) for name in stored if name.lower() not in _KEYS}
    return InputKind(types, shares_events=True, lengths=tuple(source.units or ()))


def _tables(part: Part) -> Iterator[pa.Table]:
    for batch in part.batches():
        table = batch.table.add_column(0, "run", [np.full(len(batch.table), batch.run)])
        is_from_banks = "entry" in table.column_names and "entry" not in part.kind.required
        yield table.rename_columns({"entry": HIPO_ENTRY}) if is_from_banks else table
