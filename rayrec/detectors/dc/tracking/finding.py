"""Finds tracks among the clusters of a batch of events."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Arrays, run_starts
from rayrec.detectors.dc.geometry import SUPERLAYERS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.methods.surface_table import for_kernels
from rayrec.detectors.dc.settings import Finding

MOST_CLUSTERS = 128
"""In one superlayer of a sector."""
MOST_CANDIDATES = 100_000
"""In one sector, of those that score well enough."""


@dataclass(frozen=True)
class Found:
    """The sectors with clusters in five or six superlayers, and their tracks."""

    sectors: Array
    """Index of the event × 6 + sector from 0."""
    bounds: Array
    """Per sector: the first row of each superlayer's clusters, then the end."""
    crowded: Array
    """Per sector: it is past a limit, and has no tracks."""
    tracks: Array
    """Per sector: how many tracks."""
    members: Array
    """(superlayer, track): the row of its cluster, or -1."""
    score: Array


def sectors_to_search(clusters: Clusters) -> tuple[Array, Array]:
    """`Found.sectors` and `Found.bounds`."""
    filled = clusters.plane[run_starts(clusters.plane)] // SUPERLAYERS
    starts = run_starts(filled)
    sectors = filled[starts[np.diff(starts, append=len(filled)) >= SUPERLAYERS - 1]]
    return sectors, np.searchsorted(clusters.plane, sectors[:, None] * SUPERLAYERS + np.arange(SUPERLAYERS + 1))


class Finder:
    def __init__(self, surface: Arrays, settings: Finding) -> None:
        self._surface = *for_kernels(surface), surface["windows"].copy(), surface["pairs"].copy()
        self._rules = float(settings.min_score), settings.missing_share, settings.most_combinations

    def __call__(self, clusters: Clusters) -> Found:
        from rayrec.detectors.dc.tracking import search

        sectors, bounds = sectors_to_search(clusters)
        odds, message = np.empty((2, SUPERLAYERS, MOST_CLUSTERS, MOST_CLUSTERS))
        pairing = odds, message, np.empty((SUPERLAYERS, MOST_CLUSTERS))
        path = np.empty(SUPERLAYERS, np.int64), np.empty(SUPERLAYERS), np.empty(SUPERLAYERS + 1)
        space = search.Space(pairing, path, _room_for(MOST_CANDIDATES), search.resolving_space())
        members, score = _room_for(len(clusters.wire) // (SUPERLAYERS - 1))
        counts, wire = np.empty(len(sectors), np.int64), clusters.wire.astype(np.float64)
        total = search.find_tracks(self._surface, self._rules, wire, bounds, space, members, score, counts)
        members = np.ascontiguousarray(members[:total].T)
        return Found(sectors, bounds, counts == search.NONE, np.maximum(counts, 0), members, score[:total])


def _room_for(tracks: int) -> tuple[Array, Array]:
    return np.empty((tracks, SUPERLAYERS), np.int64), np.empty(tracks, np.float32)
