"""A tracker beside a run that is reconstructed. Its tracks serve only to measure the gains."""

from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Json
from rayrec.core.contract import Conditions
from rayrec.core.errors import DataError
from rayrec.detectors.psd.answer import Hits
from rayrec.detectors.psd.bar import Bar, thresholds
from rayrec.detectors.psd.inputs.runs import TRACKER, Tracks, placement_of, shifts_of
from rayrec.detectors.psd.settings import BarReconstruct
from rayrec.detectors.psd.statistics import between
from rayrec.detectors.psd.triggers.matching import UNMATCHED, match_triggers
from rayrec.io.readers import read_batches
from rayrec.io.storage.patterns import Match, Pattern

MOST_WINDOWS = 4
"""Of a longer run's tracks, only those near the window's own numbers are searched."""


class Tracker:
    def __init__(self, settings: BarReconstruct, conditions: Conditions, calibration: Json) -> None:
        assert settings.inputs.tracker
        self.source, self.has_table = settings.inputs.tracker, settings.run_table is not None
        self.conditions, self.calibration = conditions, calibration
        self.placement = placement_of(settings.bar, calibration)
        self._tracks = lru_cache(2)(self._read)

    @cached_property
    def _files(self) -> list[Match]:
        return Pattern(self.source.path).matches()

    def _read(self, run: int) -> Tracks | None:
        shifts = shifts_of(self.conditions, self.calibration, run, self.has_table)
        own = (file for file in self._files if file.run in (run, None))
        batches = (batch for file in own for batch in read_batches(file.entry.url, self.source, TRACKER, file.run))
        if not (tables := [batch.table for batch in batches if batch.run == run and len(batch.table)]):
            return None
        return Tracks.of(pa.concat_tables(tables, promote_options="default"), self.placement, shifts)

    def positions(
        self, run: int, numbers: Array, bar: Bar, calibration: Json, rows: Array, hits: Hits
    ) -> tuple[Array | None, tuple[str, ...]]:
        """The x and y of each event's track, or NaN; and notes. One bar's hits, in `rows`, confirm the pairs."""
        if (tracks := self._tracks(run)) is not None and len(tracks.numbers) > MOST_WINDOWS * len(numbers):
            near = between(tracks.numbers, (numbers.min() - len(numbers), numbers.max() + len(numbers)))
            tracks = tracks[near]
        if tracks is None or not len(tracks.numbers):
            return None, ("it has no tracks, so its gains come from the light alone",)
        good = np.all(list(tracks.quality(self.calibration).values()), axis=0)
        signals, lit = np.zeros((len(bar.names), len(numbers)), np.float32), np.zeros(len(numbers), bool)
        signals[:, rows] = np.nan_to_num(hits.signals, posinf=0, neginf=0)
        lit[rows] = ((hits.signals > thresholds(calibration)) & hits.sound).all(axis=0)
        try:
            slope = calibration.get("ratio_slope", 0.0)
            track = match_triggers(bar, numbers, signals, lit, tracks.seen_by(bar), good, slope).track
        except DataError as error:
            return None, (f"its tracks were not used for the gains: {error}",)
        return np.where((track != UNMATCHED) & good[track], [tracks.x[track], tracks.y[track]], np.nan), ()
