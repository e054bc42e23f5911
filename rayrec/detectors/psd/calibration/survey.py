"""A first look at every run, and the thresholds that follow from all of them."""

from collections.abc import Sequence

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Conditions, Tables
from rayrec.core.errors import DataError, JobError
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.inputs.conditions import FEWEST_FOR_NOISE, NOT_A_PEDESTAL_RUN
from rayrec.detectors.psd.inputs.runs import Run, load_run
from rayrec.detectors.psd.settings import BarTrain
from rayrec.detectors.psd.statistics import centre_and_width

NOISE_SIGMAS = 5.0
THRESHOLD_RANGE = (0.01, 0.1)
"""In units of a channel's typical signal: a bar with little light must keep its far hits."""
DEAD_BELOW_THRESHOLD = 5
"""A channel whose typical signal is this many times under its threshold is dead, not faint."""
TRACK_SIGMAS = 5.0
FEWEST_AT_CEILING = 5
BRIGHT_QUANTILE = 0.995
ONE_SIGMA_QUANTILE = 0.8413
BEAM_EDGE_QUANTILE = 0.02
BEAM_RUN_MEDIAN_SIGMAS, BEAM_RUN_BRIGHT_SIGMAS = 3, (1, 25)
"""With a beam run for pedestal, the median signal is below the first, and the brightest are within the second."""


def survey(settings: BarTrain, conditions: Conditions, run: int, tables: Tables) -> dict[int, Arrays]:
    """A few numbers, under the run's. A run that cannot be used is passed over here, and refused in selection."""
    try:
        events = load_run(settings, conditions, run, tables)
    except DataError:
        return {}
    if not np.isfinite(events.readings).all(axis=0).any():
        return {}
    return {run: _summarise_light(Bar.of(settings.bar.channels), events) | _summarise_truth(events)}


def _summarise_light(bar: Bar, run: Run) -> Arrays:
    """Per channel, in the readings' unit. `typical` is the median of the events whose sum stands out of the noise."""
    finite = np.isfinite(run.readings).all(axis=0)
    readings, signals = run.readings[:, finite], run.signals[:, finite].astype(np.float64)
    measured = run.pedestals["noise"]
    noise = np.array([known or _noise_below_pedestal(own) for known, own in zip(measured, signals, strict=True)])
    lit = signals.sum(axis=0) > NOISE_SIGMAS * np.linalg.norm(noise)
    highest = readings.max(axis=1)
    summary = {
        "level": np.array(run.pedestals["level"]),
        "pedestal_noise": np.array(measured),
        "noise": noise,
        "median": np.median(signals, axis=1),
        "bright": np.quantile(signals, BRIGHT_QUANTILE, axis=1),
        "highest": highest,
        "at_highest": (readings == highest[:, None]).sum(axis=1) * (highest > np.median(readings, axis=1)),
    }
    if lit.any():
        summary["typical"] = np.median(signals[:, lit], axis=1)
        summary["log_ratio"] = np.median(np.log(bar.side_ratio(signals[:, lit])))
    return summary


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


