"""The terms of the finder's likelihood, and the arrays that its compiled loops work on.

docs/chamber-methods.md derives them. Wires are in units of their pitch, and a slope is dx/dz in the sector's frame.
"""

from typing import NamedTuple

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.dc.geometry import SUPERLAYERS

NONE = -1
"""In place of a cluster, or of a count that went past a limit."""
COMPLETE = SUPERLAYERS
"""In place of a missing superlayer, counted from 0."""
MOST_CLUSTERS = 128
"""In one superlayer of a sector."""

PAIR_WIDTH_SCALE, WIDEST_PAIR_PULL = 1.2, 2.8
"""Stray pairs are a little wider apart than those of tracks. Past this many such widths, two clusters are no pair."""
PAIR_PEAK, SLOPE_PEAK, BROAD_PEAK = 0.385, 0.380, 0.368
"""The Student-t densities at 0, with 7, 5 and 3 degrees of freedom."""
ODD_SLOPE_SHARE, ODD_PAIR_SHARE = 0.02, 0.05
"""Shares of tracks' clusters, and of pairs, whose slope says nothing, as when noise hits have joined a cluster."""
LONE_PRIOR_WEIGHT, PAIR_PRIOR_WEIGHT = 3.0, 1.0
"""How many superlayers, and how many regions, the training's noise counts for beside the sector's own."""
DENSITY_STEPS, BELIEF_ROUNDS = 2, 3
MOST_TRACKS_EXPECTED = 4.0
"""In a sector. Beyond that, further pairs are taken as noise."""
RIVALS, MOST_TOGETHER = 32, 5
"""A round of resolution weighs every set of up to MOST_TOGETHER linked tracks among the RIVALS best candidates."""


class TrackTerms(NamedTuple):
    """What tracks look like. The first index of `windows` and `grids` is the missing superlayer."""

    cells: Array
    """As stored, but with the density in place of its logarithm, and 0 where the surface is unknown."""
    shape: tuple[float, ...]
    grids: Array
    windows: Array
    dof: int
    width: float
    """The residuals follow a Student-t with these degrees of freedom and this scale, in σ."""
    priors: Array
    """By missing superlayer: the share of such tracks, times the peak of the Student-t."""
    slopes: Array
    """Per superlayer: weights of the six wires, a constant and a width. It has no rows where slopes are not used."""
    best_slopes: float
    """No track's slopes have a higher density."""


class NoiseTerms(NamedTuple):
    pairs: Array
    pair_slopes: Array
    """Per region, for the second slope less the first: its rise per wire between the two, a constant and a width."""
    lone_clusters: float
    """Per superlayer, as expected before a sector is seen."""
    all_pairs: float
    """Per region, likewise."""
    stray_share: float
    """Of pairs: those on no track."""


class Seen(NamedTuple):
    """Per cluster."""

    wire: Array
    slope: Array
    """NaN where it is unknown."""
    wire_density: Array
    """Of noise at this wire, per wire."""
    slope_density: Array
    """Of noise at this slope, given the wire. 1 where the slope is unknown."""


class Pairing(NamedTuple):
    """A sector's pairs, region by region, and what taking a cluster or a pair away from the noise costs."""

    starts: Array
    """The first pair of each region, then the end."""
    inner: Array
    outer: Array
    """The rows of each pair's two clusters."""
    odds: Array
    to_inner: Array
    to_outer: Array
    pair_noise: Array
    lone_noise: Array
    """By row, less the sector's first."""

    @classmethod
    def empty(cls) -> "Pairing":
        most = 3 * MOST_CLUSTERS**2
        rows, values = np.empty((2, most), np.int64), np.empty((4, most))
        return cls(np.empty(4, np.int64), *rows, *values, np.empty(SUPERLAYERS * MOST_CLUSTERS))  # type: ignore[call-arg]


class Tracks(NamedTuple):
    members: Array
    """(track, superlayer): the row of its cluster, or NONE."""
    odds: Array
    belief: Array
    """The share of the weight of all accounts of the sector that hold the track."""

    @classmethod
    def empty(cls, count: int) -> "Tracks":
        return cls(np.empty((count, SUPERLAYERS), np.int64), np.empty(count), np.empty(count))
