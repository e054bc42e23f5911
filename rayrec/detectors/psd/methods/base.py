"""What the bar's methods share: the light model behind their statuses, and leaving scan points out."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.errors import DataError
from rayrec.core.method import Method
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import Bar, signals_of
from rayrec.detectors.psd.calibration.light import FEWEST_EVENTS, MOST_EVENTS, LightModel
from rayrec.detectors.psd.quality.event_status import Guard, fit_limits
from rayrec.detectors.psd.statistics import half_width

EVENTS_PER_SIGMA_BIN = 150
MOST_SIGMA_BINS = 40


class Answer(NamedTuple):
    x: Array
    sigma: Array
    status: Array


Locator = Callable[[Array], Answer]
"""Takes float32 signals above their pedestals."""


class BarMethod(Method):
    def __init__(self, bar: Bar, calibration: Json, left_out: Sequence[float] = ()) -> None:
        self.bar, self.calibration = bar, calibration
        self.left_out = np.array(left_out, np.float32)

    def usable(self, rows: pa.Table) -> pa.Table:
        return rows.filter(~np.isin(column(rows, "spot"), self.left_out)) if len(self.left_out) else rows

    @abstractmethod
    def locator(self, state: Arrays, device: str | None = None) -> Locator:
        """Gets ready to reconstruct with the state that `finish` gave."""


class PaperMethod(BarMethod):
    """Fitted behind all the paper's cuts. It gives only a position, so its error is tabulated along the bar."""

    def behind_cuts(self, rows: pa.Table) -> pa.Table:
        return self.usable(rows.filter(column(rows, "paper_cuts") > 0))

    def training_rows(self, sample: Sample) -> pa.Table:
        rows = self.behind_cuts(sample.train)
        if len(rows) < FEWEST_EVENTS // 3:
            raise DataError(f"only {len(rows)} training events pass the paper's ratio and energy cuts")
        return rows

    @abstractmethod
    def predictor(self, state: Arrays, device: str | None) -> Callable[[Array], Array]:
        """Gives a function from signals to positions."""

    def finish(self, state: Arrays, sample: Sample) -> Arrays:
        train = self.usable(sample.train)
        light = LightModel.fit(self.bar, train)
        features = light.describe(signals_of(train.slice(0, MOST_EVENTS // 4)))
        # The ratio cut cannot run in production, so the errors come from events that have not been through it.
        rows = self.usable(sample.validation).slice(0, MOST_EVENTS // 4)
        if not len(rows):
            raise DataError("no event is left for validation")
        x = self.predictor(state, None)(signals_of(rows))
        bins = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // EVENTS_PER_SIGMA_BIN, 1, MOST_SIGMA_BINS))
        errors = x - column(rows, "x")
        sigmas = np.array([[np.median(x[members]), half_width(errors[members])] for members in bins])
        return state | light.state | fit_limits(light, features, light.best_match(features)) | {"sigmas": sigmas}

    def locator(self, state: Arrays, device: str | None = None) -> Locator:
        predict, guard = self.predictor(state, device), Guard(state, self.calibration)

        def locate(signals: Array) -> Answer:
            x = predict(np.nan_to_num(signals, posinf=0, neginf=0)).astype(np.float32)
            features = guard.light.describe(signals)
            status = guard.judge(signals, features, guard.light.best_match(features))
            return Answer(x, np.interp(x, *state["sigmas"].T).astype(np.float32), status)

        return locate
