"""The drift chambers' side of the detector contract."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa

from rayrec.core.arrays import Json
from rayrec.core.contract import (
    Conditions,
    Contender,
    Detector,
    EvaluationRecord,
    Reconstructor,
    Scorecard,
    Scorer,
    Selected,
    Tables,
    Tally,
    TrainingRecord,
)
from rayrec.core.export import Exporter
from rayrec.core.inputs import InputKind
from rayrec.core.method import Method, Model
from rayrec.core.page import Section
from rayrec.core.split import Sample
from rayrec.core.verdicts.measures import Fault, Measure
from rayrec.detectors.dc import simulator
from rayrec.detectors.dc.evaluation.figures import event_figures
from rayrec.detectors.dc.evaluation.scoring import finders_of, score_events
from rayrec.detectors.dc.evaluation.wires import wire_scorecard
from rayrec.detectors.dc.export import check_exportable, write_hipo
from rayrec.detectors.dc.inputs import kinds
from rayrec.detectors.dc.learning import selection
from rayrec.detectors.dc.learning.unlabelled import find_training_tracks
from rayrec.detectors.dc.methods.completion import Completer
from rayrec.detectors.dc.methods.fits import Linear, PaperAutoencoder, Surface
from rayrec.detectors.dc.methods.held_out import HeldOut
from rayrec.detectors.dc.monitoring import verdict
from rayrec.detectors.dc.reconstruction import complete_tracks, find_tracks
from rayrec.detectors.dc.report import evaluation, monitoring, training
from rayrec.detectors.dc.settings import (
    ChamberEvaluation,
    ChamberNetwork,
    ChamberReconstruction,
    ChamberSimulation,
    ChamberTraining,
)
from rayrec.detectors.dc.tracking.finding import Finder


class DriftChambers(Detector[ChamberSimulation, ChamberTraining, ChamberReconstruction]):
    title = "CLAS12 drift chambers"
    algorithm = 3
    whole_runs = False
    simulate_settings = ChamberSimulation
    train_settings = ChamberTraining
    reconstruct_settings = ChamberReconstruction
    evaluate_settings = ChamberEvaluation

    def simulated_files(self, settings: ChamberSimulation) -> list[list[str]]:
        return simulator.files(settings)

    def simulate(self, settings: ChamberSimulation, group: int) -> list[pa.Table]:
        return simulator.tables(settings, group)

    def training_inputs(self, settings: ChamberTraining) -> Mapping[str, InputKind]:
        return {name: kinds.TRAINING[name] for name in settings.inputs.given()}

    def reconstruction_inputs(self, layout: Json) -> Mapping[str, InputKind]:
        return kinds.RECONSTRUCTION

    def recognised_inputs(self) -> Mapping[str, InputKind]:
        return kinds.RECONSTRUCTION

    def select(
        self, settings: ChamberTraining, conditions: Conditions, calibration: Json, run: int, tables: Tables
    ) -> Selected:
        [(kind, table)] = tables.items()
        return selection.select(table, kind, beside_events=len(settings.inputs.given()) > 1)

    def method_names(self, settings: ChamberTraining) -> list[str]:
        names = dict.fromkeys([*(settings.methods or ("surface", "linear")), *(settings.networks or ())])
        return sorted(names, key=lambda name: name != "surface")

    def fits(self, settings: ChamberTraining, calibration: Json, sample: Sample) -> dict[str, Method]:
        found = find_training_tracks(sample)
        fits: dict[str, Method] = {"surface": Surface(found), "linear": Linear(found)}
        networks = {"autoencoder": ChamberNetwork()} if "autoencoder" in self.method_names(settings) else {}
        for name, network in (networks | (settings.networks or {})).items():
            fits[name] = PaperAutoencoder(found, settings.corruption, network.widths)
            if name == "autoencoder":
                study = PaperAutoencoder(found, "random" if settings.corruption == "all" else "all", network.widths)
                fits[f"autoencoder_{study.corruption}"] = study
        return fits

    def evaluate(self, settings: ChamberTraining, model: Model, sample: Sample) -> dict[str, dict[str, float]]:
        return {name: HeldOut.of(model.fits[name].state).figures() for name in model.methods}

    def model_summary(self, model: Model) -> list[str]:
        return training.summary(model.fits["surface"].state)

    def model_warnings(self, model: Model) -> list[str]:
        left_out = int(model.fits["surface"].state["left_out"][0])
        return [f"{left_out:,} track(s) lie far from all the others, and were left out of the fit"] if left_out else []

    def report(self, settings: ChamberTraining, record: TrainingRecord) -> list[Section]:
        return training.sections(record, settings.corruption)

    def reconstructor(
        self, settings: ChamberReconstruction, conditions: Conditions, model: Model, method: str
    ) -> Reconstructor:
        surface, completer = model.fits["surface"].state, Completer.of(model, method, settings.gpus)
        if settings.inputs.kind == "tracks":
            return partial(complete_tracks, completer)
        return partial(find_tracks, Finder(surface, settings.finding), completer, settings.inputs.kind == "hits")

    def exporters(self, settings: ChamberReconstruction) -> Mapping[str, Exporter]:
        if settings.export and settings.export.hipo:
            check_exportable(settings)
        return {"hipo": Exporter(write_hipo, copies_input=True)}

    def evaluation_inputs(self, settings: ChamberEvaluation, layout: Json) -> Mapping[str, InputKind]:
        return {settings.inputs.kind: kinds.EVALUATION[settings.inputs.kind]}

    def scorer(self, settings: ChamberEvaluation, contenders: Mapping[str, Contender]) -> Scorer:
        if settings.inputs.kind == "tracks":
            return lambda run, tables: selection.select(tables["tracks"], "tracks")
        return partial(score_events, finders_of(contenders, settings.finding), settings.inputs.kind)

    def scorecard(self, settings: ChamberEvaluation, record: EvaluationRecord) -> Scorecard:
        if settings.inputs.kind == "tracks":
            return wire_scorecard(record, settings.gpus)
        return evaluation.scorecard(event_figures(settings, record))

    def run_warnings(self, model: Model, tally: Tally) -> list[str]:
        return verdict.warnings_for(tally)

    def measures(self, model: Model, tally: Tally) -> list[Measure]:
        return verdict.measures(model.fits["surface"].state, tally)

    def faults(self, model: Model, tally: Tally, neighbours: Sequence[Tally]) -> list[Fault]:
        return verdict.faults(model.fits["surface"].state, tally, neighbours)

    def monitor(self, runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
        return monitoring.sections(runs, model_of)
