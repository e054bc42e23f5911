"""The bars' side of the detector contract."""

from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.contract import (
    Conditions,
    Contender,
    Detector,
    EvaluationRecord,
    Reconstructor,
    Review,
    Scorecard,
    Scorer,
    Tally,
    TrainingRecord,
)
from rayrec.core.inputs import InputKind
from rayrec.core.method import Method, Model
from rayrec.core.page import Section
from rayrec.core.split import Sample
from rayrec.core.verdicts.measures import Fault
from rayrec.detectors.psd.calibration.survey import survey
from rayrec.detectors.psd.calibration.thresholds import calibrate
from rayrec.detectors.psd.inputs.channel_map import plane_of, training_plane
from rayrec.detectors.psd.inputs.conditions import given_for, read_conditions
from rayrec.detectors.psd.inputs.runs import TRACKER
from rayrec.detectors.psd.inputs.tracker import Tracker
from rayrec.detectors.psd.methods import evaluation, fitting
from rayrec.detectors.psd.plane import Plane
from rayrec.detectors.psd.quality import verdict
from rayrec.detectors.psd.quality.model_summary import model_summary, model_warnings
from rayrec.detectors.psd.quality.scoring import PlaneScorer
from rayrec.detectors.psd.reconstruction import PlaneReconstructor
from rayrec.detectors.psd.selection import steps
from rayrec.detectors.psd.selection.review import review
from rayrec.detectors.psd.settings import BarEvaluate, BarReconstruct, BarTrain, WithTruth
from rayrec.detectors.psd.simulator import files
from rayrec.detectors.psd.simulator.settings import BarSimulate


def _inputs_with_truth(settings: WithTruth, plane: Plane) -> Mapping[str, InputKind]:
    daq = InputKind(plane.columns)
    if settings.truth == "column":
        x, y = {"x": pa.float32()}, {"y": pa.float32()}
        needs_y = any(bar.half_width for bar in plane.bars)
        may_have = y if isinstance(settings, BarEvaluate) and not needs_y else {}
        required = plane.columns | x | (y if needs_y else {})
        daq = InputKind(required, may_have, lengths=("x", "y") if needs_y or may_have else ("x",))
    return {"daq": daq} | ({"tracker": TRACKER} if settings.inputs.tracker else {})


class BarDetector(Detector[BarSimulate, BarTrain, BarReconstruct]):
    title = "Scintillator bar"
    algorithm = 2
    whole_runs = True
    side_inputs = ("tracker",)
    simulate_settings = BarSimulate
    train_settings = BarTrain
    reconstruct_settings = BarReconstruct
    evaluate_settings = BarEvaluate

    simulated_files = staticmethod(files.simulated_files)
    simulate = staticmethod(files.simulate)
    survey = staticmethod(survey)
    calibrate = staticmethod(calibrate)
    select = staticmethod(steps.select)
    method_names = staticmethod(fitting.method_names)
    test_events = staticmethod(evaluation.test_events)
    model_summary = staticmethod(model_summary)
    model_warnings = staticmethod(model_warnings)
    measures = staticmethod(verdict.measures)

    def layout(self, settings: BarTrain) -> Json:
        return plane_of(settings.bar).layout

    def training_inputs(self, settings: BarTrain) -> Mapping[str, InputKind]:
        return _inputs_with_truth(settings, plane_of(settings.bar))

    def reconstruction_inputs(self, layout: Json) -> Mapping[str, InputKind]:
        plane = Plane.from_layout(layout)
        return {"daq": InputKind(plane.columns, window=plane.window)}

    def recognised_inputs(self) -> Mapping[str, InputKind]:
        return {"tracker": TRACKER, "daq": InputKind({})}

    def conditions(self, settings: WithTruth, layout: Json) -> Conditions:
        return read_conditions(settings, Plane.from_layout(layout))

    def check_run(self, conditions: Conditions, run: int) -> None:
        for key in ("pedestals", "gains"):
            given_for(conditions, key, run)

    def review(
        self, settings: BarTrain, conditions: Conditions, calibration: Json, sample: Sample, runs: Mapping[int, Tally]
    ) -> Review:
        return review(settings, training_plane(settings, conditions), calibration, sample, runs)

    def fits(self, settings: BarTrain, calibration: Json, sample: Sample) -> dict[str, Method]:
        return fitting.fits(settings, plane_of(settings.bar), calibration, sample)

    def evaluate(self, settings: BarTrain, model: Model, sample: Sample) -> dict[str, dict[str, float]]:
        return evaluation.evaluate(model, sample)

    def report(self, settings: BarTrain, record: TrainingRecord) -> list[Section]:
        from rayrec.detectors.psd.report.training import training_sections

        return training_sections(settings, record)

    def reconstructor(
        self, settings: BarReconstruct, conditions: Conditions, model: Model, method: str
    ) -> Reconstructor:
        tracker = Tracker(settings, conditions, model.calibration) if settings.inputs.tracker else None
        return PlaneReconstructor(model, method, conditions, tracker, "cuda" if settings.gpus else None)

    def onnx_file(self, model: Model, method: str, part: str | None) -> bytes:
        from rayrec.detectors.psd.methods.onnx_file import onnx_file

        return onnx_file(model, method, part)

    def faults(self, model: Model, tally: Tally, neighbours: Sequence[Tally]) -> list[Fault]:
        return verdict.faults(model, tally)

    def monitor(self, runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
        from rayrec.detectors.psd.report.monitoring import monitoring_sections

        return monitoring_sections(runs, model_of)

    def evaluation_inputs(self, settings: BarEvaluate, layout: Json) -> Mapping[str, InputKind]:
        return _inputs_with_truth(settings, Plane.from_layout(layout))

    def scorer(self, settings: BarEvaluate, contenders: Mapping[str, Contender]) -> Scorer:
        return PlaneScorer(settings, contenders)

    def scorecard(self, settings: BarEvaluate, record: EvaluationRecord) -> Scorecard:
        from rayrec.detectors.psd.report.scorecard import scorecard

        return scorecard(settings, record)
