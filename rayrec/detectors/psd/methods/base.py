"""What the bar's methods share: their own rows of a plane, and the models of light and time behind the statuses."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.errors import DataError
from rayrec.core.method import Method
from rayrec.core.split import Sample
from rayrec.core.statistics import half_width
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.light import FEWEST_EVENTS, MOST_EVENTS, LightModel, fit_light
from rayrec.detectors.psd.calibration.spectrum import Spectrum
from rayrec.detectors.psd.calibration.timing import Timing
from rayrec.detectors.psd.methods.locator import BaselineLocator, Locator
from rayrec.detectors.psd.methods.posterior import Located, Posterior
from rayrec.detectors.psd.selection.rows import hits_of, passes_paper_cuts, rows_of, sample_of, signals_of
from rayrec.detectors.psd.statistics import between, rare_chi2

EVENTS_PER_SIGMA_BIN = 150
MOST_SIGMA_BINS = 40
MOST_TO_CALIBRATE = 30_000
FEWEST_TO_CALIBRATE = 3000
SCALE_PRIOR_EVENTS = 100
"""A charge with so many events has its scale of σ half from them, and half from all."""
TIME_WEIGHTS = (1, 1.4, 2, 2.8)
ODD_SHARE = 0.002
CHI2_LIMIT_RANGE = (0.8, 1.2)  # times `rare_chi2`


class BarMethod(Method):
    """The `likelihood` method as it stands: the posterior under the models that every method needs anyway."""

    def __init__(self, bar: Bar, calibration: Json, left_out: Array | None = None) -> None:
        self.bar, self.calibration, self.left_out = bar, calibration, left_out

    def usable(self, rows: pa.Table) -> pa.Table:
        rows = rows_of(self.bar, self.calibration, rows)
        return rows if self.left_out is None else rows.filter(~np.isin(column(rows, "spot"), self.left_out))

    def prepare(self, sample: Sample) -> Arrays:
        rows = self.usable(sample.train).slice(0, MOST_EVENTS)
        hits, x = hits_of(rows), column(rows, "x")
        light, spectrum = fit_light(self.bar, hits.signals, x, column(rows, "spot"))
        timing = Timing.fit(self.bar, light, hits, x)
        return light.state | spectrum.state | (timing.state if timing else {})

    def finish(self, state: Arrays, sample: Sample) -> Arrays:
        """Sets the limit on chi2, and scales the posterior's σ to hold 68% of each charge's events."""
        rows, rare = self.calibration_rows(sample).slice(0, MOST_TO_CALIBRATE), rare_chi2(len(self.bar.names))
        hits, true_x = hits_of(rows), column(rows, "x")
        if self.calibration["truth"] == "run_table" and "timing.variance" in state:
            state = self._with_best_weight_of_times(state, hits, true_x)
        unscaled = {"limits": np.array([rare]), "posterior.sigma_scales": np.ones((2, len(state["spectrum.peaks"])))}
        locator = Locator(self.bar, self.calibration, state | unscaled)
        without_times = found = locator.posterior(replace(hits, times=None))
        found = locator.posterior(hits) if "timing.variance" in state else found
        scales = np.array([_sigma_scales(locator, hits, own, true_x) for own in (without_times, found)])
        limit = chi2_limit(state, found.chi2 * rare / rare_chi2(found.freedom + 0.5), found.excess)
        return state | limit | {"posterior.sigma_scales": scales}

    def _with_best_weight_of_times(self, state: Arrays, hits: Hits, true_x: Array) -> Arrays:
        """The beam's own width is in the scatter of both light and times, and hides how much better the times are."""
        trials = [state | {"timing.variance": state["timing.variance"] / weight} for weight in TIME_WEIGHTS]
        errors = abs(np.array([Posterior(self.bar, trial)(hits).x for trial in trials]) - true_x)
        return trials[int(np.minimum(errors, 3 * half_width(errors[0])).mean(axis=1).argmin())]

    def calibration_rows(self, sample: Sample) -> pa.Table:
        """A small validation set would set σ to only 5%, and so small a model cannot memorise its training events."""
        rows = self.usable(sample.validation)
        return rows if len(rows) >= FEWEST_TO_CALIBRATE else pa.concat_tables([rows, self.usable(sample.train)])

    def locator(self, state: Arrays, device: str | None = None) -> Locator:
        """Gets ready to reconstruct with the state that `finish` gave."""
        return Locator(self.bar, self.calibration, state)

    def own_sample(self, sample: Sample) -> Sample:
        own = sample_of(self.bar, self.calibration, sample)
        train = self.usable(own.train)
        return replace(own, train=train, train_rows=round(own.train_rows * len(train) / max(len(own.train), 1)))


def _sigma_scales(locator: Locator, hits: Hits, found: Located, true_x: Array) -> Array:
    answer = locator.judged(hits, found)
    counted = (answer.status == Status.ok) & between(true_x, locator.light.scanned)
    pulls, charge = ((answer.x - true_x) / answer.sigma)[counted], locator.spectrum.nearest(found.excess[counted])
    scales = np.full(len(locator.spectrum.peaks), half_width(pulls) if len(pulls) >= FEWEST_EVENTS else 1.0)
    for peak in np.unique(charge):
        own = pulls[charge == peak]
        scales[peak] += (half_width(own) - scales[peak]) * len(own) / (len(own) + SCALE_PRIOR_EVENTS)
    return scales


def chi2_limit(state: Arrays, chi2: Array, excess: Array) -> Arrays:
    """The most chi2 of ordinary events, at the positions that a method finds for them."""
    channels = len(LightModel.from_state(state).widths)
    least, limit = np.multiply(CHI2_LIMIT_RANGE, rare_chi2(channels))
    if len(ordinary := chi2[Spectrum.from_state(state).is_usual(excess)]):
        bulk, rare = np.quantile(ordinary, [0.84, 1 - ODD_SHARE])
        # Pile-up in training lengthens the tail, and must not raise the limit. Wider errors all round may.
        limit = np.clip(rare, least, limit * max(bulk / rare_chi2(channels, sigmas=1), 1))
    return {"limits": np.array([limit], np.float32)}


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
        state = super().finish(state | super().prepare(sample), sample)
        # The ratio cut cannot run in production, so the errors come from events that have not been through it.
        rows = self.usable(sample.validation).slice(0, MOST_EVENTS // 4)
        if not len(rows):
            raise DataError("no event is left for validation")
        x = self.predictor(state, None)(signals_of(rows))
        bins = np.array_split(np.argsort(x, kind="stable"), np.clip(len(x) // EVENTS_PER_SIGMA_BIN, 1, MOST_SIGMA_BINS))
        errors = x - column(rows, "x")
        return state | {"sigmas": np.array([[np.median(x[members]), half_width(errors[members])] for members in bins])}

    def locator(self, state: Arrays, device: str | None = None) -> Locator:
        predict = self.predictor(state, device)

        def estimate(signals: Array) -> tuple[Array, Array]:
            x = predict(signals).astype(np.float32)
            return x, np.interp(x, *state["sigmas"].T).astype(np.float32)

        return BaselineLocator(self.bar, self.calibration, state, estimate)
