"""Holds each bar's selected runs against each other, and sees whether the bar can be trained at all.

A smooth light model would follow a run with swapped cables or another gain, and be wrong there. One curve of light
against distance for all sensors cannot, so such a run stands out from it.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Json, column
from rayrec.core.contract import Review, Tally
from rayrec.core.errors import DataError
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.attenuation import KNOTS, knot_weights, knots_for
from rayrec.detectors.psd.calibration.light import EDGE_SHARE, FEWEST_EVENTS
from rayrec.detectors.psd.plane import Plane
from rayrec.detectors.psd.selection.rows import (
    STRETCHES_PER_RUN,
    passes_paper_cuts,
    rows_of,
    sample_of,
    signals_of,
    stretch_ids,
)
from rayrec.detectors.psd.settings import BarTrain
from rayrec.detectors.psd.statistics import MAD_TO_SIGMA, groups, known_median

FEWEST_POINTS, FEWEST_AT_A_POINT, MOST_AT_A_POINT, MOST_POINTS = 6, 20, 400, 400
LEAST_DEPARTURE, DEPARTURE_MEDIANS, DEPARTURE_SIGMAS = 0.06, 6, 6
"""A point is unlike the others if a channel's ln(light) is off by all of these: itself, in medians, and in errors."""
NEAR_SPANS = 1 / 8
"""Sensors differ in their direct light, so one that is this close to the beam is not judged."""
SLIVER = 0.11
"""A scan over less than this share of the bar was probably written in cm or m."""
ROUNDS = 12


