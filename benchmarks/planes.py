"""Planes of bars with times, two gain ranges and ions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import uproot

from benchmarks.data import SUBMIT, Data, in_process
from benchmarks.measure import cpu_seconds, python
from benchmarks.table import Row, compare
from benchmarks.throughput import RATE
from rayrec.detectors.psd.simulator.beam_test import BeamTest
from rayrec.detectors.psd.simulator.settings import BarSimulate

BARS: dict[str, Any] = {
    "channels": {"a": -200, "b": -130, "c": 130, "d": 200},
    "half_widths": [45, 50],
    "beam_width": [20, 20],
    "scan_points": 11,
    "photoelectrons": 100,
    "charge": {1: 5, 2: 2, 3: 1, 4: 1, 6: 1},
    "birks": 0.012,
    "adc_max": 4095,
    "low_gain_ratio": 20,
    "time_resolution": 0.15,
    "flood_events": 100,
}


def training(data: Data, layer: int, model: Path) -> Path:
    """With so many bars in each of two layers, and as many hits aimed at each bar whatever their number."""
    scan, events = data.folder / f"plane-{layer}", 2 * layer * data.size(700, 150)
    in_process(data.job(task="simulate", detector="psd", output=str(scan), bars=[layer, layer], events=events, **BARS))
    inputs = {name: f"{scan}/{name}/run_{{run}}.parquet" for name in ("daq", "tracker")}
    bar = {"channels": f"{scan}/channels.parquet", "pedestals": f"{scan}/pedestal.parquet", "tracker_distance": 400}
    report = str(data.scratch("report"))
    return data.job(task="train", detector="psd", inputs=inputs, bar=bar, model=str(model), report=report)


def _root_file(data: Data, events: int) -> tuple[Path, dict[str, str]]:
    """With an array branch for each kind of reading, and the job's `columns` for it."""
    beam = BeamTest(BarSimulate(task="simulate", detector="psd", output="/", bars=(4, 4), **BARS), 1000)
    names, kinds = beam.plane.channels, {"hg": ("", np.uint16), "lg": ("_low", np.uint16), "t": ("_time", np.float32)}

    def branches(daq: pa.Table, first: int) -> dict[str, Any]:
        arrays = {kind: np.array([daq[name + end] for name in names], dtype).T for kind, (end, dtype) in kinds.items()}
        return {"event": first + daq["event"].to_numpy()} | arrays

    def write(path: Path) -> None:
        with uproot.recreate(path) as file:
            file.mktree("psd", {"event": np.int64} | {k: np.dtype((own[1], len(names))) for k, own in kinds.items()})
            for first in range(0, events, 20_000):
                file["psd"].extend(branches(beam.run(20_000, None)[0], first))

    columns = {name + end: f"{kind}[{k}]" for kind, (end, _) in kinds.items() for k, name in enumerate(names)}
    return data.cached(f"plane-{events}.root", write), columns


def planes(data: Data) -> Iterator[Row]:
    """Training planes of 8 and 80 bars, and reconstructing one from ROOT"""
    model, many = data.folder / "scratch" / "plane", data.size(40, 6)
    in_process(training(data, 1, data.scratch("plane")))  # It compiles.
    in_process(data.bar_training(1500, data.scratch("model"), training={"epochs": 1}))
    one = python(*SUBMIT, data.bar_training(1500, data.scratch("model"), report=str(data.scratch("report")))).seconds
    large, small = (python(*SUBMIT, training(data, layer, data.scratch("plane"))).seconds for layer in (many, 4))
    yield compare("Training 8 bars, the whole job with its report", small, "s", "one bar", one, at_most=4)
    yield compare(f"Training {2 * many} bars", large, "s", "8 bars", small, at_most=11)

    path, columns = _root_file(data, data.size(500_000, 20_000))
    events = uproot.open(path)["psd"].num_entries

    def reconstruct() -> None:
        inputs, output = {"daq": {"path": str(path), "columns": columns}}, str(data.scratch("output"))
        in_process(data.job(task="reconstruct", detector="psd", inputs=inputs, model=str(model), output=output))

    ours, peer = cpu_seconds(
        reconstruct, lambda: [None for _ in uproot.open(path)["psd"].iterate(library="np")], rounds=2
    )
    yield compare("8 bars from ROOT to Parquet, by CPU time", events / ours, RATE, "uproot reading", events / peer, 0.5)
