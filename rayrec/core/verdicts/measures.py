"""Judges a run against training and against its neighbours.

A run is at fault only where a difference is both too large to ignore and beyond chance. Each check allows for the
number of things that it tests, so that many channels raise no more false alarms than one.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rayrec.core.arrays import Array, Json
from rayrec.core.page import PageBlock, Table

Verdict = Literal["good", "suspect", "bad"]
Limits = tuple[float, float]
"""The lowest and the highest multiple of a reference that is normal."""

FALSE_ALARMS = 2e-4
"""The chance that one check names a healthy run."""
NEIGHBOURS = 100
"""A run is held against so many of the nearest that have its model. A fault in under half of them still stands out."""
FEWEST_NEIGHBOURS = 2
MOST_PARTS_NAMED = 4
_SIGMA_PER_MAD = 1.4826


@dataclass(frozen=True)
class Fault:
    verdict: Literal["suspect", "bad"]
    """`bad`: do not use the run as it is. `suspect`: look at it first."""
    reason: str
    """The cause, with its place and size, in one line."""
    evidence: Sequence[PageBlock] = ()
    """For the run's entry in the report. Tables, as there may be hundreds of such runs."""
    explains: Collection[str] = ()
    """Names of measures whose departures follow from this fault, and so are not reasons of their own."""


@dataclass(frozen=True)
class Measure:
    """A figure of one run, for each part of the detector. It gets a timeline, and is tested where it has limits."""

    name: str
    """Reads as a noun, with any unit after a comma: `tracks per event`, `closure RMS, wires`."""
    values: Array
    """One for each part. NaN where the run does not tell."""
    errors: Array
    """Their standard deviations by chance."""
    parts: Sequence[str] = ("",)
    """Such as `sector 1` or `channel ch3`."""
    trained: float | None = None
    """What it is where the run is like the training data."""
    near_training: Limits | None = None
    near_neighbours: Limits | None = None
    verdict: Literal["suspect", "bad"] = "suspect"
    """Of a run that is outside the limits."""
    normal: tuple[float, float] | None = None
    """For the timeline alone, where one of the detector's faults tests the figure: its lowest and highest value."""


def is_beyond_chance(log_p: float, tests: int = 1) -> bool:
    """Whether ln(p-value) is significant as the lowest of so many tests, by Bonferroni's bound."""
    return log_p < math.log(FALSE_ALARMS / tests)


def sigmas_needed(tests: int = 1) -> float:
    """The same limit for a Gaussian departure to either side: 3.7 σ for one test, and 4.8 σ for a hundred."""
    return -NormalDist().inv_cdf(FALSE_ALARMS / tests / 2)


def log_p_of_excess(count: float, total: float, expected: float) -> float:
    """ln of the chance of `count` or more of `total`, where each has the chance `expected`.

    By Chernoff's bound on the binomial tail: −ln p ≥ Σ observed ln(observed / expected), over both outcomes.
    """
    if count <= expected * total:
        return 0.0
    rest = total - count
    shortfall = rest * math.log(rest / (total * (1 - expected))) if rest else 0.0
    return -count * math.log(count / (total * expected)) - shortfall


def neighbourhood(place: int, runs: int) -> range:
    """The places of a run and its neighbours, among so many runs."""
    first = max(min(place - NEIGHBOURS // 2, runs - NEIGHBOURS - 1), 0)
    return range(first, min(first + NEIGHBOURS + 1, runs))


def usual(values: Array) -> tuple[Array, Array]:
    """Per run: the median value of its neighbourhood, and the scatter from run to run there. Outliers move neither."""
    windows = sliding_window_view(values, min(NEIGHBOURS + 1, len(values)))
    median = _median(windows)
    scatter = _SIGMA_PER_MAD * _median(abs(windows - median[:, None]))
    own = np.clip(np.arange(len(values)) - NEIGHBOURS // 2, 0, len(windows) - 1)
    return median[own], scatter[own]


def _median(values: Array) -> Array:
    """Of each row's known values. NaN where there are too few to outvote one."""
    ordered, known, rows = np.sort(values), np.count_nonzero(values == values, axis=1), np.arange(len(values))
    middle = (ordered[rows, (known - 1) // 2] + ordered[rows, known // 2]) / 2
    return np.where(known > FEWEST_NEIGHBOURS, middle, np.nan)


def departures(series: Sequence[Measure]) -> Iterator[tuple[int, Fault]]:
    """Takes one measure in each run of a model, in order. Gives the faults, each with its run's place."""
    limits = series[-1]
    values = np.array([measure.values for measure in series], dtype=float)
    errors = np.array([measure.errors for measure in series], dtype=float)
    trained = np.full(values.shape, np.nan if limits.trained is None else limits.trained)

    def outside(reference: Array, normal: Limits | None, errors: Array) -> Array:
        low, high = normal or (np.nan, np.nan)
        is_large = (values < low * reference) | (values > high * reference)
        return np.asarray(is_large & (abs(values - reference) > sigmas_needed(len(limits.parts)) * errors))

    unlike_training = outside(trained, limits.near_training, errors)
    for place in np.flatnonzero(unlike_training.any(axis=1)).tolist():
        yield place, _departure(series[place], unlike_training[place], trained[place], "training")
    if limits.near_neighbours:
        reference, scatter = np.stack([usual(part) for part in values.T], axis=-1)
        differs = outside(reference, limits.near_neighbours, np.fmax(errors, scatter)) & ~unlike_training
        # A run that is more like training than its neighbours are is not the one at fault.
        differs &= ~(abs(values - trained) < abs(reference - trained))
        for place in np.flatnonzero(differs.any(axis=1)).tolist():
            yield place, _departure(series[place], differs[place], reference[place], "neighbouring runs")


def _departure(measure: Measure, is_off: Array, reference: Array, against: str) -> Fault:
    values, places = measure.values, np.flatnonzero(is_off)
    if len(places) > MOST_PARTS_NAMED:
        places = places[np.argsort(-abs(values - reference)[places])]
    texts = [
        f"{measure.parts[k]}{': ' * bool(measure.parts[k])}{values[k]:.3g} against {reference[k]:.3g}"
        for k in places[:MOST_PARTS_NAMED]
    ]
    more = f", and {len(places) - len(texts)} more" * (len(places) > len(texts))
    rows: list[Json] = [
        {"part": part or "all", "this run": float(value), "error": float(error), against: float(expected)}
        for part, value, error, expected in zip(measure.parts, values, measure.errors, reference, strict=True)
    ]
    caption = f"{measure.name[0].upper()}{measure.name[1:]}."
    reason = f"{measure.name.partition(', ')[0]} unlike {against} ({', '.join(texts)}{more})"
    return Fault(measure.verdict, reason, [Table("", caption, rows)])
