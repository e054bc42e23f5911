"""From raw readings to a position, its error and a status for every event."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, described
from rayrec.core.contract import Conditions, Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.method import Model
from rayrec.detectors.psd.answer import Answer, Status
from rayrec.detectors.psd.bar import Bar, as_column, ceilings, thresholds
from rayrec.detectors.psd.inputs.conditions import check_pedestal_noise, pedestals_of
from rayrec.detectors.psd.methods.fitting import locator
from rayrec.detectors.psd.quality.run_warnings import RunMonitor
from rayrec.detectors.psd.quality.stuck_channels import clipped_reading, stuck_reading
from rayrec.io.buffers import to_arrow, to_numpy

BLOCK = 16_000
"""Events per pass, so that the intermediate arrays stay in cache."""
GPU_BLOCK = 262_144
ADC_BITS = np.arange(8, 25)

SCHEMA = pa.schema(
    [
        described("event", pa.int64(), "The trigger number", nullable=False),
        described("x", pa.float32(), "The position along the bar; null where the status allows none", "mm"),
        described("x_sigma", pa.float32(), "The error of x: 68% of true positions lie within it", "mm"),
        described("status", pa.dictionary(pa.int8(), pa.string()), "ok, or why x is doubtful or null", nullable=False),
    ]
)


class BarReconstructor:
    def __init__(self, model: Model, method: str, conditions: Conditions, device: str | None = None) -> None:
        self.bar, self.calibration, self.conditions = Bar.from_layout(model.layout), model.calibration, conditions
        self.locate = locator(model, method, device)
        self.block = GPU_BLOCK if device else BLOCK
        self.monitor = RunMonitor(model, method)
        self.thresholds, self.ceilings = thresholds(self.calibration), ceilings(self.calibration)
        # Training may never have reached the ADC's ceiling, so a reading of all ones above its highest counts too.
        full_scales = 2.0**ADC_BITS - 1
        self.full_scales = full_scales[full_scales >= self.calibration["highest_reading"]].astype(np.float32)
        self.lowest_ceiling = min(self.ceilings.min(), self.full_scales.min(initial=np.inf))
        self.statuses = pa.array([status.name for status in Status])

    def __call__(self, run: int, table: pa.Table) -> tuple[pa.Table, Tally]:
        events, pedestals = to_numpy(table["event"]), self._pedestals(run)
        channels = [
            table[name].to_numpy() if table[name].null_count else to_numpy(table[name]) for name in self.bar.names
        ]
        answer = Answer(*(np.empty(len(events), kind) for kind in ("float32", "float32", "int8")))
        with np.errstate(all="ignore"):  # NaN and infinity pass through the arithmetic, and get a status.
            for start in range(0, len(events), self.block):
                rows = slice(start, start + self.block)
                for whole, part in zip(answer, self._locate([c[rows] for c in channels], pedestals), strict=True):
                    whole[rows] = part
            notes = self._flag_stuck_and_clipped(channels, pedestals, answer.status)
            if self.monitor.looks_swapped(channels, pedestals, answer.status):
                np.maximum(answer.status, np.int8(Status.swapped_channels), out=answer.status)
                notes += ("the channels look swapped left for right: the light fits the model better that way round",)
            counts = self.monitor.counts(events, channels, pedestals, answer)
        answered = answer.status < np.int8(Status.dead_channel)
        x, sigma = to_arrow(answer.x, answered), to_arrow(answer.sigma, answered)
        status = pa.DictionaryArray.from_arrays(to_arrow(answer.status), self.statuses, safe=False)
        output = pa.Table.from_arrays([table["event"], x, sigma, status], schema=SCHEMA)
        return output, Tally(CutFlow(len(events), len(events)), counts, notes=notes)

    def _pedestals(self, run: int) -> Array:
        if given := pedestals_of(self.conditions, run):
            check_pedestal_noise(given, self.calibration)
            return as_column(given["level"])
        return as_column(self.calibration["run_pedestals"].get(str(run), self.calibration["pedestals"]))

    def _locate(self, channels: list[Array], pedestals: Array) -> Answer:
        values = np.array(channels, np.float32)
        saturated = None if values.max() < self.lowest_ceiling else self._saturated(values)
        values -= pedestals
        answer = self.locate(values)
        if saturated is not None:
            answer.status[saturated] = np.maximum(answer.status[saturated], Status.saturated)
        return answer

    def _saturated(self, readings: Array) -> Array:
        suspects = np.flatnonzero((readings >= self.lowest_ceiling).any(axis=0))
        high = readings[:, suspects]
        return suspects[((high >= self.ceilings) | np.isin(high, self.full_scales)).any(axis=0)]

    def _flag_stuck_and_clipped(self, channels: list[Array], pedestals: Array, status: Array) -> tuple[str, ...]:
        """This looks at a whole batch, since the alternative is a wrong position with status `ok`."""
        stuck, notes = [stuck_reading(readings) for readings in channels], []
        if None not in stuck:  # One event, many times over.
            return ()
        floors = pedestals[:, 0] + np.maximum(self.thresholds[:, 0], 0)
        for name, readings, value, floor in zip(self.bar.names, channels, stuck, floors, strict=True):
            ceiling = clipped_reading(readings)
            faults = [(ceiling, Status.saturated), (None if value == ceiling else value, Status.stuck_channel)]
            for reading, code in faults:
                if reading is not None and reading > floor:
                    np.maximum(status, np.int8(code), out=status, where=readings == reading)
                    notes.append(f"channel {name} {'clips' if code == Status.saturated else 'is stuck'} at {reading:g}")
        return tuple(notes)
