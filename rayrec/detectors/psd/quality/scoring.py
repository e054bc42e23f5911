"""For `evaluate`: reconstructs a run as a job would, with each model, and sets the answers beside the truth."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.contract import SOURCE_ROW, Contender, Selected, Tables, Tally
from rayrec.core.cuts import Cuts
from rayrec.core.errors import DataError, JobError
from rayrec.core.split import identity_key
from rayrec.detectors.psd.answer import Status
from rayrec.detectors.psd.bar import thresholds
from rayrec.detectors.psd.inputs.conditions import known_of
from rayrec.detectors.psd.inputs.readout import read_hits
from rayrec.detectors.psd.inputs.runs import Run, load_run
from rayrec.detectors.psd.plane import Plane, calibration_of
from rayrec.detectors.psd.reconstruction import PlaneReconstructor
from rayrec.detectors.psd.selection.steps import PlaneCuts, crosses, refused, true_positions
from rayrec.detectors.psd.settings import BarEvaluate
from rayrec.detectors.psd.triggers.numbering import find_copies
from rayrec.io.grouping import in_windows

ANSWERS = ("x", "x_sigma", "light", "status")
"""A contender's columns are named by its place and one of these, as in `0 x_sigma`."""


class PlaneScorer:
    """The first model says which hits count: those with light, and a true position inside their bar."""

    def __init__(self, settings: BarEvaluate, contenders: Mapping[str, Contender]) -> None:
        self.settings, self.first, device = settings, next(iter(contenders.values())), "cuda" if settings.gpus else None
        self.plane = Plane.from_layout(self.first.model.layout)
        self.reconstructors = [
            PlaneReconstructor(each.model, each.method, each.conditions, None, device) for each in contenders.values()
        ]
        if len({tuple(bar.name for bar in each.plane.bars) for each in self.reconstructors}) > 1:
            raise JobError("the models are of different bars, so they cannot be compared on the same hits")

    def __call__(self, run: int, tables: Tables) -> Selected:
        try:
            return self._score(
                run, load_run(self.settings, self.first.conditions, self.first.model.calibration, run, tables)
            )
        except DataError as error:
            return refused(tables, error)

    def _score(self, number: int, run: Run) -> Selected:
        plane, conditions, events = self.plane, self.first.conditions, column(run.daq, "event")
        limits, hits = [calibration_of(self.first.model.calibration, bar) for bar in plane.bars], []
        for bar, own in zip(plane.bars, limits, strict=True):
            hits.append(read_hits(bar, own, run.daq, known_of(conditions, plane, bar, own, number), False)[1])
        signals = [np.nan_to_num(own.signals, posinf=0, neginf=0) for own in hits]
        is_copy, rank = find_copies(events, np.vstack(signals))
        cuts = PlaneCuts(Cuts(len(events)), np.ones((len(hits), len(events)), bool))
        cuts.require("copied_row", ~is_copy)
        fired = [(own > thresholds(limit)).any(axis=0) for own, limit in zip(signals, limits, strict=True)]
        lit = [own.total > limit["total_threshold"] for own, limit in zip(hits, limits, strict=True)]
        cuts.require("threshold", np.logical_and(fired, lit))
        busiest = int(cuts.passed.sum(axis=1).argmax())
        truth = true_positions(run, plane.bars[busiest], limits[busiest], signals[busiest], is_copy, cuts)
        along, across = np.stack([bar.along_and_across(truth.x, truth.y) for bar in plane.bars], axis=1)
        inside = [crosses(own, y, self.settings.truth) for own, y in zip(limits, across, strict=True)]
        cuts.require("fiducial", inside | np.isnan(across))
        bars, rows = np.nonzero(cuts.passed)
        columns = {"key": identity_key(number, events[rows], rank[rows], bars), "run": np.full(len(rows), number)}
        columns |= {"bar": bars, "true_x": along[bars, rows].astype(np.float32)}
        for place, reconstructor in enumerate(self.reconstructors):
            answers = _answers(reconstructor, number, run.daq)
            columns |= {f"{place} {name}": values[bars, rows] for name, values in answers.items()}
        return Selected(pa.table(columns) if len(rows) else None, Tally(cuts.events.flow, notes=truth.notes))


def _answers(reconstructor: PlaneReconstructor, run: int, daq: pa.Table) -> Arrays:
    """Each [bar, event]. A bar without a row had no signal."""
    plane, first = reconstructor.plane, 0
    shape = len(plane.bars), len(daq)
    found: Arrays = {name: np.full(shape, np.nan, np.float32) for name in ANSWERS[:-1]}
    found["status"] = np.full(shape, Status.no_signal, np.int8)
    for window in in_windows([daq], plane.window):
        output = reconstructor(run, window)[0]
        rows = first + (column(output, SOURCE_ROW) if plane.is_mapped else np.arange(len(window)))
        bars = _codes(output, "bar") if plane.is_mapped else 0
        for name, values in found.items():
            values[bars, rows] = _codes(output, name) if name == "status" else column(output, name)
        first += len(window)
    return found


def _codes(table: pa.Table, name: str) -> Array:
    return np.asarray(table[name].combine_chunks().indices)
