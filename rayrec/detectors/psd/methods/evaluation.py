"""How well each fit does on events that it was not fitted to."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.method import Model
from rayrec.core.split import Sample
from rayrec.core.statistics import ONE_SIGMA, half_width
from rayrec.detectors.psd.answer import Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.fitting import is_baseline, locator
from rayrec.detectors.psd.plane import bar_models, fit_name
from rayrec.detectors.psd.selection.rows import hits_of, passes_paper_cuts, rows_of

MOST_TEST_EVENTS = 100_000
Estimate = tuple[float, float]
"""A value and its statistical error."""


@dataclass(frozen=True)
class Residuals:
    """A fit's answers for n rows, and the true positions. Lengths are in mm."""

    true_x: Array
    x: Array
    sigma: Array
    light: Array
    status: Array

    @classmethod
    def of(cls, model: Model, fit: str, rows: pa.Table) -> "Residuals":
        """By the model of one bar."""
        answer = locator(model, fit)(hits_of(rows))
        return cls(column(rows, "x"), answer.x, answer.sigma, answer.light, answer.status)

    @classmethod
    def joined(cls, parts: list["Residuals"]) -> "Residuals":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def __getitem__(self, rows: Array) -> "Residuals":
        return Residuals(self.true_x[rows], self.x[rows], self.sigma[rows], self.light[rows], self.status[rows])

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
        return half_width(self.errors), float(high - low) / 2

    def within(self, limit: float | Array) -> Array:
        return np.asarray(abs(self.errors) < limit)


def scored_rows(model: Model, sample: Sample) -> pa.Table:
    """Of the model of one bar."""
    return rows_of(Bar.from_layout(model.layout), model.calibration, sample.test).slice(0, MOST_TEST_EVENTS)


def evaluate(model: Model, sample: Sample) -> dict[str, dict[str, float]]:
    """For each method over all bars, and then for each bar's own fit."""
    bars = {bar: (own, rows) for bar, own in bar_models(model).items() if len(rows := scored_rows(own, sample))}
    pooled, figures = {}, dict[str, dict[str, float]]()
    for name in model.methods if bars else ():
        found = [(Residuals.of(own, name, rows), passes_paper_cuts(rows)) for own, rows in bars.values()]
        figures |= {fit_name(name, bar): _figures(name, *own) for bar, own in zip(bars, found, strict=True)}
        residuals, behind_cuts = zip(*found, strict=True)
        pooled[name] = _figures(name, Residuals.joined(list(residuals)), np.concatenate(behind_cuts))
    return pooled | figures


def _figures(method: str, found: Residuals, behind_cuts: Array) -> dict[str, float]:
    """Of the test events with status `ok`; and of all that pass the paper's cuts, whatever their status."""
    ok = found[found.is_ok] if found.is_ok.any() else found
    figures = {
        "rms_mm": ok.rms()[0],
        "half_width_68_mm": ok.half_width_68()[0],
        "within_1_sigma": float(ok.within(ok.sigma).mean()),
        "ok": float(found.is_ok.mean()),
    }
    if behind_cuts.any():
        figures["rms_paper_cuts_mm"] = found[behind_cuts].rms()[0]
    if is_baseline(method):  # Where a curve ends or turns back, events collect at one and the same x.
        counts = np.unique(found.x, return_counts=True)[1]
        figures["clamped"] = float(counts[counts > 2 + len(found) / 100].sum() / len(found))
    return figures


def test_events(model: Model, sample: Sample) -> pa.Table:
    """Each test hit with its truth, and every method's answer."""
    tables, statuses = [], np.array([status.name for status in Status])
    for bar, own in bar_models(model).items():
        rows = scored_rows(own, sample)
        columns = {"run": rows["run"], "event": rows["event"]}
        columns |= {"bar": pa.repeat(bar.name, len(rows))} if bar.name else {}
        columns |= {"true_x": rows["x"], "true_y": rows["y"], "paper_cuts": passes_paper_cuts(rows)}
        for name in model.methods:
            found = Residuals.of(own, name, rows)
            answers = {"x": found.x, "x_sigma": found.sigma, "light": found.light, "status": statuses[found.status]}
            columns |= {f"{name}_{key}": values for key, values in answers.items()}
        tables.append(pa.table(columns))
    return pa.concat_tables(tables).sort_by([("run", "ascending"), ("event", "ascending")])
