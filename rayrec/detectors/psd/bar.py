"""A bar's channels, and where it lies."""

from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np

from rayrec.core.arrays import Array, Json


@dataclass(frozen=True)
class Bar:
    """Positions are in mm. A signal is a reading less its pedestal; arrays of either are [channel, event]."""

    names: tuple[str, ...]
    positions: tuple[float, ...]
    times: dict[str, str] = field(default_factory=dict, hash=False)
    low_gain: dict[str, str] = field(default_factory=dict, hash=False)
    """Like `times`: a column for each channel that has one."""
    ends: list[float] | None = field(default=None, hash=False)
    """Where hits can lie, if the job says."""
    name: str = ""
    index: int = 0
    axis: str = "x"
    """The tracker's coordinate along which it lies."""
    centre: float = 0.0
    """Where its axis is in the other coordinate."""
    half_width: float | None = None

    @classmethod
    def of(cls, channels: dict[str, float]) -> Self:
        return cls(tuple(channels), tuple(channels.values()))

    @classmethod
    def from_layout(cls, layout: Json) -> Self:
        others = {key: value for key, value in layout.items() if key not in ("channels", "positions")}
        return cls(tuple(layout["channels"]), tuple(layout["positions"]), **others)

    @property
    def layout(self) -> Json:
        plain = asdict(Bar(self.names, self.positions))
        plain["half_width"] = None if self.name else self.half_width  # A single bar's is a cut, and no part of it.
        others = {key: value for key, value in asdict(self).items() if value != plain[key]}
        return {"channels": list(self.names), "positions": list(self.positions)} | others

    @property
    def label(self) -> str:
        """What goes before a message about it."""
        return f"bar {self.name}: " if self.name else ""

    def along_and_across(self, x: Array, y: Array) -> tuple[Array, Array]:
        """From the tracker's coordinates to the position along the bar and the distance from its axis."""
        return (x, y - self.centre) if self.axis == "x" else (y, x - self.centre)

    def distances(self, x: Array) -> Array:
        """From each channel to each x."""
        return np.asarray(abs(x - np.array(self.positions)[:, None]))

    @property
    def span(self) -> float:
        return max(self.positions) - min(self.positions)

    @property
    def sides(self) -> tuple[list[int], list[int]]:
        """The channels left and right of the middle, outermost first."""
        middle = min(self.positions) + self.span / 2
        inwards = sorted(range(len(self.names)), key=lambda c: -abs(self.positions[c] - middle))
        return [c for c in inwards if self.positions[c] < middle], [c for c in inwards if self.positions[c] > middle]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        """Facing channels, outermost first. The side with fewer channels repeats its innermost."""
        left, right = self.sides
        count = max(len(left), len(right))
        return [(left[min(k, len(left) - 1)], right[min(k, len(right) - 1)]) for k in range(count)]

    @property
    def mirror(self) -> list[int]:
        """The order of the channels when facing ones trade places."""
        order = list(range(len(self.names)))
        for left, right in zip(*self.sides, strict=False):
            order[left], order[right] = right, left
        return order

    def ratio_name(self, pair: tuple[int, int]) -> str:
        return f"{self.names[pair[0]]}/{self.names[pair[1]]}"

    def per_channel(self, value: float | dict[str, float]) -> list[float]:
        return [value[name] if isinstance(value, dict) else value for name in self.names]

    def side_ratio(self, signals: Array) -> Array:
        """R = Σ left signals / Σ right signals."""
        left, right = (np.maximum(signals[side].sum(axis=0), 1e-30) for side in self.sides)
        return np.asarray(left.astype(np.float64) / right)


def as_column(values: object) -> Array:
    """A value per channel, shaped to combine with an array of signals."""
    return np.asarray(values, dtype=np.float32).reshape(-1, 1)


def thresholds(calibration: Json) -> Array:
    """A channel that need not fire has none."""
    return as_column([-np.inf if level is None else level for level in calibration["thresholds"]])
