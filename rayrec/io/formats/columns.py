"""Takes columns, or elements of them, from a file's rows, and gives them their types."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.core.arrays import Array
from rayrec.core.errors import InputError, LayoutError
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.formats.datafile import Chunk, DataFile

_OR_BY_POSITION = "or `by_position: true` to read elements by their place"

_CACHED_ROWS = 1024


@dataclass(frozen=True)
class Column:
    """Where one of rayrec's columns is in a file, and how it is read."""

    stored: str
    type: pa.DataType
    indices: tuple[int, ...] = ()
    channel: tuple[str, ...] = ()
    """Whose hits give its values: one key for each column of the input's `channel`."""
    scale: float = 1.0
    gaps: bool = False
    """An element that a vector lacks is null."""
    beside: tuple[str, ...] | None = None
    """Unless None, its vectors must be no lists of hits: of one length, and not matched by one of these columns."""
    as_stored: bool = False
    """Its type is the file's choice, and even whole numbers may be null."""
    unchanged: bool = False


def typed_tables(file: DataFile, columns: Mapping[str, Column]) -> Iterator[pa.Table]:
    """Streams the columns under rayrec's names and in its types. No table is empty."""
    guarded = {column.stored: column.beside for column in columns.values() if column.beside is not None}
    beside = [Column(name, pa.int64()) for names in guarded.values() for name in names]
    usual: dict[str, int] = {}
    for chunk in stored_chunks(file, [*columns.values(), *beside]):
        for name, others in guarded.items():
            if is_array(chunk.table[name].type):
                _refuse_hits(file.url, chunk, name, others, usual)
        yield typed(file.url, chunk, columns)


def stored_chunks(file: DataFile, columns: Iterable[Column]) -> Iterator[Chunk]:
    """What some columns are taken from. One that is wanted both as floats and whole is parsed whole."""
    floats_first = sorted(columns, key=lambda column: not pa.types.is_floating(column.type))
    chunks = file.chunks({column.stored: column.type for column in floats_first})
    return (chunk for chunk in chunks if chunk.table.num_rows)


def typed(url: str, chunk: Chunk, columns: Mapping[str, Column]) -> pa.Table:
    places = defaultdict(list)
    for column in (column for column in columns.values() if column.indices):
        places[column.stored].append(column.indices)
    elements = {name: _fixed_elements(chunk.table[name], own) for name, own in places.items()}
    arrays = []
    for column in columns.values():
        if (values := elements.get(column.stored, {}).get(column.indices)) is not None:
            column = replace(column, stored=column.stored + "".join(f"[{k}]" for k in column.indices), indices=())
        arrays.append(_typed(url, chunk.table[column.stored] if values is None else values, column, chunk.place))
    return pa.Table.from_arrays(arrays, names=list(columns))


def _fixed_elements(vectors: pa.ChunkedArray, places: list[tuple[int, ...]]) -> dict[tuple[int, ...], pa.ChunkedArray]:
    """Of an array of numbers with a fixed shape and no gaps, in one pass. Arrow would copy it for each element."""
    shape, values = [], vectors
    while pa.types.is_fixed_size_list(values.type) and not values.null_count:
        shape.append(values.type.list_size)
        values = pc.list_flatten(values)
    places = [own for own in places if len(own) == len(shape) and all(np.less(own, shape))]
    if not places or values.null_count or not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        return {}
    rows, wanted = to_numpy(values).reshape(len(vectors), -1), np.ravel_multi_index(np.transpose(places), shape)
    found = np.empty((len(places), len(rows)), rows.dtype)
    for start in range(0, len(rows), _CACHED_ROWS):
        found[:, start : start + _CACHED_ROWS] = rows[start : start + _CACHED_ROWS].T[wanted]
    return {place: pa.chunked_array([to_arrow(own)]) for place, own in zip(places, found, strict=True)}


