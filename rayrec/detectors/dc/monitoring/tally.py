"""What is counted while a run is reconstructed. All counts are integers, so they add up exactly."""

import math
from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.core.split import event_lot
from rayrec.detectors.dc.geometry import BEND_BINS, SUPERLAYERS, WIRE_BINS
from rayrec.detectors.dc.methods.completion import Completed, Completer
from rayrec.detectors.dc.methods.surface_table import POOR_CHI2

RESIDUAL_BINS, RESIDUAL_STEP = 61, 0.05
"""In wires, centred on 0. The outer two hold all that lies beyond."""
MILLI = 1000
WEAK_SCORE = 3
LOOSE_CHI2 = 6.0


def count_maps(done: Completed, sector: Array, sectors: int) -> Arrays:
    from rayrec.detectors.dc.methods.kernels import BLOCK
    from rayrec.detectors.dc.monitoring.kernels import count_tracks

    counts = np.zeros(1 + BEND_BINS + sectors * SUPERLAYERS * WIRE_BINS * 2, dtype=np.int64)
    count_tracks(done.wires, done.missing, done.status, sector, np.empty(BLOCK, np.uint32), counts)
    bend, maps = counts[1 : 1 + BEND_BINS], counts[1 + BEND_BINS :].reshape(sectors, SUPERLAYERS, -1, 2)
    return {"crossed": maps.sum(axis=-1), "inferred": maps[..., 1], "bend": bend}


def count_closure(completer: Completer, done: Completed, event: Array, one_in: int) -> Arrays:
    """Hides one wire of some complete tracks, and infers it. A hash of the event's number picks the track and wire."""
    lot, highest = event_lot(event), (2**32 - 1) // one_in
    rows = np.flatnonzero((lot <= highest) & ((done.missing | done.status) == 0))
    layers = (lot[rows] // (highest // SUPERLAYERS + 1)).astype(np.intp)
    wires, hidden = done.wires.take(rows, axis=1), layers * len(rows) + np.arange(len(rows))
    truth = wires.take(hidden)
    wires.put(hidden, 0)
    again = completer(wires)
    error = again.wires.take(hidden) - truth

    answered = np.flatnonzero(again.missing)
    error, sigma, layers = error[answered], again.sigma[answered], layers[answered]
    bins = np.clip(error / RESIDUAL_STEP + RESIDUAL_BINS / 2, 0, RESIDUAL_BINS - 1).astype(np.intp)
    residuals = np.bincount(layers * RESIDUAL_BINS + bins, minlength=SUPERLAYERS * RESIDUAL_BINS)
    thousandths = np.rint(error * MILLI).astype(float)
    sums = [np.bincount(layers, values, SUPERLAYERS) for values in (thousandths, thousandths**2, abs(error) < sigma)]
    return {
        "closure": residuals.reshape(SUPERLAYERS, RESIDUAL_BINS),
        "closure_sums": np.array(sums, dtype=np.int64),
        "misfit": _misfit(done.chi2) + _misfit(again.chi2),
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
