"""Finds the tracks to train on in events that have no labels.

Most sectors with just one pair of clusters in each region hold one track. A first surface from those finds further
tracks, among noise too, and is fitted again to what it has found.
"""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.errors import DataError
from rayrec.core.split import Sample
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.learning import selection
from rayrec.detectors.dc.methods.held_out import FEWEST_TRACKS, wires_of
from rayrec.detectors.dc.methods.linear import inliers
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking.finding import Finder, sectors_to_search

MOST_CLUSTERS_SEARCHED = 400_000
PAIR_GAP, PAIR_GAP_PER_WIRE = 3.0, 0.15
"""The stereo angle parts a track's two wires in a region by no more than this, in wires."""
HARD_TRIMMING = (0.5,) * 10 + (0.6, 0.7, 0.8)
"""Up to half of the first sectors may be chance triples of pairs."""
ROUNDS = 3
LEAST_PROBABILITY = 0.98
"""Of a track to learn from. A few with a wrong cluster widen the surface more than many right ones sharpen it."""
LEAST_YIELD = 0.25
"""Of the first sectors. If fewer give a track, they held none, and the surface follows chance."""


def _lone_pairs(sectors: Clusters) -> Array:
    """The wires, (track, superlayer), of sectors in which exactly two clusters of each region lie close together."""
    plane, wire = sectors.plane, sectors.wire.astype(float)
    inner, place = np.flatnonzero(plane % 2 == 0), plane * 256.0 + wire  # It ascends.
    middle, gap = place[inner] + 256, PAIR_GAP + PAIR_GAP_PER_WIRE * wire[inner]
    low, high = np.searchsorted(place, middle - gap), np.searchsorted(place, middle + gap)
    event, layer = np.divmod(plane[inner], SECTORS * SUPERLAYERS)
    pairs, wires = np.zeros((len(sectors.events), 3), int), np.zeros((len(sectors.events), SUPERLAYERS))
    np.add.at(pairs, (event, layer // 2), high - low)
    one = high > low
    wires[event[one], layer[one]], wires[event[one], layer[one] + 1] = wire[inner[one]], wire[low[one]]
    return np.asarray(wires[(pairs == 1).all(axis=1)])


def find_training_tracks(sample: Sample) -> pa.Table | None:
    """Training rows, each with its sector's key. None where there are no whole events, or they have labels enough."""
    from rayrec.detectors.dc.methods.surface import fit_surface

    if "role" not in sample.train.column_names:
        return None
    given = selection.complete_tracks(selection.with_role(sample, selection.LISTED, selection.LABELLED), None)
    labelled = selection.with_role(sample, selection.LABELLED)
    if len(labelled) and len(given) >= FEWEST_TRACKS:
        return None
    known, everything = wires_of(given), selection.sectors_of(sample)
    sectors, seeds = everything.first_events(MOST_CLUSTERS_SEARCHED), _lone_pairs(everything)
    is_unaided = len(known) < FEWEST_TRACKS
    if is_unaided and len(seeds) < FEWEST_TRACKS:
        raise DataError(
            f"there are {len(known)} labelled complete tracks, and {len(seeds)} sectors with just one pair of clusters "
            f"in each region to find tracks from; training needs {FEWEST_TRACKS} of either, better 1,000"
        )
    wires = inliers(seeds, HARD_TRIMMING) if is_unaided else known
    for _ in range(ROUNDS):
        found = Finder(fit_surface(wires), Finding())(sectors)
        sure = found.prob > LEAST_PROBABILITY
        members, key = found.members[:, sure], sectors.events[found.sectors.repeat(found.tracks)[sure] // SECTORS]
        rows = selection.rows_of(sectors, members, selection.FOUND, key)
        own = selection.track_rows(wires_of(rows).T)
        rows = rows.filter(~np.isin(column(own, "key"), column(labelled, "key")))
        wires = np.vstack([known, wires_of(selection.complete_tracks(rows, None))])
        if is_unaided and len(wires) < max(FEWEST_TRACKS, LEAST_YIELD * len(_lone_pairs(sectors))):
            searched = len(sectors_to_search(sectors)[0])
            raise DataError(
                f"no track is labelled, and only {len(wires)} complete ones stand out from the noise of {searched:,} "
                "sectors; give more or quieter events, or `tracks` beside them"
            )
    return rows
