"""Events from hits that have only a time, in any number of files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, run_starts
from rayrec.core.errors import InputError, LayoutError
from rayrec.core.settings.inputs import Input
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.formats.columns import Column
from rayrec.io.formats.datafile import DataFile
from rayrec.io.formats.request import Request, settled
from rayrec.io.grouping import in_key_order
from rayrec.io.hits.channels import SLOT, Hits

TIME = "time of the hit"
"""Its name in the request."""
FEWEST_BEFORE_A_RESET = 50
"""A channel's time has risen over this many hits. If it then falls by over half of that rise, its clock was reset."""
_AS_KEY = {TIME: "event", "event": "number of the event"}
"""Sorting goes by `event`."""
_WIDE = "is `window` in the unit of the time column?"


class Coincidences:
    """The events of a run's files."""

    def __init__(self, files: Callable[[], Iterator[DataFile]], request: Request) -> None:
        assert isinstance(request.source, Input) and request.source.coincidence
        self._files, self._window = files, request.source.coincidence.window
        by_url = {file.url: settled(file, request.find(file)) for file in files()}
        self.url, found = next(iter(by_url)), list(by_url.values())
        types = {name: self._common_type(name, found) for name in found[0] if all(name in own for own in found)}
        self._found = [{name: replace(own[name], type=kind) for name, kind in types.items()} for own in found]
        self.columns = {name: column for name, column in self._found[0].items() if name != TIME}
        self._hits = Hits(request, self.columns)

    def _common_type(self, name: str, found: Sequence[Mapping[str, Column]]) -> pa.DataType:
        types = {own[name].type for own in found}
        if len(types) == 1:
            return types.pop()
        if all(map(pa.types.is_integer, types)):
            return pa.uint64() if pa.uint64() in types else pa.int64()
        if all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in types):
            return pa.float64()
        raise LayoutError(self.url, f"'{found[0][name].stored}' has other types in the run's other files")

    def events(self) -> Iterator[pa.Table]:
        back = {key: name for name, key in _AS_KEY.items()}
        ordered = in_key_order(_renamed(table, _AS_KEY) for table in self._wanted_hits())
        yield from self._hits.events_of_rows(self.url, (_renamed(each, back) for each in ordered), self._opens, _WIDE)
        self._hits.check(self.url, _WIDE)

    def _opens(self, table: pa.Table) -> Array:
        runs = to_numpy(table["run"]) if "run" in table.column_names else None
        return opens_window(to_numpy(table[TIME]), self._window, runs)

    def _wanted_hits(self) -> Iterator[pa.Table]:
        """Other channels open no window, so that their noise cannot part a pair."""
        clocks = _Clocks(self._hits)
        for file, columns in zip(self._files(), self._found, strict=True):
            for table in self._hits.rows(file, columns):
                if table[TIME].null_count or not np.isfinite(to_numpy(table[TIME])).all():
                    raise InputError(file.url, f"a hit has no time in '{columns[TIME].stored}'")
                wanted = to_numpy(table[SLOT]) < len(self._hits.channels)
                table = table if wanted.all() else table.take(to_arrow(np.flatnonzero(wanted)))
                if table.num_rows:
                    clocks.add(file.url, table)
                    yield table
        clocks.check_files()


class _Clocks:
    """Sorting would pair the hits of different runs, or of a clock's different laps, without a sign."""

    def __init__(self, hits: Hits) -> None:
        self._hits = hits
        self._spans: dict[tuple[int, int], dict[str, tuple[float, float]]] = {}
        """By run and slot, then by file."""
        self._rises: dict[tuple[int, int, str], tuple[float, float, int]] = {}
        """The first and last time of the latest rise, and its hits."""

    def add(self, url: str, table: pa.Table) -> None:
        slots, times = to_numpy(table[SLOT]), to_numpy(table[TIME])
        runs = to_numpy(table["run"]) if "run" in table.column_names else np.zeros(len(slots), np.int8)
        order = np.lexsort((slots.astype(np.uint16), runs))
        slots, times, runs = slots[order], times[order], runs[order]
        for start, stop in pairwise([*run_starts(slots, runs), len(slots)]):
            run, slot, own = int(runs[start]), int(slots[start]), times[start:stop]
            spans = self._spans.setdefault((run, slot), {})
            low, high = spans.get(url, (own[0], own[0]))
            spans[url] = min(low, own.min()), max(high, own.max())
            self._follow(url, run, slot, own)

    def _follow(self, url: str, run: int, slot: int, times: Array) -> None:
        first, last, count = self._rises.get((run, slot, url), (times[0], times[0], 0))
        before = np.append(last, times[:-1])
        falls = np.flatnonzero(times < before)
        firsts, starts = np.append(first, times[falls]), np.append(-count, falls)
        steep = before[falls] - times[falls] > (before[falls] - firsts[:-1]) / 2
        if (resets := falls[steep & (np.diff(starts) >= FEWEST_BEFORE_A_RESET)]).size:
            fall = f"falls from {before[resets[0]]} to {times[resets[0]]}"
            cause = f"the time of {self._hits.name(slot)} {fall}, so its clock wrapped or was reset"
            raise InputError(url, f"{cause}; unwrap it, or give each run its own files")
        self._rises[run, slot, url] = firsts[-1], times[-1], len(times) - starts[-1]

    def check_files(self) -> None:
        for (_, slot), spans in self._spans.items():
            for (url, earlier), (other, later) in pairwise(sorted(spans.items(), key=lambda item: item[1])):
                if later[0] < earlier[1]:
                    cause = f"{other} has hits of {self._hits.name(slot)} over the same times"
                    raise LayoutError(url, f"{cause}; tell runs apart with {{run}} in the path, and match no copies")


def _renamed(table: pa.Table, names: Mapping[str, str]) -> pa.Table:
    return table.rename_columns([names.get(name, name) for name in table.column_names])


def opens_window(times: Array, window: float, runs: Array | None = None) -> Array:
    """Whether each hit opens a window: the first, and each that comes more than that after the open one's start."""
    width = min(int(window), 2**62) if times.dtype.kind == "i" else window
    opens = np.append(True, np.diff(times) > width)
    if runs is not None:
        opens[1:] |= runs[1:] != runs[:-1]
    starts = np.flatnonzero(opens)
    stops = np.append(starts[1:], len(times))
    is_long = times[stops - 1] - times[starts] > width
    for start, stop in zip(starts[is_long].tolist(), stops[is_long].tolist(), strict=True):
        chain = times[start:stop] - times[start]
        following = chain.searchsorted(chain + width, "right").tolist()
        hit = 0
        while (hit := following[hit]) < len(chain):
            opens[start + hit] = True
    return opens
