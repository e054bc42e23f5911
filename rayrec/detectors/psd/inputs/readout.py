"""From a table of raw readings to one bar's hits: pedestals, polarity, the two gain ranges, faults and times."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Json
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.bar import Bar, as_column, thresholds
from rayrec.detectors.psd.calibration.gain_ranges import pedestal_now
from rayrec.detectors.psd.drift.channel_faults import find_faults
from rayrec.io.buffers import to_numpy

FULL_SCALES = 2.0 ** np.arange(8, 25) - 1
SILENT_NOISES = 3
NO_TIMES = (-999, -9999)
"""What DAQs commonly write for no time, besides any value that training found."""
NO_TIMES_IF_ALL = (0, -1)


def readings_of(table: pa.Table, name: str) -> Array:
    """An empty cell is NaN."""
    return table[name].to_numpy() if table[name].null_count else to_numpy(table[name])


def signals_from(readings: list[Array], pedestals: Array, factor: float) -> tuple[Array, Array]:
    """Also the limits of their cells, which `find_faults` takes."""
    from rayrec.detectors.psd.kernels import CELL, fill_cells, fill_signals

    signals = np.empty((len(readings), len(readings[0])), np.float32)
    cells = np.empty((len(readings), 2, -(-len(readings[0]) // CELL)), np.float32)
    for channel, own in enumerate(readings):
        fill_signals(own, np.float32(pedestals[channel]), np.float32(factor), signals[channel])
        fill_cells(signals[channel], CELL, cells[channel])
    return signals, cells


def read_hits(bar: Bar, calibration: Json, table: pa.Table, known: Json, only_lit: bool) -> tuple[Array | None, Hits]:
    """Also gives their rows in the table, unless those are all. `known` has the pedestals' `level`, and any `gains`."""
    pedestals, polarity = as_column(known["level"]), calibration.get("polarity", 1)
    signals, cells = signals_from([readings_of(table, name) for name in bar.names], pedestals[:, 0], polarity)
    noise = np.array(calibration["noise"], np.float32)
    floors = np.maximum(thresholds(calibration)[:, 0], SILENT_NOISES * noise)
    ceilings = (_ceilings(calibration["saturation"], calibration["highest_reading"], polarity) - pedestals) * polarity
    hits, rows = Hits(signals, None, find_faults(signals, cells, floors, noise, ceilings)), None
    if only_lit:
        if np.isnan(total := hits.total).any():
            total = replace(hits, signals=np.nan_to_num(signals)).total
        hits = hits[rows := np.flatnonzero(total > calibration["total_threshold"])]
    for channel, gain_range in enumerate(calibration.get("gain_ranges", ())):
        if gain_range:
            low = readings_of(table, bar.low_gain[bar.names[channel]])
            hits = _with_low_gain(hits, channel, gain_range, low if rows is None else low.take(rows))
    if bar.times:
        hits = replace(hits, times=_times(bar, table, rows, calibration["no_times"]))
    if "gains" in known:
        gains = np.array(known["gains"])
        hits = hits.corrected(np.where(gains > 0, gains, 1)).with_faults((gains == 0) * np.int8(Status.dead_channel))
    return rows, hits


def _ceilings(known: list[float | None], highest: float, polarity: float) -> Array:
    """Training may never have reached the ADC's end, so all ones, or zeros, beyond its highest reading count too."""
    ends = FULL_SCALES if polarity > 0 else np.zeros(1)
    ends = ends[polarity * ends >= highest]
    return np.array([[polarity * np.inf if own is None else own, *ends] for own in known], np.float32)


def _with_low_gain(hits: Hits, channel: int, gain_range: Json, low: Array) -> Hits:
    """Where the high gain nears its ceiling, the low gain's signal takes its place, unless that is faulty too."""
    high, ratio, switch = hits.signals[channel], np.float32(gain_range["ratio"]), gain_range["switch"]
    faults = np.zeros(hits.signals.shape, np.int8) if hits.faults is None else hits.faults
    pedestal = as_column(pedestal_now(gain_range, high, low, faults[channel] == 0))
    signals, cells = signals_from([low], pedestal[0], float(ratio))
    ceilings = (_ceilings([gain_range["saturation"]], gain_range["highest_reading"], np.sign(ratio)) - pedestal) * ratio
    low_faults = find_faults(signals, cells, np.full(1, switch, np.float32), np.zeros(1, np.float32), ceilings)
    switched = ((high >= switch) | (faults[channel] == np.int8(Status.saturated))) & (signals[0] > high / 2)
    np.copyto(high, signals[0], where=switched)
    np.copyto(faults[channel], 0 if low_faults is None else low_faults[0], where=switched)
    return replace(hits, faults=faults if faults.any() else None)


def _times(bar: Bar, table: pa.Table, rows: Array | None, no_times: list[float]) -> Array:
    """Each event's latest time is taken off while the numbers are still whole, so that a long clock loses no digit."""
    columns = [table[name] if rows is None else table[name].take(rows) for name in bar.times.values()]
    is_whole = all(pa.types.is_integer(own.type) for own in columns)
    values = np.array([own.fill_null(NO_TIMES[0]).to_numpy() for own in columns], np.int64 if is_whole else np.float64)
    known = np.isfinite(values) & ~np.isin(values, [*NO_TIMES, *no_times])
    known &= ~((values == values[0]).all(axis=0) & np.isin(values[0], NO_TIMES_IF_ALL))
    latest = values.max(axis=0, where=known, initial=np.iinfo(np.int64).min if is_whole else -1e300)
    times = np.full((len(bar.names), values.shape[1]), np.nan)
    times[[bar.names.index(name) for name in bar.times]] = np.where(known, values - latest, np.nan)
    return times
