"""A small result of each detector, stored under the number of its `algorithm`.

After raising that number, store the new result. One that exists is never replaced.

    python -m tests.stored.algorithms
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import rayrec
from rayrec.detectors import detector_names, get_detector
from tests.inprocess import submit_in_process
from tests.stored import unpack


def result_path(detector):
    return Path(__file__).with_name("results") / f"{detector}-{get_detector(detector).algorithm}.npz"


def _inputs(detector, folder):
    """By kind. Some rows are pushed ever further off, so that every status and its threshold has rows near it."""
    if detector == "psd":
        daq = pd.read_parquet(folder / "data/psd/flood/daq/run_0108.parquet")
        return {"daq": pd.concat([daq, daq.assign(ch2=daq.ch2 * np.linspace(0, 3, len(daq)))], ignore_index=True)}
    tracks = pd.read_parquet(folder / "data/dc/incomplete/run_0101.parquet")
    bent = tracks.assign(wire_2=tracks.wire_2 * np.linspace(1, 1.15, len(tracks)))
    others = {kind: pd.read_parquet(folder / f"data/dc/{kind}/run_0101.parquet") for kind in ("clusters", "hits")}
    return {"tracks": pd.concat([tracks, bent], ignore_index=True)} | others


def _answers(model, inputs):
    found = {}
    for number, (kind, table) in enumerate(inputs.items()):
        for method in model.methods[: 1 if number else None]:
            with warnings.catch_warnings(action="ignore"):
                rows = model.reconstruct(table, kind=kind, method=method)
            found |= {f"{kind} {method} {name}": np.array(rows[name].tolist()) for name in rows if name != "run"}
    return found


def _run(folder, job, detector, **keys):
    [document] = [d for d in yaml.safe_load_all((folder / job).read_text()) if d["detector"] == detector]
    (folder / "again.yaml").write_text(yaml.safe_dump(document | keys, sort_keys=False))
    assert submit_in_process(folder / "again.yaml")[0].exit_status == 0


def result(detector, folder):
    """What a stored model answers, what a briefly trained one answers, and what the simulator gives."""
    inputs = _inputs(detector, folder)
    _run(folder, "train.yaml", detector, model="again", training={"epochs": 1})
    _run(folder, "simulate.yaml", detector, output="simulated")
    simulated = {path: pd.read_parquet(path) for path in (folder / "simulated").rglob("*.parquet")}
    parts = {
        "applied": _answers(rayrec.load_model(folder / "models" / detector), inputs),
        "trained": _answers(rayrec.load_model(folder / "again"), dict(list(inputs.items())[:1])),
        "simulated": {
            str(path.relative_to(folder / "simulated")): table.mean(numeric_only=True).to_numpy()
            for path, table in simulated.items()
        },
    }
    return {f"{part} {name}": values for part, arrays in parts.items() for name, values in arrays.items()}


def departures(stored, found):
    """The arrays that differ by more than processors do: in the last digits, and in a row that lies on a threshold."""

    def agrees(name):
        then, now = stored[name], found[name]
        if then.shape != now.shape:
            return False
        tolerance = 0.02 if name.startswith("trained") else 0.002  # mm, or wires
        same = np.isclose(then, now, 1e-4, tolerance, equal_nan=True) if then.dtype.kind == "f" else then == now
        return np.count_nonzero(~same) <= len(same) // 500

    return sorted(name for name in {*stored, *found} if name not in stored or name not in found or not agrees(name))


if __name__ == "__main__":
    for name in detector_names():
        if not result_path(name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                np.savez_compressed(result_path(name), **result(name, unpack(scratch)))
            print(f"wrote {result_path(name)}")
