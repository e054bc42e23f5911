"""What is counted while a run is reconstructed. All counts are integers, so they add up exactly."""

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.detectors.dc.geometry import SUPERLAYERS
from rayrec.detectors.dc.methods import surface_table
from rayrec.detectors.dc.methods.completion import Completed, Completer

BEND_BINS = 50
"""Centred on 0."""
RESIDUAL_BINS, RESIDUAL_STEP = 61, 0.05
"""Centred on 0. The outer two hold all that lies beyond."""
MILLI = 1000
WEAK_SCORE = 3


def count_maps(done: Completed, sector: Array, sectors: int) -> Arrays:
    from rayrec.detectors.dc.methods.kernels import BLOCK, count_tracks

    counts = np.zeros(1 + BEND_BINS + sectors * SUPERLAYERS * surface_table.WIRE_BINS * 2, dtype=np.int64)
    count_tracks(done.wires, done.missing, done.status, sector, np.empty(BLOCK, np.uint32), counts, BEND_BINS)
    bend, maps = counts[1 : 1 + BEND_BINS], counts[1 + BEND_BINS :].reshape(sectors, SUPERLAYERS, -1, 2)
    return {"crossed": maps.sum(axis=-1), "inferred": maps[..., 1], "bend": bend}


def bend_counts(tracks: Array) -> Array:
    """The `bend` histogram of complete tracks, to hold runs against."""
    zeros = np.zeros(len(tracks), dtype=np.int8)
    return count_maps(Completed(np.ascontiguousarray(tracks.T, np.float32), zeros, zeros, zeros, zeros), zeros, 1)[
        "bend"
    ]


def count_closure(completer: Completer, done: Completed, event: Array, one_in: int) -> Arrays:
    """Hides one wire of some complete tracks, and infers it. A hash of the event's number picks the track and wire."""
    lot, highest = event.astype(np.uint32) * np.uint32(0x9E3779B1), (2**32 - 1) // one_in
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


MISFIT_EDGES = (0.0, 6.0, surface_table.POOR_CHI2)


def _misfit(chi2: Array) -> Array:
    """How many fits of five wires reach each chi² of `MISFIT_EDGES`."""
    return np.array([np.count_nonzero(chi2 >= edge) for edge in MISFIT_EDGES])
