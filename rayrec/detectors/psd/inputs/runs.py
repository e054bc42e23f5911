"""A run's events and their true positions in memory, as selection and the survey before it see them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.contract import Conditions, Tables
from rayrec.core.errors import DataError
from rayrec.core.inputs import InputKind
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.settings import BarCalibration, WithTruth

_FIT = ("slope_x", "slope_y", "chi2")
TRACKER = InputKind(
    dict.fromkeys(("x0", "y0"), pa.float32()),
    dict.fromkeys(_FIT, pa.float32()),
    lengths=("x0", "y0"),
    gaps=("x0", "y0", *_FIT),
)
PLACEMENT = ("tracker_distance", "offset_x", "offset_y")


@dataclass(frozen=True)
class Tracks:
    numbers: Array
    x: Array
    y: Array
    """Where the tracks cross the bars, in mm: x = x0 + slope_x · tracker_distance + offset_x + shift_x; y alike."""
    slopes: Array
    chi2: Array

    @classmethod
    def of(cls, table: pa.Table, placement: Json, shifts: Json) -> Self:
        """A tracker that gives no slopes or no chi2 has them as 0. A row without a position is no track."""
        table = table.filter(~(np.isnan(column(table, "x0")) & np.isnan(column(table, "y0"))))
        zeros = np.zeros(len(table), np.float32)
        slope_x, slope_y, chi2 = (column(table, name) if name in table.column_names else zeros for name in _FIT)
        with np.errstate(invalid="ignore", over="ignore"):
            x, y = (
                column(table, f"{axis}0")
                + slope * placement["tracker_distance"]
                + (placement[f"offset_{axis}"] + shifts.get(f"shift_{axis}", 0.0))
                for axis, slope in (("x", slope_x), ("y", slope_y))
            )
        return cls(column(table, "event"), x, y, np.stack([slope_x, slope_y]), chi2)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(values[..., rows] for values in vars(self).values()))

    def seen_by(self, bar: Bar) -> Self:
        """With x along that bar."""
        x, y = bar.along_and_across(self.x, self.y)
        return replace(self, x=x, y=y)

    @property
    def values(self) -> Array:
        return np.vstack([self.x, self.y, self.slopes, self.chi2])

    @property
    def finite(self) -> Array:
        return np.asarray(np.isfinite(self.values).all(axis=0))

    def quality(self, calibration: Json) -> Arrays:
        """The paper's step 2: chi2 ≤ max_chi2, and |slope − the run's median| ≤ max_slope in x and in y."""
        finite = self.finite
        straight = finite.copy()
        for slopes, limit in zip(self.slopes, calibration.get("max_slope", (None, None)), strict=True):
            if limit and finite.any():
                straight &= abs(slopes - np.median(slopes[finite])) <= limit
        return {"track_chi2": finite & (self.chi2 <= (calibration.get("max_chi2") or np.inf)), "track_slope": straight}


@dataclass(frozen=True)
class Run:
    daq: pa.Table
    tracks: Tracks | None
    x: Array
    y: Array
    """Each event's true position in mm, where that needs no tracker. What is unknown is NaN."""


def placement_of(settings: BarCalibration, calibration: Json) -> Json:
    """Where the bars stand behind the tracker: as the job says, or else as in training."""
    given = {name: value for name in PLACEMENT if (value := getattr(settings, name)) is not None}
    placement: Json = dict.fromkeys(PLACEMENT[1:], 0.0) | calibration.get("placement", {}) | given
    if "tracker_distance" not in placement:
        raise DataError("the model does not say where the tracker stands; set bar.tracker_distance, and any offsets")
    return placement


def shifts_of(conditions: Conditions, calibration: Json, run: int, has_table: bool) -> Json:
    own = conditions.per_run.get(run, {})
    if has_table and not own.get("listed"):
        raise DataError("the run table has no row for it, or an empty cell")
    if not has_table and calibration.get("is_on_platform"):
        raise DataError("the model was trained on a moving platform, so tracks need a `run_table` with its shifts")
    return own


def load_run(settings: WithTruth, conditions: Conditions, calibration: Json, run: int, tables: Tables) -> Run:
    """Raises DataError where something that the run needs is missing."""
    daq, tracker = tables.get("daq"), tables.get("tracker")
    if daq is None or not len(daq):
        raise DataError("it has no DAQ events")
    has_tracker = settings.truth == "tracker"
    own = shifts_of(conditions, calibration if has_tracker else {}, run, settings.run_table is not None)
    x, y = (
        column(daq, name) if name in daq.column_names else np.full(len(daq), own.get(name, np.nan), np.float32)
        for name in ("x", "y")
    )
    tracks = None
    if has_tracker:
        tracks = None if tracker is None else Tracks.of(tracker, placement_of(settings.bar, calibration), own)
        if tracks is None or not len(tracks.numbers):
            raise DataError("it has no tracks")
    return Run(daq, tracks, x, y)