def review(settings: BarTrain, plane: Plane, calibration: Json, sample: Sample, runs: Mapping[int, Tally]) -> Review:
    """A bar's calibration gets the `unlike_stretches` to leave out or, where it cannot be trained, a `failure`."""
    calibration = calibration | {"bars": dict(calibration["bars"])} if plane.is_mapped else dict(calibration)
    every, found = pa.concat_tables([sample.train, sample.validation, sample.test]), Review(calibration)
    crossed = sum(tally.counts.get("crossed", 0) for tally in runs.values())
    for bar in plane.bars:
        rows = rows_of(bar, {}, every)
        unlike, ids = _unlike_stretches(bar, rows), stretch_ids(rows)
        own: Json = {"unlike_stretches": sorted(unlike)}
        for stretch, cause in unlike.items():
            run, events = stretch // STRETCHES_PER_RUN, column(rows, "event")[ids == stretch]
            is_whole = np.isin(ids[ids // STRETCHES_PER_RUN == run], list(unlike)).all()
            if is_whole and not plane.is_mapped:
                found.refused[run] = cause
            else:
                where = "this run" if is_whole else f"events {events.min()} to {events.max()}"
                found.notes.append(f"run {run}: {bar.label}{cause}; left out of {where}")
        if failure := _why_untrainable(settings, bar, sample_of(bar, own, sample)):
            if not plane.is_mapped:
                raise DataError(failure)
            own["failure"] = failure
            was_missed = settings.truth == "run_table" or np.asarray(crossed)[bar.index] < 10 * FEWEST_EVENTS
            is_normal = was_missed and len(rows) < 10 * FEWEST_EVENTS and not _has_note(bar, runs)
            (found.notes if is_normal else found.failures).append(f"{bar.label}not trained: {failure}")
        if plane.is_mapped:
            calibration["bars"][bar.name] = calibration["bars"][bar.name] | own
        else:
            calibration |= own
    if plane.is_mapped and all("failure" in own for own in calibration["bars"].values()):
        raise DataError("\n".join(["no bar can be trained", *found.failures, *found.notes]))
    return found


def _has_note(bar: Bar, runs: Mapping[int, Tally]) -> bool:
    return any(note.startswith(bar.label) for tally in runs.values() for note in tally.notes)


def _why_untrainable(settings: BarTrain, bar: Bar, sample: Sample) -> str:
    x = column(sample.train, "x")
    if len(x) < FEWEST_EVENTS or not len(sample.validation):
        return f"only {len(x)} events are left to train on, and a bar needs {FEWEST_EVENTS}"
    first, last = np.quantile(x, [EDGE_SHARE, 1 - EDGE_SHARE], method="nearest")
    if first == last:
        return f"every event is at x = {first:g} mm; training needs two or more positions"
    source = settings.inputs.tracker or settings.run_table or settings.inputs.daq
    if last - first < SLIVER * bar.span and not source.units:
        name = bar.axis + "0" * (settings.truth == "tracker")
        return (
            f"the scan covers {100 * (last - first) / bar.span:.2g}% of the bar, from x = {first:.4g} to {last:.4g} "
            f"mm. Say what the positions in {source.path} are in, as with `units: {{{name}: cm}}`; or `mm`, if that "
            "is right"
        )
    if bar.ends and not bar.ends[0] <= np.median(x) <= bar.ends[1]:
        return f"most events lie outside bar.ends, around x = {np.median(x):.4g} mm"
    if bar.name and (behind := passes_paper_cuts(sample.train).sum()) < FEWEST_EVENTS // 3:
        return f"only {behind} training events pass the paper's ratio and energy cuts"
    return ""


def _unlike_stretches(bar: Bar, rows: pa.Table) -> dict[int, str]:
    """By `stretch_ids`, the cause. A point is the events of one stretch at one scan point."""
    ids, spots = stretch_ids(rows), np.unique(column(rows, "spot"), return_inverse=True)[1]
    labels = np.unique(ids, return_inverse=True)[1] * (spots.max(initial=0) + 1) + spots
    points = [members[:MOST_AT_A_POINT] for members in groups(labels) if len(members) >= FEWEST_AT_A_POINT]
    x, channels = column(rows, "x").astype(np.float64), len(bar.names)
    if len({np.median(x[members]).round() for members in points}) < FEWEST_POINTS:
        return {}
    signals, distances = signals_of(rows), bar.distances(x)
    knots = knots_for(distances, int(np.clip(len(points) * (channels - 1) // 4, 3, KNOTS)))
    shares, errors = np.array([_log_shares(signals[:, members]) for members in points]).transpose(1, 0, 2)
    # Each sensor has a level of its own, and may lose light a little faster than the others.
    curve = np.array([knot_weights(knots, distances[:, members]).mean(axis=1) for members in points])
    far = np.array([distances[:, members].mean(axis=1) for members in points]) / bar.span
    own = np.broadcast_to(np.eye(channels), (len(points), channels, channels))
    design = np.dstack([curve, own, own * far[..., None] / 10])
    design -= design.mean(axis=1, keepdims=True)
    expected = _robust_fit(design, shares, errors)

    judged = far > NEAR_SPANS
    off, mirrored = (
        (each - expected) - known_median(each - expected, judged) for each in (shares, shares[:, bar.mirror])
    )
    limit = np.maximum(
        max(LEAST_DEPARTURE, DEPARTURE_MEDIANS * np.median(abs(off).max(axis=1))), DEPARTURE_SIGMAS * errors
    )
    is_swapped = (abs(off) > limit).any(axis=1) & (abs(mirrored).max(axis=1) < abs(off).max(axis=1) / 3)
    is_unlike = is_swapped | ((abs(off) > limit) & judged).any(axis=1)
    of_point, sizes, found = np.array([ids[members[0]] for members in points]), np.array(list(map(len, points))), {}
    for stretch in np.unique(of_point[is_unlike]).tolist():
        mine = of_point == stretch
        if np.average(is_unlike[mine], weights=sizes[mine]) > 0.5:
            worst = np.flatnonzero(mine & is_unlike)[0]
            found[stretch] = _describe(bar, off[worst] * judged[worst], is_swapped[worst])
    return found


def _log_shares(signals: Array) -> tuple[Array, Array]:
    """Each channel's mean ln(share of the light), less their mean, and its error. Wild shares are held in."""
    shares = signals / np.maximum(signals.sum(axis=0), 1e-30)
    middle = np.median(shares, axis=1, keepdims=True)
    width = np.maximum(
        MAD_TO_SIGMA * np.median(abs(shares - middle), axis=1, keepdims=True), shares.std(axis=1, keepdims=True) / 3
    )
    means = np.maximum(shares.clip(middle - 3 * width, middle + 3 * width).mean(axis=1), 1e-4)
    return np.log(means) - np.log(means).mean(), width[:, 0] / means / np.sqrt(signals.shape[1])


def _robust_fit(design: Array, values: Array, errors: Array) -> Array:
    """Least squares in which a point counts less the worse it fits: at first as 1/|miss|, and later as 1/miss²."""
    some = slice(None, None, len(values) // MOST_POINTS + 1)
    terms, weights = design[some], np.ones(len(values[some]))
    for round_ in range(ROUNDS):
        roots = np.sqrt(weights)[:, None] / np.hypot(errors[some], 0.02)
        flat = (terms * roots[..., None]).reshape(-1, design.shape[2])
        amounts = np.linalg.solve(flat.T @ flat + np.eye(flat.shape[1]) / 4, flat.T @ (values[some] * roots).ravel())
        misses = np.sqrt(np.mean((values[some] - terms @ amounts) ** 2, axis=1))
        weights = 1 / (1 + (misses / (2 * np.median(misses) + 1e-4)) ** (1 if round_ < ROUNDS // 2 else 4))
    return np.asarray(design @ amounts)


def _describe(bar: Bar, off: Array, is_swapped: bool) -> str:
    if is_swapped:
        return "its channels look swapped left for right, against the other runs"
    worst = int(abs(off).argmax())
    return (
        f"channel {bar.names[worst]} has {np.exp(off[worst]):.2f} times the share of light that the other runs give it "
        "here: a gain has changed, which `bar.gains` can correct, or the true position is wrong"
    )
