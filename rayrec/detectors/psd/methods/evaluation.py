"""How well each fit does on events that it was not fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.method import Model
from rayrec.core.split import Sample
from rayrec.detectors.psd.answer import Status
from rayrec.detectors.psd.bar import passes_paper_cuts, signals_of
from rayrec.detectors.psd.methods.fitting import locator
from rayrec.detectors.psd.statistics import ONE_SIGMA, half_width_68

MOST_TEST_EVENTS = 100_000
Estimate = tuple[float, float]
"""A value and its statistical error."""


@dataclass(frozen=True)
class Residuals:
    """A fit's answers for n rows, and the true positions. Lengths are in mm."""

    true_x: Array
    x: Array
    sigma: Array
    status: Array

    @classmethod
    def of(cls, model: Model, fit: str, rows: pa.Table) -> "Residuals":
        return cls(column(rows, "x"), *locator(model, fit)(signals_of(rows)))

    def __getitem__(self, rows: Array) -> "Residuals":
        return Residuals(self.true_x[rows], self.x[rows], self.sigma[rows], self.status[rows])

    def __len__(self) -> int:
        return len(self.x)

    @cached_property
    def errors(self) -> Array:
        return np.asarray(self.x.astype(np.float64) - self.true_x)

    @property
    def pulls(self) -> Array:
        return np.asarray(self.errors / np.maximum(self.sigma, 1e-30))

    @property
    def is_ok(self) -> Array:
        return np.asarray(self.status == Status.ok)

    def bias(self) -> Estimate:
        return float(self.errors.mean()), float(self.errors.std() / np.sqrt(len(self)))

    def rms(self) -> Estimate:
        squares = self.errors**2
        rms = float(np.sqrt(squares.mean()))
        return rms, float(squares.std() / np.sqrt(len(self)) / (2 * rms or 1))

    def half_width_68(self) -> Estimate:
        """Its error is half the distance between the quantiles at p ± √(p (1 − p) / n), for p = 68.27%."""
        step = np.sqrt(ONE_SIGMA * (1 - ONE_SIGMA) / len(self))
        low, high = np.quantile(abs(self.errors), np.clip([ONE_SIGMA - step, ONE_SIGMA + step], 0, 1))
        return half_width_68(self.errors), float(high - low) / 2

    def within(self, limit: float | Array) -> Array:
        return np.asarray(abs(self.errors) < limit)


def scored_rows(sample: Sample) -> pa.Table:
    return sample.test.slice(0, MOST_TEST_EVENTS)


def evaluate(model: Model, sample: Sample) -> dict[str, dict[str, float]]:
    """Of the test events with status `ok`; and of all that pass the paper's cuts, whatever their status."""
    rows, figures = scored_rows(sample), {}
    behind_cuts = passes_paper_cuts(rows)
    for name in model.methods if len(rows) else ():
        found = Residuals.of(model, name, rows)
        ok = found[found.is_ok] if found.is_ok.any() else found
        figures[name] = {
            "rms_mm": ok.rms()[0],
            "half_width_68_mm": ok.half_width_68()[0],
            "within_1_sigma": float(ok.within(ok.sigma).mean()),
            "ok": float(found.is_ok.mean()),
        }
        if behind_cuts.any():
            figures[name]["rms_paper_cuts_mm"] = found[behind_cuts].rms()[0]
    return figures
