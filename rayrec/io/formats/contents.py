"""Lists the tables, trees or banks of a data file, with their columns and sizes."""

from dataclasses import dataclass, field

import pyarrow as pa

from rayrec.core.errors import LayoutError
from rayrec.io.formats.columns import Request, is_array
from rayrec.io.formats.datafile import blamed_on, open_binary
from rayrec.io.formats.parquet import open_parquet
from rayrec.io.formats.text import open_text
from rayrec.io.formats.text_numbers import MISSING, is_numeric
from rayrec.io.readers import format_of

_SIGNATURES = {b"PAR1": "parquet", b"root\0": "root", b"HIPO": "hipo", b"HREC": "hipo"}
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
        with open_binary(url, cache_type="none") as stream:
            start = stream.read(8)
        name = next((name for signature, name in _SIGNATURES.items() if start.startswith(signature)), "csv")
        keys = {"format": name}
    summary, listings = {"parquet": _parquet, "csv": _text, "root": _root, "hipo": _hipo}[name](url)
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


def _text(url: str) -> tuple[str, list[Listing]]:
    with open_text(url, Request({}, {}, {}), None, "") as file:
        columns = []
        for index, name in enumerate(file.names):
            cells = [row[index] for row in file.sample if index < len(row) and row[index] not in MISSING]
            numeric = all(map(is_numeric, cells))
            example = f", such as {cells[0][:40]}" if cells else ""
            columns += [Described(name, ("number" if numeric else "text") + example, numeric)] if name else []
        rows = sum(chunk.table.num_rows for chunk in file.chunks({columns[0].name: pa.string()}))
        summary = f"text separated by {_SEPARATORS[file.header.separator]}, with its header on line {file.header.line}"
        return summary, [Listing("", "Table", rows, columns)]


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
