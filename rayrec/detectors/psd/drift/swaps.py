"""Cables that are swapped left for right.

Mirrored, a symmetric bar looks the same but for its sensors' unequal gains. A fit of gains would take those for a
drift, and give every hit its mirror image's position.
"""

from collections.abc import Callable, Iterator

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.answer import Hits
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.light import LightModel
from rayrec.detectors.psd.drift.gain_fit import MODEL_ERROR, GainFit
from rayrec.detectors.psd.drift.steps import difference

SWAP_BY_CHANCE = 0.003
"""A drift of n gains looks like a swap, but for a share r of its unevenness, with a chance of about r to the n − 1."""
STEADY_BY_CHANCE, USUAL_DEPARTURE = 0.01, 0.25
"""A drift may also land where the mirrored bar looks steady. The chance is the ratio of the two fits' volumes."""
CLEAR = 3
"""As a multiple of what just counts as a difference."""
LEAST_IMBALANCE = 0.02
"""With more nearly equal gains, a beam that moves to its mirror image looks just like a swap."""


def mirrored(bar: Bar, hits: Hits, pedestals: Array) -> Iterator[Hits]:
    """A pedestal stays with its ADC if the cables were swapped, and moves if it was the columns."""
    times, faults = (None if own is None else own[bar.mirror] for own in (hits.times, hits.faults))
    for moved in (0, pedestals[bar.mirror] - pedestals):
        yield Hits(hits.signals[bar.mirror] + moved, times, faults)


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
    is_undone = any(difference(earlier, features(own)) < 1 for own in mirrored(bar, after, pedestals))
    return is_undone and difference(earlier, features(after)) > CLEAR
