"""What follows from the surveys of all runs: each bar's polarity, thresholds, ceilings and gain ranges."""

from collections.abc import Sequence

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Conditions
from rayrec.core.errors import JobError
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.gain_ranges import fit_range
from rayrec.detectors.psd.calibration.survey import NOISE_SIGMAS
from rayrec.detectors.psd.inputs.channel_map import training_plane
from rayrec.detectors.psd.inputs.conditions import NOT_A_PEDESTAL_RUN
from rayrec.detectors.psd.inputs.runs import placement_of
from rayrec.detectors.psd.plane import Plane
from rayrec.detectors.psd.settings import BarTrain, check_covers

THRESHOLD_RANGE = (0.01, 0.1)
"""In units of a channel's typical signal: a bar with little light must keep its far hits."""
DEAD_BELOW_THRESHOLD = 5
"""A channel whose typical signal is this many times under its threshold is dead, not faint."""
TRACK_SIGMAS = 5.0
FEWEST_AT_CEILING = 5
BEAM_RUN_MEDIAN_SIGMAS, BEAM_RUN_BRIGHT_SIGMAS = 3, (1, 25)
"""With a beam run for pedestal, the median signal is below the first, and the brightest are within the second."""
BASELINE_WIDTHS = (20, 150)
"""A pedestal lies over so many of its widths above 0, and below bright hits. The dimmest hits scatter more."""
LIT_SHARE = 0.05
"""A run with under this share of the best run's hits has missed the bar, and says nothing of its typical signals."""


def _every(summaries: Sequence[Arrays], name: str) -> Array:
    return np.array([summary[name] for summary in summaries if name in summary], np.float64)


def _usual(summaries: Sequence[Arrays], name: str, size: int) -> Array:
    """The median over the runs, so that one bad run moves nothing."""
    return np.asarray(np.median(values, axis=0)) if len(values := _every(summaries, name)) else np.zeros(size)


def calibrate(settings: BarTrain, conditions: Conditions, surveys: Sequence[dict[int, Json]]) -> Json:
    """The limits of the paper's steps 1 and 2. A channel map's bars have theirs under `bars`."""
    plane, cuts = training_plane(settings, conditions), settings.cuts
    runs = dict(sorted((run, summary) for part in surveys for run, summary in part.items()))
    truths, span = [summary["truth"] for summary in runs.values()], max(bar.span for bar in plane.bars)
    ranges = {"x": _plot_range(_every(truths, "x"), span / 20), "y": _plot_range(_every(truths, "y"), span / 50)}
    calibration: Json = {"truth": settings.truth, "x_range": ranges["x"], "y_range": ranges["y"]}
    if settings.truth == "tracker":
        median, upper = _usual(truths, "chi2", 2)
        slopes = np.full(2, cuts.max_slope) if cuts.max_slope else TRACK_SIGMAS * _usual(truths, "slope_width", 2)
        calibration |= {
            "max_chi2": cuts.max_chi2 or float(median + TRACK_SIGMAS * (upper - median)) or None,
            "max_slope": [limit or None for limit in slopes.tolist()],
            "placement": placement_of(settings.bar, {}),
            "is_on_platform": settings.run_table is not None,
        }
    bars, suspicious, baselines = dict[str, Json](), [], []
    for bar in plane.bars:
        polarity = _polarity([summary["bars"][bar.index] for summary in runs.values()])
        own = {
            run: s["truth"] | s["bars"][bar.index][polarity]
            for run, s in runs.items()
            if polarity in s["bars"][bar.index]
        }
        bars[bar.name] = _calibrate_bar(settings, plane, bar, own, polarity) | {"x_range": ranges[bar.axis]}
        suspicious.append(_has_beam_for_pedestal(list(own.values()), len(bar.names)))
        baselines.append(_baseline(list(own.values())))
    if settings.bar.pedestals is None and all(map(len, baselines)):
        levels = (f"{name}: {level:.0f}" for name, level in zip(plane.channels[:8], np.hstack(baselines), strict=False))
        cause = f"triggers without light read about {{{', '.join(levels)}}}, so the pedestals are not subtracted"
        raise JobError(f"bar.pedestals is missing: {cause}. Give a pedestal run, or a level for each channel")
    if all(suspicious) and not isinstance(pedestals := settings.bar.pedestals, dict | None):
        noise = np.median(bars[plane.bars[0].name]["noise"])
        evidence = f"its readings scatter by {noise:.3g}, and the data are no higher than they are"
        raise JobError(f"bar.pedestals: {pedestals.path}: {NOT_A_PEDESTAL_RUN}: {evidence}")
    return calibration | ({"bars": bars} if plane.is_mapped else bars[""])


