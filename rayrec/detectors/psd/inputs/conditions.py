"""Pedestals, gains and run tables, read into JSON values. Lists have a value for each channel of the plane."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Json, column
from rayrec.core.contract import Conditions
from rayrec.core.digest import digest
from rayrec.core.errors import DataError, InputError, JobError, LayoutError, NoInputError
from rayrec.core.redact import redact
from rayrec.core.settings.inputs import Input, SideTable
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.plane import Plane
from rayrec.detectors.psd.settings import BarReconstruct, BarTrain, WithTruth, check_covers
from rayrec.detectors.psd.statistics import gaussian_core, groups
from rayrec.io.side_tables import read_side_table
from rayrec.io.storage.patterns import Pattern

FEWEST_FOR_NOISE = 20
NOT_A_PEDESTAL_RUN = "it looks like a run with beam, not a pedestal run"
GAINS = (0.01, 100)


def read_conditions(settings: WithTruth, plane: Plane) -> Conditions:
    """`pedestals` and `gains` are each a `level` and a `noise`. A run may also have `x`, `y`, `shift_x`, `shift_y`."""
    parts = [_by_channel(key, getattr(settings.bar, key), settings.inputs.daq, plane) for key in ("pedestals", "gains")]
    if settings.run_table:
        parts.append(Conditions({}, _read_run_table(settings.run_table, settings.truth == "tracker", plane)))
    if isinstance(settings, BarReconstruct) and settings.inputs.tracker:
        parts.append(_tracker_stamps(settings.inputs.tracker))
    if isinstance(settings, BarTrain) and plane.is_mapped:
        parts.append(Conditions({"layout": plane.layout}))  # So that no worker reads the channel map again.
    conditions = Conditions()
    for part in parts:
        conditions.common.update(part.common)
        for run, values in part.per_run.items():
            conditions.per_run.setdefault(run, {}).update(values)
    return conditions


def given_for(conditions: Conditions, key: str, run: int) -> Json | None:
    """The `pedestals` or the `gains` that the job gives for a run, if it gives any."""
    own = conditions.per_run.get(run, {})
    if fault := own.get(f"{key[:-1]}_fault"):
        raise DataError(f"the {key} of run {run} cannot be used: {fault}")
    if conditions.common.get(f"{key}_per_run") and key not in own:
        raise DataError(f"bar.{key} has no {key} for run {run}")
    given: Json | None = own.get(key, conditions.common.get(key))
    return given


def known_of(conditions: Conditions, plane: Plane, bar: Bar, calibration: Json, run: int) -> Json:
    """One bar's pedestals as `level` and `noise`, and any `gains`. Where the job gives none, training's serve."""
    zeros, gains = [0.0] * len(bar.names), given_for(conditions, "gains", run)
    if pedestals := given_for(conditions, "pedestals", run):
        known = plane.share_of(bar, pedestals)
    else:
        level = calibration.get("run_pedestals", {}).get(str(run), calibration.get("pedestals", zeros))
        known = {"level": level, "noise": zeros}
    return known | (plane.share_of(bar, {"gains": gains["level"]}) if gains else {})


def check_pedestal_noise(
    pedestals: list[Json], calibrations: list[Json], noise_growth: float = 3, of_signal: float = 0.05
) -> None:
    """Refuses pedestals far noisier than in training: signals scatter by a tenth or more, and no pedestal does."""
    noise, trained, typical = (
        np.concatenate([bar[key] for bar in bars])
        for bars, key in ((pedestals, "noise"), (calibrations, "noise"), (calibrations, "typical"))
    )
    if np.median(noise / np.maximum(noise_growth * trained, of_signal * typical)) > 1:
        raise DataError(f"bar.pedestals: {NOT_A_PEDESTAL_RUN}: its readings scatter by {np.median(noise):.3g}")


def _by_channel(key: str, given: SideTable | dict[str, float] | None, daq: Input, plane: Plane) -> Conditions:
    names = plane.channels
    if given is None:
        return Conditions()
    if isinstance(given, dict):
        values = (dict.fromkeys(names, 1.0) if key == "gains" else {}) | given
        try:
            check_covers(f"bar.{key}", values, names)
            return Conditions({key: _measure(key, f"bar.{key}", np.array([[values[name]] for name in names]), names)})
        except (ValueError, InputError) as error:
            raise JobError(str(error)) from None
    pattern, files = Pattern(given.path), defaultdict[int | None, list[str]](list)
    for match in pattern.matches():
        files[match.run].append(match.entry.url)
    if not files:
        raise NoInputError(f"bar.{key}: no file matches {given.path}")
    read = partial(_read_channels, key, given, daq, names)
    if not pattern.has_run:
        return _in_one_table(key, given.path, read(files[None]), names)

    def measure(urls: list[str]) -> Json:
        return _measure(key, urls[0], _readings(read(urls), names), names)

    return _run_by_run(key, {run or 0: partial(measure, urls) for run, urls in files.items()})


def _readings(table: pa.Table, names: list[str]) -> Array:
    """Only a table of gains may lack a channel."""
    return np.stack([column(table, name) if name in table.column_names else np.ones(len(table)) for name in names])


def _in_one_table(key: str, url: str, table: pa.Table, names: list[str]) -> Conditions:
    readings = _readings(table, names)
    runs = column(table, "run") if "run" in table.column_names else np.full(len(table), np.nan)
    numbered = np.flatnonzero(np.isfinite(runs))  # A row without its run serves none, and that run fails by itself.
    if 0 < 2 * len(numbered) < len(runs):
        raise InputError(url, "most of its rows have an empty `run`; write the run's number in every row")
    if len(fractional := np.flatnonzero(runs[numbered] % 1)):
        raise InputError(url, f"'run' holds {runs[numbered[fractional[0]]]}, where a whole number is needed")
    # A pedestal run may carry its own number; a table of runs has a row for each, or several runs.
    if not len(numbered) or (len(numbered) > 1 and np.ptp(runs[numbered]) == 0):
        return Conditions({key: _measure(key, url, readings, names)})
    by_run = (numbered[rows] for rows in groups(runs[numbered]))
    return _run_by_run(key, {int(runs[own[0]]): partial(_measure, key, url, readings[:, own], names) for own in by_run})


def _run_by_run(key: str, measures: Mapping[int, Callable[[], Json]]) -> Conditions:
    """A bad file, or an empty cell, fails its own run alone."""
    per_run: dict[int, Json] = {}
    for run, measure in measures.items():
        try:
            per_run[run] = {key: measure()}
        except InputError as error:
            per_run[run] = {f"{key[:-1]}_fault": redact(str(error))}
    return Conditions({f"{key}_per_run": True}, per_run)


def _read_channels(key: str, source: SideTable, daq: Input, names: list[str], urls: list[str]) -> pa.Table:
    """A bare path is read as the DAQ writes its files, or else by the job's names for the channels."""
    channels, run = dict.fromkeys(names, pa.float64()), {"run": pa.float64()}
    as_daq = daq.model_copy(update={"format": None, "units": None, "coincidence": None})

    def read(url: str) -> pa.Table:
        for attempt in (
            (as_daq, as_daq.model_copy(update={"tree": None})) if source.model_fields_set == {"path"} else ()
        ):
            try:
                return read_side_table(attempt, channels, run, url=url)
            except LayoutError:
                continue
        return read_side_table(source, channels, run, url=url)

    table = pa.concat_tables(map(read, urls), promote_options="default")
    if not len(table):
        raise InputError(urls[0], f"it holds no {key}")
    return table


