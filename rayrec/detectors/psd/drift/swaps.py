"""Cables that are swapped: left for right, or those of two neighbours.

Mirrored, a symmetric bar looks the same but for its sensors' unequal gains. A fit of gains would take those for a
drift, and give every hit its mirror image's position.
"""

from collections.abc import Callable, Iterator

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.light import LightModel
from rayrec.detectors.psd.drift.comparison import Compared
from rayrec.detectors.psd.drift.gain_fit import MODEL_ERROR, GainFit
from rayrec.detectors.psd.drift.steps import difference
from rayrec.detectors.psd.statistics import median

SWAP_BY_CHANCE = 0.003
"""A drift of n gains looks like a swap, but for a share r of its unevenness, with a chance of about r to the n − 1."""
STEADY_BY_CHANCE, USUAL_DEPARTURE = 0.01, 0.25
"""A drift may also land where the mirrored bar looks steady. The chance is the ratio of the two fits' volumes."""
OUTLIER_SHARE, KEPT_SHARE, PAIR_SIGMAS = 0.015, 0.9, 2.5
"""Pairs are tried from this share of outliers on. One must place that share of the events, and better by so many σ."""
USUAL_TOTAL = 0.3
"""Outliers whose ln(total light) is further than this from the usual are pile-up or grazing hits."""
CLEAR = 3
"""As a multiple of what just counts as a difference."""
LEAST_IMBALANCE = 0.02
"""With more nearly equal gains, a beam that moves to its mirror image looks just like a swap."""


def exchanged(hits: Hits, order: list[int], pedestals: Array) -> Iterator[Hits]:
    """In that order. A pedestal stays with its ADC if the cables were swapped, and moves if it was the columns."""
    times, faults = (None if own is None else own[order] for own in (hits.times, hits.faults))
    for moved in (0, pedestals[order] - pedestals):
        yield Hits(hits.signals[order] + moved, times, faults)


def has_swapped_pair(
    bar: Bar, compare: Callable[[Hits], Compared | None], hits: Hits, fit: GainFit, pedestals: Array
) -> bool:
    """Whether the events fit clearly better with two neighbouring channels exchanged.

    Those see nearly the same light from most of the bar, so their swap shows only as outliers, from hits near them.
    """
    chi2, totals = fit.events.chi2, fit.events.totals
    is_outlier = (chi2 >= 1) & (abs(totals - median(totals)) < USUAL_TOTAL)
    if np.count_nonzero(is_outlier) < OUTLIER_SHARE * len(chi2):
        return False
    suspects = np.argsort(-np.square(fit.events.residuals[:, is_outlier]).sum(axis=1))[:2]
    along, hits = np.argsort(bar.positions).tolist(), hits.with_faults(fit.dead * np.int8(Status.dead_channel))
    neighbours = (pair for apart in (1, 2) for pair in zip(along, along[apart:], strict=False))
    for pair in (list(pair) for pair in neighbours if set(pair) & set(suspects) and not fit.dead[[*pair]].any()):
        order, log_gains = np.arange(len(along)), fit.log_gains.copy()
        order[pair], log_gains[pair] = pair[::-1], log_gains[pair].mean()
        others = (compare(own.corrected(np.exp(log_gains))) for own in exchanged(hits, order.tolist(), pedestals))
        for better in (other.chi2 for other in others if other and len(other.x) > KEPT_SHARE * len(chi2)):
            if chi2.mean() - better.mean() > PAIR_SIGMAS * np.sqrt(chi2.var() / len(chi2) + better.var() / len(better)):
                return True
    return False


def explains_better(swapped: GainFit | None, direct: GainFit) -> bool:
    """Times or events that are so far off that they are set aside do not count as explained."""
    if not (swapped and swapped.fits) or (_used(swapped) < _used(direct) / 2).any():
        return False
    as_uneven = SWAP_BY_CHANCE ** (1 / (len(direct.dead) - 1)) * direct.unevenness - MODEL_ERROR
    measured = len(direct.dead) - (direct.shift_error is not None)
    by_chance = (max(swapped.departure, USUAL_DEPARTURE) / max(direct.departure, 1)) ** (measured / 2)
    return not direct.fits or swapped.unevenness < as_uneven or (swapped.is_steady and by_chance < STEADY_BY_CHANCE)


def _used(fit: GainFit) -> Array:
    weights = fit.events.shift_weights
    return np.array([len(fit.events.x), 0 if weights is None else np.count_nonzero(weights)])


def is_swap_between(
    bar: Bar, light: LightModel, features: Callable[[Hits], Array], before: Hits, after: Hits, pedestals: Array
) -> bool:
    """Whether a step is undone by swapping the later events back. Even two channels can show that."""
    in_the_middle = np.log(light.amplitudes(np.array([min(bar.positions) + bar.span / 2]))[0] ** 2 / light.scale)
    if abs(in_the_middle - in_the_middle[bar.mirror]).max() < LEAST_IMBALANCE:
        return False
    earlier = features(before)
    is_undone = any(difference(earlier, features(own)) < 1 for own in exchanged(after, bar.mirror, pedestals))
    return is_undone and difference(earlier, features(after)) > CLEAR
