"""The report folder: one self-contained page, each figure as PDF and each table as CSV."""

from collections.abc import Sequence

from rayrec.core.arrays import Json
from rayrec.core.page import Section
from rayrec.io.storage.owned import OwnedFiles
from rayrec.io.storage.publish import write_bytes


def report_files(folder: str) -> OwnedFiles:
    return OwnedFiles(folder, "report")


def write_report(folder: str, title: str, data: str | None, sections: Sequence[Section], recipe: Json) -> None:
    """`data` is "simulated", "measured" or None, and labels the page and every figure."""
    from rayrec.report.render import render

    files = render(title, data, sections)
    owned = report_files(folder)
    owned.begin(files)
    for name, content in files.items():
        write_bytes(f"{folder}/{name}", content)
    owned.complete(files, recipe)
