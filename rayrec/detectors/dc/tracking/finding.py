"""Finds tracks among the clusters of a batch of events."""

import math
from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Arrays, run_starts
from rayrec.detectors.dc.geometry import SUPERLAYERS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking import densities
from rayrec.detectors.dc.tracking.terms import MOST_CLUSTERS as MOST_CLUSTERS
from rayrec.detectors.dc.tracking.terms import NONE, NoiseTerms, Tracks

MOST_CANDIDATES = 100_000
"""In one sector, of those that score well enough."""
LOG_BIAS, LOG_BIAS_OF_FIVE = 1.0, 1.0
CROWDING_POWER, CROWDING_POWER_WITH_SLOPES = 2.0, 1.0
"""How much the score overstates the odds that a track exists, as fitted to simulated events: see `_probability`."""
USUAL_MISSING_SHARE = 0.35
"""The `missing_share` with which those were fitted."""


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
    prob: Array
    lone: Array
    """Per sector: how many of its clusters are in no pair, as estimated."""


def sectors_to_search(clusters: Clusters) -> tuple[Array, Array]:
    """`Found.sectors` and `Found.bounds`."""
    filled = clusters.plane[run_starts(clusters.plane)] // SUPERLAYERS
    starts = run_starts(filled)
    sectors = filled[starts[np.diff(starts, append=len(filled)) >= SUPERLAYERS - 1]]
    return sectors, np.searchsorted(clusters.plane, sectors[:, None] * SUPERLAYERS + np.arange(SUPERLAYERS + 1))


class Finder:
    """It uses slopes where the model has learned them and a cluster has one."""

    def __init__(self, surface: Arrays, settings: Finding) -> None:
        self._noise_slopes, self._profile = surface.get("slopes.noise"), densities.noise_profile(surface)
        self._track = densities.track_terms(surface, settings.missing_share, self._noise_slopes is not None)
        self._noise = densities.noise_terms(surface, self._noise_slopes is not None)
        self._settings = settings

    def __call__(self, clusters: Clusters) -> Found:
        from rayrec.detectors.dc.tracking.search import Space, find_tracks

        track, noise, noise_slopes = self._track, self._noise, self._noise_slopes
        if noise_slopes is not None and np.isnan(clusters.slope).all():
            track, noise = track._replace(slopes=track.slopes[:0]), noise._replace(pair_slopes=noise.pair_slopes[:0])
            noise_slopes = None
        (sectors, bounds), seen = sectors_to_search(clusters), densities.seen_in(clusters, self._profile, noise_slopes)
        space = Space.empty(MOST_CANDIDATES)
        found, lone = Tracks.empty(len(clusters.wire) // (SUPERLAYERS - 1)), np.empty(len(sectors))
        limits = math.exp(min(self._settings.min_score, 700)), self._settings.most_combinations
        counts = np.empty(len(sectors), np.int64)
        total = find_tracks(track, noise, limits, seen, bounds, space, found, counts, lone)
        found, tracks = Tracks(*(values[:total] for values in found)), np.maximum(counts, 0)
        has_slopes = (np.isfinite(clusters.slope[found.members]) & (found.members >= 0)).any(axis=1)
        power = np.where(has_slopes & (noise_slopes is not None), CROWDING_POWER_WITH_SLOPES, CROWDING_POWER)
        prob = _probability(found, bounds, tracks, power, noise, self._settings.missing_share)
        score, members = np.log(found.odds).astype(np.float32), np.ascontiguousarray(found.members.T)
        return Found(sectors, bounds, counts == NONE, tracks, members, score, prob, lone)


def _probability(
    found: Tracks, bounds: Array, tracks: Array, power: Array, noise: NoiseTerms, missing_share: float
) -> Array:
    """The chance that exactly these clusters are one particle's.

    The belief has two factors: that some track is there, odds / (1 + odds), and that these are its clusters. The odds
    lean towards tracks on purpose, so the first is taken again with odds / bias. The bias grows as (1 + u) ^ `power`,
    where u counts the clusters per superlayer that the sector's tracks leave over: they show how much of it is noise.
    """
    owner, is_five = np.arange(len(tracks)).repeat(tracks), (found.members == NONE).any(axis=1)
    left_over = (bounds[:, -1] - bounds[:, 0] - np.bincount(owner, SUPERLAYERS - is_five, len(tracks))) / SUPERLAYERS
    bias = np.exp(LOG_BIAS + LOG_BIAS_OF_FIVE * is_five) * (1 + left_over[owner]) ** power
    # What the job or the training has changed in the odds is not counted twice.
    bias *= np.where(is_five, missing_share / USUAL_MISSING_SHARE, (1 - missing_share) / (1 - USUAL_MISSING_SHARE))
    bias *= (1 - noise.stray_share) / (1 - densities.STRAY_SHARE) * (densities.STRAY_SHARE / noise.stray_share) ** 3
    return np.asarray(np.minimum(found.belief * (1 + found.odds) / (bias + found.odds), 1), np.float32)
