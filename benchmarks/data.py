"""Simulated files, trained models and job files, kept in a cache folder."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from benchmarks.measure import ROOT, Ran, Unavailable, python
from rayrec.detectors.dc import DETECTOR as CHAMBERS
from rayrec.detectors.dc.settings import ChamberSimulation
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from rayrec.detectors.psd.simulator.settings import BarSimulate
from tests.inprocess import submit_in_process
from tests.servers import Minio, minio_server

T = TypeVar("T")
BEAM = BarSimulate(task="simulate", detector="psd", output="unused")
KINDS = {"bar": ("psd", "daq"), "wires": ("dc", "tracks")}
GROUP_ROWS = 1_000_000
SUBMIT = ("-m", "rayrec", "submit")
FROM_PYTHON = ("-c", "import sys, rayrec; sys.exit(rayrec.submit(sys.argv[1]).exit_status)")


def simulated_chambers(**keys: Any) -> list[pa.Table]:
    """One run's tracks that lack a wire, its clusters and its hits."""
    return CHAMBERS.simulate(
        ChamberSimulation(task="simulate", detector="dc", output="unused", track_runs=0, **keys), 0
    )


def in_process(job: Path, **options: Any) -> None:
    for result in submit_in_process(job, **options):
        if result.exit_status:
            raise RuntimeError("\n".join(result.failures))


@cache
def _distinct_events(kind: str, count: int) -> pa.Table:
    if kind == "bar":
        return BeamTest(BEAM, stream=1000).run(count, None)[0]
    return simulated_chambers(tracks=count, events=1)[0].drop_columns("true_wire")


def of_run(table: pa.Table, run: int) -> pa.Table:
    """Each run's readings are shifted a little in a way of its own, since rayrec refuses a copy."""
    for place, name in enumerate(table.column_names):
        values = table[name].to_numpy()
        if name in BEAM.channels:
            shifted = values + run // 5 ** list(BEAM.channels).index(name) % 5
        elif name.startswith("wire"):
            shifted = values + 1e-4 * run * (values > 0)
        else:
            continue
        table = table.set_column(place, name, [shifted.astype(values.dtype)])
    return table


