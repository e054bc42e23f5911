"""From a window of raw readings to a position, its error, the light and a status for each hit."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Json
from rayrec.core.contract import SOURCE_ROW, Conditions, Tally
from rayrec.core.cuts import Cuts
from rayrec.core.method import Model
from rayrec.detectors.psd.answer import Answer, Hits, Status
from rayrec.detectors.psd.bar import Bar, as_column
from rayrec.detectors.psd.drift.stretches import DriftFollower
from rayrec.detectors.psd.inputs.conditions import check_pedestal_noise, known_of
from rayrec.detectors.psd.inputs.readout import read_hits
from rayrec.detectors.psd.inputs.tracker import Tracker
from rayrec.detectors.psd.methods.fitting import locator
from rayrec.detectors.psd.output import output_rows
from rayrec.detectors.psd.plane import Plane, model_of
from rayrec.detectors.psd.quality.tally import bar_tally, plane_counts
from rayrec.io.buffers import to_arrow, to_numpy

SHUFFLED_SHARE = 0.1
"""Where more of the event numbers than this fall, the rows are not in the order in which they were taken."""


@dataclass(frozen=True)
class _BarReconstructor:
    bar: Bar
    calibration: Json
    follower: DriftFollower | None
    """None for a bar that could not be trained."""

    def __call__(self, events: Array, hits: Hits, known: Json, tracks: Array | None) -> tuple[Answer, Tally]:
        if self.follower is None:
            return Answer.blank(len(hits), Status.untrained_bar), Tally()
        true_x = None
        if tracks is not None:
            along, across = self.bar.along_and_across(*tracks)
            true_x = np.where(abs(across) <= (self.calibration.get("half_width") or np.inf), along, np.nan)
        pedestals = as_column(known["level"]) * self.calibration.get("polarity", 1)
        stretches = self.follower.stretches(hits, true_x, pedestals)
        answer = self.follower.locate(hits, stretches)
        return answer, bar_tally(self.bar, self.follower.locator.light, events, stretches, answer, known)


class PlaneReconstructor:
    def __init__(
        self,
        model: Model,
        method: str,
        conditions: Conditions,
        tracker: Tracker | None = None,
        device: str | None = None,
    ) -> None:
        self.plane, self.conditions, self.tracker = Plane.from_layout(model.layout), conditions, tracker
        self.bars = []
        for bar in self.plane.bars:
            own = model_of(model, bar)
            follower = DriftFollower(locator(own, method, device)) if own.fits else None
            self.bars.append(_BarReconstructor(bar, own.calibration, follower))

    def __call__(self, run: int, table: pa.Table) -> tuple[pa.Table, Tally]:
        events = to_numpy(table["event"])
        if np.count_nonzero(events[1:] < events[:-1]) <= SHUFFLED_SHARE * len(events):
            return self._in_order(run, table)
        order = np.argsort(events, kind="stable")
        output, tally = self._in_order(run, table.take(to_arrow(order)))
        if not self.plane.is_mapped:
            return output.take(to_arrow(np.argsort(order))), tally
        source = order[to_numpy(output[SOURCE_ROW])]
        output = output.drop_columns(SOURCE_ROW).append_column(SOURCE_ROW, to_arrow(source))
        return output.take(to_arrow(np.argsort(source, kind="stable"))), tally

    def _in_order(self, run: int, table: pa.Table) -> tuple[pa.Table, Tally]:
        plane, events = self.plane, to_numpy(table["event"])
        known = [known_of(self.conditions, plane, own.bar, own.calibration, run) for own in self.bars]
        check_pedestal_noise(known, [own.calibration for own in self.bars])
        with np.errstate(all="ignore"):  # NaN and infinity pass through the arithmetic, and get a status.
            read = [
                read_hits(own.bar, own.calibration, table, known[own.bar.index], plane.is_mapped) for own in self.bars
            ]
            tracks, notes = self._tracks(run, events, read)
            answers, tally = [], Tally(notes=notes)
            for own, (rows, hits) in zip(self.bars, read, strict=True):
                lit = slice(None) if rows is None else rows
                answer, counted = own(
                    events[lit], hits, known[own.bar.index], None if tracks is None else tracks[:, lit]
                )
                answers.append(answer)
                tally += counted
        cuts, rows_by_bar = Cuts(len(events)), [rows for rows, _ in read if rows is not None]
        if plane.is_mapped:
            cuts.require("no bar was lit", np.bincount(np.concatenate(rows_by_bar), minlength=len(events)) > 0)
            tally += Tally(counts=plane_counts(plane, len(events), rows_by_bar, answers))
        return output_rows(plane, events, rows_by_bar, answers), Tally(cuts.flow) + tally

    def _tracks(
        self, run: int, events: Array, read: list[tuple[Array | None, Hits]]
    ) -> tuple[Array | None, tuple[str, ...]]:
        if self.tracker is None or not len(events):
            return None, ()
        busiest = max(self.bars, key=lambda own: len(read[own.bar.index][1]) * bool(own.follower))
        rows, hits = read[busiest.bar.index]
        rows = np.arange(len(events)) if rows is None else rows
        return self.tracker.positions(run, events, busiest.bar, busiest.calibration, rows, hits)
