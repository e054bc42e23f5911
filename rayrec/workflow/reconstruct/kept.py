"""Carries the input columns that `keep` names into the results."""

from dataclasses import replace

import pyarrow as pa

from rayrec.core.arrays import described
from rayrec.core.contract import SOURCE_ROW, Reconstructor, Tally
from rayrec.core.errors import DataError
from rayrec.core.inputs import KEPT, InputKind

_DESCRIPTION = "From the input, unchanged"


def keeping(kind: InputKind, keep: list[str] | None) -> InputKind:
    """Every output has `event` anyway."""
    return replace(kind, kept=tuple(name for name in dict.fromkeys(keep or ()) if name != "event"))


def reconstruct_keeping(
    reconstructor: Reconstructor, run: int, events: pa.Table, kept: tuple[str, ...]
) -> tuple[pa.Table, Tally]:
    if not kept:
        return reconstructor(run, events)
    if absent := [name for name in kept if KEPT + name not in events.column_names]:
        raise DataError(f"`keep` names '{absent[0]}', which this input cannot give")
    names = [KEPT + name for name in kept]
    results, tally = reconstructor(run, events.drop_columns(names))
    carried = events.select(names)
    if SOURCE_ROW in results.column_names:
        carried = carried.take(results[SOURCE_ROW])
    for name, values in zip(kept, carried.columns, strict=True):
        # DuckDB and others take names that differ only in case for one.
        while name.lower() in ("run", *map(str.lower, results.column_names)):
            name = f"input_{name}"
        results = results.append_column(described(name, values.type, _DESCRIPTION), values)
    return results, tally


def without_kept(results: pa.Table) -> pa.Table:
    descriptions = ((field.metadata or {}).get(b"description") for field in results.schema)
    return results.select([k for k, text in enumerate(descriptions) if text != _DESCRIPTION.encode()])
