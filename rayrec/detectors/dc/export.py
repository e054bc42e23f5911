"""Hands found tracks back to coatjava, as the bank `ai::tracks` in a copy of the input."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import column
from rayrec.core.errors import DataError, JobError, LayoutError
from rayrec.core.export import ExportSource
from rayrec.detectors.dc.geometry import CLUSTER_COLUMNS
from rayrec.detectors.dc.inputs.banks import AI_MEMBERS, AI_TRACKS
from rayrec.detectors.dc.settings import ChamberReconstruction
from rayrec.io.formats.opening import format_of

GROUP, ITEM = 4200, 3
MOST_TRACKS = 127
"""In an event, since `id` is a signed byte."""


def check_exportable(settings: ChamberReconstruction) -> None:
    """A path such as `*` does not tell its files' format. Then one that is not HIPO fails alone."""
    [(kind, source)] = settings.inputs.given().items()
    if kind == "tracks":
        raise JobError("export.hipo writes the tracks that are found, so it needs `clusters` or `hits`")
    with suppress(LayoutError):
        if format_of(source.path, source) != "hipo":
            raise JobError(f"export.hipo copies each input, so inputs.{kind} must be HIPO files")


def write_hipo(source: ExportSource, path: str) -> None:
    """The bank has coatjava's columns. Those of a fit are 0, as `DCClsComboEngine` leaves them."""
    from rayrec.io.formats.hipo_copy import NewBank, copy_with_bank

    assert source.input is not None
    if "entry" not in next(source.rows(None)).column_names:
        raise DataError("it is not a HIPO file, so export.hipo cannot copy it")
    rows = pa.concat_tables(source.rows(["entry", "sector", "prob", *CLUSTER_COLUMNS]))
    order = np.argsort(column(rows, "entry"), kind="stable")
    entry = column(rows, "entry")[order]
    number = np.arange(len(entry)) - np.searchsorted(entry, entry) + 1
    if len(entry) and number.max() > MOST_TRACKS:
        raise DataError(f"entry {entry[number.argmax()]} has over the {MOST_TRACKS} tracks that {AI_TRACKS} can number")
    columns = {"id": number.astype(np.int8), "sector": column(rows, "sector")[order]}
    columns |= {"charge": np.zeros(len(entry), np.int8), "prob": column(rows, "prob")[order]}
    for name, own in zip(AI_MEMBERS, CLUSTER_COLUMNS, strict=True):
        columns[name] = rows[own].fill_null(0).to_numpy().astype(np.int16)[order]
    columns |= dict.fromkeys(("p", "theta", "phi", "vz"), np.zeros(len(entry), np.float32))
    copy_with_bank(source.input, path, NewBank(AI_TRACKS, GROUP, ITEM, entry, columns))
