"""The test events and every method's answers for them, worked out once for the whole report."""

from functools import cached_property

import numpy as np

from rayrec.core.arrays import Array, column
from rayrec.core.contract import TrainingRecord
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.evaluation import Residuals, scored_rows
from rayrec.detectors.psd.selection.scan import scan_points
from rayrec.detectors.psd.settings import METHODS
from rayrec.detectors.psd.statistics import Peak, fit_peak

PAPER_LIMITS = (5.0, 7.5, 10.0, 15.0)


class Study:
    def __init__(self, record: TrainingRecord) -> None:
        self.record, self.model = record, record.model
        self.bar = Bar.from_layout(record.model.layout)
        self.rows = scored_rows(record.sample)
        self.behind_cuts = column(self.rows, "paper_cuts") > 0
        self.has_y = bool(np.isfinite(column(self.rows, "y")).any())
        self.x_range = tuple(record.model.calibration["x_range"])

    @cached_property
    def found(self) -> dict[str, Residuals]:
        """For all the test events, in the order of the paper's tables and then the default method."""
        order = (*METHODS[1:], METHODS[0])
        return {name: Residuals.of(self.model, name, self.rows) for name in order if name in self.model.methods}

    @cached_property
    def paper(self) -> dict[str, Residuals]:
        """For the test events that pass the paper's ratio and energy cuts."""
        return {name: found[self.behind_cuts] for name, found in self.found.items()}

    @cached_property
    def peaks(self) -> dict[str, list[Peak | None]]:
        """A single and a double Gaussian fit to each method's deviations."""
        return {name: [fit_peak(found.errors, count) for count in (1, 2)] for name, found in self.paper.items()}

    @cached_property
    def points(self) -> list[Array]:
        return scan_points(self.bar, self.rows)

    @cached_property
    def limits(self) -> tuple[float, ...]:
        """The paper's limits on the deviation, times a round number where they do not suit this bar's resolution."""
        best = min(found.half_width()[0] for found in self.paper.values())
        if 2.5 <= best <= 12 or best == 0:
            return PAPER_LIMITS
        factors = np.outer(10.0 ** np.arange(-6, 7), [1, 2, 5]).ravel()
        factor = factors[abs(np.log(factors * PAPER_LIMITS[0] / best)).argmin()]
        return tuple(float(factor * limit) for limit in PAPER_LIMITS)

    @property
    def widest(self) -> float:
        """A limit on the deviation that suits a plot of every method."""
        return 4 * max(found.half_width()[0] for found in self.paper.values()) or 1.0