def _polarity(runs: list[dict[int, Arrays]], margin: float = 3) -> int:
    """-1 where the signals go much further below their pedestals than above."""
    up, down = (sum(max(run[sign]["bright"].sum(), 0) for run in runs if sign in run) for sign in (1, -1))
    return -1 if down > margin * up else 1


def _calibrate_bar(settings: BarTrain, plane: Plane, bar: Bar, runs: dict[int, Arrays], polarity: int) -> Json:
    every, channels = list(runs.values()), len(bar.names)
    most_lit = _every(every, "lit").max(initial=0)
    lit = [run for run in every if run["lit"] >= LIT_SHARE * most_lit]
    noise, typical = _usual(every, "noise", channels), np.maximum(_usual(lit, "typical", channels), 1e-30)
    given, ceilings = (_given(key, value, plane, bar) for key, value in _per_channel(settings).items())
    tops = _every(every, "tops").reshape(-1, channels, 2)
    found = [_ceiling(tops[:, channel], polarity) for channel in range(channels)]
    own_levels = {str(run): summary["level"].tolist() for run, summary in runs.items()}
    calibration = {
        "polarity": polarity,
        "half_width": bar.half_width,
        "pedestals": _usual(every, "level", channels).tolist(),
        "run_pedestals": own_levels if len(runs) and np.ptp(_every(every, "level"), axis=0).any() else {},
        "noise": noise.tolist(),
        "typical": typical.tolist(),
        "thresholds": given or _thresholds(noise, typical, _every(lit, "typical"), _every(lit, "bright")),
        "total_threshold": min(given) if given else float(NOISE_SIGMAS * np.linalg.norm(noise)),
        "highest_reading": float(tops[..., 0].max(initial=-1e30)),
        "saturation": ceilings or found,
        "ratio_slope": _ratio_slope(bar, lit),
    }
    if bar.low_gain:
        calibration["gain_ranges"] = [_gain_range(bar, channel, every, calibration) for channel in range(channels)]
    if bar.times:
        calibration["no_times"] = sorted({value for run in every for value in run["no_times"].tolist()})
    return calibration


def _per_channel(settings: BarTrain) -> dict[str, float | dict[str, float] | None]:
    return {"cuts.threshold": settings.cuts.threshold, "bar.saturation": settings.bar.saturation}


def _given(key: str, value: float | dict[str, float] | None, plane: Plane, bar: Bar) -> list[float] | None:
    try:
        check_covers(key, value, plane.channels)
    except ValueError as error:
        raise JobError(str(error)) from None
    return None if value is None else bar.per_channel(value)


