"""The bars of a job. A single bar is a plane of one, which has no name."""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.inputs import AS_STORED
from rayrec.core.method import Model
from rayrec.detectors.psd.bar import Bar

WINDOW_EVENTS = (1 << 15, 1 << 18)
WINDOW_READINGS = 1 << 23


@dataclass(frozen=True)
class Plane:
    bars: tuple[Bar, ...]

    @classmethod
    def from_layout(cls, layout: Json) -> Self:
        return cls(tuple(map(Bar.from_layout, layout.get("bars", [layout]))))

    @property
    def layout(self) -> Json:
        return {"bars": [bar.layout for bar in self.bars]} if self.is_mapped else self.bars[0].layout

    @property
    def is_mapped(self) -> bool:
        """It comes from a channel map, so that its output has a row for each lit bar, and not for each event."""
        return bool(self.bars[0].name)

    @property
    def channels(self) -> list[str]:
        return [name for bar in self.bars for name in bar.names]

    @property
    def columns(self) -> dict[str, pa.DataType]:
        low_gains = [name for bar in self.bars for name in bar.low_gain.values()]
        times = [name for bar in self.bars for name in bar.times.values()]
        return dict.fromkeys(self.channels + low_gains, pa.float32()) | dict.fromkeys(times, AS_STORED)

    @property
    def window(self) -> int:
        """The events that are calibrated together: fewer where each has many readings, to bound the memory."""
        return min(max(WINDOW_READINGS >> len(self.columns).bit_length(), WINDOW_EVENTS[0]), WINDOW_EVENTS[1])

    def share_of(self, bar: Bar, by_channel: Json) -> Json:
        """A bar's part of lists that have a value for each channel of the plane."""
        first = [0, *accumulate(len(each.names) for each in self.bars)][bar.index]
        return {key: values[first : first + len(bar.names)] for key, values in by_channel.items()}


def fit_name(fit: str, bar: Bar) -> str:
    return f"{fit}@{bar.name}" if bar.name else fit


def calibration_of(calibration: Json, bar: Bar) -> Json:
    own = calibration["bars"][bar.name] if bar.name else {}
    return {key: value for key, value in calibration.items() if key != "bars"} | own


def model_of(model: Model, bar: Bar) -> Model:
    """One bar's part of a model. It has no fits where that bar could not be trained."""
    fits, metrics = (
        {name.partition("@")[0]: value for name, value in named.items() if name.partition("@")[2] == bar.name}
        for named in (model.fits, model.metrics)
    )
    calibration = calibration_of(model.calibration, bar)
    return replace(model, layout=bar.layout, calibration=calibration, fits=fits, metrics=metrics)


def bar_models(model: Model) -> dict[Bar, Model]:
    """Of the bars that were trained."""
    every = {bar: model_of(model, bar) for bar in Plane.from_layout(model.layout).bars}
    return {bar: own for bar, own in every.items() if own.fits}
