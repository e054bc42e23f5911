"""Hashes every event of a file. Stored fingerprints depend on each bit of this, so it may never change."""

import numpy as np
from numpy import uint64

from rayrec.core.arrays import Array
from rayrec.core.compiling import compiled_with

_ODD, _OTHER_ODD = uint64(0xBF58476D1CE4E5B9), uint64(0x94D049BB133111EB)
_HALF = uint64(32)


@compiled_with()
def absorb(hashes: Array, bits: Array) -> None:
    """Takes one more column into each row's hash."""
    for row in range(len(hashes)):
        mixed = (hashes[row] + uint64(bits[row]) + _OTHER_ODD) * _ODD
        hashes[row] = mixed ^ (mixed >> _HALF)


@compiled_with()
def words_up_to(ceiling: np.uint64, hashes: Array, numbers: Array, number_bits: np.uint64) -> Array:
    """Puts the end of each event's number into the lowest bits of its hash, and keeps the low words."""
    words, kept = np.empty(len(hashes) + 1, np.uint64), 0
    for row in range(len(hashes)):
        words[kept] = word = (hashes[row] * _OTHER_ODD) & ~number_bits | uint64(numbers[row]) & number_bits
        kept += int(word <= ceiling)
    return words[:kept].copy()