def _gain_range(bar: Bar, channel: int, runs: list[Arrays], calibration: Json) -> Json | None:
    name, polarity, ceiling = bar.names[channel], calibration["polarity"], calibration["saturation"][channel]
    if name not in bar.low_gain or not runs:
        return None
    highest = polarity * ceiling if ceiling is not None else _every(runs, "tops")[:, channel, 0].max()
    found = fit_range(list(_every(runs, f"overlap {name}")), highest - polarity * calibration["pedestals"][channel])
    if found is None:
        return None
    sign = int(np.sign(found["ratio"]))
    tops = _every(runs, f"tops {name}")[:, (1 - sign) // 2]
    return found | {"saturation": _ceiling(tops, sign), "highest_reading": float(tops[:, 0].max())}


def _thresholds(
    noise: Array, typical: Array, by_run: Array, bright: Array, faint_below: float = 2
) -> list[float | None]:
    """NOISE_SIGMAS · noise, held to THRESHOLD_RANGE. All are signals, in the readings' unit.

    Among three or more channels, one whose typical signal in some run is under `faint_below` thresholds need not fire.
    """
    levels = np.clip(NOISE_SIGMAS * noise, *(share * typical for share in THRESHOLD_RANGE))
    is_silent = bright.reshape(-1, len(levels)).max(axis=0, initial=0) <= NOISE_SIGMAS * noise
    if not is_silent.all():  # Selection then finds those dead.
        levels = np.where(is_silent, NOISE_SIGMAS * noise, levels)
    by_run = by_run.reshape(-1, len(levels))
    alive = by_run > levels / DEAD_BELOW_THRESHOLD
    faint = np.asarray((alive & (by_run < faint_below * levels)).any(axis=0)) & ~is_silent & (len(levels) > 2)
    return [None if is_faint else float(level) for level, is_faint in zip(levels, faint, strict=True)]


def _has_beam_for_pedestal(runs: list[Arrays], channels: int) -> bool:
    """The data then lie about the "pedestal", even in their brightest run. A seldom hit bar has brighter hits."""
    noise, (least, most) = _usual(runs, "pedestal_noise", channels), BEAM_RUN_BRIGHT_SIGMAS
    if not noise.all():
        return False
    median, bright = np.median(_usual(runs, "median", channels) / noise), np.median(_every(runs, "bright") / noise, 1)
    hits = np.median(_every(runs, "tops")[..., 0] - abs(_every(runs, "level")), axis=1) / np.median(noise)
    return bool(median < BEAM_RUN_MEDIAN_SIGMAS and least < bright.max() < most and hits.max() < 3 * most)


def _baseline(runs: list[Arrays]) -> Array:
    """Each channel's level in the darkest events, if that is sharp, far from 0 and from the hits, and does not follow
    the beam. Otherwise it is empty."""
    if not len(dark := _every(runs, "dark")):
        return np.zeros(0)
    level, width = np.median(dark, axis=0)
    is_sharp = (level > BASELINE_WIDTHS[0] * width).all() and (width > 0).all()
    is_apart = (_usual(runs, "bright", len(level)) - level).sum() > BASELINE_WIDTHS[1] * width.sum()
    stays = (np.quantile(abs(dark[:, 0] - level), 0.75, axis=0) < 2 * width).all()
    return np.asarray(level if is_sharp and is_apart and stays else [])


def _ceiling(tops: Array, polarity: int) -> float | None:
    """Readings that pile up at a channel's highest value show its ceiling. `tops` has a `_top` for each run."""
    highest = tops[:, 0].max(initial=-np.inf)
    return float(polarity * highest) if tops[tops[:, 0] == highest, 1].sum() >= FEWEST_AT_CEILING else None


def _plot_range(quantiles: Array, least_margin: float, margin_in_beams: float = 0.2) -> list[float] | None:
    if not len(quantiles):
        return None
    margin = max(least_margin, margin_in_beams * float(np.median(quantiles[:, 2] - quantiles[:, 0])))
    return [float(quantiles.min()) - margin, float(quantiles.max()) + margin]


def _ratio_slope(bar: Bar, runs: list[Arrays], shortest_scan_in_spans: float = 0.1) -> float:
    """d ln(left/right) / dx, per mm; 0 if unknown. It comes from whole runs, so wrong pairs cannot affect it."""
    points = np.array([(run[bar.axis][1], run["log_ratio"]) for run in runs if bar.axis in run and "log_ratio" in run])
    if len(points) < 2 or np.ptp(points[:, 0]) < shortest_scan_in_spans * bar.span:
        return 0.0
    return float(np.polyfit(points[:, 0], points[:, 1], 1)[0])
