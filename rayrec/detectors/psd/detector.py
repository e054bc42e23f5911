"""The bar's side of the detector contract."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions, Detector, Reconstructor, Selected, Tally, TrainingRecord
from rayrec.core.inputs import InputKind, TrainingData
from rayrec.core.method import Method, Model
from rayrec.core.page import Section
from rayrec.core.split import Sample
from rayrec.detectors.psd import simulator
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration import survey as calibration
from rayrec.detectors.psd.calibration.conditions import pedestals_of, read_conditions
from rayrec.detectors.psd.methods import evaluation, fitting
from rayrec.detectors.psd.quality import run_warnings
from rayrec.detectors.psd.quality.model_summary import model_summary, model_warnings
from rayrec.detectors.psd.reconstruction import BarReconstructor
from rayrec.detectors.psd.selection import steps
from rayrec.detectors.psd.selection.events import TRACK_COLUMNS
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

    def simulated_files(self, settings: BarSimulate) -> list[list[str]]:
        return simulator.simulated_files(settings)

    def simulate(self, settings: BarSimulate, group: int) -> list[pa.Table]:
        return simulator.simulate(settings, group)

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

    def survey(self, settings: BarTrain, conditions: Conditions, data: TrainingData) -> Any:
        return calibration.survey(settings, conditions, data)

    def calibrate(self, settings: BarTrain, conditions: Conditions, surveys: Sequence[Any]) -> Json:
        return calibration.calibrate(settings, surveys)

    def select(
        self, settings: BarTrain, conditions: Conditions, calibration: Json, data: TrainingData
    ) -> Iterator[Selected]:
        return steps.select(settings, conditions, calibration, data)

    def method_names(self, settings: BarTrain) -> list[str]:
        return fitting.method_names(settings)

    def fits(self, settings: BarTrain, calibration: Json, sample: Sample) -> dict[str, Method]:
        return fitting.fits(settings, calibration, sample)

    def evaluate(self, settings: BarTrain, model: Model, sample: Sample) -> dict[str, dict[str, float]]:
        return evaluation.evaluate(model, sample)

    def model_summary(self, model: Model) -> list[str]:
        return model_summary(model)

    def model_warnings(self, model: Model) -> list[str]:
        return model_warnings(model)

    def report(self, settings: BarTrain, record: TrainingRecord) -> list[Section]:
        from rayrec.detectors.psd.report.training import training_sections

        return training_sections(settings, record)

    def reconstructor(
        self, settings: BarReconstruct, conditions: Conditions, model: Model, method: str
    ) -> Reconstructor:
        return BarReconstructor(model, method, conditions, "cuda" if settings.gpus else None)

    def run_warnings(self, model: Model, tally: Tally) -> list[str]:
        return run_warnings.run_warnings(model, tally)

    def monitor(self, runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
        from rayrec.detectors.psd.report.monitoring import monitoring_sections

        return monitoring_sections(runs, model_of)
