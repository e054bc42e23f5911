"""Ordinary track finding, the readers and the Python API, in CPU time on one core."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import rayrec
from benchmarks.data import BEAM, KINDS, Data, of_run, simulated_chambers
from benchmarks.measure import cpu_seconds
from benchmarks.peers import torch_function
from benchmarks.table import LINEAR, Row, compare
from rayrec.core.arrays import column
from rayrec.core.inputs import InputKind
from rayrec.core.settings import Input
from rayrec.detectors.dc.inputs.banks import ALL_CLUSTERS, CONFIG
from rayrec.detectors.dc.inputs.clusters import tidy
from rayrec.detectors.dc.inputs.kinds import RECONSTRUCTION
from rayrec.detectors.dc.tracking.finding import sectors_to_search
from rayrec.io.readers import read_batches, table_batches

CLUSTERS = RECONSTRUCTION["clusters"]
DAQ = InputKind(dict.fromkeys(BEAM.channels, pa.float32()))
SECTOR_RATE = "sector-events/s"


def typed(clusters: pa.Table) -> pa.Table:
    return pa.concat_tables(batch.table for batch in table_batches(clusters, CLUSTERS, {}))


def repeated(table: pa.Table, times: int) -> pa.Table:
    event = column(table, "event")
    numbers = np.add.outer(np.arange(times) * (event.max() + 1), event).ravel()
    return pa.concat_tables([table] * times).set_column(0, "event", [numbers]).combine_chunks()


@cache
def _ordinary_clusters(data: Data) -> pa.Table:
    return typed(simulated_chambers(tracks=1, events=data.size(10_000, 200))[1])


@cache
def ordinary_finding_rate(data: Data) -> float:
    table, model = repeated(_ordinary_clusters(data), 4), rayrec.load_model(data.model("wires"))
    sectors = len(sectors_to_search(tidy(table, hits=False))[0])
    return sectors / cpu_seconds(partial(model.reconstruct, table))[0]


def _write_root(table: pa.Table, path: Path) -> None:
    import uproot

    with uproot.create(path) as file:
        tree = file.mktree("daq", {name: column(table, name).dtype for name in table.column_names})
        for part in table.to_batches(100_000):
            tree.extend({name: part[name].to_numpy() for name in table.column_names})


def write_hipo(table: pa.Table, path: Path, other_banks: int = 0) -> None:
    """Each other bank adds a kilobyte to an event, which LZ4 packs to about 40%, as it does a cooked file."""
    import awkward
    import oxihipo

    events, counts = np.unique(column(table, "event"), return_counts=True)
    banks = {
        "sector": ("sector", "b"),
        "superlayer": ("superlayer", "b"),
        "id": ("cluster", "h"),
        "avgWire": ("wire", "f"),
    }
    clusters = {name: awkward.unflatten(column(table, own).astype(kind), counts) for name, (own, kind) in banks.items()}
    with oxihipo.recreate(path, compression="lz4") as writer:
        writer.new_bank(CONFIG, {"run": "I", "event": "I"})
        writer.new_bank(ALL_CLUSTERS, {"sector": "B", "superlayer": "B", "id": "S", "avgWire": "F"})
        config = {"run": np.ones(len(events), np.int32), "event": events.astype(np.int32)}
        others, rng = {}, np.random.default_rng(0)
        for number in range(other_banks):
            writer.new_bank(f"OTHER::bank{number}", {"value": "F", "order": "I"})
            rows = 125 * len(events)
            values = {
                "value": rng.random(rows, np.float32) * (rng.random(rows) < 0.7),
                "order": np.ones(rows, np.int32),
            }
            others[f"OTHER::bank{number}"] = {name: awkward.unflatten(own, 125) for name, own in values.items()}
        writer.extend({CONFIG: config, ALL_CLUSTERS: clusters, **others})


def _bare_root(path: Path) -> object:
    import uproot

    with uproot.open(path, array_cache=None) as file:
        return file["daq"].arrays(library="np")


def _bare_hipo(path: Path) -> object:
    import oxihipo

    chain = oxihipo.open(path)
    return chain.read_columns(
        [(part.names[0], part.columns) for part in CLUSTERS.banks.parts.values()], 0, chain.num_entries, 1
    )


def _bare_parquet(path: Path) -> object:
    return deque(pq.ParquetFile(path).iter_batches(use_threads=False), 0)


def _bare_csv(path: Path) -> object:
    return deque(pyarrow.csv.open_csv(path, pyarrow.csv.ReadOptions(use_threads=False)), 0)


FORMATS: dict[str, tuple[str, Callable[[pa.Table, Path], None], Callable[[Path], object]]] = {
    "Parquet": ("pyarrow", pq.write_table, _bare_parquet),
    "CSV": ("pyarrow", pyarrow.csv.write_csv, _bare_csv),
    "ROOT": ("uproot", _write_root, _bare_root),
    "HIPO": ("oxihipo", write_hipo, _bare_hipo),
}


def _count_rows(path: Path, kind: InputKind) -> int:
    return sum(len(batch.table) for batch in read_batches(str(path), Input(path=str(path)), kind, 1))


def sample_file(data: Data, name: str, scale: int, run: int = 1) -> Path:
    """Of about `scale` times half a million rows: clusters in HIPO, and else a bar's events."""

    def write(path: Path) -> None:
        if name == "HIPO":
            FORMATS[name][1](repeated(of_run(_ordinary_clusters(data), run), 2 * scale), path)
        else:
            FORMATS[name][1](data.events("bar", scale * data.size(500_000, 2000), run=run), path)

    return data.cached(f"read-{scale}-{run}.{name.lower()}", write)


def readers(data: Data) -> Iterator[Row]:
    """Each reader against its library's bare read"""
    for name, (library, _, bare) in FORMATS.items():
        kind = CLUSTERS if name == "HIPO" else DAQ
        small, large = (sample_file(data, name, n) for n in (1, 10))
        tenth, ours, theirs = cpu_seconds(
            *(partial(_count_rows, path, kind) for path in (small, large)), partial(bare, large)
        )
        rows = _count_rows(large, kind)
        yield compare(name, rows / ours, "rows/s", f"{library} alone", rows / theirs)
        yield compare(f"{name}, {rows:,} rows", ours, "s", "a tenth", tenth, at_most=LINEAR)


def api(data: Data) -> Iterator[Row]:
    """`load_model(...).reconstruct(table)`, from one event to ten million"""
    for kind in KINDS:
        model, peer = rayrec.load_model(data.model(kind)), torch_function(kind)
        for events in data.size((1, 1000, 100_000, 1_000_000, 10_000_000), (1, 1000)):
            table = data.events(kind, events)
            arrays = {name: column(table, name) for name in table.column_names}
            rounds = 20 if events < 1_000_000 else 1
            ours, theirs = cpu_seconds(partial(model.reconstruct, table), partial(peer, arrays), rounds=rounds)
            work = f"{kind.capitalize()}, {events:,} event{'s' * (events > 1)}"
            yield compare(work, ours, "s", "the peer's bare network", theirs)
