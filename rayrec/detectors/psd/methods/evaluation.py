"""How well each fit does on events that it was not fitted to."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.method import Model
from rayrec.core.split import Sample
from rayrec.detectors.psd.bar import signals_of
from rayrec.detectors.psd.methods.fitting import locator
from rayrec.detectors.psd.quality.status import Status
from rayrec.detectors.psd.statistics import ONE_SIGMA, half_width

MOST_TEST_EVENTS = 100_000


@dataclass(frozen=True)
class Residuals:
    """A fit's answers for some rows."""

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

    # Each figure comes with its statistical error.

    def bias(self) -> tuple[float, float]:
        return float(self.errors.mean()), float(self.errors.std() / np.sqrt(len(self)))

    def rms(self) -> tuple[float, float]:
        squares = self.errors**2
        rms = float(np.sqrt(squares.mean()))
        return rms, float(squares.std() / np.sqrt(len(self)) / (2 * rms or 1))

    def half_width(self) -> tuple[float, float]:
        step = np.sqrt(ONE_SIGMA * (1 - ONE_SIGMA) / len(self))
        low, high = np.quantile(abs(self.errors), np.clip([ONE_SIGMA - step, ONE_SIGMA + step], 0, 1))
        return half_width(self.errors), float(high - low) / 2

    def within(self, limit: float | Array) -> tuple[float, float]:
        return share(abs(self.errors) < limit)

    def ok(self) -> tuple[float, float]:
        return share(self.status == Status.ok)


def share(flags: Array) -> tuple[float, float]:
    mean = float(flags.mean())
    return mean, float(np.sqrt(mean * (1 - mean) / len(flags)))


def scored_rows(sample: Sample) -> pa.Table:
    return sample.test.slice(0, MOST_TEST_EVENTS)


def evaluate(model: Model, sample: Sample) -> dict[str, dict[str, float]]:
    """Of the test events with status `ok`; and of all that pass the paper's cuts, whatever their status."""
    rows, figures = scored_rows(sample), {}
    behind_cuts = column(rows, "paper_cuts") > 0
    for name in model.methods if len(rows) else ():
        found = Residuals.of(model, name, rows)
        ok = found[found.status == Status.ok] if found.ok()[0] else found
        figures[name] = {
            "rms_mm": ok.rms()[0],
            "half_width_68_mm": ok.half_width()[0],
            "within_1_sigma": ok.within(ok.sigma)[0],
            "ok": found.ok()[0],
        }
        if behind_cuts.any():
            figures[name]["rms_paper_cuts_mm"] = found[behind_cuts].rms()[0]
    return figures
