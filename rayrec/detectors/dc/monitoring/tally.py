"""What is counted while a run is reconstructed. All counts are integers, so they add up exactly."""

import math
from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Arrays, run_starts
from rayrec.core.split import event_lot
from rayrec.detectors.dc.geometry import BEND_BINS, SECTORS, SUPERLAYERS, WIRE_BINS, WIRES_PER_BIN
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.methods.completion import Completed, Completer
from rayrec.detectors.dc.methods.surface_table import POOR_CHI2
from rayrec.detectors.dc.tracking.finding import Found

RESIDUAL_BINS, RESIDUAL_STEP = 61, 0.05
"""In wires, centred on 0. The outer two hold all that lies beyond."""
MILLI = 1000
WEAK_SCORE = 3
LOOSE_CHI2 = 6.0
MOST_QUIET_CLUSTERS = 7
"""A sector with more has room for fakes."""


def count_maps(done: Completed, sector: Array, sectors: int) -> Arrays:
    from rayrec.detectors.dc.methods.kernels import BLOCK
    from rayrec.detectors.dc.monitoring.kernels import count_tracks

    counts = np.zeros(1 + BEND_BINS + sectors * SUPERLAYERS * WIRE_BINS * 2, dtype=np.int64)
    count_tracks(done.wires, done.missing, done.status, sector, np.empty(BLOCK, np.uint32), counts)
    bends, maps = counts[1 : 1 + BEND_BINS], counts[1 + BEND_BINS :].reshape(sectors, SUPERLAYERS, -1, 2)
    return {"crossed": maps.sum(axis=-1), "inferred": maps[..., 1], "bend": bends}


def count_found(completer: Completer, clusters: Clusters, found: Found, done: Completed) -> Arrays:
    """All that is counted where tracks are found among clusters."""
    index, sector = np.divmod(found.sectors.repeat(found.tracks), SECTORS)
    sizes = np.diff(found.bounds)
    is_quiet = (sizes.sum(axis=1) <= MOST_QUIET_CLUSTERS).repeat(found.tracks)
    is_lone = (sizes <= 1).all(axis=1)
    lone = [
        len(sizes),
        _count_four_lone(clusters),
        np.count_nonzero(is_lone),
        np.count_nonzero(found.tracks[is_lone]),
    ]
    return {
        **count_maps(done, sector.astype(np.int8), SECTORS),
        **count_closure(completer, done, clusters.events[index], 1, is_quiet),
        **_count_clusters(clusters),
        "lone_sectors": np.array(lone),
        "tracks": np.array([len(found.score), np.count_nonzero(found.score < WEAK_SCORE)]),
        "crowded_sectors": np.array([np.count_nonzero(found.crowded)]),
        "bad_wires": np.array([clusters.bad_wires]),
    }


def _count_clusters(clusters: Clusters) -> Arrays:
    """The map of all clusters; per plane, the events that have any; and the sum of each event's count, squared."""
    shape = SECTORS, SUPERLAYERS
    event, plane = np.divmod(clusters.plane, SECTORS * SUPERLAYERS)
    bins = plane * WIRE_BINS + ((clusters.wire - np.float32(0.5)) * np.float32(1 / WIRES_PER_BIN)).astype(np.intp)
    per_event = np.bincount(event)
    return {
        "clusters": np.bincount(bins, minlength=math.prod(shape) * WIRE_BINS).reshape(*shape, WIRE_BINS),
        "planes": np.bincount(plane[run_starts(clusters.plane)], minlength=math.prod(shape)).reshape(shape),
        "squared_clusters": np.array([per_event @ per_event]),
    }


def _count_four_lone(clusters: Clusters) -> int:
    """Sectors with just four clusters, each in another superlayer."""
    starts = run_starts(clusters.plane // SUPERLAYERS)
    planes = clusters.plane[starts[np.diff(starts, append=len(clusters.plane)) == 4][:, None] + np.arange(4)]
    return int(np.count_nonzero(np.diff(planes).all(axis=1)))


def count_closure(
    completer: Completer, done: Completed, event: Array, one_in: int, is_quiet: Array | None = None
) -> Arrays:
    """Hides one wire of some complete tracks, and infers it. A hash of the event's number picks the track and wire.

    `is_quiet` picks the tracks whose fits tell whether the model suits the run.
    """
    lot, highest = event_lot(event), (2**32 - 1) // one_in
    rows = np.flatnonzero((lot <= highest) & ((done.missing | done.status) == 0))
    layers = (lot[rows] // (highest // SUPERLAYERS + 1)).astype(np.intp)
    wires, hidden = done.wires.take(rows, axis=1), layers * len(rows) + np.arange(len(rows))
    truth = wires.take(hidden)
    wires.put(hidden, 0)
    again = completer(wires)
    error = again.wires.take(hidden) - truth

    fits = (done.chi2, again.chi2) if is_quiet is None else (done.chi2[is_quiet], again.chi2[is_quiet[rows]])
    answered = np.flatnonzero(again.missing)
    error, sigma, layers = error[answered], again.sigma[answered], layers[answered]
    bins = np.clip(error / RESIDUAL_STEP + RESIDUAL_BINS / 2, 0, RESIDUAL_BINS - 1).astype(np.intp)
    residuals = np.bincount(layers * RESIDUAL_BINS + bins, minlength=SUPERLAYERS * RESIDUAL_BINS)
    thousandths = np.rint(error * MILLI).astype(float)
    sums = [np.bincount(layers, values, SUPERLAYERS) for values in (thousandths, thousandths**2, abs(error) < sigma)]
    return {
        "closure": residuals.reshape(SUPERLAYERS, RESIDUAL_BINS),
        "closure_sums": np.array(sums, dtype=np.int64),
        "misfit": _misfit(fits[0]) + _misfit(fits[1]),
    }


def _misfit(chi2: Array) -> Array:
    """Counts the fits of five wires: all, those that are loose or worse, and the poor ones."""
    return np.array([np.count_nonzero(chi2 >= edge) for edge in (0.0, LOOSE_CHI2, POOR_CHI2)])


@dataclass(frozen=True)
class Closure:
    """The closure test's figures, in wires."""

    tracks: int
    mean: float
    rms: float
    within_1_sigma: float

    @classmethod
    def of(cls, counts: Arrays, superlayers: int | slice = slice(None)) -> "Closure":
        tracks = int(counts["closure"][superlayers].sum())
        total, squares, within = (
            float(row[superlayers].sum()) / (tracks or math.nan) for row in counts["closure_sums"]
        )
        return cls(tracks, total / MILLI, math.sqrt(squares) / MILLI, within)
