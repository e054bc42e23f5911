"""Files with a row per hit, in CPU time on one core."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.components import FORMATS
from benchmarks.data import Data
from benchmarks.measure import cpu_seconds, python
from benchmarks.table import Row, compare
from rayrec.core.inputs import InputKind
from rayrec.core.settings.inputs import Input
from rayrec.io.readers import read_batches

CHANNELS, LIT = 6, 0.7
BAR = InputKind({f"ch{channel}": pa.float32() for channel in range(CHANNELS)})
COLUMNS = {f"ch{channel}": f"adc[{channel}]" for channel in range(CHANNELS)}
AS_A_DAQ = ("time", "event", "board", "ch", "adc", "high_gain")
ONLY_NEEDED = ("event", "ch", "adc")
"""The bare library then does no work that rayrec is spared."""
BY_TIME = ("time", "ch", "adc")


def _hits(events: int, columns: tuple[str, ...]) -> pa.Table:
    random = np.random.default_rng(0)
    event, channel = np.nonzero(random.random((events, CHANNELS)) < LIT)
    adc = random.gamma(4, 400, len(event)).astype(np.int32)
    table = {
        "time": random.integers(10**5, 10**8, events).cumsum()[event] + 100 * channel,
        "event": event,
        "board": np.zeros(len(event), np.int32),
        "ch": channel.astype(np.int32),
        "adc": adc,
        "high_gain": np.minimum(10 * adc, 8191),
    }
    return pa.table(table).select(columns)


def count_events(path: str, by_time: bool) -> int:
    keys = {"coincidence": {"time": "time", "window": 1000}} if by_time else {}
    source = Input(path=path, channel="ch", columns=COLUMNS, **keys)
    return sum(len(batch.table) for batch in read_batches(path, source, BAR, 1, trusts_order=True))


def _file(data: Data, name: str, events: int, columns: tuple[str, ...]) -> Path:
    label = f"hits-{events}-{'-'.join(columns)}.{name.lower()}"
    return data.cached(label, lambda path: FORMATS[name][1](_hits(events, columns), path))


def _peak(path: Path, by_time: bool) -> int:
    code = f"from benchmarks.hits import count_events as count; import time; count({str(path)!r}, {by_time})"
    return python("-c", f"{code}; time.sleep(0.7)", watch_memory=True).peak()


def hits(data: Data) -> Iterator[Row]:
    """Rows per hit against the library's bare read"""
    events = data.size(2_000_000, 2000)
    rows = round(events * CHANNELS * LIT)
    cases = [(name, columns) for columns in (AS_A_DAQ, ONLY_NEEDED) for name in ("Parquet", "CSV", "ROOT")]
    for name, columns in [*cases, ("CSV", BY_TIME)]:
        (library, _, bare), path = FORMATS[name], _file(data, name, events, columns)
        ours, theirs = cpu_seconds(partial(count_events, str(path), columns == BY_TIME), partial(bare, path))
        work = f"{name}, {len(columns)} columns{', by `coincidence`' * (columns == BY_TIME)}"
        yield compare(work, rows / ours, "hits/s", f"{library} alone", rows / theirs, at_least=0.5)
    for columns, by_time in ((ONLY_NEEDED, False), (BY_TIME, True)):
        small, large = (_peak(_file(data, "Parquet", count, columns), by_time) for count in (events, 4 * events))
        work = f"Peak memory, {4 * rows:,} hits by {'time' if by_time else 'trigger number'}"
        yield compare(work, large, "B", "a quarter of them", small, at_most=1.1)
