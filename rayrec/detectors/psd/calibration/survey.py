"""A first look at each run: a few numbers, from which the thresholds follow."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Conditions, Tables
from rayrec.core.errors import DataError
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.gain_ranges import overlap_sums
from rayrec.detectors.psd.inputs.channel_map import training_plane
from rayrec.detectors.psd.inputs.conditions import FEWEST_FOR_NOISE, known_of
from rayrec.detectors.psd.inputs.readout import readings_of, signals_from
from rayrec.detectors.psd.inputs.runs import Run, load_run
from rayrec.detectors.psd.settings import BarTrain
from rayrec.detectors.psd.statistics import centre_and_width

NOISE_SIGMAS = 5.0
BRIGHT_QUANTILE = 0.995
ONE_SIGMA_QUANTILE = 0.8413
BEAM_EDGE_QUANTILE = 0.02
DARKEST_SHARE, FEWEST_DARK = 0.015, 10
"""The events with least light show what an empty trigger reads, if the run has so many of those."""


def survey(settings: BarTrain, conditions: Conditions, run: int, tables: Tables) -> dict[int, Json]:
    """A few numbers, under the run's. A run that cannot be used is passed over here, and refused in selection."""
    plane = training_plane(settings, conditions)
    try:
        events = load_run(settings, conditions, {}, run, tables)
        known = [known_of(conditions, plane, bar, {}, run) for bar in plane.bars]
    except DataError:
        return {}
    bars = [_summarise_bar(bar, events.daq, own) for bar, own in zip(plane.bars, known, strict=True)]
    return {run: {"truth": _summarise_truth(events), "bars": bars}}


def _summarise_bar(bar: Bar, daq: pa.Table, pedestals: Json) -> dict[int, Arrays]:
    """By the polarity of the pulses. Where they might be negative, it has both."""
    signals = signals_from([readings_of(daq, name) for name in bar.names], pedestals["level"], 1)[0]
    if not (finite := np.isfinite(signals).all(axis=0)).any():
        return {}
    daq, signals = daq.filter(finite), signals[:, finite].astype(np.float64)
    lowest, highest = np.quantile(signals.sum(axis=0), [1 - BRIGHT_QUANTILE, BRIGHT_QUANTILE])
    polarities = (1, -1) if -lowest > highest else (1,)
    return {sign: _summarise_light(bar, daq, sign * signals, pedestals, sign) for sign in polarities}


def _summarise_light(bar: Bar, daq: pa.Table, signals: Array, pedestals: Json, polarity: int) -> Arrays:
    """Per channel, in the readings' unit. `typical` is the median of the events whose sum stands out of the noise."""
    measured = pedestals["noise"]
    noise = np.array([known or _noise_below_pedestal(own) for known, own in zip(measured, signals, strict=True)])
    lit = signals.sum(axis=0) > NOISE_SIGMAS * np.linalg.norm(noise)
    summary = {
        "level": np.array(pedestals["level"]),
        "pedestal_noise": np.array(measured),
        "noise": noise,
        "median": np.median(signals, axis=1),
        "bright": np.quantile(signals, BRIGHT_QUANTILE, axis=1),
        "lit": np.array(lit.sum()),
        "tops": np.array([_top(polarity * readings_of(daq, name)) for name in bar.names]),
    }
    if (count := int(DARKEST_SHARE * signals.shape[1])) >= FEWEST_DARK:
        darkest = signals[:, np.argpartition(signals.sum(axis=0), count)[:count]]
        summary["dark"] = np.array([centre_and_width(own) for own in darkest]).T
    if lit.any():
        summary["typical"] = np.median(signals[:, lit], axis=1)
        summary["log_ratio"] = np.median(np.log(bar.side_ratio(signals[:, lit])))
    for channel, name in bar.low_gain.items():
        low = readings_of(daq, name)
        summary[f"overlap {channel}"] = overlap_sums(signals[bar.names.index(channel)], low)
        summary[f"tops {channel}"] = np.array([_top(low), _top(-low)])
    if bar.times:
        summary["no_times"] = np.array([value for name in bar.times.values() for value in _no_time(daq[name], lit)])
    return summary


def _top(readings: Array) -> tuple[float, int]:
    """The highest reading, and how often it comes, unless it is also the median."""
    readings = readings[np.isfinite(readings)]
    highest = readings.max(initial=-np.inf)
    return highest, int(np.sum(readings == highest)) if len(readings) and highest > np.median(readings) else 0


def _no_time(times: pa.ChunkedArray, lit: Array, contrast: int = 8, reference_share: float = 0.9) -> list[float]:
    """A value that is far commoner than any other stands for no time, unless nearly every hit has it as its origin."""
    known = times.is_valid().to_numpy()
    values, lit = times.drop_null().to_numpy(), lit[known]
    distinct, counts = np.unique(values, return_counts=True, equal_nan=False)
    order = np.argsort(-counts)
    if len(order) < 2 or counts[order[0]] < contrast * counts[order[1]]:
        return []
    is_origin = lit.any() and np.mean(values[lit] == distinct[order[0]]) > reference_share
    return [] if is_origin or not np.isfinite(distinct[order[0]]) else [distinct[order[0]]]


def _noise_below_pedestal(signals: Array, outlier_medians: float = 5) -> float:
    """The RMS of the negative signals: only noise reads below the pedestal, so this needs no pedestal run."""
    below = np.sort(signals[signals < 0])
    if len(below) < FEWEST_FOR_NOISE:
        return 0.0
    return float(np.sqrt(np.mean(np.maximum(below, outlier_medians * np.median(below)) ** 2)))


def _summarise_truth(run: Run) -> Arrays:
    """The beam's lower edge, median and upper edge in mm, and the spread of the tracks' chi2 and slopes."""
    summary, (x, y) = {}, (run.x, run.y)
    if run.tracks and (finite := run.tracks.finite).any():
        x, y = run.tracks.x, run.tracks.y
        summary["chi2"] = np.quantile(run.tracks.chi2[finite], [0.5, ONE_SIGMA_QUANTILE])
        summary["slope_width"] = np.array([centre_and_width(slopes[finite])[1] for slopes in run.tracks.slopes])
    for name, values in (("x", x), ("y", y)):
        if np.isfinite(values).any():
            summary[name] = np.quantile(values[np.isfinite(values)], [BEAM_EDGE_QUANTILE, 0.5, 1 - BEAM_EDGE_QUANTILE])
    return summary
