"""Excel workbooks. A sheet is read as the text table that it shows, so a line of a message is its row."""

import csv
import io
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import openpyxl

from rayrec.core.errors import InputError, LayoutError, suggest
from rayrec.io.formats.datafile import blamed_on, open_binary
from rayrec.io.formats.request import Request, match_name
from rayrec.io.formats.text.table import TextFile

MOST_CELLS = 5_000_000


def read_sheets(url: str, only: str | None = None) -> dict[str, str]:
    """Each visible sheet, or the one that is named, as CSV."""
    with open_binary(url) as stream, blamed_on(url, "it is damaged, or no Excel workbook"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About styles and extensions that it leaves out.
        with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as book:
            sheets = {sheet.title: sheet for sheet in book.worksheets if only or sheet.sheet_state == "visible"}
            if only is None:
                return {name: _as_csv(url, sheet) for name, sheet in sheets.items()}
            if (name := match_name(url, only, list(sheets))) is None:
                raise LayoutError(url, f"there is no sheet '{only}'; {suggest(only, sheets)}")
            return {name: _as_csv(url, sheets[name])}


def _as_csv(url: str, sheet: Any) -> str:
    sheet.reset_dimensions()  # Many writers state them wrongly.
    rows, cells = [], 0
    for row in sheet.iter_rows(values_only=True):
        if (cells := cells + len(row) + 1) > MOST_CELLS:
            raise InputError(url, f"sheet '{sheet.title}' has over {MOST_CELLS:,} cells; save it as 'CSV UTF-8'")
        rows.append(["" if cell is None else " ".join(str(cell).split()) for cell in row])
    text, width = io.StringIO(), max(map(len, rows), default=0)
    if width * len(rows) > 10 * MOST_CELLS:
        raise InputError(url, f"sheet '{sheet.title}' has a cell far from its table; delete it")
    csv.writer(text, lineterminator="\n").writerows(row + [""] * (width - len(row)) for row in rows)
    return text.getvalue()


@contextmanager
def open_sheet(url: str, request: Request) -> Iterator[TextFile]:
    """The one sheet that has the columns."""
    fitting, faults = {}, []
    for name, text in read_sheets(url, request.source.sheet).items():
        try:
            file = TextFile(url, io.StringIO(text), request)
            request.find(file)
            fitting[name] = file
        except InputError as error:
            faults.append((not isinstance(error, LayoutError), f"sheet '{name}': {error.cause}"))
    if len(fitting) > 1:
        raise LayoutError(url, f"several sheets have the columns; set `sheet` to one of: {', '.join(fitting)}")
    if not fitting:
        raise LayoutError(url, min(faults, key=lambda fault: fault[0])[1] if faults else "it has no sheet")
    yield from fitting.values()
