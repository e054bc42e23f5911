"""Pedestal files and run tables, read into JSON values."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Json, column
from rayrec.core.contract import Conditions
from rayrec.core.errors import DataError, InputError, JobError, LayoutError, NoInputError
from rayrec.core.redact import redact
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.settings import BarReconstruct, BarTrain, check_covers
from rayrec.detectors.psd.statistics import gaussian_core, groups
from rayrec.io.readers import read_side_table
from rayrec.io.storage.patterns import Pattern

FEWEST_FOR_NOISE = 20
NOT_A_PEDESTAL_RUN = "it looks like a run with beam, not a pedestal run"


def read_conditions(settings: BarTrain | BarReconstruct, bar: Bar) -> Conditions:
    """`pedestals` is a `level` and a `noise` per channel. A run may also have `x`, `shift_x` and `shift_y`."""
    conditions = _read_pedestals(settings, bar)
    if isinstance(settings, BarTrain) and settings.run_table:
        for run, values in _read_run_table(settings.run_table, settings.truth == "tracker").items():
            conditions.per_run.setdefault(run, {}).update(values)
    return conditions


def pedestals_of(conditions: Conditions, run: int) -> Json | None:
    """The pedestals that the job gives for a run, if it gives any."""
    own = conditions.per_run.get(run, {})
    if "pedestal_fault" in own:
        raise DataError(f"the pedestals of run {run} cannot be used: {own['pedestal_fault']}")
    if conditions.common.get("pedestals_per_run") and "pedestals" not in own:
        raise DataError(f"bar.pedestals has no pedestals for run {run}")
    pedestals: Json | None = own.get("pedestals", conditions.common.get("pedestals"))
    return pedestals


def check_pedestal_noise(pedestals: Json, calibration: Json, noise_growth: float = 3, of_signal: float = 0.05) -> None:
    """Refuses pedestals far noisier than in training: signals scatter by a tenth or more, and no pedestal does."""
    most = np.maximum(noise_growth * np.array(calibration["noise"]), of_signal * np.array(calibration["typical"]))
    if np.median(np.array(pedestals["noise"]) / most) > 1:
        raise DataError(
            f"bar.pedestals: {NOT_A_PEDESTAL_RUN}: its readings scatter by {np.median(pedestals['noise']):.3g}"
        )


def _read_pedestals(settings: BarTrain | BarReconstruct, bar: Bar) -> Conditions:
    given, renamed = settings.bar.pedestals, settings.inputs.daq.columns
    if given is None:
        return Conditions()
    if isinstance(given, dict):
        try:
            check_covers("bar.pedestals", given, list(bar.names))
        except ValueError as error:
            raise JobError(str(error)) from None
        return Conditions({"pedestals": {"level": bar.per_channel(given), "noise": [0.0] * len(bar.names)}})
    pattern = Pattern(given)
    files: dict[int | None, list[str]] = {}
    for match in pattern.matches():
        files.setdefault(match.run, []).append(match.entry.url)
    if not files:
        raise NoInputError(f"bar.pedestals: no file matches {given}")
    if not pattern.has_run:
        return _pedestals_in_table(given, _read_channels(files[None], bar, renamed), bar)

    def measure(urls: list[str]) -> Json:
        return _measure(urls[0], bar.readings(_read_channels(urls, bar, renamed)), bar)

    return _run_by_run({run or 0: partial(measure, urls) for run, urls in files.items()})


def _pedestals_in_table(url: str, table: pa.Table, bar: Bar) -> Conditions:
    readings = bar.readings(table)
    runs = column(table, "run") if "run" in table.column_names else np.full(len(table), np.nan)
    numbered = np.flatnonzero(np.isfinite(runs))  # A row without its run serves none, and that run fails by itself.
    if 0 < 2 * len(numbered) < len(runs):
        raise InputError(url, "most of its rows have an empty `run`; write the run's number in every row")
    if len(fractional := np.flatnonzero(runs[numbered] % 1)):
        raise InputError(url, f"'run' holds {runs[numbered[fractional[0]]]}, where a whole number is needed")
    # A pedestal run may carry its own number; a table of runs has a row for each, or several runs.
    if not len(numbered) or (len(numbered) > 1 and np.ptp(runs[numbered]) == 0):
        return Conditions({"pedestals": _measure(url, readings, bar)})
    by_run = (numbered[rows] for rows in groups(runs[numbered]))
    return _run_by_run({int(runs[rows[0]]): partial(_measure, url, readings[:, rows], bar) for rows in by_run})


def _run_by_run(measures: Mapping[int, Callable[[], Json]]) -> Conditions:
    """A bad pedestal file, or an empty cell, fails its own run alone."""
    per_run: dict[int, Json] = {}
    for run, measure in measures.items():
        try:
            per_run[run] = {"pedestals": measure()}
        except InputError as error:
            per_run[run] = {"pedestal_fault": redact(str(error))}
    return Conditions({"pedestals_per_run": True}, per_run)


def _read_channels(urls: list[str], bar: Bar, renamed: dict[str, str]) -> pa.Table:
    """The columns are named as the DAQ names them, or else as the job does."""
    channels, run = dict.fromkeys(bar.names, pa.float64()), {"run": pa.float64()}
    mapped = {name: stored for name, stored in renamed.items() if name in channels}

    def read(url: str) -> pa.Table:
        try:
            return read_side_table(url, channels, run, mapped)
        except LayoutError:
            if not mapped:
                raise
            return read_side_table(url, channels, run)

    table = pa.concat_tables(map(read, urls), promote_options="default")
    if not len(table):
        raise InputError(urls[0], "it holds no pedestals")
    return table


def _measure(url: str, readings: Array, bar: Bar) -> Json:
    """Each channel's pedestal and noise, in the readings' unit: the mean and σ of their Gaussian core."""
    levels, noises = [], []
    for name, values in zip(bar.names, readings, strict=True):
        values = np.sort(values[np.isfinite(values)])
        if not len(values):
            raise InputError(url, f"it has no pedestal for the channel '{name}'")
        level, noise = gaussian_core(values)
        levels.append(level)
        noises.append(noise if len(values) >= FEWEST_FOR_NOISE else 0.0)
    return {"level": levels, "noise": noises}


def _read_run_table(url: str, with_tracker: bool) -> dict[int, Json]:
    run, length = {"run": pa.int64()}, pa.float64()
    if with_tracker:
        table = read_side_table(url, run, {"shift_x": length, "shift_y": length})
        if table.num_columns == 1:
            raise LayoutError(
                url, "with a tracker, a run table gives the platform's `shift_x` or `shift_y`, and this has neither"
            )
    else:
        table = read_side_table(url, run | {"x": length})
    by_run: dict[int, Json] = {}
    for row in table.to_pylist():
        number = row.pop("run")
        # An empty cell is a run whose position nobody noted. It is refused by itself, as if it were not listed.
        if all(value is not None and np.isfinite(value) for value in row.values()):
            values = {"listed": True} | row
            if by_run.setdefault(number, values) != values:
                raise InputError(url, f"run {number} is listed twice, with different values")
    if not by_run:
        raise InputError(url, "it gives no run's position")
    return by_run