def _measure(key: str, url: str, readings: Array, names: list[str]) -> Json:
    """Each channel's level and noise, in the readings' unit: the mean and σ of their Gaussian core."""
    levels, noises = [], []
    for name, values in zip(names, readings, strict=True):
        values = np.sort(values[np.isfinite(values)])
        if not len(values):
            raise InputError(url, f"it has no {key[:-1]} for the channel '{name}'")
        level, noise = gaussian_core(values)
        if key == "gains" and level and not GAINS[0] <= level <= GAINS[1]:
            raise InputError(
                url, f"the gain of '{name}' is {level:g}; give it as a multiple of training's, or 0 if dead"
            )
        levels.append(level)
        noises.append(noise if len(values) >= FEWEST_FOR_NOISE else 0.0)
    return {"level": levels, "noise": noises}


def _read_run_table(source: SideTable, with_tracker: bool, plane: Plane) -> dict[int, Json]:
    run, url = {"run": pa.int64()}, source.path
    axes = ("shift_x", "shift_y") if with_tracker else tuple(sorted({bar.axis for bar in plane.bars}))
    lengths = dict.fromkeys(axes, pa.float64())
    table = read_side_table(source, *((run, lengths) if with_tracker else (run | lengths,)), lengths=axes)
    if table.num_columns == 1:
        cause = "with a tracker, a run table gives the platform's `shift_x` or `shift_y`, and this has neither"
        raise LayoutError(url, cause)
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


def _tracker_stamps(source: Input) -> Conditions:
    """So that a run is done again when its tracker file arrives or changes."""
    stamps = defaultdict(list)
    for match in Pattern(source.path).matches():
        stamps[match.run].append(match.entry.stamp)
    if not stamps:
        raise NoInputError(f"inputs.tracker: no file matches {source.path}")
    common = {"tracker": digest(stamps.pop(None))} if None in stamps else {}
    return Conditions(common, {run or 0: {"tracker": digest(own)} for run, own in stamps.items()})
