"""Guesses, for `rayrec inspect`, the keys that would read a table: from its columns' names and its first rows."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.core.arrays import Array, Arrays
from rayrec.core.errors import InputError, LayoutError
from rayrec.core.inputs import InputKind
from rayrec.core.settings.inputs import MILLIMETRES, Input
from rayrec.io.formats.columns import is_array
from rayrec.io.formats.contents import Described, Listing, any_table
from rayrec.io.formats.opening import open_table
from rayrec.io.formats.request import folded, names_boards, names_channels
from rayrec.io.readers import read_batches
from rayrec.io.storage.patterns import Pattern

_ID_NAMES = {
    "event": re.compile(r"(?:event|evt|ev|trigger|trig|trg) ?(?:id|no\.?|nr|num|number|#)?|[if](?:event|evt|ev)"),
    "run": re.compile(r"run ?(?:id|no\.?|nr|num|number|#)?|irun"),
}
_TIME = re.compile(r"(?:timetag|timestamp|tstamp|time|ts|t)(?:[pnum]?s|lsb)?")
_BOOKKEEPING = re.compile(r"flags?|.*mask|datatype|probecode|(?:n|num)(?:hits?|tracks?|ch|[xyz]0?)|true.*")
_CHARGE = re.compile(r"lg|pha|adc|qdc|energy|edep|charge|amp|integral|npe|signal|hg|^q$|^e$")
_POSITION = re.compile(
    r"(?:beam|table|stage)?(?:x|xpos(?:ition)?|pos(?:ition)?x?)" + rf"(?: ?[(\[/]? ?({'|'.join(MILLIMETRES)})[)\]]?)?"
)
_CHANNEL_IN_NAME = re.compile(r"(?i)((?<![a-z])(?:ch|chan|channel)[-_]?)[0-9]+(?=[^/]*$)")
_FIRST_ROWS = 100_000
_MOST_FILES = 64
_SMALLEST_SCAN_MM = 5


@dataclass(frozen=True)
class Guess:
    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    per_channel: bool = False
    """The run has a file for each channel."""


def id_columns(listing: Listing) -> dict[str, str]:
    """The columns that seem to hold the event and run numbers, where only one does."""
    found, scalars = {}, listing.scalars
    for name, pattern in _ID_NAMES.items():
        matches = [stored for stored in scalars if folded(stored) == name]
        matches = matches or [stored for stored in scalars if pattern.fullmatch(_word(stored))]
        if len(matches) == 1:
            found[name] = matches[0]
    return found


def is_bookkeeping(name: str) -> bool:
    patterns = (_TIME, _BOOKKEEPING, *_ID_NAMES.values())
    return names_channels(name) or names_boards(name) or any(pattern.fullmatch(_word(name)) for pattern in patterns)


def any_channel(path: str) -> str:
    return _CHANNEL_IN_NAME.sub(r"\1*", path)


def _word(name: str) -> str:
    return folded(name.rstrip(".").rpartition(".")[2])


def _first_rows(url: str, keys: Mapping[str, str], names: Sequence[str]) -> Arrays:
    """As floats, and vectors flattened. Nothing where they cannot be read."""
    with suppress(InputError, pa.ArrowException), open_table(url, any_table(url, **keys)) as file:
        for chunk in file.chunks(dict.fromkeys(names, pa.float64())) if set(names) <= set(file.names) else ():
            columns = (pc.list_flatten(own) if is_array(own.type) else own for own in chunk.table[:_FIRST_ROWS].columns)
            arrays = (own.cast(pa.float64(), safe=False).to_numpy() for own in columns)
            return dict(zip(chunk.table.column_names, arrays, strict=True))
    return {name: np.empty(0) for name in names}


def for_readings(url: str, keys: Mapping[str, str], listing: Listing, plain: Guess) -> Guess:
    """For a table that may be a DAQ's. `plain` is what its names alone suggest."""
    readings = [column for column in listing.columns if column.numeric and not is_bookkeeping(column.name)]
    if hits := _for_hits(url, keys, listing, readings, plain):
        return hits
    scalars = [column.name for column in readings if not column.dimensions]
    rows, notes = _first_rows(url, keys, scalars[:200]) if scalars else {}, list(plain.notes)
    if [column.name for column in listing.columns] == list(map(str, range(len(listing.columns)))):
        return _for_numbered(rows) or plain
    if lone := _for_one_channel(url, keys, listing, scalars, plain):
        return lone
    signals = [values for name, values in rows.items() if _word(name) not in ("x", "y") and np.isfinite(values).any()]
    if signals and all(np.nanmedian(values) < 0 for values in signals):
        notes.append("Its pulses are negative, which training finds by itself.")
    notes += [note for name, values in rows.items() if _word(name) == "x" for note in _about_units(name, values)]
    if array := next((column for column in readings if column.dimensions), None):
        example = f'NAME: "{array.name}{"[0]" * array.dimensions}"'
        notes.append(f"Give each array element that you need a name under `columns`, as in {example}")
    return replace(plain, notes=notes)


