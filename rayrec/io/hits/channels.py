"""Turns hits into a row per event, with a column for each channel that the job names."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.core.arrays import Array
from rayrec.core.errors import InputError, LayoutError
from rayrec.core.inputs import ABSENT
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.formats.columns import Column, element_type, is_array, stored_chunks, typed, vector_lengths
from rayrec.io.formats.datafile import Chunk, DataFile
from rayrec.io.formats.request import Request, is_vector, names_boards
from rayrec.io.grouping import MOST_EVENT_ROWS

SLOT = "slot of the hit"
"""In a table of hits, the channel's place among those that the job names. Any other has the place after the last."""
_BOARD = "board of the hit"
_LOOKED_UP_BELOW = 1 << 16
_MOST_NAMED = 16
_SEAM_HITS = 256

Key = tuple[int | str, ...]
"""A channel: its value in each column of `channel`."""


class Hits:
    """Reads the hits of one file, or of a run's files. `check` then says whether they made sense as a whole."""

    def __init__(self, request: Request, columns: Mapping[str, Column]) -> None:
        self._request, self._columns = request, columns
        self.channels = list(dict.fromkeys(_key(column) for column in columns.values() if column.channel))
        self._by_channel = {name: column for name, column in columns.items() if column.channel}
        # Columns that differ only in their channel share their values, under the first one's name.
        first = {replace(column, channel=()): name for name, column in reversed(self._by_channel.items())}
        self._values_of = {name: first[replace(column, channel=())] for name, column in self._by_channel.items()}
        self._boards = np.full(len(self.channels) + 1, np.iinfo(np.int64).min)
        self._seen: set[Key] = set()
        self._readings = self.repeats = 0
        self._repeated = ""

    def places(self, file: DataFile) -> dict[str, Column]:
        """The columns that say whose hit it is, with a board's that the job leaves out."""
        named = self._request.source.channel_columns
        if not self.channels:
            cause = "`channel` is set, but no column says whose hits it takes"
            raise LayoutError(file.url, f'{cause}; write that under `columns`, as in "adc{"[4]" * len(named)}"')
        places = {}
        for depth, spelling in enumerate(named):
            is_number = all(isinstance(channel[depth], int) for channel in self.channels)
            stored = self._request.stored_name(file, spelling)
            whole = pa.int32() if element_type(file.arrow_type(stored) or pa.null()) == pa.int32() else pa.int64()
            places[f"channel {depth}"] = Column(stored, whole if is_number else pa.string())
        taken = {column.stored for column in places.values()}
        for name in filter(names_boards, file.names):
            if name not in taken and pa.types.is_integer(file.arrow_type(name) or pa.null()):
                places[_BOARD] = Column(name, pa.int64())
        return places

    def are_vectors(self, file: DataFile) -> bool:
        return any(is_vector(file, column.stored) for column in self.places(file).values())

    def rows(self, file: DataFile, columns: Mapping[str, Column] | None = None) -> Iterator[pa.Table]:
        """A row per hit, with its slot, its values and the other columns. `columns` says where this file has them."""
        columns, places = columns or self._columns, self.places(file)
        own = {name: column for name, column in columns.items() if self._values_of.get(name, name) == name}
        are_vectors = self.are_vectors(file)
        for chunk in stored_chunks(file, [*own.values(), *places.values()]):
            hits = _flattened(file.url, chunk, places, own)[0] if are_vectors else chunk
            if hits.table.num_rows:
                yield typed(file.url, hits, own).append_column(SLOT, self._slots(file.url, hits, places))

    def events_of_vectors(self, file: DataFile) -> Iterator[pa.Table]:
        places = self.places(file)
        plain = {name: column for name, column in self._columns.items() if not column.channel}
        own = {name: self._columns[name] for name in self._values_of.values()}
        for chunk in stored_chunks(file, [*self._columns.values(), *places.values()]):
            hits, events = _flattened(file.url, chunk, places, own)
            table = typed(file.url, hits, own).append_column(SLOT, self._slots(file.url, hits, places))
            yield self.pivoted(table, events, len(chunk.table), typed(file.url, chunk, plain))

    def events_of_rows(
        self, url: str, tables: Iterable[pa.Table], opens_event: Callable[[pa.Table], Array], doubt: str
    ) -> Iterator[pa.Table]:
        """`opens_event` marks the first hit of each event, which also gives the event's other columns."""
        held: list[pa.Table] = []
        for whole in tables:
            table = pa.concat_tables([*held, whole[:_SEAM_HITS]]).combine_chunks()
            # Mostly the open event ends among these first hits, and the rest need not be copied to join it.
            if (start := _last(opens := opens_event(table))) >= (open_hits := sum(map(len, held))) > 0:
                yield self._events(table[:start], opens[:start])
                held, whole = [], whole[start - open_hits :]
            table = pa.concat_tables([*held, whole]).combine_chunks()
            start = _last(opens := opens_event(table))
            held = [table[start:]]
            if len(held[0]) > MOST_EVENT_ROWS:
                raise LayoutError(url, f"one event has over {MOST_EVENT_ROWS:,} hits; {doubt}")
            if start:
                yield self._events(table[:start], opens[:start])
        yield from (self._events(table, opens_event(table)) for table in held)

    def _events(self, hits: pa.Table, opens: Array) -> pa.Table:
        plain = hits.select([name for name, column in self._columns.items() if not column.channel])
        starts = np.flatnonzero(opens)
        return self._table(hits, opens.view(np.int8), len(starts), pc.take(plain, to_arrow(starts), boundscheck=False))

    def pivoted(self, hits: pa.Table, events: Array, count: int, plain: pa.Table) -> pa.Table:
        """`events` numbers each hit's event, from 0 to under `count`, and `plain` has the events' other columns."""
        return self._table(hits, np.diff(events, prepend=-1), count, plain)

    def _table(self, hits: pa.Table, opens: Array, count: int, plain: pa.Table) -> pa.Table:
        slots, names = to_numpy(hits[SLOT]), list(dict.fromkeys(self._values_of.values()))
        wanted = int(np.count_nonzero(slots < len(self.channels)))
        spread = {name: self._spread_floats(hits[name], name, slots, opens, count, wanted) for name in names}
        rows = None if all(spread.values()) else self._rows_of_hits(slots, opens, count, wanted)
        self._readings += wanted
        slot_of = {channel: slot for slot, channel in enumerate(self.channels)}
        values = {name: _with_stand_ins(hits[name], self._columns[name]) for name in names if not spread[name]}

        def readings(name: str, slot: int) -> pa.Array:
            if rows is None or spread[name]:
                return spread[name][slot]
            return pc.take(values[name], to_arrow(rows[slot]), boundscheck=False)

        arrays = [
            readings(self._values_of[name], slot_of[_key(column)]) if column.channel else plain[name]
            for name, column in self._columns.items()
        ]
        return pa.Table.from_arrays(arrays, names=list(self._columns))

    def _spread_floats(
        self, values: pa.ChunkedArray, name: str, slots: Array, opens: Array, count: int, wanted: int
    ) -> list[pa.Array]:
        """The quick way to a column per slot, which serves floats without gaps or repeats. Otherwise nothing."""
        from rayrec.io.hits.kernels import scatter

        if values.null_count or not _has_absent(self._columns[name]):
            return []
        floats = to_numpy(values)
        memory = pa.allocate_buffer((len(self.channels) + 1) * count * floats.itemsize)  # Arrow's pool reuses pages.
        table = np.frombuffer(memory, floats.dtype).reshape(-1, count)
        table.fill(ABSENT)
        scatter(floats, slots, opens, table)
        return list(map(to_arrow, table[:-1])) if np.count_nonzero(table[:-1] != ABSENT) == wanted else []

    def _rows_of_hits(self, slots: Array, opens: Array, count: int, wanted: int) -> Array:
        """By slot and event, the hit's row; or the next after the last for no hit, and one more for several."""
        absent, several, rows = len(slots), len(slots) + 1, np.arange(len(slots))
        cells = slots.astype(np.intp) * count + opens.cumsum() - 1
        found = np.full((len(self.channels) + 1, count), absent)
        found.ravel()[cells] = rows
        if surplus := wanted - int(np.count_nonzero(found[:-1] != absent)):
            overwritten = (found.ravel()[cells] != rows) & (slots < len(self.channels))
            found.ravel()[cells[overwritten]] = several
            self._readings -= surplus
            self.repeats += int(np.count_nonzero(found[:-1] == several))
            self._repeated = self._repeated or self.name(slots[overwritten.argmax()])
        return found

    def name(self, slot: int) -> str:
        return "channel " + "/".join(map(str, self.channels[slot]))

    def check(self, url: str, fix: str = "add to `channel` the column that tells them apart, or sum them") -> None:
        """Refuses hits of which the job's channels have none, or mostly several in an event."""
        if self._seen and not self._readings:
            wanted, seen = (_listed(channels) for channels in (self.channels, sorted(self._seen)))
            raise LayoutError(url, f"no hit is in the job's channels ({wanted}); the first hits are in {seen}")
        if 2 * self.repeats > self._readings:
            raise LayoutError(url, f"most events have several hits in one channel, such as {self._repeated}; {fix}")

    def _slots(self, url: str, hits: Chunk, places: Mapping[str, Column]) -> pa.Array:
        table, depth = typed(url, hits, places), len(self.channels[0])
        if not self._seen:
            self._seen = set(zip(*(keys[:1000].to_pylist() for keys in table.columns[:depth]), strict=True))
        slots = _index_in(table.column(0), [key for (key,) in self._starts(1)])
        for level in range(1, depth):
            keys = list(dict.fromkeys(channel[level] for channel in self.channels))
            shorter, longer = self._starts(level), self._starts(level + 1)
            lookup = np.full((len(shorter) + 1, len(keys) + 1), len(longer), np.int32)
            for slot, start in enumerate(longer):
                lookup[shorter.index(start[:-1]), keys.index(start[-1])] = slot
            slots = lookup[slots, _index_in(table.column(level), keys)]
        if _BOARD in places:
            self._check_boards(url, slots, to_numpy(table[_BOARD]), places[_BOARD].stored)
        return to_arrow(slots)

    def _starts(self, length: int) -> list[Key]:
        """The different beginnings of the job's channels, such as their boards."""
        return list(dict.fromkeys(channel[:length] for channel in self.channels))

    def _check_boards(self, url: str, slots: Array, boards: Array, stored: str) -> None:
        """Boards number their channels alike, so one number may stand for several sensors."""
        if not (strange := self._boards.take(slots) != boards).any():
            return
        slots, boards = slots[strange], boards[strange]
        is_new = self._boards[slots] == np.iinfo(np.int64).min
        self._boards[slots[is_new]] = boards[is_new]
        if (other := (self._boards[slots] != boards) & (slots < len(self.channels))).any():
            slot, board = slots[other.argmax()], boards[other.argmax()]
            columns = ", ".join([stored, *self._request.source.channel_columns])
            name, column = next(item for item in self._by_channel.items() if _key(item[1]) == self.channels[slot])
            example = column.stored + "".join(f"[{key}]" for key in (board, *column.channel))
            cause = f"{self.name(slot)} is on boards {self._boards[slot]} and {board}"
            raise LayoutError(url, f'{cause}; set `channel: [{columns}]`, and columns such as {name}: "{example}"')


