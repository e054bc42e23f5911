"""This tree against the last release, which is taken from git."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.data import Data
from benchmarks.measure import ROOT, Marginal, Unavailable, python
from benchmarks.table import Row, compare
from benchmarks.throughput import RATE, one_round, per_file

RELEASE = "3b154fa"


def released_tree(data: Data) -> Path:
    def unpack(folder: Path) -> None:
        archive = folder.with_suffix(".tar")
        if subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=ROOT, capture_output=True).returncode:
            raise Unavailable(f"this checkout lacks the commit {RELEASE}")
        shutil.unpack_archive(archive, folder)

    return data.cached(f"rayrec-{RELEASE}", unpack)


def release(data: Data) -> Iterator[Row]:
    """Throughput, small files and the demo, against the last release"""
    trees = ROOT, released_tree(data)
    for kind in "bar", "wires":
        for tree in trees:
            data.submit(kind, 2, per_file(data), tree=tree)
        rounds = [[one_round(data, kind, 2, tree=tree) for tree in trees] for _ in range(data.size(3, 1))]
        now, then = (Marginal.median(list(own)) for own in zip(*rounds, strict=True))
        yield compare(f"Marginal throughput, {kind}", now.rate, RATE, RELEASE, then.rate, 0.85)
        yield compare("Fixed cost", now.fixed_seconds, "s", RELEASE, then.fixed_seconds)

    few, many = data.size((500, 5000), (10, 100))

    def small_files(tree: Path) -> list[tuple[int, float]]:
        return [(files, data.submit("bar", files, 1000, tree=tree).seconds) for files in (few, many)]

    ours, theirs = map(small_files, trees)
    work = f"{many:,} files of 1,000 events"
    yield compare(f"{work}, the whole job", many / ours[1][1], "files/s", RELEASE, many / theirs[1][1], 2)
    yield compare(
        "The same, marginal", Marginal.between(*ours).rate, "files/s", RELEASE, Marginal.between(*theirs).rate
    )

    def demo(tree: Path) -> float:
        return python("-m", "rayrec", "demo", data.scratch("demo"), tree=tree).seconds

    rounds = [[demo(tree) for tree in trees] for _ in range(data.size(4, 2))][1:]
    now, then = map(median, zip(*rounds, strict=True))
    yield compare("`rayrec demo`", now, "s", RELEASE, then, at_most=1.4)
