"""The report folder: one self-contained page, each figure as PDF and each table as CSV."""

from collections.abc import Mapping, Sequence

from rayrec.core.arrays import Json
from rayrec.core.page import Section
from rayrec.io.storage.owned import OwnedFiles
from rayrec.io.storage.publish import write_bytes


def report_files(folder: str) -> OwnedFiles:
    return OwnedFiles(folder, "report")


def write_report(
    folder: str,
    title: str,
    data: str | None,
    sections: Sequence[Section],
    recipe: Json,
    beside: Mapping[str, bytes] | None = None,
) -> None:
    """`data` is "simulated", "measured" or None, and labels the page and every figure. `beside` has further files."""
    from rayrec.report.render import render

    files = {**render(title, data, sections), **(beside or {})}
    owned = report_files(folder)
    owned.begin(files)
    for name, content in files.items():
        write_bytes(f"{folder}/{name}", content)
    owned.complete(files, recipe)