def _for_one_channel(
    url: str, keys: Mapping[str, str], listing: Listing, readings: list[str], plain: Guess
) -> Guess | None:
    """A digitiser's list with one channel's hits can only be a bar's if each row has both ends."""
    channel = next(filter(names_channels, listing.scalars), None)
    charges = [name for name in readings if _CHARGE.search(_word(name))]
    if channel is None or len(charges) != 2 or len(np.unique(_first_rows(url, keys, [channel])[channel])) != 1:
        return None
    notes = [
        f"Its first rows all have one '{channel}'. Check that '{charges[0]}' and '{charges[1]}' are your bar's ends.",
        "If they are two gates of one sensor, add the other sensors' files, with `channel` and `coincidence`.",
    ]
    columns = plain.keys.get("columns", {}) | {"left": charges[0], "right": charges[1]}
    return Guess({"columns": columns}, [*notes, *plain.notes])


def _about_units(name: str, x: Array) -> list[str]:
    if np.isfinite(x).any() and 0 < np.nanmax(x) - np.nanmin(x) < _SMALLEST_SCAN_MM:
        return [f"'{name}' goes from {np.nanmin(x):g} to {np.nanmax(x):g}. Unless that is mm, add `units: {{x: m}}`."]
    return []


def _for_numbered(rows: Arrays) -> Guess | None:
    """A counter or a clock only rises, and a board's number never changes."""
    varying = [name for name, values in rows.items() if len(rows) == 2 or (np.diff(values) < 0).any()]
    if len(varying) < 2:
        return None
    note = "Its columns go by number, from 0. Check which are your channels, and name an `event` column if it has one."
    return Guess({"columns": {"left": int(varying[-2]), "right": int(varying[-1])}}, [note])


def _for_hits(
    url: str, keys: Mapping[str, str], listing: Listing, readings: list[Described], plain: Guess
) -> Guess | None:
    named = [c for c in listing.columns if c.numeric and c.dimensions < 2 and names_channels(c.name)]
    named = [
        column
        for column in named
        if column.dimensions or not re.fullmatch(r"(hits?)?(ids?|idx|index)", _word(column.name))
    ]
    for channel in sorted(named, key=lambda column: (-column.dimensions, "ch" not in _word(column.name))):
        own = [column.name for column in readings if column.dimensions == channel.dimensions]
        own.sort(key=lambda name: not _CHARGE.search(_word(name)))
        if own and (guess := _by_channel(url, keys, listing, channel, own[:8], plain)):
            return guess
    return None


