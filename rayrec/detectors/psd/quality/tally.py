"""What reconstruction counts and records for monitoring."""

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Tally
from rayrec.detectors.psd.answer import FAULTS, Answer, Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration import spectrum
from rayrec.detectors.psd.calibration.light import LightModel
from rayrec.detectors.psd.drift.state import Stretch
from rayrec.detectors.psd.plane import Plane, fit_name

POSITION_BINS = 60
MAP_BINS = 32


def bar_tally(
    bar: Bar, light: LightModel, events: Array, stretches: list[Stretch], answer: Answer, known: Json
) -> Tally:
    from rayrec.detectors.psd.kernels import count_answers

    counted = np.zeros(len(Status) + POSITION_BINS, np.int64)
    count_answers(answer.x, answer.status, light.grid[0], light.grid[-1], counted)
    counts = {"statuses": counted[: len(Status)], "positions": counted[len(Status) :]}
    for damaged, faults in answer.damage:
        lit = faults * (answer.status[damaged] < np.int8(Status.no_signal))
        found = np.array([[np.count_nonzero(own == np.int8(fault)) for own in lit] for fault in FAULTS])
        counts["left out"] = counts.get("left out", 0) + found
    records = tuple(_record(bar, events[stretch.rows], stretch, known) for stretch in stretches if stretch.state.fit)
    return Tally(counts={fit_name(name, bar): values for name, values in counts.items()}, stretches=records)


def _record(bar: Bar, events: Array, stretch: Stretch, known: Json) -> Json:
    """`gains` are against training, with any that the job gives. `errors` are relative. A dead channel's gain is 0."""
    state, fit = stretch.state, stretch.state.fit
    assert fit
    gains = np.exp(fit.log_gains) * known.get("gains", 1) * (state.faults == 0)
    return {
        "bar": bar.name,
        "first": int(events[0]),
        "last": int(events[-1]),
        "events": len(events),
        "state": state.status.name if state.status else "steady" if fit.is_steady else "corrected",
        "gains": gains.round(3).tolist(),
        "errors": (np.sqrt(fit.covariance.diagonal()) * (gains > 0)).round(4).tolist(),
    } | ({} if state.has_times else {"times": "left out"})


def map_limits(plane: Plane) -> list[list[float]] | None:
    """In x and in y, the part where two layers cross. None for a single layer."""
    edges = [
        [bar.centre + side * (bar.half_width or 0) for bar in plane.bars if bar.axis == across for side in (-1, 1)]
        for across in "yx"
    ]
    return [[min(own), max(own)] for own in edges] if all(edges) else None


def crossings(plane: Plane, events: int, rows_by_bar: list[Array], answers: list[Answer]) -> Array:
    """x from the layer along x, and y from the other, of the events with one `ok` hit in each."""
    places, hits = np.zeros((2, events)), np.zeros((2, events), np.int16)
    for bar, rows, answer in zip(plane.bars, rows_by_bar, answers, strict=True):
        layer, ok = "xy".index(bar.axis), answer.status == Status.ok
        places[layer, rows[ok]] = answer.x[ok]
        hits[layer, rows[ok]] += 1
    return places[:, (hits == 1).all(axis=0)]


def plane_counts(plane: Plane, events: int, rows_by_bar: list[Array], answers: list[Answer]) -> Arrays:
    light = np.concatenate([answer.light[answer.status == Status.ok] for answer in answers])
    counts = {"light": spectrum.histogram(np.log(light))}
    if limits := map_limits(plane):
        x, y = crossings(plane, events, rows_by_bar, answers)
        counts["hit map"] = np.histogram2d(x, y, MAP_BINS, limits)[0].astype(np.int64)
    return counts
