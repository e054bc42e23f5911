"""Finds the tracks to train on in events that have no labels.

Most sectors with just one pair of clusters in each region, roughly in line, hold one track. A first surface from those
finds further tracks, among noise too, and is fitted again to what it has found.
"""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.errors import DataError
from rayrec.core.split import Sample
from rayrec.detectors.dc import geometry as g
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.learning import selection
from rayrec.detectors.dc.methods.held_out import FEWEST_TRACKS, wires_of
from rayrec.detectors.dc.methods.linear import inliers
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking.finding import Finder

MOST_CLUSTERS_SEARCHED = 400_000
PAIR_GAP, PAIR_GAP_PER_WIRE = 3.0, 0.15
"""The stereo angle parts a track's two wires in a region by no more than this, in wires."""
BEND_BY_REGION_2 = 0.25
"""The share of a track's turn, as seen from the target, that it has made by region 2."""
MOST_MISSES = 0.015, 0.012, 0.03
"""In x/z: of region 2 from that, of its azimuth from the others' mean, and between those. 98% of real tracks pass."""
HARD_TRIMMING = (0.5,) * 10 + (0.6, 0.7, 0.8)
ROUNDS = 3
FEWEST_TO_START = 50
ADVICE = "give more or quieter events, or `tracks` beside them"
LEAST_PROBABILITY = 0.98
"""Of a track to learn from. A few with a wrong cluster widen the surface more than many right ones sharpen it."""
MOST_CHANCE_SHARE = 0.5
"""Of the first sectors. Beyond it, the surface would follow chance."""


def _lone_pairs(sectors: Clusters) -> Array:
    """The wires, (track, superlayer), of sectors with just one close pair in each region."""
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


def _line_up(wires: Array) -> Array:
    """What holds for tracks from the target in any field. Few chance triples of pairs pass it."""
    direction = (g.FIRST_WIRE_X + (wires - 1) * g.PITCH) / g.MIDDLE_Z
    inner, middle, outer = (direction[:, ::2] + direction[:, 1::2]).T / 2
    first, second, third = (direction[:, 1::2] - direction[:, ::2]).T  # The stereo angle makes these the azimuth.
    misses = middle - inner - BEND_BY_REGION_2 * (outer - inner), second - (first + third) / 2, third - first
    return np.asarray((abs(np.column_stack(misses)) < MOST_MISSES).all(axis=1))


def _first_tracks(sectors: Clusters, labelled: int) -> Array:
    """Regions from different sectors show how many line up by chance."""
    wires = _lone_pairs(sectors)
    seeds, mixed = (
        wires[_line_up(wires)],
        np.hstack([np.roll(wires[:, 2 * r : 2 * r + 2], r, axis=0) for r in range(3)]),
    )
    if len(seeds) < FEWEST_TO_START:
        raise DataError(
            f"there are {labelled} labelled complete tracks, and {len(seeds)} quiet sectors that look like one track; "
            f"training needs {FEWEST_TRACKS} of the first or {FEWEST_TO_START} of the second; {ADVICE}"
        )
    if np.count_nonzero(_line_up(mixed)) > MOST_CHANCE_SHARE * len(seeds):
        raise DataError(f"too few tracks are labelled, and none stand out from the noise; {ADVICE}")
    return inliers(seeds, HARD_TRIMMING)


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
    sectors = everything.first_events(MOST_CLUSTERS_SEARCHED)
    wires = known if len(known) >= FEWEST_TRACKS else _first_tracks(everything, len(known))
    for _ in range(ROUNDS):
        found = Finder(fit_surface(wires), Finding())(sectors)
        sure = found.prob > LEAST_PROBABILITY
        members, key = found.members[:, sure], sectors.events[found.sectors.repeat(found.tracks)[sure] // SECTORS]
        rows = selection.rows_of(sectors, members, selection.FOUND, key)
        own = selection.track_rows(wires_of(rows).T)
        rows = rows.filter(~np.isin(column(own, "key"), column(labelled, "key")))
        wires = np.vstack([known, wires_of(selection.complete_tracks(rows, None))])
        if len(wires) < FEWEST_TO_START:
            raise DataError(f"only {len(wires)} complete tracks stand out from the noise; {ADVICE}")
    return rows
