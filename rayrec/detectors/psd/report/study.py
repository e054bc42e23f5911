"""The test events and every method's answers for them, worked out once for the whole report."""

from collections.abc import Mapping

import numpy as np

from rayrec.core.arrays import Array, Json
from rayrec.core.contract import TrainingRecord
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.evaluation import Estimate, Residuals, scored_rows
from rayrec.detectors.psd.quality.model_summary import failed_baselines
from rayrec.detectors.psd.selection.rows import passes_paper_cuts
from rayrec.detectors.psd.selection.scan import scan_points
from rayrec.detectors.psd.settings import METHODS
from rayrec.detectors.psd.statistics import fit_peak
from rayrec.networks.names import kind_of

PAPER_LIMITS = (5.0, 7.5, 10.0, 15.0)
PAPER_RESOLUTIONS = (2.5, 12)
"""The 68% half-widths, in mm, that those limits on the deviation suit."""


class Study:
    """`found` has the answers for all test events, and `paper` for those behind the paper's ratio and energy cuts.

    A baseline that fails on this bar is in neither.
    """

    def __init__(self, record: TrainingRecord) -> None:
        self.record, self.model = record, record.model
        self.bar, self.rows = Bar.from_layout(self.model.layout), scored_rows(self.model, record.sample)
        self.points, self.behind_cuts = scan_points(self.bar, self.rows), passes_paper_cuts(self.rows)
        self.x_range = tuple(self.model.calibration["x_range"])
        order = (*METHODS[2:], *METHODS[:2])  # As in the paper's tables, and then rayrec's own methods.
        fair = set(self.model.methods) - set(failed_baselines(self.model)) or self.model.methods
        names = sorted(self.model.methods, key=lambda name: order.index(kind_of(name)))
        self.found = {name: Residuals.of(self.model, name, self.rows) for name in names if name in fair}
        self.paper = {name: found[self.behind_cuts] for name, found in self.found.items()}
        self.peaks = {name: [fit_peak(found.errors, count) for count in (1, 2)] for name, found in self.paper.items()}
        resolutions = [found.half_width_68()[0] for found in self.paper.values()]
        self.limits, self.plot_limit = _limits_for(min(resolutions)), 4 * max(resolutions) or 1.0


def _limits_for(resolution: float) -> tuple[float, ...]:
    """The paper's limits on the deviation, times a round number where they do not suit this resolution (mm)."""
    if PAPER_RESOLUTIONS[0] <= resolution <= PAPER_RESOLUTIONS[1] or resolution == 0:
        return PAPER_LIMITS
    factors = np.outer(10.0 ** np.arange(-6, 7), [1, 2, 5]).ravel()
    factor = factors[abs(np.log(factors * PAPER_LIMITS[0] / resolution)).argmin()]
    return tuple(float(factor * limit) for limit in PAPER_LIMITS)


def percent(flags: Array) -> Estimate:
    """The share p of n flags that are set, and its binomial error √(p (1 − p) / n)."""
    share = float(flags.mean())
    return 100 * share, 100 * float(np.sqrt(share * (1 - share) / len(flags)))


def error_heading(heading: str) -> str:
    return f"± {heading.partition(' (')[0]}"


def cells(estimates: Mapping[str, Estimate | None]) -> Json:
    """Part of a table's row: each value, and beside it its error to two digits."""
    row: Json = {}
    for heading, estimate in estimates.items():
        value, error = (estimate[0], float(f"{estimate[1]:.2g}")) if estimate else (None, None)
        row |= {heading: value, error_heading(heading): error}
    return row