def is_array(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


def element_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if is_array(kind) else kind


def vector_lengths(vectors: pa.ChunkedArray) -> Array:
    """A null counts as empty."""
    lengths = pc.list_value_length(vectors)
    return to_numpy(pc.coalesce(lengths, to_arrow(np.zeros(1, np.int32))[0]) if lengths.null_count else lengths)


def _refuse_hits(url: str, chunk: Chunk, name: str, beside: Iterable[str], usual: dict[str, int]) -> None:
    """In a list of hits, an element's place says nothing about its channel."""
    vectors = chunk.table[name]
    lengths = vector_lengths(vectors)
    for other in beside:
        if np.array_equal(vector_lengths(chunk.table[other]), lengths):
            with suppress(pa.ArrowException):  # It holds no whole numbers.
                channels = to_numpy(pc.list_flatten(chunk.table[other]).cast(pa.int64()))
                if np.ptp(lengths) or (channels.reshape(len(lengths), lengths[0]) != np.arange(lengths[0])).any():
                    cause = f"'{other}' seems to hold the channel of each element of '{name}'"
                    raise LayoutError(url, f"{cause}; set `channel: {other}`, {_OR_BY_POSITION}")
    rows = to_numpy(pc.indices_nonzero(vectors.is_valid())) if vectors.null_count else slice(None)
    if len(filled := lengths[rows]) and (odd := filled != usual.setdefault(name, int(filled[0]))).any():
        row = int(np.arange(len(lengths))[rows][odd.argmax()])
        cause = f"'{name}' has {lengths[row]} elements, and {usual[name]} before, as a list of hits would"
        raise LayoutError(url, f"{chunk.place(row)}: {cause}; set `channel` to its channels' vector, {_OR_BY_POSITION}")


def _typed(url: str, values: pa.ChunkedArray, column: Column, place: Callable[[int], str]) -> pa.ChunkedArray:
    label = column.stored.strip()
    for index in column.indices:
        if not is_array(values.type):
            cause = f"column '{label}' is not an array, so it has no element [{index}]"
            raise LayoutError(url, f"{cause}; if each row is a hit, set `channel` to the column of its channel")
        try:
            values = _element(values, index, column.gaps)
        except pa.ArrowInvalid:
            row = _first_refused(values, partial(_element, index=index))
            cause = f"'{label}' has {len(values[row])} elements, numbered from 0, so there is no [{index}]"
            raise LayoutError(url, f"{place(row)}: {cause}") from None
        label += f"[{index}]"
    if is_array(values.type) and not column.unchanged:
        raise LayoutError(url, f"column '{label}' is an array; name one element in `columns`, as in '{label}[0]'")
    try:
        return _cast(values, column)
    except pa.ArrowNotImplementedError:
        raise LayoutError(url, f"column '{label}' holds {values.type}, where {column.type} is needed") from None
    except pa.ArrowInvalid:
        row = _first_refused(values, partial(_cast, column=column))
        value = values[row].as_py()
        needed = f"a whole number that fits {column.type}" if pa.types.is_integer(column.type) else "a number"
        found = "is empty" if value is None else f"holds {value!r:.60}"
        raise InputError(url, f"{place(row)}: '{label}' {found}, where {needed} is needed") from None


def _element(vectors: pa.ChunkedArray, index: int, gaps: bool = False) -> pa.ChunkedArray:
    if not gaps or pa.types.is_fixed_size_list(vectors.type):
        return pc.list_element(vectors, to_arrow(np.array([index]))[0])
    lengths = vector_lengths(vectors)
    return pc.list_flatten(vectors).take(to_arrow(lengths.cumsum() - lengths + index, lengths > index))


def _cast(values: pa.ChunkedArray, column: Column) -> pa.ChunkedArray:
    kind, whole = column.type, pa.types.is_integer(column.type)
    if column.unchanged:
        return values if values.type == kind else values.cast(kind)
    if (pa.types.is_temporal(values.type) and not (column.as_stored and whole)) or pa.types.is_nested(values.type):
        raise pa.ArrowNotImplementedError  # Arrow would take a date for a number.
    if whole and values.null_count and not column.as_stored:
        raise pa.ArrowInvalid("null")
    if pa.types.is_string(kind):
        return pc.utf8_trim_whitespace(values.cast(kind))
    if column.scale != 1:
        values = pc.multiply(values.cast(pa.float64(), safe=False), to_arrow(np.array([column.scale]))[0])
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
