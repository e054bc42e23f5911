"""The bars of a job: one from its `bar` block, or any number from a channel map with a row per sensor."""

from collections import Counter, defaultdict
from dataclasses import replace

import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions
from rayrec.core.errors import InputError, NoInputError
from rayrec.core.settings.inputs import SideTable
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.plane import Plane
from rayrec.detectors.psd.settings import BarSettings, BarTrain, check_channels
from rayrec.io.side_tables import read_side_table
from rayrec.io.storage.urls import stat

MOST_BARS = 1000
_TEXT, _LENGTH = pa.string(), pa.float64()
_REQUIRED = {
    "bar": _TEXT,
    "axis": _TEXT,
    "centre": _LENGTH,
    "half_width": _LENGTH,
    "position": _LENGTH,
    "signal": _TEXT,
}
_OF_THE_BAR = ("axis", "centre", "half_width")


def plane_of(settings: BarSettings) -> Plane:
    ends = settings.ends and list(settings.ends)
    if isinstance(settings.channels, dict):
        bar = replace(Bar.of(settings.channels), times=settings.times or {}, low_gain=settings.low_gain or {})
        return Plane((replace(bar, ends=ends, half_width=settings.half_width),))
    bars = _read_map(settings.channels)
    return Plane(tuple(replace(bar, ends=ends, half_width=settings.half_width or bar.half_width) for bar in bars))


def training_plane(settings: BarTrain, conditions: Conditions) -> Plane:
    """As it was when the job was planned."""
    return Plane.from_layout(conditions.common["layout"]) if "layout" in conditions.common else plane_of(settings.bar)


def _read_map(source: SideTable) -> list[Bar]:
    if not stat(source.path):
        raise NoInputError(f"bar.channels: there is no channel map at {source.path}")
    lengths = ("centre", "half_width", "position")
    rows = read_side_table(source, _REQUIRED, {"low_gain": _TEXT, "time": _TEXT}, lengths=lengths).to_pylist()
    by_bar = defaultdict(list)
    for number, row in enumerate(rows, 1):
        if empty := [name for name in _REQUIRED if row[name] in (None, "") or row[name] != row[name]]:
            raise InputError(source.path, f"sensor {number} has no '{empty[0]}'")
        by_bar[row["bar"]].append(row | {"axis": row["axis"].lower()})
    columns = Counter(row[name] for row in rows for name in ("signal", "low_gain", "time") if row.get(name))
    if twice := [name for name, count in columns.items() if count > 1]:
        raise InputError(source.path, f"it names '{twice[0]}' more than once")
    if not 0 < len(by_bar) <= MOST_BARS:
        raise InputError(source.path, f"it has {len(by_bar):,} bars, and a job takes 1 to {MOST_BARS:,}")
    bars: list[Bar] = []
    for name, sensors in by_bar.items():
        try:
            bars.append(_bar(name, len(bars), sensors))
        except ValueError as error:
            raise InputError(source.path, f"bar {name}: {error}") from None
    return bars


def _bar(name: str, index: int, sensors: list[Json]) -> Bar:
    place = {key: sensors[0][key] for key in _OF_THE_BAR}
    if differing := [key for key in _OF_THE_BAR if any(sensor[key] != place[key] for sensor in sensors)]:
        raise ValueError(f"its sensors differ in '{differing[0]}'")
    if place["axis"] not in ("x", "y"):
        raise ValueError(f"its axis is '{place['axis']}', and must be x or y")
    if place["half_width"] <= 0:
        raise ValueError("its half_width must be above 0")
    times, low_gain = ({row["signal"]: row[key] for row in sensors if row.get(key)} for key in ("time", "low_gain"))
    bar = Bar.of(check_channels({row["signal"]: row["position"] for row in sensors}))
    return replace(bar, name=name, index=index, times=times, low_gain=low_gain, **place)
