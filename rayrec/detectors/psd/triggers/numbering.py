"""Puts two systems' trigger numbers on one scale, through counters that wrap or reset and numbers that repeat."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array

LONGEST_GAP = 12
"""The most triggers that a system is taken to lose in a row, where its counter wraps."""
SMALLEST_COUNTER = 256
SYSTEMS = ("DAQ", "tracker")
FULL_MATCH = 0.98
LEAST_GAIN, LEAST_GAIN_OF_A_GUESS = 1.02, 1.25
"""How many times as many pairs a repair must find."""


@dataclass(frozen=True)
class Numbering:
    daq: Array
    tracker: Array
    notes: tuple[str, ...] = ()
    is_guess: bool = False
    """It may be off by a few triggers, so it stands only if the signals confirm it."""

    @property
    def matches(self) -> int:
        return len(np.intersect1d(self.daq[is_single(self.daq)], self.tracker[is_single(self.tracker)], True))


def is_single(numbers: Array) -> Array:
    if (numbers[1:] > numbers[:-1]).all():  # As in most runs, which need no sorting.
        return np.ones(len(numbers), bool)
    _, group, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return np.asarray(counts[group] == 1)


def find_copies(numbers: Array, values: Array) -> tuple[Array, Array]:
    """Which rows are exact copies of an earlier one; and each row's rank, by content, among those with its number."""
    is_copy, rank = np.zeros(len(numbers), bool), np.zeros(len(numbers), np.int64)
    rows = np.flatnonzero(~is_single(numbers))
    if len(rows):
        content = np.nan_to_num(values[:, rows])
        order = np.lexsort([*content, numbers[rows]])
        rows, content = rows[order], content[:, order]
        same_number = np.r_[False, np.diff(numbers[rows]) == 0]
        is_copy[rows] = same_number & np.r_[False, (content[:, 1:] == content[:, :-1]).all(axis=0)]
        distinct = np.cumsum(~is_copy[rows])
        rank[rows] = distinct - np.maximum.accumulate(np.where(same_number, 0, distinct))
    return is_copy, rank


def restarts(numbers: Array, shuffled_share: float = 0.1) -> Array:
    """The rows at which the counter falls and stays down. Shuffled rows have none, nor has one garbled number."""
    falls = np.flatnonzero(np.diff(numbers) < 0) + 1
    if len(falls) > shuffled_share * len(numbers):
        return falls[:0]
    before, after = (numbers.take(falls[:, None] + steps, mode="clip") for steps in (-np.arange(1, 4), np.arange(3)))
    return np.asarray(falls[after.max(axis=1) < before.min(axis=1)])


def common_numbering(daq: Array, tracker: Array) -> Numbering:
    """Both in file order. Of the ways to read the numbers, the plainest wins unless another pairs clearly more."""
    best = Numbering(daq, tracker)
    matches = best.matches
    for candidate in _repairs(daq, tracker):
        if matches >= FULL_MATCH * min(len(daq), len(tracker)):
            break
        if (found := candidate.matches) > (LEAST_GAIN_OF_A_GUESS if candidate.is_guess else LEAST_GAIN) * matches:
            best, matches = candidate, found
    return best


def _repairs(daq: Array, tracker: Array) -> Iterator[Numbering]:
    systems = (daq, tracker)
    starts = [restarts(numbers) for numbers in systems]
    counted_on, notes, resets = [], [], False
    for name, numbers, rows in zip(SYSTEMS, systems, starts, strict=True):
        moduli, steps = _wrap_points(numbers, rows), np.zeros(len(numbers), np.int64)
        steps[rows] = np.where(moduli, moduli, numbers[rows - 1] - numbers[rows] + 1)
        counted_on.append(numbers + np.cumsum(steps))
        if len(rows):
            resets |= not moduli.all()
            verb = f"wraps at {moduli[0]}" if moduli.all() else "resets"
            notes.append(f"the {name}'s trigger counter {verb} {_times(rows)}; counted on")
    if resets and len(starts[0]) == len(starts[1]):
        span = max(daq.max(), tracker.max()) - min(daq.min(), tracker.min()) + 1
        stretches = (np.searchsorted(rows, np.arange(len(n)), "right") for n, rows in zip(systems, starts, strict=True))
        note = f"both trigger counters reset {_times(starts[0])}; matched each stretch by itself"
        yield Numbering(daq + span * next(stretches), tracker + span * next(stretches), (note,))
    lead = int(counted_on[0].min() - counted_on[1].min())
    # A counter that wraps may have made whole turns before the run began.
    turns = round(lead / SMALLEST_COUNTER) * SMALLEST_COUNTER
    if notes:
        turns *= abs(lead - turns) <= LONGEST_GAP
        yield Numbering(counted_on[0], counted_on[1] + turns, tuple(notes), is_guess=resets)
    if lead:
        notes.append(f"the two trigger counters start {abs(lead)} apart; lined them up")
        yield Numbering(counted_on[0], counted_on[1] + lead, tuple(notes), is_guess=True)


def _wrap_points(numbers: Array, rows: Array) -> Array:
    """For each restart, the power of two at which the counter wrapped, or 0 where it was reset."""
    fall = numbers[rows - 1] - numbers[rows]
    modulus = 2 ** np.ceil(np.log2(fall + 1)).astype(np.int64)
    return np.where((modulus >= SMALLEST_COUNTER) & (modulus - fall <= LONGEST_GAP), modulus, 0)


def _times(rows: Array) -> str:
    return "once" if len(rows) == 1 else f"{len(rows)} times"
