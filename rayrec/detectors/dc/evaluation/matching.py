"""Holds found tracks against labelled ones, and sorts both into bins. Tracks are (superlayer, track): places or -1."""

from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from rayrec.core.arrays import Array
from rayrec.core.split import identity_key
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS, bend, polar_angle
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.io.buffers import to_arrow

AXES = {
    "sector": np.arange(2, SECTORS + 1),
    "angle": np.array([10, 15, 20, 25, 30, 35]),
    "bend": np.array([-20, -10, 0, 10, 20]),
    "occupancy": np.array([7, 10, 15, 25, 40]),
}
"""The inner edges of the bins: of degrees from the beam, of wires in region 3, and of clusters in the sector."""
_STARTS = np.cumsum([0, *(len(edges) + 1 for edges in AXES.values())])
BINS = {axis: slice(*ends) for axis, ends in zip(AXES, pairwise(_STARTS), strict=True)}
"""Where each axis stands in a histogram of all four."""
MOST_SHARED = 2
"""A found track is another particle than the labelled ones if no more of its clusters than this have a label."""


def bin_names(axis: str) -> list[str]:
    edges = AXES[axis]
    if axis == "sector":
        return [str(sector) for sector in range(1, SECTORS + 1)]
    step = int(axis == "occupancy")
    return [f"under {edges[0]}", *(f"from {a} to {b - step}" for a, b in pairwise(edges)), f"from {edges[-1]}"]


def bins_of(clusters: Clusters, tracks: Array) -> Array:
    """(axis, track): its place in the histogram."""
    sector = clusters.plane[tracks.max(axis=0)] // SUPERLAYERS
    first, stop = np.searchsorted(clusters.plane, [sector * SUPERLAYERS, (sector + 1) * SUPERLAYERS])
    wires, present = (clusters.wire[tracks] * (tracks >= 0)).reshape(3, 2, -1), (tracks >= 0).reshape(3, 2, -1)
    region_1, _, region_3 = wires.sum(axis=1) / present.sum(axis=1)
    values = sector % SECTORS + 1, polar_angle(region_1), bend(region_1, region_3), stop - first
    return np.array([np.digitize(v, AXES[axis]) + BINS[axis].start for axis, v in zip(AXES, values, strict=True)])


def histogram(bins: Array) -> Array:
    return np.bincount(bins.ravel(), minlength=_STARTS[-1])


def among(tracks: Array, others: Array) -> Array:
    """Per track: whether one of the others has exactly its clusters."""
    found = pc.is_in(to_arrow(identity_key(*tracks)), to_arrow(identity_key(*others)))  # NumPy's is far slower.
    return np.asarray(found.to_numpy(zero_copy_only=False))


def contained(tracks: Array, others: Array) -> Array:
    """Per track: whether one of the others has all its clusters. A fit may drop one that a finder rightly keeps."""
    fives = [np.where(np.arange(SUPERLAYERS)[:, None] == k, -1, others) for k in range(SUPERLAYERS)]
    return among(tracks, np.hstack([others, *fives]))


def is_gained(clusters: Clusters, tracks: Array) -> Array:
    labelled, _ = clusters.labels.get("true_track", ([], []))
    return np.asarray(np.isin(tracks, labelled).sum(axis=0) <= MOST_SHARED)
