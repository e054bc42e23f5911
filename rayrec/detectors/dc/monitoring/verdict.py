"""The chambers' side of a run's verdict: its measures, its faults, and warnings that have no bearing on it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Tally
from rayrec.core.page import Shaded, Table
from rayrec.core.runs import RunRanges
from rayrec.core.verdicts.measures import Fault, Measure
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS
from rayrec.detectors.dc.inputs.clusters import REPEATED
from rayrec.detectors.dc.monitoring import dead_wires, model_fit
from rayrec.detectors.dc.monitoring.dead_wires import DeadStretch
from rayrec.detectors.dc.monitoring.tally import WEAK_SCORE, Closure
from rayrec.detectors.dc.tracking.finding import MOST_CLUSTERS

YIELD, OCCUPANCY, CLOSURE = "tracks per event", "occupancy, clusters per event", "closure RMS, wires"
NORMAL_YIELD, NORMAL_OCCUPANCY = (0.6, np.inf), (0.5, 1.75)
"""Against neighbouring runs."""
WIDE_STRETCH = 24
"""Wires. Every chamber has some narrower holes, so those count against a run only where they are new."""
MOST_WEAK_TRACKS = 0.45
FEWEST_FOR_NO_TRACKS = 100
_SECTORS = [f"sector {k}" for k in range(1, SECTORS + 1)]


def measures(surface: Arrays, tally: Tally) -> list[Measure]:
    counts, events = tally.counts, tally.cuts.events_in
    if "misfit" not in counts or not events:
        return []
    tracks = counts["crossed"][:, 0].sum(axis=1)
    parts = _SECTORS if len(tracks) == SECTORS else [""]
    # A low count understates its own error, so it takes the mean sector's. Tracks come a few to an event.
    errors = np.sqrt(2 * np.maximum(tracks, max(tracks.mean(), 1))) / events
    found = [Measure(YIELD, tracks / events, errors, parts, near_neighbours=NORMAL_YIELD)]
    if "clusters" in counts:
        occupancy = counts["clusters"].sum() / events
        error = np.sqrt(counts["squared_clusters"][0]) / events
        found.append(Measure(OCCUPANCY, np.array([occupancy]), np.array([error]), near_neighbours=NORMAL_OCCUPANCY))
    ratio, error = model_fit.bend_ratio(surface, counts)
    loose = 100 * model_fit.fit_shares(counts)[0].value
    return [
        *found,
        Measure(CLOSURE, np.array([Closure.of(counts).rms]), np.zeros(1)),
        Measure("loose fits, %", np.array([loose]), np.zeros(1), normal=(0, 100 * model_fit.MOST_LOOSE_FITS)),
        Measure("bend, against training's", np.array([ratio]), np.array([error]), normal=model_fit.NORMAL_BEND),
    ]


def faults(surface: Arrays, tally: Tally, neighbours: Sequence[Tally]) -> list[Fault]:
    counts = tally.counts
    if "misfit" not in counts:
        return []
    off, misfits = list(_planes_off(counts)), list(model_fit.misfit(surface, counts))
    found = [*off, *misfits]
    if "clusters" in counts or not misfits:  # Inferred wires alone tell nothing where the model does not fit.
        found += _dead_stretches(counts, [other.counts for other in neighbours])
    if not (off or misfits or counts["bend"].any()) and tally.cuts.events_in >= FEWEST_FOR_NO_TRACKS:
        cause = "the model does not fit this run, or two superlayers have no clusters"
        found.append(Fault("bad", f"no event gave a track: {cause}", explains={YIELD}))
    tracks, weak = map(int, counts.get("tracks", (0, 0)))
    if not misfits and model_fit.Share(weak, tracks, MOST_WEAK_TRACKS).is_past_limit:
        reason = f"{weak / tracks:.0%} of tracks have a score under {WEAK_SCORE}, and many of those are likely fakes"
        found.append(Fault("suspect", f"{reason} from noise; cut on `score`, or raise `finding.min_score`"))
    return found


def _planes_off(counts: Arrays) -> Iterator[Fault]:
    """A superlayer alone leaves five, from which tracks are still found."""
    off, sectors = dead_wires.planes_off(counts), defaultdict(list)
    if not off.any():
        return
    for sector, layers in enumerate(off, 1):
        for name in _parts_off(layers):
            sectors[name].append(sector)
    places = [
        f"{name}{' of ' * bool(name)}sector{'s' * (len(own) > 1)} {RunRanges.of(own)}" for name, own in sectors.items()
    ]
    planes, expected = counts["planes"], dead_wires.expected_planes(counts["planes"])
    shortfall = np.minimum(planes / np.maximum(expected, 1) - 1, 0)
    rows = [
        {"sector": sector + 1}
        | {f"superlayer {k + 1}": Shaded(int(planes[sector, k]), shortfall[sector, k]) for k in range(SUPERLAYERS)}
        for sector in range(SECTORS)
    ]
    seen = f"{planes[off].mean():,.0f} events have a cluster there, against {expected[off].mean():,.0f} elsewhere"
    yield Fault(
        "bad" if off.sum(axis=1).max() > 1 else "suspect",
        f"dead {' and '.join(places)} ({seen})",
        [Table("", "Events with a cluster. Blue: fewer than in the rest of the run.", rows)],
        explains={YIELD, OCCUPANCY},
    )


def _parts_off(layers: Array) -> list[str]:
    """Of one sector. The whole of it needs no name."""
    if layers.all():
        return [""]
    pairs = layers.reshape(-1, 2)
    regions = [f"region {k + 1}" for k in np.flatnonzero(pairs.all(axis=1))]
    return regions + [f"superlayer {k + 1}" for k in np.flatnonzero(pairs & ~pairs[:, ::-1])]


def _dead_stretches(counts: Arrays, neighbours: list[Arrays]) -> Iterator[Fault]:
    nearby = dead_wires.summed_maps(counts, neighbours)
    found = dead_wires.new_stretches(counts, nearby) if nearby else []
    wide = (stretch for stretch in dead_wires.all_stretches(counts, nearby) if stretch.width >= WIDE_STRETCH)
    found += [stretch for stretch in wide if not any(map(stretch.overlaps, found))]
    for stretch in found:
        place = f"superlayer {stretch.superlayer}" + f" of sector {stretch.sector}" * bool(stretch.sector)
        seen = (
            f"{stretch.missing:,} of {stretch.tracks:,} tracks lack their segment"
            if stretch.clusters is None
            else f"{stretch.clusters:,} clusters against {stretch.expected_clusters:,.0f} expected"
        )
        evidence = Table("", "The dead stretch.", [stretch_row(stretch)])
        yield Fault("suspect", f"dead wires {stretch.wires[0]}-{stretch.wires[1]} in {place} ({seen})", [evidence])


def stretch_row(stretch: DeadStretch) -> Json:
    row: Json = {"sector": stretch.sector or "any", "superlayer": stretch.superlayer}
    row |= {"first wire": stretch.wires[0], "last wire": stretch.wires[1]}
    row |= {} if stretch.clusters is None else {"clusters": stretch.clusters, "expected": stretch.expected_clusters}
    return row | {"tracks": stretch.tracks, "missing, %": 100 * stretch.missing / (stretch.tracks or np.nan)}


def warnings_for(tally: Tally) -> list[str]:
    counts, found = tally.counts, []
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
