"""The compiled loop that fills a run's maps and its histogram of bends."""

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.dc import geometry
from rayrec.detectors.dc.geometry import BEND_BINS, WIRE_BINS, WIRES_PER_BIN
from rayrec.detectors.dc.methods.kernels import BLOCK, compiled, inlined
from rayrec.detectors.dc.methods.surface_table import OK

_bend = inlined(geometry.bend)


@compiled
def count_tracks(wires: Array, missing: Array, status: Array, sector: Array, places: Array, counts: Array) -> None:
    """Adds good tracks to `counts`: a bin for the other tracks, then the bend's, then the maps'.

    The maps are by sector, superlayer, wire and whether it was inferred. `places` is working space for a block.
    """
    for start in range(0, wires.shape[1], BLOCK):
        n = min(BLOCK, wires.shape[1] - start)
        lacks, verdict, side = missing[start:], status[start:], sector[start:]
        for j in range(7):
            if j < 6:
                given = wires[j, start:]
                for i in range(n):
                    wire = np.int32((given[i] - np.float32(0.5)) * np.float32(1 / WIRES_PER_BIN))
                    place = 1 + BEND_BINS + ((side[i] * 6 + j) * WIRE_BINS + wire) * 2 + (lacks[i] == j + 1)
                    places[i] = place if verdict[i] == OK else 0
            else:
                w1, w2, w5, w6 = wires[0, start:], wires[1, start:], wires[4, start:], wires[5, start:]
                for i in range(n):
                    bend = _bend((w1[i] + w2[i]) / 2, (w5[i] + w6[i]) / 2)
                    place = 1 + min(max(int(np.int32(bend / WIRES_PER_BIN + BEND_BINS / 2)), 0), BEND_BINS - 1)
                    places[i] = place if verdict[i] == OK else 0
            for i in range(n):
                counts[places[i]] += 1
