"""What every method says of an event: a position, its error and a status."""

from enum import IntEnum
from typing import NamedTuple

from rayrec.core.arrays import Array


class Status(IntEnum):
    """Where several apply, the last is given. From `dead_channel` on there is no position."""

    ok = 0
    odd_pattern = 1
    out_of_range = 2
    low_light = 3
    high_light = 4
    swapped_channels = 5
    weak_channel = 6
    saturated = 7
    dead_channel = 8
    stuck_channel = 9
    no_signal = 10
    invalid_input = 11


class Answer(NamedTuple):
    """For each event: x along the bar and its 68% error, both in mm, and a `Status`."""

    x: Array
    sigma: Array
    status: Array
