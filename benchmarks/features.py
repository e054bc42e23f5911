"""Each feature as a whole job, through each interface, at a usual size and at ten times that."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

from benchmarks import planes
from benchmarks.components import typed, write_hipo
from benchmarks.data import BEAM, FROM_PYTHON, SUBMIT, Data, in_process
from benchmarks.measure import python
from benchmarks.table import Row, shown
from tests.servers import two_nodes

Document = dict[str, Any]


def _scan(data: Data, scale: int, *kinds: str) -> dict[str, str]:
    folder = data.simulated("psd", events=scale * data.size(14_000, 300))
    return {kind: f"{folder}/{kind}/run_{{run}}.parquet" for kind in kinds}


def _as_hits(data: Data, scale: int, **keys: Any) -> Document:
    """The scan as a CSV file for each run, with a row per hit."""

    def write(folder: Path) -> None:
        folder.mkdir()
        for path in Path(_scan(data, scale, "daq")["daq"]).parent.glob("*.parquet"):
            events, count = pq.read_table(path), len(BEAM.channels)
            adc, trigger = np.column_stack([events[name] for name in BEAM.channels]), np.repeat(events["event"], count)
            hits = {"trigger": trigger, "time": 1000 * trigger, "ch": np.arange(adc.size) % count, "adc": adc.ravel()}
            pyarrow.csv.write_csv(pa.table(hits), folder / f"{path.stem}.csv")

    columns = {name: f"adc[{number}]" for number, name in enumerate(BEAM.channels)} | keys.pop("columns", {})
    path = f"{data.cached(f'scan-as-hits-{scale}', write)}/run_{{run}}.csv"
    return {"daq": {"path": path, "channel": "ch", "columns": columns, **keys}}


def _events(data: Data, scale: int, kind: str) -> dict[str, str]:
    folder = data.simulated("dc", track_runs=0, events=scale * data.size(20_000, 300))
    return {kind: f"{folder}/{kind}/run_{{run}}.parquet"}


def _rewritten(data: Data, scale: int, ending: str, write: Callable[[pa.Table, Path], None]) -> dict[str, str]:
    def rewrite(path: Path) -> None:
        write(pq.read_table(_events(data, scale, "clusters")["clusters"].format(run="0101")), path)

    return {"clusters": str(data.cached(f"clusters-{scale}.{ending}", rewrite))}


def _plane(data: Data, scale: int) -> tuple[dict[str, str], Path]:
    training = yaml.safe_load(planes.training(data, 4, model := data.folder / "scratch" / "plane").read_text())
    in_process(data.job(**training | {"report": None}))
    folder, events = data.folder / f"plane-runs-{scale}", scale * data.size(20_000, 300)
    in_process(data.job(task="simulate", detector="psd", output=str(folder), bars=[4, 4], events=events, **planes.BARS))
    return {"daq": f"{folder}/daq/run_{{run}}.parquet"}, model


def documents(data: Data, scale: int) -> dict[str, Document]:
    """All write under the scratch folder `features`."""
    folder = data.folder / "scratch" / "features"
    report, output = {"report": f"{folder}/report"}, {"task": "reconstruct", "output": f"{folder}/output"}
    bar, chambers = (
        {"detector": detector, "model": str(data.model(kind))} for detector, kind in (("psd", "bar"), ("dc", "wires"))
    )
    scan, tracked, (plane, plane_model) = (
        _scan(data, scale, "daq"),
        _scan(data, scale, "daq", "tracker"),
        _plane(data, scale),
    )
    clusters = partial(_rewritten, data, scale)
    hipo = clusters("hipo", lambda table, path: write_hipo(typed(table), path, other_banks=4))
    unlabelled = clusters("parquet", lambda table, path: pq.write_table(typed(table), path))
    by_trigger = _as_hits(data, scale, columns={"event": "trigger"})
    by_time = _as_hits(data, scale, coincidence={"time": "time", "window": 10})
    to_root, to_hipo = ({"export": {name: f"{folder}/export"}} for name in ("root", "hipo"))
    training = {"task": "train", "detector": "dc", "model": f"{folder}/model"}
    return {
        "Bar, with verdicts and their report": output | bar | report | {"inputs": scan},
        "Bar, with gains from a tracker": output | bar | {"inputs": tracked},
        "Bar, with `keep` and a ROOT export": output | bar | to_root | {"inputs": scan, "keep": ["ch1"]},
        "Bar, from hits in CSV": output | bar | {"inputs": by_trigger},
        "The same, by `coincidence`": output | bar | {"inputs": by_time},
        "Bar, evaluated": {"task": "evaluate"} | bar | report | {"inputs": tracked},
        "A plane of 8 bars, with its report": output | bar | report | {"inputs": plane, "model": str(plane_model)},
        "Tracks from hits, with their report": output | chambers | report | {"inputs": _events(data, scale, "hits")},
        "Tracks from HIPO to HIPO": output | chambers | to_hipo | {"inputs": hipo},
        "Tracks, evaluated": {"task": "evaluate"} | chambers | report | {"inputs": _events(data, scale, "clusters")},
        "Chambers, trained without labels": training | report | {"inputs": unlabelled},
    }


def features(data: Data) -> Iterator[Row]:
    """Each feature through the command line, Python and a cluster, at two sizes"""
    sizes = [documents(data, scale) for scale in (1, 10)]

    def job(document: Document) -> Path:
        data.scratch("features")
        return data.job(**document)

    def seconds(name: str, *command: object, **options: Any) -> str:
        return "; ".join(shown(python(*command, job(own[name]), **options).seconds) for own in sizes)

    rows = {}
    for name, document in sizes[0].items():
        in_process(job(document))  # It compiles.
        rows[name] = {"Seconds": name, "Command line": seconds(name, *SUBMIT), "Python": seconds(name, *FROM_PYTHON)}
    with two_nodes({}) as nodes:
        command = (*SUBMIT, "--address", nodes.address, "--shared-filesystem")
        token = {"RAY_AUTH_TOKEN": nodes.environment["RAY_AUTH_TOKEN"], "RAY_AUTH_MODE": "token"}
        for name, row in rows.items():
            python(*command, job(sizes[0][name]), environment=token)  # Ships the code, and compiles it.
            yield row | {"Cluster": seconds(name, *command, environment=token)}