def _by_channel(
    url: str, keys: Mapping[str, str], listing: Listing, channel: Described, readings: list[str], plain: Guess
) -> Guess | None:
    alike = [column.name for column in listing.columns if column.numeric and column.dimensions == channel.dimensions]
    boards, times = list(filter(names_boards, alike))[:1], [name for name in alike if _TIME.fullmatch(_word(name))][:1]
    event = id_columns(listing).get("event")
    if not (channel.dimensions or event or times):
        return None
    names = [*boards, channel.name, *times, *readings, *filter(None, [event])]
    files = [_first_rows(url, keys, names)]
    is_one_channel = not channel.dimensions and len(np.unique(files[0][channel.name])) == 1
    if per_channel := bool(is_one_channel and times and any_channel(url) != url):
        files = [
            _first_rows(match.entry.url, keys, names) for match in Pattern(any_channel(url)).matches()[:_MOST_FILES]
        ]
    rows = {name: np.concatenate([file[name] for file in files]) for name in names}
    fitting = [
        name for name in readings if len(rows[name]) == len(rows[channel.name]) and np.isfinite(rows[name]).any()
    ]
    places = [*(name for name in boards if len(np.unique(rows[name])) > 1), channel.name]
    labels = ["".join(f"[{key:.0f}]" for key in hit) for hit in zip(*(rows[name] for name in places), strict=True)]
    counts = Counter(label for label in labels if re.fullmatch(r"(\[[0-9]+\])+", label))
    in_order = sorted(counts, key=lambda label: list(map(int, re.findall("[0-9]+", label))))
    has_repeats = event and len(np.unique(rows[event])) < len(labels)
    if len(counts) < 2 or not fitting or not (has_repeats or 2 * len(counts) <= len(labels)):
        return None
    left, right = sorted(sorted(in_order, key=lambda label: -counts[label])[:2], key=in_order.index)
    found: dict[str, Any] = {"channel": places if len(places) > 1 else channel.name}
    columns = plain.keys.get("columns", {}) | {"left": fitting[0] + left, "right": fitting[0] + right}
    notes = [
        f"Each {'vector element' if channel.dimensions else 'row'} is a hit. Name your bar's channels under `columns`.",
        f"Its first hits are in {' '.join(in_order[:64])}{' ...' if in_order[64:] else ''}; these two have the most.",
    ]
    if channel.dimensions or (event and not per_channel):
        return Guess(found | {"columns": columns}, [*notes, *plain.notes])
    columns.pop("event", None)
    window = _window(*(rows[times[0]][np.array(labels) == label] for label in (left, right)))
    found["coincidence"] = {"time": times[0], "window": window}
    notes.append(f"Check the window, which is in the unit of '{times[0]}'.")
    return Guess(found | {"columns": columns}, notes, per_channel)


def _window(first: Array, second: Array) -> float:
    """The power of ten that is at least five times the usual distance from a hit to its partner."""
    fewer, more = sorted((np.sort(first), np.sort(second)), key=len)
    after = more.searchsorted(fewer)
    distances = np.minimum(*(abs(more.take(place, mode="clip") - fewer) for place in (after - 1, after)))
    usual = float(np.nanmedian(distances))
    return 10 ** math.ceil(math.log10(5 * usual)) if usual > 0 else 0


def with_position(url: str, keys: Mapping[str, str], kind: InputKind, plain: Guess) -> Guess:
    """Adds `by_position` where the reader would otherwise take the vectors for lists of hits."""
    try:
        next(read_batches(url, Input.model_validate({"path": url, **keys, **plain.keys}), kind, None))
    except LayoutError as error:
        if "by_position" in error.cause:
            note = "Check that an element's place says what it is: its vectors look like lists of hits."
            return Guess(plain.keys | {"by_position": True}, [*plain.notes, note])
    except InputError:
        pass
    return plain


def for_run_table(url: str, keys: Mapping[str, str], listing: Listing) -> Guess | None:
    """For a table with a row per run and its position."""
    ids = id_columns(listing)
    places = {name: found for name in listing.scalars if (found := _POSITION.fullmatch(_word(name)))}
    shifts = [name for name in listing.scalars if _word(name) in ("shiftx", "shifty")]
    if "run" not in ids or "event" in ids or not (places or shifts) or listing.rows > _FIRST_ROWS:
        return None
    x = None if shifts else next(iter(places))
    rows = _first_rows(url, keys, [ids["run"], *filter(None, [x])])
    if 2 * len(np.unique(rows[ids["run"]])) <= len(rows[ids["run"]]):
        return None
    columns = {name: stored for name, stored in (("run", ids["run"]), ("x", x)) if stored and folded(stored) != name}
    unit = places[x][1] if x else None
    own: dict[str, Any] = ({"columns": columns} if columns else {}) | (
        {"units": {"x": unit}} if unit not in (None, "mm") else {}
    )
    return Guess(own, _about_units(x, rows[x]) if x and not unit else [])
