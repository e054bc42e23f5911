"""Lists the tables, trees or banks of a data file, with their columns and sizes."""

import io
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa

from rayrec.core.errors import InputError, LayoutError
from rayrec.core.settings.inputs import Input
from rayrec.io.formats.columns import is_array
from rayrec.io.formats.datafile import blamed_on
from rayrec.io.formats.opening import format_by_content, format_of
from rayrec.io.formats.parquet import open_parquet
from rayrec.io.formats.request import Request
from rayrec.io.formats.text.table import TextFile, open_text

_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_BANK_SAMPLE_EVENTS = 10_000


@dataclass(frozen=True)
class Described:
    name: str
    type: str
    numeric: bool
    dimensions: int = 0


@dataclass(frozen=True)
class Listing:
    name: str
    title: str
    rows: int
    columns: list[Described]

    @property
    def scalars(self) -> list[str]:
        return [column.name for column in self.columns if column.numeric and not column.dimensions]


@dataclass(frozen=True)
class Contents:
    format: str
    summary: str
    listings: list[Listing]
    keys: dict[str, str] = field(default_factory=dict)
    """What an input must say, besides its path, for the file to be read."""


def list_contents(url: str) -> Contents:
    try:
        name, keys = format_of(url), {}
    except LayoutError:
        name = format_by_content(url)
        keys = {"format": name}
    summary, listings = {"parquet": _parquet, "csv": _text, "xlsx": _workbook, "root": _root, "hipo": _hipo}[name](url)
    return Contents(name, summary, listings, keys)


def _parquet(url: str) -> tuple[str, list[Listing]]:
    with open_parquet(url) as file:
        columns = [_from_arrow(column.name, column.type) for column in file.reader.schema_arrow]
        summary = "Parquet, simulated data" if file.simulated else "Parquet"
        return summary, [Listing("", "Table", file.reader.metadata.num_rows, columns)]


def _from_arrow(name: str, kind: pa.DataType) -> Described:
    shape = []
    while is_array(kind):
        shape.append(f"[{kind.list_size}]" if pa.types.is_fixed_size_list(kind) else "[]")
        kind = kind.value_type
    numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    return Described(name, str(kind) + "".join(shape), numeric, len(shape))


def any_table(url: str, **keys: str) -> Request:
    return Request(Input.model_validate({"path": url} | keys), {}, {})


def _text(url: str) -> tuple[str, list[Listing]]:
    with open_text(url, any_table(url)) as file:
        header = file.header
        where = "without a header" if header.numbered else f"with its header on line {header.line}"
        summary = f"{header.dialect or 'text'} separated by {_SEPARATORS.get(header.separator, header.separator)}"
        return f"{summary}, {where}", [_text_listing(file, "", "Table")]


def _workbook(url: str) -> tuple[str, list[Listing]]:
    from rayrec.io.formats.text.workbook import read_sheets

    listings = []
    for name, text in read_sheets(url).items():
        with suppress(InputError):  # Such as a sheet of notes.
            listings.append(_text_listing(TextFile(url, io.StringIO(text), any_table(url)), name, f"Sheet {name}"))
    return f"an Excel workbook, with {len(listings)} {'table' if len(listings) == 1 else 'tables'}", listings


def _text_listing(file: TextFile, name: str, title: str) -> Listing:
    columns = []
    for column in dict.fromkeys(filter(None, file.names)):
        kind, cells = file.arrow_type(column), file.first_cells(column)
        what = "vector of numbers" if is_array(kind) else "text" if kind == pa.string() else "number"
        example = f", such as {cells[0][:40]}" if cells and not is_array(kind) else ""
        columns.append(Described(column, what + example, kind != pa.string(), int(is_array(kind))))
    rows = sum(chunk.table.num_rows for chunk in file.chunks({columns[0].name: pa.string()}))
    return Listing(name, title, rows, columns)


def _root(url: str) -> tuple[str, list[Listing]]:
    from rayrec.io.formats.root import open_root

    with open_root(url) as file:
        listings = []
        for name in file.trees:
            tree = file.tree(name)
            columns = []
            for column in tree.names:
                stored = tree.arrow_type(column)
                columns.append(_from_arrow(column, stored) if stored else Described(column, "not readable", False))
            listings.append(Listing(name, f"{tree.root_class} {name}", len(tree.entries), columns))
        return f"ROOT, with {len(listings)} {'tree' if len(listings) == 1 else 'trees'}", listings


def _hipo(url: str) -> tuple[str, list[Listing]]:
    from rayrec.io.formats.hipo import open_hipo

    with open_hipo(url) as chain, blamed_on(url, "it is damaged"):
        events = min(chain.num_entries, _BANK_SAMPLE_EVENTS)
        types = chain.typenames()
        banks = {bank: chain.columns(bank) for bank in chain.keys()}  # noqa: SIM118
        selection = [(bank, names[:1]) for bank, names in banks.items() if names]
        listings = []
        for bank, ends, _ in chain.read_columns(selection, 0, events, 1):
            columns = [Described(name, types[f"{bank}/{name}"], True) for name in banks[bank]]
            listings.append(Listing(bank, f"Bank {bank}", int(ends[-1]), columns))
        filled = sum(listing.rows > 0 for listing in listings)
        scope = f" in the first {events:,} events" if events < chain.num_entries else ""
        return f"HIPO, with {chain.num_entries:,} events; {filled} of its {len(banks)} banks have rows{scope}", listings
