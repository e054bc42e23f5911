"""Finds the sectors, regions and superlayers that are off in a run, and its dead stretches of wires."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.core.verdicts.measures import is_beyond_chance, log_p_of_excess
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS, WIRES_PER_BIN

OFF_SHARE = 0.2
"""What is off or dead has under this share of its expected clusters."""
LEAK = 0.05
"""The share of its clusters that a dead stretch is taken to keep, as at its ends."""
STILL_FOUND = 0.8
"""The share of the tracks through a dead stretch that are found without their cluster there."""
DEAD_EXCESS = 0.4
"""Without clusters to count: how far a dead stretch is taken to raise the share of tracks that lack the segment."""
TESTS_PER_PLANE = 4
"""Stretches that overlap share their evidence, so a plane offers only a few independent chances of a false one."""
MOST_REFERENCE_RUNS = 20
_MAPS = ("clusters", "crossed", "inferred")


def expected_planes(planes: Array) -> Array:
    """Per (sector, superlayer), the events that should have a cluster there, from those that do elsewhere in the run.

    It is the third highest of the same superlayer, or of the same sector. So a sample of one sector lacks nothing.
    """
    return np.asarray(np.maximum(np.sort(planes, axis=0)[-3], np.sort(planes, axis=1)[:, -3, None]))


def planes_off(counts: Arrays) -> Array:
    """Per (sector, superlayer)."""
    off = np.zeros(counts["crossed"].shape[:2], dtype=bool)
    if (planes := counts.get("planes")) is not None:
        expected = expected_planes(planes)
        for place in zip(*np.nonzero(planes < OFF_SHARE * expected), strict=True):
            # If both were alike, each of their events would be in either with the chance 1/2.
            log_p = log_p_of_excess(expected[place], expected[place] + planes[place], 0.5)
            off[place] = is_beyond_chance(log_p, off.size)
    return off


@dataclass(frozen=True)
class DeadStretch:
    sector: int
    """From 1; 0 where the input has no sectors."""
    superlayer: int
    wires: tuple[int, int]
    clusters: int | None
    expected_clusters: float | None
    tracks: int
    missing: int
    """Of the tracks, those that lack their segment here."""

    @property
    def width(self) -> int:
        return self.wires[1] - self.wires[0] + 1

    def overlaps(self, other: "DeadStretch") -> bool:
        same_plane = (self.sector, self.superlayer) == (other.sector, other.superlayer)
        return same_plane and self.wires[0] <= other.wires[1] and other.wires[0] <= self.wires[1]


def summed_maps(counts: Arrays, neighbours: Sequence[Arrays]) -> Arrays | None:
    """Of some neighbours, evenly picked, that have the run's kind of maps."""
    names = [name for name in _MAPS if name in counts]
    picked = neighbours[:: -(-len(neighbours) // MOST_REFERENCE_RUNS) or 1]
    alike = [
        other for other in picked if all(name in other and other[name].shape == counts[name].shape for name in names)
    ]
    return {name: sum(other[name] for other in alike) for name in names} if alike else None  # type: ignore[misc]


def new_stretches(counts: Arrays, nearby: Arrays) -> list[DeadStretch]:
    """Those that the neighbouring runs do not have."""
    usual = np.maximum(nearby["inferred"] / np.maximum(nearby["crossed"], 1), _usual_missing(counts))
    return list(_stretches(counts, nearby, usual))


def all_stretches(counts: Arrays, nearby: Arrays | None = None) -> list[DeadStretch]:
    """Against the same wires in the rest of the region: both its superlayers, in every sector."""

    def rest_of_region(name: str) -> Array:
        both = counts[name] + (nearby[name] if nearby else 0)
        return np.asarray(both.reshape(len(both), SUPERLAYERS // 2, 2, -1).sum(axis=(0, 2)).repeat(2, axis=0) - both)

    reference = {name: rest_of_region(name) for name in _MAPS if name in counts}
    return list(_stretches(counts, reference, _usual_missing(counts)))


def _usual_missing(counts: Arrays) -> float:
    """The share of tracks that lack any one segment."""
    return float(np.clip(counts["inferred"].sum() / max(counts["crossed"].sum(), 1), 0.02, 0.5))


def _scale(seen: Array, reference: Array) -> Array:
    """Per plane, from the reference's counts to the run's: by the sector's other planes, which share its events."""
    own, theirs = (each.sum(axis=(1, 2))[:, None] - each.sum(axis=2) for each in (seen, reference))
    return np.asarray(own / np.maximum(theirs, 1))[..., None]


def _stretches(counts: Arrays, reference: Arrays, usual: Array | float) -> Iterator[DeadStretch]:
    """Each bin of wires gets ln L(dead) / L(live), and the stretches with the highest sums are taken.

    For a Poisson count n with the mean a if dead and b if live, that is n ln(a / b) − (a − b). It is summed over the
    clusters and the inferred segments. A live stretch passes a sum t with a chance under exp(−t).
    """
    crossed, inferred, usual = counts["crossed"], counts["inferred"], np.minimum(usual, 0.55)
    if (clusters := counts.get("clusters")) is None:
        dead = usual + DEAD_EXCESS
        odds = inferred * np.log(dead / usual) + (crossed - inferred) * np.log((1 - dead) / (1 - usual))
    else:
        scale = _scale(clusters, reference["clusters"])
        expected = scale * reference["clusters"]
        # A reference of few clusters is less sure, and clusters that come in one event are not independent.
        evidence = np.log1p(scale) * reference["clusters"]
        per_event = clusters.sum(axis=2) / np.maximum(counts["planes"], 1)
        bunching = np.sqrt(np.maximum(per_event, 1))[..., None]
        odds = (clusters * np.log(LEAK) + (1 - LEAK) * evidence) / bunching
        tracks = _scale(crossed, reference["crossed"]) * reference["crossed"]
        odds += inferred * np.log(STILL_FOUND / usual) - (STILL_FOUND - usual) * np.maximum(tracks, crossed)
        odds[planes_off(counts)] = 0
    for sector, layer, bins in _best_sums(odds):
        here = sector, layer, bins
        seen, wanted = (None, None) if clusters is None else (int(clusters[here].sum()), float(expected[here].sum()))
        if seen is None or wanted is None or seen < OFF_SHARE * wanted:
            wires = bins.start * WIRES_PER_BIN + 1, bins.stop * WIRES_PER_BIN
            place = sector + (len(crossed) == SECTORS), layer + 1, wires
            yield DeadStretch(*place, seen, wanted, int(crossed[here].sum()), int(inferred[here].sum()))


def _best_sums(odds: Array) -> Iterator[tuple[int, int, slice]]:
    """The significant stretches of bins, the best first."""
    while True:
        sums = np.concatenate([np.zeros((*odds.shape[:2], 1)), odds.cumsum(axis=2)], axis=2)
        gains = sums - np.minimum.accumulate(sums, axis=2)
        sector, layer, stop = map(int, np.unravel_index(gains.argmax(), gains.shape))
        if not is_beyond_chance(-gains[sector, layer, stop], odds[..., 0].size * TESTS_PER_PLANE):
            return
        start = stop - int(sums[sector, layer, stop::-1].argmin())
        yield sector, layer, slice(start, stop)
        odds[sector, layer, start:stop] = -gains[sector, layer, stop]
