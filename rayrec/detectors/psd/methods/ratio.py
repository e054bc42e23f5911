"""The classic method (HERD paper, section 4.2): the left/right ratio against x (mm), fitted in segments, inverted."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.errors import DataError
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.base import PaperMethod
from rayrec.detectors.psd.selection.rows import signals_of
from rayrec.detectors.psd.selection.scan import scan_points
from rayrec.detectors.psd.statistics import between, gaussian_core

PLACES = ("left", "middle", "right")
REACH = 0.05
"""How far past the outermost scan points the curves are inverted, as a share of the distance between those."""


@dataclass(frozen=True)
class Segment:
    """In the middle, a·exp(−x/t) + b of the innermost pair's ratio. At each side, a cubic of the outermost pair's."""

    place: str
    start: float
    end: float
    parameters: Array
    """a, t, b; or a, b, c, d. The exponential's a holds at x = `origin`."""
    origin: float = 0.0

    @property
    def pair(self) -> int:
        return -1 if self.place == "middle" else 0

    def ratio(self, x: Array) -> Array:
        if self.place != "middle":
            return np.asarray(np.polyval(self.parameters, x))
        a, t, b = self.parameters
        return np.asarray(a * np.exp(-(x - self.origin) / t) + b)

    @property
    def sense(self) -> int:
        """1 where the ratio falls along the bar, as it should; -1 where the channels are named the other way round."""
        first, last = self.ratio(np.array([self.start, self.end]))
        return 1 if first >= last else -1

    def inverse(self, low: float, high: float) -> Callable[[Array], Array]:
        """Positions between two limits. Where the curve turns back, the part through its middle is used."""
        x, sense = np.linspace(low, high, 2001), self.sense
        rising, middle = -sense * self.ratio(x), len(x) // 2
        steady = np.r_[np.minimum.accumulate(rising[middle::-1])[:0:-1], np.maximum.accumulate(rising[middle:])]
        on_curve = steady == rising
        return lambda values: np.interp(-sense * values, rising[on_curve], x[on_curve])

    @classmethod
    def cubic(cls, place: str, x: Array, ratio: Array) -> Self:
        """ax³ + bx² + cx + d, the paper's equation 1. With fewer than four points, the highest terms are zero."""
        fitted = np.polynomial.Polynomial.fit(x, ratio, min(3, len(x) - 1)).convert().coef
        return cls(place, x[0], x[-1], np.pad(fitted, (0, 4 - len(fitted)))[::-1])

    @classmethod
    def exponential(cls, x: Array, ratio: Array) -> Self:
        """a·exp(−x/t) + b, the paper's equation 2, by least squares on relative errors.

        For each t the rest is linear, so only `decays` = length / t is searched.
        """
        from scipy.optimize import minimize_scalar

        length = x[-1] - x[0]
        origin = 0.0 if x[0] - length <= 0 <= x[-1] + length else x[0]

        def solve(decays: float) -> tuple[float, Array]:
            terms = np.column_stack([np.exp(-(x - x[0]) * decays / length), np.full(len(x), len(x) > 2)])
            amounts = np.linalg.lstsq(terms / ratio[:, None], np.ones(len(x)))[0]
            return float(np.square(terms @ amounts / ratio - 1).sum()), amounts

        trials = np.linspace(-11.9, 11.9, 120)
        near = min(trials, key=lambda decays: solve(decays)[0])
        bounds = (near - 0.2, near + 0.2)
        decays = minimize_scalar(lambda d: solve(d)[0], bounds=bounds, method="bounded", options={"xatol": 1e-10}).x
        decays = np.copysign(max(abs(decays), 1e-4), decays)
        (a, b), t = solve(decays)[1], length / decays
        return cls("middle", x[0], x[-1], np.array([a * np.exp((x[0] - origin) / t), t, b]), origin)


def fit_segments(bar: Bar, x: Array, ratios: Array) -> list[Segment]:
    """`ratios` has a row for each of the bar's pairs, and a column for each scan point in rising `x`."""
    if len(x) < 2:
        raise DataError("the ratio method needs two or more scan points")
    (outer_left, outer_right), (inner_left, inner_right) = (np.take(bar.positions, bar.pairs[k]) for k in (0, -1))
    slack = bar.span / 100  # A beam that is aimed at a sensor is measured a little to one side of it.
    left, middle, right = (
        between(x, (start - slack, end + slack))
        for start, end in pairwise((outer_left, inner_left, inner_right, outer_right))
    )
    sides = {place: members for place, members in (("left", left), ("right", right)) if members.sum() >= 2}
    for members in sides.values():
        if (middle & ~members).sum() >= 3:
            middle &= ~members
    if middle.sum() < 2:
        sides, middle = {}, np.ones(len(x), bool)
    segments = [Segment.cubic(place, x[members], ratios[0, members]) for place, members in sides.items()]
    return sorted([*segments, Segment.exponential(x[middle], ratios[-1, middle])], key=lambda s: PLACES.index(s.place))


def inverter(segments: list[Segment]) -> Callable[[Array], Array]:
    """From ratios alone: a side's curve where the outermost ratio lies in that side's range, or else the middle's."""
    by_place = {segment.place: segment for segment in segments}
    left, right = by_place.get("left"), by_place.get("right")
    reach = REACH * (segments[-1].end - segments[0].start)
    low, high = segments[0].start - reach, segments[-1].end + reach
    middle = by_place["middle"].inverse(left.end if left else low, right.start if right else high)
    sides = [(left.inverse(low, left.end), left.ratio(np.array(left.end)), left.sense)] if left else []
    sides += [(right.inverse(right.start, high), right.ratio(np.array(right.start)), -right.sense)] if right else []

    def invert(ratios: Array) -> Array:
        x = middle(ratios[-1])
        for inverse, boundary, sign in sides:
            beyond = sign * (ratios[0] - boundary) >= -1e-9
            x[beyond] = inverse(ratios[0, beyond])
        return x

    return invert


def pair_ratios(bar: Bar, signals: Array) -> Array:
    """Left signal / right signal, with a row for each pair of facing channels."""
    left, right = np.array(bar.pairs).T
    return np.asarray(signals[left] / np.maximum(signals[right].astype(np.float64), 1e-30))


def segments_of(state: Arrays) -> list[Segment]:
    stored = {place: state[f"segment.{place}"] for place in PLACES if f"segment.{place}" in state}
    return [Segment(place, values[0], values[1], values[3:], values[2]) for place, values in stored.items()]


class Ratio(PaperMethod):
    def prepare(self, sample: Sample) -> Arrays:
        rows = self.training_rows(sample)
        ratios, true_x = pair_ratios(self.bar, signals_of(rows)), column(rows, "x")
        points = scan_points(self.bar, rows)
        x = np.array([np.median(true_x[members]) for members in points], np.float64)
        fits = np.array([[gaussian_core(ratio[members]) for members in points] for ratio in ratios])
        segments = fit_segments(self.bar, x, np.maximum(fits[..., 0], 1e-9))
        state = {"points.x": x, "points.mean": fits[..., 0].copy(), "points.sigma": fits[..., 1].copy()}
        return state | {f"segment.{s.place}": np.r_[s.start, s.end, s.origin, s.parameters] for s in segments}

    def predictor(self, state: Arrays, device: str | None) -> Callable[[Array], Array]:
        invert = inverter(segments_of(state))
        return lambda signals: invert(pair_ratios(self.bar, signals))