def calibrate(settings: BarTrain, surveys: Sequence[dict[int, Arrays]]) -> Json:
    """The limits of the paper's steps 1 and 2, from medians over the runs, so that one bad run moves nothing."""
    bar, cuts = Bar.of(settings.bar.channels), settings.cuts
    runs = dict(sorted((run, summary) for part in surveys for run, summary in part.items()))
    zeros = np.zeros(len(bar.names))

    def every(name: str) -> Array:
        return np.array([summary[name] for summary in runs.values() if name in summary], np.float64)

    def usual(name: str, otherwise: Array = zeros) -> Array:
        return np.asarray(np.median(every(name), axis=0)) if len(every(name)) else otherwise

    noise, typical = usual("noise"), np.maximum(usual("typical"), 1e-30)
    _check_pedestal_run(settings, usual("pedestal_noise"), usual("median"), usual("bright"))
    given = None if cuts.threshold is None else bar.per_channel(cuts.threshold)
    own_levels = {str(run): summary["level"].tolist() for run, summary in runs.items()}
    calibration = {
        "truth": settings.truth,
        "pedestals": usual("level").tolist(),
        "run_pedestals": own_levels if len(runs) and np.ptp(every("level"), axis=0).any() else {},
        "noise": noise.tolist(),
        "typical": typical.tolist(),
        "thresholds": given or _thresholds(noise, typical, every("typical")),
        "total_threshold": min(given) if given else float(NOISE_SIGMAS * np.linalg.norm(noise)),
        "highest_reading": float(every("highest").max(initial=0)),
        "saturation": _saturation(settings, bar, every("highest"), every("at_highest")),
        "x_range": _plot_range(every("x"), bar.span / 20),
        "y_range": _plot_range(every("y"), bar.span / 50),
    }
    if settings.truth == "tracker":
        median, upper = usual("chi2", np.zeros(2))
        slopes = np.full(2, cuts.max_slope) if cuts.max_slope else TRACK_SIGMAS * usual("slope_width", np.zeros(2))
        calibration |= {
            "max_chi2": cuts.max_chi2 or float(median + TRACK_SIGMAS * (upper - median)) or None,
            "max_slope": [limit or None for limit in slopes.tolist()],
            "ratio_slope": _ratio_slope(bar, list(runs.values())),
        }
    return calibration


def _thresholds(noise: Array, typical: Array, by_run: Array, faint_below: float = 2) -> list[float | None]:
    """NOISE_SIGMAS · noise, held to THRESHOLD_RANGE. All are signals, in the readings' unit.

    Among three or more channels, one whose typical signal in some run is under `faint_below` thresholds need not fire.
    """
    levels = np.clip(NOISE_SIGMAS * noise, *(share * typical for share in THRESHOLD_RANGE))
    by_run = by_run.reshape(-1, len(levels))
    alive = by_run > levels / DEAD_BELOW_THRESHOLD
    faint = np.asarray((alive & (by_run < faint_below * levels)).any(axis=0)) & (len(levels) > 2)
    return [None if is_faint else float(level) for level, is_faint in zip(levels, faint, strict=True)]


def _check_pedestal_run(settings: BarTrain, noise: Array, median: Array, bright: Array) -> None:
    """Refuses a run with beam that was given as the pedestal run: the data then lie about the "pedestal"."""
    least, most = BEAM_RUN_BRIGHT_SIGMAS
    if noise.all() and np.median(median / noise) < BEAM_RUN_MEDIAN_SIGMAS and least < np.median(bright / noise) < most:
        evidence = f"its readings scatter by {np.median(noise):.3g}, and the data are no higher than they are"
        raise JobError(f"bar.pedestals: {settings.bar.pedestals}: {NOT_A_PEDESTAL_RUN}: {evidence}")


def _saturation(settings: BarTrain, bar: Bar, highest: Array, counts: Array) -> list[float | None]:
    """Readings that pile up at a channel's highest value show its ceiling."""
    if settings.bar.saturation is not None:
        return list(bar.per_channel(settings.bar.saturation))
    if not len(highest):
        return [None] * len(bar.names)
    top = highest.max(axis=0)
    piled = (counts * (highest == top)).sum(axis=0) >= FEWEST_AT_CEILING
    return [float(value) if is_ceiling else None for value, is_ceiling in zip(top, piled, strict=True)]


def _plot_range(quantiles: Array, least_margin: float, margin_in_beams: float = 0.2) -> list[float] | None:
    if not len(quantiles):
        return None
    margin = max(least_margin, margin_in_beams * float(np.median(quantiles[:, 2] - quantiles[:, 0])))
    return [float(quantiles.min()) - margin, float(quantiles.max()) + margin]


def _ratio_slope(bar: Bar, runs: list[Arrays], shortest_scan_in_spans: float = 0.1) -> float:
    """d ln(left/right) / dx, per mm; 0 if unknown. It comes from whole runs, so wrong pairs cannot affect it."""
    points = np.array([(run["x"][1], run["log_ratio"]) for run in runs if "x" in run and "log_ratio" in run])
    if len(points) < 2 or np.ptp(points[:, 0]) < shortest_scan_in_spans * bar.span:
        return 0.0
    return float(np.polyfit(points[:, 0], points[:, 1], 1)[0])
