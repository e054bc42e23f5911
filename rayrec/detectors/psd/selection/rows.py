"""The selected rows: one for each hit, of any bar. Signals and times are in columns that are numbered by channel."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.split import Sample
from rayrec.detectors.psd.answer import Hits
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.plane import Plane

STRETCHES_PER_RUN = 100


def hit_columns(plane: Plane, hits: Hits) -> Arrays:
    """As many as the plane's largest bar needs."""
    channels, nothing = max(len(bar.names) for bar in plane.bars), np.full(len(hits), np.nan)
    kinds = {"signal": (hits.signals, np.float32)}
    if any(bar.times for bar in plane.bars):
        kinds["time"] = (np.empty((0, 0)) if hits.times is None else hits.times), np.float64  # type: ignore[assignment]
    return {
        f"{kind}_{channel}": (values[channel] if channel < len(values) else nothing).astype(dtype)
        for kind, (values, dtype) in kinds.items()
        for channel in range(channels)
    }


def stretch_ids(rows: pa.Table) -> Array:
    """A number for each stretch of each run, over which a bar's light was steady."""
    return np.asarray(column(rows, "run") * STRETCHES_PER_RUN + column(rows, "stretch"))


def rows_of(bar: Bar, calibration: Json, rows: pa.Table) -> pa.Table:
    """One bar's, without the stretches that were found unlike the others."""
    own = column(rows, "bar") == bar.index
    if unlike := calibration.get("unlike_stretches"):
        own &= ~np.isin(stretch_ids(rows), unlike)
    spare = [name for name in rows.column_names if name[-1].isdigit() and int(name.split("_")[1]) >= len(bar.names)]
    rows = rows.drop_columns(spare)
    return rows if own.all() else rows.filter(own)


def sample_of(bar: Bar, calibration: Json, sample: Sample) -> Sample:
    train, validation, test = (
        rows_of(bar, calibration, rows) for rows in (sample.train, sample.validation, sample.test)
    )
    train_rows = round(sample.train_rows * len(train) / max(len(sample.train), 1))
    return replace(sample, train=train, validation=validation, test=test, train_rows=train_rows)


def _numbered(rows: pa.Table, kind: str) -> list[Array]:
    count = sum(name.startswith(f"{kind}_") for name in rows.column_names)
    return [column(rows, f"{kind}_{channel}") for channel in range(count)]


def signals_of(rows: pa.Table) -> Array:
    return np.stack(_numbered(rows, "signal"))


def hits_of(rows: pa.Table) -> Hits:
    return Hits(signals_of(rows), np.stack(times) if (times := _numbered(rows, "time")) else None)


def passes_paper_cuts(rows: pa.Table) -> Array:
    return column(rows, "paper_cuts") > 0
