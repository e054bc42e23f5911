"""Each run's tally, summed over its files. The sums are kept in one file, so that only new records are ever read."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import pyarrow as pa

from rayrec.core.contract import Tally
from rayrec.core.runs import RunRanges
from rayrec.io.storage.publish import read_json, write_bytes
from rayrec.io.storage.urls import read_bytes
from rayrec.workflow.reconstruct.bookkeeping.ledger import (
    Holdings,
    Ledger,
    Mark,
    tally_from_json,
    tally_to_json,
)

_FILE = "monitoring/totals-1.arrow"
"""The number is its format's. A file of another format is passed over, and the records are read again."""


@dataclass
class RunTotal:
    model: str | None
    """The id of the model that made its first file."""
    tally: Tally = field(default_factory=Tally)
    records: set[str] = field(default_factory=set)


Records = dict[str, tuple[Mark, list[int]]]
"""By name, the record of each unit in the data set, with the runs that it has there."""


def records_of(holdings: Holdings) -> Records:
    units = (holdings.units[unit] for unit in sorted(holdings.units))
    return {mark.name: (mark, sorted(held.outputs)) for held in units if held.outputs and (mark := held.finished)}


def run_totals(ledger: Ledger, records: Records, fresh: Mapping[str, dict[int, Tally]]) -> dict[int, RunTotal]:
    """`fresh` has the tallies of records that were just written."""

    def counts_for(name: str, run: int) -> bool:
        return name in records and (run == 0 or run in records[name][1])  # Run 0 may have counts and no file.

    def is_summed(name: str, run: int) -> bool:
        return run in totals and name in totals[run].records

    def read(name: str) -> dict[int, Tally]:
        record = read_json(ledger.record_url(records[name][0])) or {"runs": {}}
        return {int(run): tally_from_json(stored) for run, stored in record["runs"].items()}

    @cache
    def models_of(recipe: str) -> dict[RunRanges, str | None]:
        model = (read_json(ledger.recipe_url(recipe)) or {}).get("model")
        by_runs = model if isinstance(model, dict) else {"0-": {"model": model}}
        return {RunRanges.parse(runs): own["model"] for runs, own in by_runs.items()}

    stored = _read_totals(ledger)
    totals = {run: total for run, total in stored.items() if all(counts_for(name, run) for name in total.records)}
    lost = {name for run in stored.keys() - totals.keys() for name in stored[run].records if counts_for(name, run)}
    needed = [name for name, (_, runs) in records.items() if name in lost or not all(is_summed(name, r) for r in runs)]
    with ledger.readers() as pool:
        unread = pool.map(read, [name for name in needed if name not in fresh])
        for name in needed:
            for run, tally in (fresh[name] if name in fresh else next(unread)).items():
                if counts_for(name, run) and not is_summed(name, run):
                    model = next((own for runs, own in models_of(records[name][0].recipe).items() if run in runs), None)
                    total = totals.setdefault(run, RunTotal(model))
                    total.tally += tally
                    total.records.add(name)
    return dict(sorted(totals.items()))


def write_totals(ledger: Ledger, totals: dict[int, RunTotal]) -> None:
    """A row for each run: its facts as JSON, and the bytes of its counts."""
    facts, counts = [], []
    for run, total in totals.items():
        arrays = {name: np.asarray(value) for name, value in total.tally.counts.items()}
        shapes = {name: [array.dtype.str, array.shape] for name, array in arrays.items()}
        rest = tally_to_json(replace(total.tally, counts={}))
        own = run, total.model, sorted(total.records), rest, shapes
        facts.append(json.dumps(own, default=lambda number: number.tolist()).encode())
        counts.append(b"".join(array.tobytes() for array in arrays.values()))
    table = pa.table({"facts": pa.array(facts, pa.large_binary()), "counts": pa.array(counts, pa.large_binary())})
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(table)
    write_bytes(f"{ledger.folder}/{_FILE}", sink.getvalue().to_pybytes())


def _read_totals(ledger: Ledger) -> dict[int, RunTotal]:
    totals = {}
    with suppress(FileNotFoundError, pa.ArrowInvalid):
        table = pa.ipc.open_file(read_bytes(f"{ledger.folder}/{_FILE}")).read_all()
        for facts, counts in zip(table["facts"].to_pylist(), table["counts"].to_pylist(), strict=True):
            (run, model, records, rest, shapes), start = json.loads(facts), 0
            totals[run] = total = RunTotal(model, tally_from_json(rest), set(records))
            for name, (kind, shape) in shapes.items():
                total.tally.counts[name] = array = np.ndarray(shape, kind, counts, start)
                start += array.nbytes
    return totals
