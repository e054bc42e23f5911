"""Measures the figures of docs/chamber-accuracy.md.

python -m tests.dc.accuracy ../shared/data/clas12 ../shared/data/cooked
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from rayrec.detectors.dc.methods.held_out import HeldOut, hidden_of, six_copies
from rayrec.detectors.dc.simulator import track_table
from tests.dc import chamber

EVENT_FILES = ("events", "knockout", "crowded", "scrambled")


def completion(model, method, truth):
    """Errors of each wire of each track, through the whole reconstruction."""
    rows, _ = chamber.reconstruct(model, track_table(six_copies(truth).T), method=method)
    error = hidden_of(chamber.wires_in(rows).T) - truth
    return HeldOut(error, rows["wire_sigma"].to_numpy().reshape(truth.shape))


def cross_validated(wires, methods, folds=10):
    """Each fold is scored by a whole training, calibration included, on the others."""
    fold, parts = np.arange(len(wires)) % folds, {}
    for number in range(folds):
        model = chamber.model_of(wires[fold != number], methods=methods)
        for name in model.fits:
            parts.setdefault(name, []).append(completion(model, name, wires[fold == number]))
    return {
        name: HeldOut(np.vstack([p.error for p in part]), np.vstack([p.sigma for p in part])).figures()
        for name, part in parts.items()
    }


def finding(model, clusters):
    """The share of true tracks found with exactly their clusters or, with no true track, the tracks per event."""
    found, true = chamber.found_in(chamber.reconstruct(model, clusters, "clusters")[0]), chamber.true_in(clusters)
    return len(found & true) / len(true) if true else len(found) / len(clusters["event"].unique())


def halves(folder, name):
    """The events that the finder's constants were chosen on, and the others. A track's copies stay together."""
    table = csv.read_csv(folder / f"{name}.csv")
    source = table["event"].to_numpy()
    if name in ("knockout", "crowded"):
        true = chamber.true_in(csv.read_csv(folder / "events.csv"))
        source = np.array(sorted(event for event, members in true if len(members) == 6))[(source - 1) // 6]
    return table, table.filter(pa.array(source % 2 == 1)), table.filter(pa.array(source % 2 == 0))


def main(folder, cooked):
    wires = chamber.wires_in(csv.read_csv(folder / "tracks.csv"))
    for name, figures in cross_validated(wires, ["surface", "autoencoder"]).items():
        print(name, {key: round(value, 4) for key, value in figures.items()})
    model = chamber.model_of(wires)
    for name in EVENT_FILES:
        print(name, "all, tuning half, other half:", [round(finding(model, part), 4) for part in halves(folder, name)])
    for name in ("crowded", "scrambled"):
        print("cooked", name, round(finding(model, csv.read_csv(cooked / f"{name}.csv")), 4))

    unseen = chamber.tracks(100_000, seed=1)
    for count in (100, 1000, 10_000, 100_000, 1_000_000):
        model = chamber.model_of(chamber.tracks(count))
        print("simulated,", count, "tracks:", completion(model, "surface", unseen).figures())
    noisy_events(model)


def noisy_events(model):
    for noise in (0.3, 1, 3, 10):
        clusters = chamber.run_tables(events=2000, noise=noise)[1]
        true = chamber.true_in(clusters)
        for least in (-1, 3):
            found = chamber.found_in(chamber.reconstruct(model, clusters, "clusters", min_score=least)[0])
            share, wrong = len(found & true) / len(true), len(found - true) / (6 * 2000)
            print(f"simulated, noise {noise}, min_score {least}: recovered {share:.4f}, others per sector {wrong:.4f}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
