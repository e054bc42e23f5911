"""Reads a run's tally: does the model fit the run, and where are segments missing?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.core.contract import Tally
from rayrec.detectors.dc.geometry import BEND_EDGES, WIRES_PER_BIN
from rayrec.detectors.dc.inputs.clusters import REPEATED
from rayrec.detectors.dc.monitoring.tally import WEAK_SCORE
from rayrec.detectors.dc.tracking.finding import MOST_CLUSTERS

MOST_LOOSE_FITS = 0.45
"""Of fits with chi² over 6. A model that fits has 0.1 on clean tracks, and 0.3 on those found in real events."""
MOST_FAILED_FITS = 0.12
LEAST_CLEAN_YIELD = 0.6
MOST_WEAK_TRACKS = 0.45
LEAST_BEND, MOST_BEND = 0.83, 1.3
"""Against training. Slow particles that quality cuts keep out of training raise it, so there is more room above."""
FEWEST_FOR_BEND = 100
FEWEST_FOR_NO_TRACKS = 100
WARNING_P_VALUE, DEAD_P_VALUE = math.exp(-7), math.exp(-16)
"""A share counts as past its limit only if chance would take it there less often than this."""
DEAD_EXCESS = 0.2
"""In a dead region, the share of tracks that lack the segment is this much above the run's."""

ADVICE = "If the field setting or the alignment differs, train on tracks from such runs and give `model` by run range"


def _is_excess(count: int, total: int, expected: float, p_value: float = WARNING_P_VALUE) -> bool:
    """Whether `count` of `total` is significantly over the share `expected`.

    By Chernoff's bound on the binomial tail: −ln p ≥ Σ observed ln(observed / expected), over both outcomes.
    """
    if count <= expected * total:
        return False
    rest = total - count
    shortfall = rest * math.log(rest / (total * (1 - expected))) if rest else 0.0
    return count * math.log(count / (total * expected)) + shortfall > -math.log(p_value)


def _mean_bend(counts: Array) -> tuple[float, float]:
    """From a histogram of bends: their mean size in wires, whatever the charge, and its relative variance."""
    sizes = abs(BEND_EDGES[:-1] + BEND_EDGES[1:]) / 2
    mean = float(np.average(sizes, weights=counts))
    return mean, float(np.average((sizes / mean - 1) ** 2, weights=counts) / counts.sum())


def bend_ratio(trained: Array, seen: Array) -> tuple[float, float] | None:
    """How much a run's tracks bend against those of training, and the relative error of that."""
    if seen.sum() < FEWEST_FOR_BEND:
        return None
    (now, now_variance), (then, then_variance) = _mean_bend(seen), _mean_bend(trained)
    return now / then, math.sqrt(now_variance + then_variance)


def _signs_of_misfit(surface: Arrays, counts: Arrays) -> Iterator[str]:
    fits, loose, failed = counts["misfit"]
    if _is_excess(failed, fits, MOST_FAILED_FITS):
        yield f"{failed / fits:.0%} of tracks are far from any that it was trained on"
    elif _is_excess(loose, fits, MOST_LOOSE_FITS):
        yield f"{loose / fits:.0%} of tracks fit loosely, where about 10% should"
    clean, with_track = counts.get("clean_sectors", (0, 0))
    if _is_excess(clean - with_track, clean, 1 - LEAST_CLEAN_YIELD):
        yield f"only {with_track:,} of {clean:,} sectors with five or six lone clusters gave a track"
    ratio, error = bend_ratio(surface["bend"], counts["bend"]) or (1.0, 0.0)
    if ratio * (1 + error) < LEAST_BEND or ratio * (1 - error) > MOST_BEND:
        yield f"tracks bend {ratio:.2f} times as much as in training"


def warnings_for(surface: Arrays, tally: Tally) -> list[str]:
    counts, found = tally.counts, []
    if "misfit" not in counts:
        return []
    if misfits := list(_signs_of_misfit(surface, counts)):
        found.append(f"the model does not fit this run: {'; '.join(misfits)}. {ADVICE}")
    elif tally.cuts.rejected.get("no track was found", 0) >= FEWEST_FOR_NO_TRACKS and not tally.cuts.events_out:
        found.append("no event gave a track: the model does not fit this run, or two superlayers have no clusters")
    tracks, weak = counts.get("tracks", (0, 0))
    if not misfits and _is_excess(weak, tracks, MOST_WEAK_TRACKS):
        found.append(
            f"{weak / tracks:.0%} of tracks have a score under {WEAK_SCORE}, and most of those are likely fakes from "
            "noise; cut on `score`, or raise `finding.min_score`"
        )
    if crowded := int(np.sum(counts.get("crowded_sectors", 0))):
        found.append(
            f"{crowded:,} sector(s) were too crowded to search, and gave no track; "
            f"the limits are `finding.most_combinations`, and {MOST_CLUSTERS} clusters in a superlayer"
        )
    if bad := int(np.sum(counts.get("bad_wires", 0))):
        found.append(f"{bad:,} row(s) were left out, since their wire is empty or outside 1 to 112")
    if repeated := tally.cuts.rejected.get(REPEATED, 0):
        found.append(f"{repeated:,} event(s) were left out, since {REPEATED}; do two events share a number?")
    return found


@dataclass(frozen=True)
class DeadRegion:
    sector: int
    """From 1; 0 where the input has no sectors."""
    superlayer: int
    wires: tuple[int, int]
    tracks: int
    missing: int


def dead_regions(crossed: Array, inferred: Array) -> Iterator[DeadRegion]:
    """Stretches of wires where tracks lack a segment far more often than in the run as a whole.

    Both arguments count tracks by (sector, superlayer, bin of wires): all that cross it, and those inferred there.
    """
    usual = float(np.clip(inferred.sum() / max(crossed.sum(), 1), 0.005, 0.5))
    high = inferred > (usual + DEAD_EXCESS) * crossed
    for sector, layer in zip(*np.nonzero(inferred.sum(axis=-1, where=high) > 2), strict=True):
        seen = np.flatnonzero(crossed[sector, layer])
        edges = np.flatnonzero(np.diff(high[sector, layer, seen], prepend=False, append=False))
        for first, last in zip(seen[edges[::2]], seen[edges[1::2] - 1], strict=True):
            tracks, missing = (int(counts[sector, layer, first : last + 1].sum()) for counts in (crossed, inferred))
            if _is_excess(missing, tracks, usual, DEAD_P_VALUE):
                wires = int(first) * WIRES_PER_BIN + 1, (int(last) + 1) * WIRES_PER_BIN
                yield DeadRegion(int(sector) + (len(crossed) > 1), int(layer) + 1, wires, tracks, missing)
