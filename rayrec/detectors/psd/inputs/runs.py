"""A run's events in memory, as selection and the survey before it see them."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Json, column
from rayrec.core.contract import Conditions, Tables
from rayrec.core.errors import DataError
from rayrec.detectors.psd.bar import Bar, as_column
from rayrec.detectors.psd.inputs.conditions import pedestals_of
from rayrec.detectors.psd.settings import BarTrain

TRACK_COLUMNS = ("x0", "y0", "slope_x", "slope_y", "chi2")


@dataclass(frozen=True)
class Tracks:
    numbers: Array
    x: Array
    y: Array
    """Where the tracks cross the bar, in mm: x = x0 + slope_x · tracker_distance + offset_x + shift_x; y alike."""
    slopes: Array
    chi2: Array

    @property
    def values(self) -> Array:
        return np.vstack([self.x, self.y, self.slopes, self.chi2])

    @property
    def finite(self) -> Array:
        return np.asarray(np.isfinite(self.values).all(axis=0))


@dataclass(frozen=True)
class Run:
    numbers: Array
    readings: Array
    pedestals: Json
    tracks: Tracks | None
    x: Array
    y: Array
    """Each event's true position in mm, where that needs no tracker. What is unknown is NaN."""

    @property
    def signals(self) -> Array:
        return self.readings - as_column(self.pedestals["level"])


def load_run(settings: BarTrain, conditions: Conditions, run: int, tables: Tables) -> Run:
    """Raises DataError where something that the run needs is missing."""
    bar, own = Bar.of(settings.bar.channels), conditions.per_run.get(run, {})
    daq, tracker = tables.get("daq"), tables.get("tracker")
    if daq is None or not len(daq):
        raise DataError("it has no DAQ events")
    if settings.run_table and not own.get("listed"):
        raise DataError("the run table has no row for it, or an empty cell")
    zeros = [0.0] * len(bar.names)
    pedestals = pedestals_of(conditions, run) or {"level": zeros, "noise": zeros}
    x, y = (
        column(daq, name) if name in daq.column_names else np.full(len(daq), own.get(name, np.nan), np.float32)
        for name in ("x", "y")
    )
    tracks = None
    if settings.truth == "tracker":
        if tracker is None or not len(tracker):
            raise DataError("it has no tracks")
        x0, y0, slope_x, slope_y, chi2 = (column(tracker, name) for name in TRACK_COLUMNS)
        place = settings.bar
        with np.errstate(invalid="ignore", over="ignore"):
            track_x = x0 + slope_x * place.tracker_distance + (place.offset_x + own.get("shift_x", 0.0))
            track_y = y0 + slope_y * place.tracker_distance + (place.offset_y + own.get("shift_y", 0.0))
        tracks = Tracks(column(tracker, "event"), track_x, track_y, np.stack([slope_x, slope_y]), chi2)
    return Run(column(daq, "event"), bar.readings(daq), pedestals, tracks, x, y)
