"""Faults that no single event shows: a channel that gives one and the same reading far too often.

A stuck channel, or one that clips below the ceiling that training knew, can read a perfectly likely value.
"""

import numpy as np

from rayrec.core.arrays import Array

FEWEST_REPEATS = 8
LEAST_SHARE_AT_CEILING = 0.001
MOST_SHARE_AT_CEILING = 0.95
"""Above it, the channel is stuck."""
CONTRAST = 8
"""How many times as often as the next value, so that neither a coarse ADC nor repeated rows look like a fault."""
SAMPLE = 200


def stuck_reading(readings: Array) -> float | None:
    """The one value that about a tenth of the readings or more have, if it stands out."""
    if len(readings) < 2 * FEWEST_REPEATS:
        return None
    values, counts = np.unique(readings[:: len(readings) // SAMPLE + 1], return_counts=True, equal_nan=False)
    order = np.argsort(-counts)
    runner_up = counts[order[1]] if len(order) > 1 else 0
    return float(values[order[0]]) if counts[order[0]] >= max(2 * FEWEST_REPEATS, CONTRAST * runner_up) else None


def clipped_reading(readings: Array) -> float | None:
    """The highest reading, if readings pile up there."""
    if len(readings) < FEWEST_REPEATS:
        return None
    highest = np.fmax.reduce(readings)
    count = np.count_nonzero(readings == highest)
    fewest = max(FEWEST_REPEATS, LEAST_SHARE_AT_CEILING * len(readings))
    if not fewest <= count <= MOST_SHARE_AT_CEILING * len(readings):
        return None
    counts = np.unique(readings[readings < highest], return_counts=True)[1][-10:]
    return float(highest) if len(counts) and count >= CONTRAST * np.median(counts) else None
