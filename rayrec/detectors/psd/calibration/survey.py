"""A first look at every run, and the thresholds that follow from all of them."""

from collections.abc import Sequence

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Conditions
from rayrec.core.errors import DataError, JobError
from rayrec.core.inputs import TrainingData
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.conditions import FEWEST_FOR_NOISE, RAW_FILE
from rayrec.detectors.psd.selection.events import Run, load_run, tables_by_run
from rayrec.detectors.psd.settings import BarTrain
from rayrec.detectors.psd.statistics import centre_and_width

NOISE_SIGMAS = 5.0
THRESHOLD_RANGE = (0.01, 0.1)
"""In units of a channel's typical signal: a bar with little light must keep its far hits."""
TRACK_SIGMAS = 5.0
FEWEST_AT_CEILING = 5


def survey(settings: BarTrain, conditions: Conditions, data: TrainingData) -> dict[int, Arrays]:
    """A few numbers per run. A run that cannot be used is passed over here, and refused in selection."""
    bar, summaries = Bar.of(settings.bar.channels), {}
    for number, daq, tracker in tables_by_run(data, settings.truth == "tracker"):
        try:
            run = load_run(settings, conditions, number, daq, tracker)
        except DataError:
            continue
        if np.isfinite(run.readings).all(axis=0).any():
            summaries[number] = _summarise_light(bar, run) | _summarise_truth(run)
    return summaries


def _summarise_light(bar: Bar, run: Run) -> Arrays:
    finite = np.isfinite(run.readings).all(axis=0)
    readings, signals = run.readings[:, finite], run.signals[:, finite].astype(np.float64)
    noise = np.array(
        [known or _noise_below_pedestal(s) for known, s in zip(run.pedestals["noise"], signals, strict=True)]
    )
    lit = signals.sum(axis=0) > NOISE_SIGMAS * np.linalg.norm(noise)
    highest = readings.max(axis=1)
    summary = {
        "events": np.array(finite.sum()),
        "level": np.array(run.pedestals["level"]),
        "pedestal_noise": np.array(run.pedestals["noise"]),
        "noise": noise,
        "median": np.median(signals, axis=1),
        "bright": np.quantile(signals, 0.995, axis=1),
        "highest": highest,
        "at_highest": (readings == highest[:, None]).sum(axis=1) * (highest > np.median(readings, axis=1)),
    }
    if lit.any():
        summary["typical"] = np.median(signals[:, lit], axis=1)
        summary["log_ratio"] = np.median(np.log(bar.side_ratio(signals[:, lit])))
    return summary


def _noise_below_pedestal(signals: Array) -> float:
    """Only noise reads below the pedestal, so empty events show its width where no pedestal run does."""
    below = np.sort(signals[signals < 0])
    return (
        float(np.sqrt(np.mean(np.maximum(below, 5 * np.median(below)) ** 2))) if len(below) >= FEWEST_FOR_NOISE else 0.0
    )


def _summarise_truth(run: Run) -> Arrays:
    summary, (x, y) = {}, (run.x, run.y)
    if run.tracks and (finite := run.tracks.finite).any():
        x, y = run.tracks.x, run.tracks.y
        summary["chi2"] = np.quantile(run.tracks.chi2[finite], [0.5, 0.8413])
        summary["slope_width"] = np.array([centre_and_width(slopes[finite])[1] for slopes in run.tracks.slopes])
    for name, values in (("x", x), ("y", y)):
        if np.isfinite(values).any():
            summary[name] = np.quantile(values[np.isfinite(values)], [0.02, 0.5, 0.98])
    return summary


def calibrate(settings: BarTrain, surveys: Sequence[dict[int, Arrays] | None]) -> Json:
    """Medians over the runs, so that one bad run moves nothing."""
    bar, cuts = Bar.of(settings.bar.channels), settings.cuts
    runs = dict(sorted((run, summary) for part in surveys for run, summary in (part or {}).items()))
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


def _thresholds(noise: Array, typical: Array, by_run: Array) -> list[float | None]:
    """Among three or more channels, one that the light barely reaches from some scan point need not fire."""
    levels = np.clip(NOISE_SIGMAS * noise, *(share * typical for share in THRESHOLD_RANGE))
    by_run = by_run.reshape(-1, len(levels))
    # A run in which a channel reads nothing at all has a dead channel, unless other runs come close to that too.
    faint = np.asarray(((by_run < 2 * levels) & (by_run > levels / 5)).any(axis=0)) & (len(levels) > 2)
    return [None if is_faint else float(level) for level, is_faint in zip(levels, faint, strict=True)]


def _check_pedestal_run(settings: BarTrain, noise: Array, median: Array, bright: Array) -> None:
    """With a beam run for pedestal, the data lie about the "pedestal", and even their brightest not far above it."""
    if noise.all() and np.median(median / noise) < 3 and 1 < np.median(bright / noise) < 25:
        raise JobError(
            f"bar.pedestals: {settings.bar.pedestals}: {RAW_FILE}: its readings scatter by {np.median(noise):.3g}, "
            "and the data are no higher than they are"
        )


def _saturation(settings: BarTrain, bar: Bar, highest: Array, counts: Array) -> list[float | None]:
    """Readings that pile up at a channel's highest value show its ceiling."""
    if settings.bar.saturation is not None:
        return list(bar.per_channel(settings.bar.saturation))
    if not len(highest):
        return [None] * len(bar.names)
    top = highest.max(axis=0)
    piled = (counts * (highest == top)).sum(axis=0) >= FEWEST_AT_CEILING
    return [float(value) if is_ceiling else None for value, is_ceiling in zip(top, piled, strict=True)]


def _plot_range(quantiles: Array, least_margin: float) -> list[float] | None:
    if not len(quantiles):
        return None
    margin = max(least_margin, 0.2 * float(np.median(quantiles[:, 2] - quantiles[:, 0])))
    return [float(quantiles.min()) - margin, float(quantiles.max()) + margin]


def _ratio_slope(bar: Bar, runs: list[Arrays]) -> float:
    """How fast ln(left/right) changes along the bar. It comes from whole runs, so wrong pairs cannot affect it."""
    points = np.array([(run["x"][1], run["log_ratio"]) for run in runs if "x" in run and "log_ratio" in run])
    if len(points) < 2 or np.ptp(points[:, 0]) < bar.span / 10:
        return 0.0
    return float(np.polyfit(points[:, 0], points[:, 1], 1)[0])