@cache
def _code_digest() -> str:
    sources = sorted(path for part in ("detectors", "networks") for path in (ROOT / "rayrec" / part).rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


@dataclass(frozen=True)
class Data:
    folder: Path
    quick: bool
    crowded: Path | None

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def cached(self, name: str, make: Callable[[Path], object]) -> Path:
        path = self.folder / name
        if not path.exists():
            draft = self.scratch("draft") / path.name
            make(draft)
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(path)
        return path

    def scratch(self, name: str) -> Path:
        """An empty folder, which stays until the name is asked for again."""
        path = self.folder / "scratch" / name
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(parents=True)
        return path

    @property
    def last_output(self) -> Path:
        return self.folder / "scratch" / "output"

    def events(self, kind: str, count: int, first: int = 0, run: int = 0) -> pa.Table:
        """Many events, as a few hundred thousand distinct ones over again under new numbers."""
        distinct = of_run(_distinct_events(kind, self.size(300_000, 5000)).slice(0, first + count), run)
        rows = np.arange(first, first + count)
        return distinct.take(rows % len(distinct)).set_column(0, "event", [rows])

    def file(self, kind: str, events: int, run: int = 1) -> Path:
        def write(path: Path) -> None:
            with pq.ParquetWriter(path, self.events(kind, 1).schema) as writer:
                for first in range(0, events, GROUP_ROWS):
                    writer.write_table(self.events(kind, min(GROUP_ROWS, events - first), first, run))

        return self.cached(f"{kind}-{events}/run_{run}.parquet", write)

    def runs(self, kind: str, files: int, events: int) -> Path:
        def link(folder: Path) -> None:
            folder.mkdir()
            for source in sources:
                os.link(source, folder / source.name)

        sources = [self.file(kind, events, run) for run in range(1, files + 1)]
        return self.cached(f"{kind}-{files}-runs-of-{events}", link)

    def job(self, **document: Any) -> Path:
        path = self.scratch("job") / "job.yaml"
        path.write_text(yaml.safe_dump(document, sort_keys=False))
        return path

    def simulated(self, detector: str, **keys: int) -> Path:
        output = self.folder / "-".join([detector, *(f"{key}{value}" for key, value in keys.items())])
        in_process(self.job(task="simulate", detector=detector, output=str(output), **keys))
        return output

    def bar_training(self, events: int, model: Path, **keys: Any) -> Path:
        """The job that trains on a scan with so many triggers at each point."""
        scan = self.simulated("psd", events=events)
        inputs = {name: f"{scan}/{name}/run_{{run}}.parquet" for name in ("daq", "tracker")}
        bar = {"channels": dict(BEAM.channels), "pedestals": f"{scan}/pedestal.parquet", "half_width": 15}
        bar["tracker_distance"] = BEAM.tracker_distance
        return self.job(task="train", detector="psd", inputs=inputs, bar=bar, model=str(model), **keys)

    def model(self, kind: str, tree: Path = ROOT) -> Path:
        """With the default settings, by the rayrec of a source tree. It is trained again when this one changes."""
        path = self.folder / "models" / f"{kind}-{_code_digest() if tree == ROOT else tree.name}"
        if kind == "bar":
            job = self.bar_training(1500, path, held_out="none")
        else:
            tracks = f"{self.simulated('dc', event_runs=0)}/tracks/run_{{run}}.parquet"
            job = self.job(task="train", detector="dc", inputs={"tracks": tracks}, model=str(path))
        if tree == ROOT:
            in_process(job)
        elif not (path / "model.json").exists():
            python(*SUBMIT, job, tree=tree)
        return path

    def reconstruction(self, kind: str, runs: Path | str, output: Path | str, tree: Path = ROOT) -> Path:
        (detector, source), model = KINDS[kind], str(self.model(kind, tree))
        inputs = {source: f"{runs}/run_{{run}}.parquet"}
        return self.job(task="reconstruct", detector=detector, inputs=inputs, model=model, output=str(output))

    def submit(
        self, kind: str, files: int, events: int, command: Sequence[str] = SUBMIT, tree: Path = ROOT, **options: Any
    ) -> Ran:
        """Reconstructs local runs afresh, by a command that takes the job last, and checks that no event is lost."""
        output = self.scratch("output")
        job = self.reconstruction(kind, self.runs(kind, files, events), output, tree)
        ran = python(*command, job, tree=tree, **options)
        check_rows(output, files * events)
        return ran

    @contextmanager
    def minio(self) -> Iterator[Minio]:
        """A server, which this process is pointed at. Its objects stay in the cache."""
        import s3fs

        if not shutil.which("minio"):
            raise Unavailable("`minio` is not on the PATH; conda-forge has it as minio-server")
        with minio_server(self.folder / "minio") as server, patch.dict(os.environ, server.environment):
            s3fs.S3FileSystem.clear_instance_cache()
            yield server

    def uploaded(self, server: Minio, files: int, events: int) -> str:
        sources = [str(self.file("bar", events, run)) for run in range(1, files + 1)]
        url = f"s3://bucket/bar-{files}-runs-of-{events}"
        store, names = server.filesystem(), [f"{url}/run_{run}.parquet" for run in range(1, files + 1)]
        if len(store.find(url)) != files:
            store.put(sources, names, batch_size=8)
        return url


def rows_in(output: Path) -> int:
    return sum(pq.read_metadata(path).num_rows for path in output.rglob("*.parquet"))


def check_rows(output: Path, expected: int) -> None:
    rows = rows_in(output)
    if rows != expected:
        raise RuntimeError(f"{output} has {rows:,} rows, not {expected:,}")
