"""The bar's side of the detector contract."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions, Detector, Reconstructor, Tally, TrainingRecord
from rayrec.core.inputs import InputKind
from rayrec.core.method import Model
from rayrec.core.page import Section
from rayrec.core.split import Sample
from rayrec.detectors.psd import simulator
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.survey import calibrate, survey
from rayrec.detectors.psd.inputs.conditions import pedestals_of, read_conditions
from rayrec.detectors.psd.inputs.runs import TRACK_COLUMNS
from rayrec.detectors.psd.methods import evaluation, fitting
from rayrec.detectors.psd.quality.model_summary import model_summary, model_warnings
from rayrec.detectors.psd.quality.run_warnings import run_warnings
from rayrec.detectors.psd.reconstruction import BarReconstructor
from rayrec.detectors.psd.selection import steps
from rayrec.detectors.psd.settings import BarReconstruct, BarSimulate, BarTrain


def _floats(names: Sequence[str]) -> InputKind:
    return InputKind(dict.fromkeys(names, pa.float32()))


class BarDetector(Detector[BarSimulate, BarTrain, BarReconstruct]):
    title = "Scintillator bar"
    algorithm = 1
    whole_runs = True
    simulate_settings = BarSimulate
    train_settings = BarTrain
    reconstruct_settings = BarReconstruct

    simulated_files = staticmethod(simulator.simulated_files)
    simulate = staticmethod(simulator.simulate)
    survey = staticmethod(survey)
    select = staticmethod(steps.select)
    method_names = staticmethod(fitting.method_names)
    fits = staticmethod(fitting.fits)
    model_summary = staticmethod(model_summary)
    model_warnings = staticmethod(model_warnings)
    run_warnings = staticmethod(run_warnings)

    def layout(self, settings: BarTrain) -> Json:
        return Bar.of(settings.bar.channels).layout

    def training_inputs(self, settings: BarTrain) -> Mapping[str, InputKind]:
        channels = list(settings.bar.channels)
        if settings.truth == "column":
            return {"daq": _floats([*channels, "x", *(["y"] if settings.bar.half_width else [])])}
        return {"daq": _floats(channels)} | ({"tracker": _floats(TRACK_COLUMNS)} if settings.inputs.tracker else {})

    def reconstruction_inputs(self, layout: Json) -> Mapping[str, InputKind]:
        return {"daq": _floats(layout["channels"])}

    def recognised_inputs(self) -> Mapping[str, InputKind]:
        return {"tracker": _floats(TRACK_COLUMNS), "daq": InputKind({})}

    def conditions(self, settings: BarTrain | BarReconstruct, layout: Json) -> Conditions:
        return read_conditions(settings, Bar.from_layout(layout))

    def check_run(self, conditions: Conditions, run: int) -> None:
        pedestals_of(conditions, run)

    def calibrate(self, settings: BarTrain, conditions: Conditions, surveys: Sequence[Any]) -> Json:
        return calibrate(settings, surveys)

    def evaluate(self, settings: BarTrain, model: Model, sample: Sample) -> dict[str, dict[str, float]]:
        return evaluation.evaluate(model, sample)

    def report(self, settings: BarTrain, record: TrainingRecord) -> list[Section]:
        from rayrec.detectors.psd.report.training import training_sections

        return training_sections(settings, record)

    def reconstructor(
        self, settings: BarReconstruct, conditions: Conditions, model: Model, method: str
    ) -> Reconstructor:
        return BarReconstructor(model, method, conditions, "cuda" if settings.gpus else None)

    def monitor(self, runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
        from rayrec.detectors.psd.report.monitoring import monitoring_sections

        return monitoring_sections(runs, model_of)
