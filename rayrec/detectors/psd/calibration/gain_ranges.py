"""A sensor's two gain ranges. Below the high gain's ceiling, low-gain reading = pedestal + signal / ratio."""

from collections.abc import Sequence

import numpy as np

from rayrec.core.arrays import Array, Json
from rayrec.detectors.psd.statistics import median

LINEAR_UP_TO = 0.75
"""Of the high gain's highest signal. An amplifier bends before it clips, so the low gain takes over here."""
OUTLIER_MEDIANS = 8
FEWEST_PAIRS = 20
MOST_PAIRS = 1000


def overlap_sums(signals: Array, low: Array) -> Array:
    """Of one run: the pairs, and Σ s, Σ s², Σ l and Σ s·l of the high gain's signal s and the low gain's reading l."""
    both = np.isfinite(signals) & np.isfinite(low)
    linear = both & (signals < LINEAR_UP_TO * signals[both].max(initial=0))
    s, reading = signals[linear].astype(np.float64), low[linear].astype(np.float64)
    for _ in range(2 if len(s) > 2 and np.ptp(s) else 0):
        slope = np.cov(s, reading)[0, 1] / max(s.var(ddof=1), 1e-300)
        off = abs((rest := reading - slope * s) - np.median(rest))
        s, reading = s[kept := off <= OUTLIER_MEDIANS * np.mean(off)], reading[kept]
    return np.array([len(s), s.sum(), s @ s, reading.sum(), s @ reading])


def fit_range(sums: Sequence[Array], highest_signal: float) -> Json | None:
    """The `ratio`, the low gain's `pedestal`, and the signal at which to `switch`. None if the two are unrelated."""
    pairs, s, ss, low, sl = np.reshape(sums, (-1, 5)).T
    counted = pairs >= FEWEST_PAIRS
    if not counted.any():
        return None
    # Each run is taken about its own means, since its pedestal may differ. A broken run moves no median.
    lever, rise = (ss - s * s / np.maximum(pairs, 1))[counted], (sl - s * low / np.maximum(pairs, 1))[counted]
    slopes = rise / np.maximum(lever, 1e-300)
    order = np.argsort(slopes)
    usual = slopes[order][np.searchsorted(np.cumsum(lever[order]), lever.sum() / 2)]
    if not 1e-4 < abs(usual) < 1:
        return None
    alike = abs(slopes / usual - 1) < 0.05
    slope = rise[alike].sum() / lever[alike].sum()
    pedestal = np.median((low - slope * s)[counted] / pairs[counted])
    return {"ratio": float(1 / slope), "pedestal": float(pedestal), "switch": LINEAR_UP_TO * highest_signal}


def pedestal_now(gain_range: Json, signals: Array, low: Array, sound: Array) -> float:
    """The low gain's pedestal: training's, unless these events show clearly that it has moved."""
    step = len(low) // MOST_PAIRS + 1
    rest = (low[::step] - signals[::step] / gain_range["ratio"])[
        (signals[::step] < gain_range["switch"]) & sound[::step]
    ]
    if len(rest := rest[np.isfinite(rest)]) < FEWEST_PAIRS:
        return float(gain_range["pedestal"])
    off = abs(rest - median(rest))
    core = rest[off <= OUTLIER_MEDIANS * np.mean(off)]
    has_moved = abs(core.mean() - gain_range["pedestal"]) > core.std() * (0.25 + 4 / np.sqrt(len(core)))
    return float(core.mean() if has_moved else gain_range["pedestal"])
