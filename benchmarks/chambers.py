"""Finding tracks, and handing them back in HIPO, in CPU time on one core."""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.components import SECTOR_RATE, ordinary_finding_rate, repeated, typed, write_hipo
from benchmarks.data import Data, in_process, simulated_chambers
from benchmarks.measure import ROOT, cpu_seconds, python
from benchmarks.release import RELEASE, released_tree
from benchmarks.table import Row, compare
from rayrec.detectors.dc.inputs.clusters import Clusters, tidy
from rayrec.detectors.dc.tracking.finding import sectors_to_search

PEER_SECTORS = 100
_TIME_FINDING = """
import sys, time, warnings, pyarrow.parquet, rayrec
from tests.inprocess import submit_in_process
warnings.simplefilter("ignore")
submit_in_process(sys.argv[1])
model, table, times = rayrec.load_model(sys.argv[2]), pyarrow.parquet.read_table(sys.argv[3]), []
for _ in range(6):
    started = time.process_time()
    model.reconstruct(table)
    times.append(time.process_time() - started)
print(min(times))
"""


@cache
def _network() -> object:
    import torch

    hidden = [part for inputs in (12, 64, 64, 64) for part in (torch.nn.Linear(inputs, 64), torch.nn.ReLU())]
    return torch.nn.Sequential(*hidden, torch.nn.Linear(64, 1), torch.nn.Sigmoid()).eval()


def _score_every_combination(clusters: Clusters, bounds: np.ndarray) -> None:
    """As coatjava's finder does, on wires and slopes. It is spared that finder's choice among the combinations."""
    import torch

    torch.set_num_threads(1)
    features = np.vstack(
        [np.column_stack([clusters.wire, np.nan_to_num(clusters.slope)]), np.zeros((1, 2), np.float32)]
    )
    for first in bounds:
        layers = [np.arange(first[k], first[k + 1]) for k in range(6)]
        choices = ([[-1] if k == missing else own for k, own in enumerate(layers)] for missing in range(7))
        rows = np.vstack([np.stack(np.meshgrid(*own), axis=-1).reshape(-1, 6) for own in choices])
        with torch.inference_mode():
            for part in torch.from_numpy(features[rows].reshape(-1, 12)).split(2048):
                _network()(part)  # type: ignore[operator]


def finding(data: Data) -> Iterator[Row]:
    """Track finding against the last release, and against a network that scores every combination"""
    if data.crowded:
        name, tracks, table = (
            f"`{data.crowded.name}`",
            data.crowded.with_name("tracks.csv"),
            pyarrow.csv.read_csv(data.crowded),
        )
    else:
        name, tracks = "simulated crowding", data.simulated("dc", event_runs=0) / "tracks/run_0001.parquet"
        table = simulated_chambers(tracks=1, events=data.size(200, 3), particles=24, noise=1.2)[1]
    table, path = typed(table), data.scratch("crowded") / "clusters.parquet"
    pq.write_table(repeated(table, data.size(5, 1)), path)
    clusters = tidy(table, hits=False)
    bounds = sectors_to_search(clusters)[1]

    def rate(tree: Path) -> float:
        model = data.scratch("model")
        job = data.job(task="train", detector="dc", inputs={"tracks": str(tracks)}, model=str(model))
        seconds = float(python("-c", _TIME_FINDING, job, model, path, tree=tree).output.split()[-1])
        return data.size(5, 1) * len(bounds) / seconds

    ours, some, work = rate(ROOT), bounds[: data.size(PEER_SECTORS, 2)], f"Finding tracks in {name}, table to table"
    [seconds] = cpu_seconds(partial(_score_every_combination, clusters, some), rounds=1)
    yield compare(work, ours, SECTOR_RATE, "every combination, by an MLP on torch", len(some) / seconds, at_least=10)
    yield compare(work, ours, SECTOR_RATE, RELEASE, rate(released_tree(data)), at_least=3)
    yield compare("Ordinary events, table to table", ordinary_finding_rate(data), SECTOR_RATE)


def hipo(data: Data) -> Iterator[Row]:
    """From HIPO to HIPO with `ai::tracks`, against oxihipo copying the file"""
    import oxihipo

    clusters = typed(simulated_chambers(tracks=1, events=data.size(2500, 50))[1])

    model = data.model("wires")

    def whole_job(path: Path) -> None:
        folder = data.scratch("hipo")
        keys = {"model": str(model), "output": f"{folder}/rows", "export": {"hipo": f"{folder}/hipo"}}
        in_process(data.job(task="reconstruct", detector="dc", inputs={"clusters": str(path)}, **keys))

    def copy(path: Path) -> None:
        oxihipo.open(path).skim(data.scratch("copy") / "copy.hipo", "lz4")

    sizes = {
        "Events of 80 kB, as unfiltered cooking leaves": (80, 1),
        "Events of 20 kB": (20, 4),
        "Clusters alone": (0, 40),
    }
    for work, (kilobytes, times) in sizes.items():
        table: pa.Table = repeated(clusters, times)
        path = data.cached(f"events-{kilobytes}.hipo", partial(write_hipo, table, other_banks=kilobytes))
        events, (ours, theirs) = (
            len(table["event"].unique()),
            cpu_seconds(partial(whole_job, path), partial(copy, path), rounds=2),
        )
        yield compare(
            work, events / ours, "events/s", "oxihipo's copy", events / theirs, at_least=0.5 if kilobytes else None
        )
