"""What the bar's methods share: the light model behind their statuses, and leaving scan points out."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.errors import DataError
from rayrec.core.method import Method
from rayrec.core.split import Sample
from rayrec.detectors.psd.answer import Answer
from rayrec.detectors.psd.bar import Bar, passes_paper_cuts, signals_of
from rayrec.detectors.psd.calibration.light import FEWEST_EVENTS, MOST_EVENTS, LightModel
from rayrec.detectors.psd.quality.event_status import StatusCheck, fit_limits
from rayrec.detectors.psd.statistics import half_width_68

EVENTS_PER_SIGMA_BIN = 150
MOST_SIGMA_BINS = 40

Locator = Callable[[Array], Answer]
"""Takes float32 signals above their pedestals."""


class BarMethod(Method):
    def __init__(self, bar: Bar, calibration: Json, left_out: Array | None = None) -> None:
        self.bar, self.calibration, self.left_out = bar, calibration, left_out

    def usable(self, rows: pa.Table) -> pa.Table:
        return rows if self.left_out is None else rows.filter(~np.isin(column(rows, "spot"), self.left_out))

    @abstractmethod
    def locator(self, state: Arrays, device: str | None = None) -> Locator:
        """Gets ready to reconstruct with the state that `finish` gave."""


class PaperMethod(BarMethod):
    """Fitted behind all the paper's cuts. It gives only a position, so its error is tabulated along the bar."""

    def behind_cuts(self, rows: pa.Table) -> pa.Table:
        return self.usable(rows.filter(passes_paper_cuts(rows)))

    def training_rows(self, sample: Sample) -> pa.Table:
        rows = self.behind_cuts(sample.train)
        if len(rows) < FEWEST_EVENTS // 3:
            raise DataError(f"only {len(rows)} training events pass the paper's ratio and energy cuts")
        return rows

    @abstractmethod
    def predictor(self, state: Arrays, device: str | None) -> Callable[[Array], Array]:
        """Gives a function from signals to positions in mm."""

    def finish(self, state: Arrays, sample: Sample) -> Arrays:
        train = self.usable(sample.train)
        light = LightModel.fit(self.bar, train)
        features = light.features(signals_of(train.slice(0, MOST_EVENTS // 4)))
        # The ratio cut cannot run in production, so the errors come from events that have not been through it.
        rows = self.usable(sample.validation).slice(0, MOST_EVENTS // 4)
        if not len(rows):
            raise DataError("no event is left for validation")
        x = self.predictor(state, None)(signals_of(rows))
        bins = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // EVENTS_PER_SIGMA_BIN, 1, MOST_SIGMA_BINS))
        errors = x - column(rows, "x")
        sigmas = np.array([[np.median(x[members]), half_width_68(errors[members])] for members in bins])
        return state | light.state | fit_limits(light, features, light.best_match(features)) | {"sigmas": sigmas}

    def locator(self, state: Arrays, device: str | None = None) -> Locator:
        predict, check = self.predictor(state, device), StatusCheck(state, self.calibration)

        def locate(signals: Array) -> Answer:
            x = predict(np.nan_to_num(signals, posinf=0, neginf=0)).astype(np.float32)
            features = check.light.features(signals)
            status = check.statuses(signals, features, check.light.best_match(features))
            return Answer(x, np.interp(x, *state["sigmas"].T).astype(np.float32), status)

        return locate