def _last(marks: Array) -> int:
    return marks.tobytes().rfind(1)


def _key(column: Column) -> Key:
    return tuple(int(key) if key.isdecimal() and len(key) < 19 else key for key in column.channel)


def _listed(channels: list[Key]) -> str:
    names = ["/".join(map(str, channel)) for channel in channels]
    return ", ".join(names[:_MOST_NAMED]) + (", ..." if names[_MOST_NAMED:] else "")


def _index_in(keys: pa.ChunkedArray, wanted: list[int | str]) -> Array:
    """Each key's place among the wanted ones, or their number."""
    if pa.types.is_integer(keys.type) and (highest := max(map(int, wanted))) < _LOOKED_UP_BELOW:
        from rayrec.io.hits.kernels import look_up

        table = np.full(highest + 2, len(wanted), np.min_scalar_type(len(wanted)))
        table[np.array(wanted)] = np.arange(len(wanted))
        return look_up(to_numpy(keys), table)
    names = pa.array(list(map(str, wanted)))
    places = pc.index_in(keys, names if keys.type == pa.string() else names.cast(pa.int64()))
    return to_numpy(places.fill_null(len(wanted)))


def _has_absent(column: Column) -> bool:
    return pa.types.is_floating(column.type) and not column.as_stored


def _with_stand_ins(values: pa.ChunkedArray, column: Column) -> pa.Array:
    """Behind the hits' values come those for no hit and for several."""
    stand_ins = pa.nulls(2, values.type)
    if _has_absent(column):
        stand_ins = to_arrow(np.full(2, ABSENT), np.array([True, False])).cast(values.type)
    return pa.concat_arrays([*values.chunks, stand_ins])


