"""Picks a few events of a batch to display: in turn one with a complete track, and one with an inferred wire."""

import numpy as np

from rayrec.core.arrays import Array, Json
from rayrec.core.contract import MOST_EXAMPLES
from rayrec.detectors.dc.geometry import SECTORS, SUPERLAYERS
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.methods.completion import Completed
from rayrec.detectors.dc.methods.surface_table import NO_TRACK, OK
from rayrec.detectors.dc.tracking.finding import Found

LOOKED_AT = 1000


def _pick(done: Completed, preferred: Array) -> list[int]:
    order = np.argsort(~preferred[:LOOKED_AT], kind="stable")
    order = order[done.status[order] == OK]
    complete, inferred = order[done.missing[order] == 0], order[done.missing[order] > 0]
    in_turn = [int(row) for k in range(MOST_EXAMPLES) for row in (*complete[k : k + 1], *inferred[k : k + 1])]
    return in_turn[:MOST_EXAMPLES]


def _rounded(wires: Array) -> list[float]:
    return list(wires.astype(float).round(2).tolist())


def _tracks(done: Completed, rows: Array | list[int]) -> Json:
    return {"tracks": _rounded(done.wires[:, rows].T), "missing": done.missing[rows].tolist()}


def of_tracks(event: Array, done: Completed) -> tuple[Json, ...]:
    return tuple(
        {"event": int(event[row]), "sector": None, "superlayers": [], "wires": []} | _tracks(done, [row])
        for row in _pick(done, done.status[:LOOKED_AT] == OK)
    )


def of_sectors(clusters: Clusters, found: Found, done: Completed) -> tuple[Json, ...]:
    """Sectors with some noise come first."""
    owner = np.arange(len(found.sectors)).repeat(found.tracks)
    noisy = found.bounds[:, -1] - found.bounds[:, 0] > SUPERLAYERS * found.tracks + 1
    shown = []
    for s in dict.fromkeys(owner[_pick(done, noisy[owner])]):
        rows, (index, sector) = slice(found.bounds[s, 0], found.bounds[s, -1]), divmod(int(found.sectors[s]), SECTORS)
        place = {"event": int(clusters.events[index]), "sector": sector + 1}
        seen = {
            "superlayers": (clusters.plane[rows] % SUPERLAYERS + 1).tolist(),
            "wires": _rounded(clusters.wire[rows]),
        }
        shown.append(place | seen | _tracks(done, (owner == s) & (done.status != NO_TRACK)))
    return tuple(shown)
