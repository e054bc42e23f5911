"""A bar's channels, and the columns that hold their signals in selected rows."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Json, column


@dataclass(frozen=True)
class Bar:
    """Positions are in mm. A signal is a reading less its pedestal; arrays of either are [channel, event]."""

    names: tuple[str, ...]
    positions: tuple[float, ...]

    @classmethod
    def of(cls, channels: dict[str, float]) -> Self:
        return cls(tuple(channels), tuple(channels.values()))

    @classmethod
    def from_layout(cls, layout: Json) -> Self:
        return cls(tuple(layout["channels"]), tuple(layout["positions"]))

    @property
    def layout(self) -> Json:
        return {"channels": list(self.names), "positions": list(self.positions)}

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

    def readings(self, table: pa.Table) -> Array:
        return np.stack([column(table, name) for name in self.names])


def signal_columns(signals: Array) -> dict[str, Array]:
    return {f"signal_{channel}": values for channel, values in enumerate(signals)}


def signals_of(rows: pa.Table) -> Array:
    """The pedestal-subtracted signals of selected rows."""
    count = sum(name.startswith("signal_") for name in rows.column_names)
    return np.stack([column(rows, f"signal_{channel}") for channel in range(count)])


def passes_paper_cuts(rows: pa.Table) -> Array:
    return column(rows, "paper_cuts") > 0


def as_column(values: object) -> Array:
    """A value per channel, shaped to combine with an array of signals."""
    return np.asarray(values, dtype=np.float32).reshape(-1, 1)


def thresholds(calibration: Json) -> Array:
    """A channel that need not fire has none."""
    return as_column([-np.inf if level is None else level for level in calibration["thresholds"]])


def ceilings(calibration: Json) -> Array:
    return as_column([np.inf if level is None else level for level in calibration["saturation"]])
