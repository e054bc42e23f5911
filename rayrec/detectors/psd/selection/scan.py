"""Scan points: the groups of events that were taken at about the same place."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.statistics import centre_and_width, groups, histogram_peaks, nearest_of

SLICES = 20
"""A run that lights much of the bar is cut into slices of this share of the distance between the outer channels."""
MOST_SET_POSITIONS = 64
FEWEST_AT_A_POINT = 5
NARROW_SPOT, WIDEST_SPOT, SAME_PLACE = 1 / 4, 0.6, 1 / 200
"""As shares of the distance between the outer channels."""
BELL_SHAPED = 2.15
"""The width of 90% of the events over that of the middle half: 2.44 for a Gaussian, and 1.8 for even light."""
SPOT_BINS = 400


def is_one_spot(bar: Bar, x: Array) -> bool:
    low, lower, upper, high = np.quantile(x, [0.05, 0.25, 0.75, 0.95])
    widest = WIDEST_SPOT if high - low > BELL_SHAPED * (upper - lower) else NARROW_SPOT
    return bool(high - low < widest * bar.span) and len(_beam_spots(x)) < 2


def _beam_spots(x: Array) -> Array:
    """The centres of the clearly separate spots among some positions."""
    counts, edges = np.histogram(x, SPOT_BINS, tuple(np.quantile(x, [0.002, 0.998])))
    peaks = max((histogram_peaks(counts, blur, least_drop=0.4, significance=5) for blur in (2, 6, 15)), key=len)
    return np.asarray((edges[peaks] + edges[peaks + 1]) / 2)


def spots_of(bar: Bar, x: Array) -> Array:
    """The scan point of each event of one run, as its position. Both it and the true x are in mm."""
    places = np.unique(x)
    if len(places) <= min(MOST_SET_POSITIONS, max(len(x) // FEWEST_AT_A_POINT, 1)):
        return x.astype(np.float32)
    if is_one_spot(bar, x):
        return np.full(len(x), np.median(x), np.float32)
    if len(centres := _beam_spots(x)) > 1:  # The beam was moved during the run.
        return np.asarray(centres[nearest_of(centres, x)], np.float32)
    first, step = min(bar.positions), bar.span / SLICES
    return np.asarray(first + step * np.rint((x - first) / step), np.float32)


def scan_points(bar: Bar, rows: pa.Table) -> list[Array]:
    """The rows of each scan point, in rising x. Runs at the same place are one point."""
    spots, spot_of_row = np.unique(column(rows, "spot"), return_inverse=True)
    # Two runs at one place differ by a share of the beam's width, and more where one only grazes the bar.
    width = centre_and_width(column(rows, "x") - column(rows, "spot"))[1] if len(rows) else 0.0
    labels, start, last = np.zeros(len(spots)), -np.inf, -np.inf
    for index, spot in enumerate(spots):
        is_apart = spot - last > max(SAME_PLACE * bar.span, width)
        start = spot if is_apart or spot - start > max(2 * SAME_PLACE * bar.span, 2 * width) else start
        labels[index], last = start, spot
    points = [members for members in groups(labels[spot_of_row]) if len(members) >= FEWEST_AT_A_POINT]
    if len(points) < 2:  # One beam spot, or a handful of events: they are sliced by rank.
        slices = min(5, len(rows) // FEWEST_AT_A_POINT)
        points = np.array_split(np.argsort(column(rows, "x"), kind="stable"), slices) if slices else []
    return points


def held_out_spots(bar: Bar, rows: pa.Table, fewest_points: int = 6, fewest_events: int = 300) -> Array:
    """Every fourth scan point, never an outermost one; none where the scan is too short to spare any."""
    points = scan_points(bar, rows)
    if len(points) < fewest_points or len(rows) < fewest_events:
        return np.empty(0, np.float32)
    return np.unique(column(rows, "spot")[np.concatenate(points[1:-1:4])])
