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

from rayrec.core.arrays import Array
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


def worst(faults: Collection[Fault]) -> Verdict:
    return "bad" if any(fault.verdict == "bad" for fault in faults) else "suspect" if faults else "good"


def usual(values: Array) -> tuple[Array, Array]:
    """From values by (run, part): each part's median, and its scatter from run to run. Outliers move neither."""
    median = _median(values)
    return median, _SIGMA_PER_MAD * _median(abs(values - median))


def _median(values: Array) -> Array:
    """Of each column's known values. NaN where there are too few to outvote one."""
    ordered, known = np.sort(values, axis=0), np.count_nonzero(values == values, axis=0)
    columns = np.arange(values.shape[1])
    middle = (ordered[(known - 1) // 2, columns] + ordered[known // 2, columns]) / 2
    return np.where(known > FEWEST_NEIGHBOURS, middle, np.nan)


def departures(measure: Measure, nearby: Array) -> Iterator[Fault]:
    """`nearby` has the measure's values by (run, part), in this run and its neighbours."""
    values, trained, needed = measure.values, measure.trained, sigmas_needed(len(measure.values))

    def outside(reference: Array, limits: Limits, errors: Array) -> Array:
        is_large = (values < limits[0] * reference) | (values > limits[1] * reference)
        return np.asarray(is_large & (abs(values - reference) > needed * errors))

    named = np.zeros(len(values), dtype=bool)
    if trained is not None and measure.near_training:
        reference = np.full(len(values), trained)
        if (named := outside(reference, measure.near_training, measure.errors)).any():
            yield _departure(measure, named, reference, "training")
    if measure.near_neighbours and len(nearby) > FEWEST_NEIGHBOURS:
        reference, scatter = usual(nearby)
        differs = ~named & outside(reference, measure.near_neighbours, np.fmax(measure.errors, scatter))
        if trained is not None:  # A run that is more like training than its neighbours are is not the one at fault.
            differs &= abs(values - trained) > abs(reference - trained)
        if differs.any():
            yield _departure(measure, differs, reference, "neighbouring runs")


def _departure(measure: Measure, is_off: Array, reference: Array, against: str) -> Fault:
    values, places = measure.values, np.flatnonzero(is_off)
    if len(places) > MOST_PARTS_NAMED:
        places = places[np.argsort(-abs(values - reference)[places])]
    texts = [
        f"{values[k]:.3g}{' in ' * bool(measure.parts[k])}{measure.parts[k]}, against {reference[k]:.3g}"
        for k in places[:MOST_PARTS_NAMED]
    ]
    more = f", and likewise {len(places) - len(texts)} more" * (len(places) > len(texts))
    rows = [
        {"part": part or "all", "this run": float(value), "error": float(error), against: float(expected)}
        for part, value, error, expected in zip(measure.parts, values, measure.errors, reference, strict=True)
    ]
    caption = f"{measure.name[0].upper()}{measure.name[1:]}."
    reason = f"{measure.name} is {'; '.join(texts)} in {against}{more}"
    return Fault(measure.verdict, reason, [Table("", caption, rows)])
