"""Runs the `evaluate` jobs behind docs/chamber-accuracy.md, and prints their figures.

python -m benchmarks.chamber_accuracy FOLDER_OF_THE_REAL_SAMPLES FOLDER_OF_THE_COOKED_SAMPLES [STUDY ...]

A model is never scored on the tracks that it learned from, so most studies first cut the samples into folds.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from rayrec.core.arrays import Json
from tests.inprocess import submit_in_process

Rows = pd.DataFrame | Path


class Studies:
    def __init__(self, real: Path, cooked: Path, scratch: Path) -> None:
        self.real, self.cooked, self._scratch, self._numbers = real, cooked, scratch, count()

    def _submit(self, task: str, key: str, inputs: dict[str, Rows] | None = None, **keys: Any) -> Path:
        folder = self._scratch / str(next(self._numbers))
        folder.mkdir()
        for name, rows in (inputs or {}).items():
            if isinstance(rows, pd.DataFrame):
                rows.to_parquet(rows := folder / f"{name}.parquet")
            keys.setdefault("inputs", {})[name] = str(rows)
        (folder / "job.yaml").write_text(yaml.safe_dump({"task": task, "detector": "dc", key: "made"} | keys))
        if failures := submit_in_process(folder / "job.yaml")[0].failures:
            raise RuntimeError("\n".join(failures))
        return folder / "made"

    def simulate(self, **keys: Any) -> Path:
        return self._submit("simulate", "output", track_runs=1, event_runs=1, **keys)

    def train(self, methods: list[str] | None = None, **inputs: Rows) -> str:
        return str(self._submit("train", "model", inputs, methods=methods))

    def evaluate(self, model: str, inputs: dict[str, Rows], **keys: Any) -> Json:
        report = self._submit("evaluate", "report", inputs, model=model, **{"luminosities": []} | keys)
        figures: Json = json.loads((report / "evaluation.json").read_text())
        return figures["models"] | {name: own for name, own in figures.items() if name == "ai::tracks"}

    def finding(self, model: str, clusters: Rows, **keys: Any) -> Json:
        return dict(self.evaluate(model, {"clusters": clusters}, **keys)["made"])

    def cross_validated(self, folder: Path, folds: int, train: Callable[[pd.DataFrame], str]) -> dict[str, pd.Series]:
        """Sums over the folds, by file. The copies of a track stay in the fold of the event that it came from."""
        tables = {path.stem: pd.read_csv(path) for path in folder.glob("*.csv") if path.stem in EVENT_FILES}
        sizes = tables["events"].query("true_track > 0").groupby(["event", "true_track"]).size()
        origins = np.array([event for (event, _), size in sizes.items() if size == 6])
        sums: dict[str, Any] = dict.fromkeys(tables, 0)
        for fold in range(folds):
            model = train(tables["events"][tables["events"].event % folds != fold])
            for name, table in tables.items():
                origin = origins[(table.event - 1) // 6] if name in ("knockout", "crowded") else table.event
                figures = self.finding(model, table[origin % folds == fold])
                sums[name] += pd.Series(
                    {key: figures[key] for key in ("events", "labelled", "contained", "exact", "found")}
                )
        return sums


EVENT_FILES = ("events", "knockout", "crowded", "scrambled")


def _lines(title: str, sums: dict[str, pd.Series]) -> Iterator[str]:
    for name, own in sorted(sums.items()):
        shares = (
            f"{key} {own[key]} of {own.labelled} ({own[key] / max(own.labelled, 1):.1%})"
            for key in ("exact", "contained")
        )
        yield f"{title}, {name}: " + (", ".join(shares) if own.labelled else f"{own.found / own.events:.4f} per event")


def cooked(studies: Studies) -> Iterator[str]:
    tracks = studies.real / "tracks.csv"
    with_slopes = studies.cross_validated(studies.cooked, 5, lambda rows: studies.train(tracks=tracks, clusters=rows))
    yield from _lines("tracks and cooked events", with_slopes)
    yield from _lines(
        "tracks alone", studies.cross_validated(studies.cooked, 1, lambda _: studies.train(tracks=tracks))
    )


def real(studies: Studies) -> Iterator[str]:
    tracks = studies.real / "tracks.csv"
    yield from _lines("tracks alone", studies.cross_validated(studies.real, 1, lambda _: studies.train(tracks=tracks)))
    unlabelled = studies.cross_validated(
        studies.real, 5, lambda rows: studies.train(clusters=rows.drop(columns="true_track"))
    )
    yield from _lines("unlabelled events", unlabelled)
    figures = studies.finding(studies.train(tracks=tracks), studies.real / "events.csv", luminosities=[1, 2, 4, 6])
    yield pd.DataFrame(figures["luminosity_scan"]).round(4).to_string()


def wires(studies: Studies) -> Iterator[str]:
    tracks, methods, parts = pd.read_csv(studies.real / "tracks.csv"), ["surface", "autoencoder", "linear"], []
    for fold in range(10):
        model = studies.train(methods, tracks=tracks[tracks.index % 10 != fold])
        figures = studies.evaluate(model, {"tracks": tracks[tracks.index % 10 == fold]}, methods=methods)
        parts += [own | {"method": name, "square": own["rms_wires"] ** 2} for name, own in figures.items()]
    means = (
        pd.DataFrame(parts).groupby("method")[["square", "half_width_68_wires", "within_1_sigma", "answered"]].mean()
    )
    yield means.assign(rms=np.sqrt(means.square)).round(4).to_string()


def simulated(studies: Studies) -> Iterator[str]:
    unseen = studies.simulate(tracks=100_000, events=1, seed=1) / "tracks/run_0001.parquet"
    for size in (100, 1000, 10_000, 100_000):
        model = studies.train(tracks=studies.simulate(tracks=size, events=1) / "tracks/run_0001.parquet")
        figures = studies.evaluate(model, {"tracks": unseen})["made"]
        yield f"{size} tracks: RMS {figures['rms_wires']:.3f}, within wire_sigma {figures['within_1_sigma']:.1%}"
    for noise in (0.3, 1, 3, 10):
        own, other = (
            studies.simulate(events=2000, tracks=1, noise=noise, seed=s) / "clusters/run_0101.parquet" for s in (2, 3)
        )
        for name, each in {"tracks alone": model, "events": studies.train(clusters=other)}.items():
            figures = studies.finding(each, own)
            bins, others = pd.DataFrame(figures["by_prob"]), (figures["found"] - figures["exact"]) / (6 * 2000)
            error = np.average(abs(bins.mean_prob - bins.labelled_share), weights=bins.found)
            exact = figures["exact_efficiency"]
            yield f"noise {noise}, {name}: exact {exact:.1%}, others {others:.3f}, prob off by {error:.3f}"


STUDIES = {study.__name__: study for study in (cooked, real, wires, simulated)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        studies = Studies(Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve(), Path(scratch))
        for name in sys.argv[3:] or STUDIES:
            print(f"## {name}", *STUDIES[name](studies), sep="\n", flush=True)
