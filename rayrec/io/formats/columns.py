"""Finds the columns that a job asks for among a file's, and gives them their types."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.core.errors import InputError, LayoutError, suggest
from rayrec.io.buffers import to_arrow
from rayrec.io.formats.datafile import DataFile

_ELEMENT = re.compile(r"([^\[]+)((?:\[\s*[0-9]{1,9}\s*\]\s*)+)")
_GAP = re.compile(r"(?<=[^\W\d_])[ _](?=[^\W_])|(?<=\d)[ _](?=[^\W\d_])")


def folded(name: str) -> str:
    """One spelling for `wire_1`, `Wire 1` and `WIRE1`."""
    return _GAP.sub("", " ".join(name.casefold().split()))


@dataclass(frozen=True)
class Column:
    """Where one of rayrec's columns is in a file."""

    stored: str
    indices: tuple[int, ...]
    type: pa.DataType


@dataclass(frozen=True)
class Request:
    """The columns to read, by rayrec's names."""

    required: Mapping[str, pa.DataType]
    optional: Mapping[str, pa.DataType]
    renamed: Mapping[str, str]

    def spellings(self, names: Iterable[str]) -> list[str]:
        return [self.renamed.get(name, name) for name in names]

    def find(self, file: DataFile) -> dict[str, Column]:
        found = {}
        for name, kind in {**self.required, **self.optional}.items():
            spelling = self.renamed.get(name, name)
            if stored := match_name(file.url, spelling, file.names):
                found[name] = Column(stored, (), kind)
            elif (indexed := _ELEMENT.fullmatch(spelling)) and (stored := match_name(file.url, indexed[1], file.names)):
                found[name] = Column(stored, tuple(map(int, re.findall("[0-9]+", indexed[2]))), kind)
            elif name in self.required or name in self.renamed:
                taken = {folded(other) for other in self.spellings([*self.required, *self.optional])}
                others = [other for other in file.names if other and folded(other) not in taken]
                hint = suggest(spelling, others) if others else f"it has only: {', '.join(file.names[:20])}"
                raise LayoutError(file.url, f"there is no column '{spelling}'; {hint}")
        return found


def match_name(url: str, name: str, names: Sequence[str]) -> str | None:
    """The one name that is spelt the same or, failing that, differs only in case, spaces and underscores."""
    wanted = folded(name)
    matches = [other for other in names if other == name] or [other for other in names if folded(other) == wanted]
    if len(matches) > 1:
        listed = " and ".join(f"'{match}'" for match in matches[:3])
        raise LayoutError(url, f"'{name}' is ambiguous, as the file has both {listed}")
    return matches[0] if matches else None


def typed_tables(file: DataFile, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    """Streams the columns under rayrec's names and in its types. No table is empty."""
    for chunk in file.chunks({column.stored: column.type for column in columns.values()}):
        if chunk.table.num_rows:
            arrays = [_typed(file.url, chunk.table[column.stored], column, chunk.place) for column in columns.values()]
            yield pa.Table.from_arrays(arrays, names=list(columns))


def is_array(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def _typed(url: str, values: pa.ChunkedArray, column: Column, place: Callable[[int], str]) -> pa.ChunkedArray:
    label = column.stored.strip()
    for index in column.indices:
        if not is_array(values.type):
            raise LayoutError(url, f"column '{label}' is not an array, so it has no element [{index}]")
        try:
            values = _element(values, index)
        except pa.ArrowInvalid:
            row = _first_refused(values, partial(_element, index=index))
            cause = f"'{label}' has {len(values[row])} elements, numbered from 0, so there is no [{index}]"
            raise LayoutError(url, f"{place(row)}: {cause}") from None
        label += f"[{index}]"
    if is_array(values.type):
        raise LayoutError(url, f"column '{label}' is an array; name one element in `columns`, as in '{label}[0]'")
    try:
        return _cast(values, column.type)
    except pa.ArrowNotImplementedError:
        raise LayoutError(url, f"column '{label}' holds {values.type}, where {column.type} is needed") from None
    except pa.ArrowInvalid:
        row = _first_refused(values, lambda part: _cast(part, column.type))
        value = values[row].as_py()
        needed = f"a whole number that fits {column.type}" if pa.types.is_integer(column.type) else "a number"
        found = "is empty" if value is None else f"holds {value!r:.60}"
        raise InputError(url, f"{place(row)}: '{label}' {found}, where {needed} is needed") from None


def _element(values: pa.ChunkedArray, index: int) -> pa.ChunkedArray:
    return pc.list_element(values, to_arrow(np.array([index]))[0])


def _cast(values: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_temporal(values.type) or pa.types.is_nested(values.type):
        raise pa.ArrowNotImplementedError  # Arrow would take a date for a number.
    whole = pa.types.is_integer(kind)
    if whole and values.null_count:
        raise pa.ArrowInvalid("null")
    if pa.types.is_string(kind):
        return pc.utf8_trim_whitespace(values.cast(kind))
    if values.type == kind:
        return values
    if whole and pa.types.is_floating(values.type):
        # Past 2**24 or 2**53 a float has already lost digits of an id. The safe cast back refuses just those.
        values.cast(kind).cast(values.type)
    return values.cast(kind, safe=whole)


def _first_refused(values: pa.ChunkedArray, convert: Callable[[pa.ChunkedArray], object]) -> int:
    """Bisects, since Arrow's errors name no row."""
    low, high = 0, len(values)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            convert(values.slice(low, middle - low))
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low