def _flattened(
    url: str, chunk: Chunk, places: Mapping[str, Column], columns: Mapping[str, Column]
) -> tuple[Chunk, Array]:
    """A row for each element of the channel vectors, in which other columns repeat; and the row that each came from."""
    table = chunk.table
    lead = next(column.stored for column in places.values() if is_array(table[column.stored].type))
    lengths = vector_lengths(table[lead])
    rows = np.repeat(np.arange(len(lengths)), lengths)
    arrays = {}
    for column in [*places.values(), *columns.values()]:
        name, values = column.stored, table[column.stored]
        if name in arrays:
            continue
        if not is_array(values.type) or (column.unchanged and not column.channel):
            if column.channel:
                raise LayoutError(url, f"column '{name}' is not a vector, so it has no element for each of '{lead}'")
            arrays[name] = values.take(to_arrow(rows))
        elif (odd := vector_lengths(values) != lengths).any():
            row = int(odd.argmax())
            counts = f"'{name}' has {vector_lengths(values)[row]} elements, but '{lead}' has {lengths[row]}"
            raise InputError(url, f"{chunk.place(row)}: {counts}")
        else:
            arrays[name] = pc.list_flatten(values)
    flat = pa.Table.from_arrays(list(arrays.values()), names=list(arrays))
    return Chunk(flat, lambda hit: chunk.place(int(rows[hit]))), rows
