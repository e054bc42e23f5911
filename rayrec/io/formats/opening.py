"""Opens a table of any format."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress

from rayrec.core.errors import AccessError, LayoutError
from rayrec.core.settings.inputs import Source
from rayrec.io.formats.datafile import DataFile, open_binary
from rayrec.io.formats.parquet import open_parquet
from rayrec.io.formats.request import Request
from rayrec.io.formats.text.table import TextFile, open_text
from rayrec.io.formats.unreadable import SIGNATURES, START_BYTES, refuse_if_no_text_table
from rayrec.io.storage.urls import without_query

_TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".dat", ".tab")
ENDINGS = {
    "parquet": (".parquet", ".parq", ".pq"),
    "csv": (*_TEXT_ENDINGS, *(f"{ending}.gz" for ending in _TEXT_ENDINGS)),
    "xlsx": (".xlsx", ".xlsm"),
    "root": (".root",),
    "hipo": (".hipo",),
}


def format_of(url: str, source: Source | None = None) -> str:
    if source and source.format:
        return source.format
    for name, endings in ENDINGS.items():
        if without_query(url).lower().endswith(endings):
            return name
    with suppress(AccessError):
        format_by_content(url)
    raise LayoutError(url, f"its name does not tell its format; set `format` to one of {', '.join(ENDINGS)}")


def format_by_content(url: str) -> str:
    """Refuses waveforms and binary data as such."""
    with open_binary(url, cache_type="none") as stream:
        start = stream.read(START_BYTES)
    name = next((name for signature, name in SIGNATURES.items() if start.startswith(signature)), "csv")
    if name == "csv" and not without_query(url).lower().endswith(".gz"):
        refuse_if_no_text_table(url, start)
    return name


def open_tables(urls: Iterable[str], request: Request) -> Iterator[DataFile]:
    """One at a time. CoMPASS writes its header only into the first of a channel's files."""
    file = None
    for url in urls:
        with open_table(url, request, after=file) as file:
            yield file


def open_table(url: str, request: Request, after: DataFile | None = None) -> AbstractContextManager[DataFile]:
    """A text file without a header has the columns of the one that it comes `after`."""
    match format_of(url, request.source):
        case "parquet":
            return open_parquet(url)
        case "csv":
            return open_text(url, request, after.header if isinstance(after, TextFile) else None)
        case "xlsx":
            from rayrec.io.formats.text.workbook import open_sheet

            return open_sheet(url, request)
        case "root":
            from rayrec.io.formats.root import open_tree

            return open_tree(url, request.source.tree)
        case _:
            raise LayoutError(url, "this input cannot be read from a HIPO file")
