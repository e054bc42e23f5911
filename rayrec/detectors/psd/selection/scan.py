"""Scan points: the groups of events that were taken at about the same place."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.statistics import groups

SLICES = 20
"""A run that lights much of the bar is cut into slices of this share of the distance between the outer channels."""
MOST_SET_POSITIONS = 64
FEWEST_AT_A_POINT = 5
WIDEST_SPOT, SAME_PLACE = 1 / 4, 1 / 200
"""As shares of the distance between the outer channels."""


def is_one_spot(bar: Bar, x: Array) -> bool:
    return bool(np.ptp(np.quantile(x, [0.05, 0.95])) < WIDEST_SPOT * bar.span)


def spots_of(bar: Bar, x: Array) -> Array:
    """The scan point of each event of one run, as its position. Both it and the true x are in mm."""
    places = np.unique(x)
    if len(places) <= min(MOST_SET_POSITIONS, max(len(x) // FEWEST_AT_A_POINT, 1)):
        return x.astype(np.float32)
    if is_one_spot(bar, x):
        return np.full(len(x), np.median(x), np.float32)
    first, step = min(bar.positions), bar.span / SLICES
    return np.asarray(first + step * np.rint((x - first) / step), np.float32)


def scan_points(bar: Bar, rows: pa.Table) -> list[Array]:
    """The rows of each scan point, in rising x. Runs at the same place are one point."""
    spots, spot_of_row = np.unique(column(rows, "spot"), return_inverse=True)
    labels, start = np.zeros(len(spots)), -np.inf
    for index, spot in enumerate(spots):
        start = spot if spot - start > SAME_PLACE * bar.span else start
        labels[index] = start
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
