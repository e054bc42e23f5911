"""Whether two fingerprints share events.

Equal readings alone show little: two channels of a 12-bit ADC repeat by chance in any two runs, and empty events are
all alike. So matches are weighed against how often the readings of these very files repeat.
"""

import math
from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array, run_starts
from rayrec.io.fingerprint import NUMBER_BITS, Fingerprint

LEAST_SURPRISE = 20.0
"""Chance gives a sign of shared events with a probability under exp(-20)."""
LEAST_SHARE_ACROSS_RUNS = 0.1
"""Of the smaller file. Fewer may be test patterns that open every run."""
LEAST_SHARE_RENUMBERED = 0.5
"""Of the smaller file's unique readings. By chance, at most 1/e of them are also unique in another file."""


@dataclass(frozen=True)
class Overlap:
    is_real: bool
    """Beyond chance."""
    shares: tuple[float, float]
    """How much of each file is in the other."""
    runs: list[int]
    """The second file's runs that have such events."""


def overlap(first: Fingerprint, second: Fingerprint) -> Overlap:
    ceiling = min(first.ceiling, second.ceiling)
    words = [each.words[: each.words.searchsorted(ceiling, "right")] for each in (first, second)]
    readings = [each | NUMBER_BITS for each in words]
    if not _is_in(*sorted(readings, key=len)).any():
        return Overlap(False, (0.0, 0.0), [])
    sizes = sorted(map(len, words))
    is_renumbered = _share_unique_readings(*sorted(readings, key=len))
    one, other = readings if is_renumbered else words
    found, found_in_second = _is_in(one, other), _is_in(other, one)

    stored = second.words_by_run | NUMBER_BITS if is_renumbered else second.words_by_run
    runs = np.unique(second.run_of_each_word[_is_in(stored, other[found_in_second])]).tolist()
    is_material = found.sum() >= LEAST_SHARE_ACROSS_RUNS * sizes[0] or np.isin(runs, first.runs[:, 0]).any()
    is_identical = (
        first.events == second.events and np.array_equal(words[0], words[1]) and len(_unique(readings[0])) > 0
    )
    is_real = is_identical or is_renumbered or (is_material and _share_numbered_events(words, readings))
    return Overlap(bool(is_real), (float(found.mean()), float(found_in_second.mean())), runs)


def _share_numbered_events(words: list[Array], readings: list[Array]) -> bool:
    """Of the pairs of events with equal readings, chance gives one in so many numbers the same number too."""
    matches = len(run_starts(readings[0][_is_in(*words)]))
    pairs = int((readings[1].searchsorted(readings[0], "right") - readings[1].searchsorted(readings[0], "left")).sum())
    numbers = len(np.unique(np.concatenate(words) & NUMBER_BITS))
    fewer, more = sorted(map(len, words))
    return _surprise(matches, (pairs - matches + fewer / more) / numbers) > LEAST_SURPRISE


def _share_unique_readings(fewer: Array, more: Array) -> bool:
    """The chance that a new reading has been seen is the share of a sample that repeats (Good and Turing)."""
    own, others = _unique(fewer), _unique(more)
    matches, chance = int(_is_in(own, others).sum()), min(1 / math.e, (len(more) - len(others) + 1) / len(more))
    return matches > LEAST_SHARE_RENUMBERED * len(own) and _surprise(matches, chance * len(own)) > LEAST_SURPRISE


def _surprise(count: int, expected: float) -> float:
    """A lower bound on -ln of the chance of so many, for a Poisson count (Chernoff)."""
    return count * math.log(count / expected) - count + expected if count > expected else 0.0


def _unique(ordered: Array) -> Array:
    """The values that occur once."""
    starts = run_starts(ordered)
    return np.asarray(ordered[starts[np.diff(starts, append=len(ordered)) == 1]])


def _is_in(values: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(values), dtype=bool)
    return np.asarray(ordered.take(ordered.searchsorted(values), mode="clip") == values)
