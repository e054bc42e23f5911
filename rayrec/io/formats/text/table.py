"""Text tables. Arrow parses each block of lines; one that it balks at is gone through cell by cell."""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from rayrec.core.errors import InputError
from rayrec.io.buffers import to_arrow, to_numpy
from rayrec.io.formats.columns import element_type, is_array, vector_lengths
from rayrec.io.formats.datafile import Chunk, DataFile, blamed_on, open_binary
from rayrec.io.formats.request import Request
from rayrec.io.formats.text.dialects import DIALECTS, geant4
from rayrec.io.formats.text.header import (
    COMMENT,
    MOST_LINES_ABOVE,
    SPACES,
    Header,
    find_header,
    rows_in,
    split,
    without_empty_tail,
)
from rayrec.io.formats.text.numbers import Ambiguous, Notation, is_numeric, type_of
from rayrec.io.formats.unreadable import START_BYTES, refuse_if_no_text_table
from rayrec.io.storage.urls import without_query

MOST_LINE_LENGTH = 1 << 20
BLOCK_LENGTH = 1 << 20
_SAMPLE_ROWS = 20
_SURELY_WHOLE = 100
"""A column that starts with this many different whole numbers, and no other, is taken to go on so."""
_TOTALS = re.compile(r'"?(?:totals?|sum)\b', re.IGNORECASE)


class _NotANumber(InputError):
    pass


class TextFile(DataFile):
    def __init__(self, url: str, text: IO[str], request: Request, continued: Header | None = None) -> None:
        self.url = url
        self._text = text
        top = self._block().split("\n", MOST_LINES_ABOVE + 2)[: MOST_LINES_ABOVE + 2]
        self.header = _header(url, top, request, continued)
        self.names = self.header.names
        self.counts_columns = self.header.numbered or not any(map(str.isdecimal, self.names))
        self.notation = Notation(self.header.separator, request.source.decimal)
        below = self._regular("\n".join(islice(rows_in(top[self.header.line :]), _SAMPLE_ROWS)))
        self.sample = [split(line, self.header.separator) for line in below.split("\n") if line]
        """The cells of the first rows."""
        self._width = len(self.names)
        self._float_columns: set[str] = set()

    def first_cells(self, name: str) -> list[str]:
        index = self.names.index(name)
        return [row[index] for row in self.sample if index < len(row) and row[index] not in self.header.missing]

    def arrow_type(self, name: str) -> pa.DataType:
        return pa.list_(pa.float64()) if name in self.header.vectors else type_of(self.first_cells(name))

    def settled_type(self, name: str) -> pa.DataType:
        """Whole numbers at the top may be a fraction's zeros, so this reads on until it is sure."""
        kind = pa.list_(pa.int64()) if name in self.header.vectors else self.arrow_type(name)
        try:
            for chunk in self.chunks({name: kind}) if element_type(kind) == pa.int64() else ():
                values = pc.list_flatten(chunk.table[name]) if is_array(kind) else chunk.table[name]
                if values.type != pa.int64() or len(values[: 100 * _SURELY_WHOLE].unique()) >= _SURELY_WHOLE:
                    return chunk.table[name].type
        except _NotANumber:
            return pa.string()
        return kind

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with blamed_on(self.url, "it is cut short or damaged"):
            try:
                yield
            except UnicodeDecodeError:
                raise InputError(self.url, "it is not UTF-8 text; save it as 'CSV UTF-8'") from None

    def _line(self) -> str:
        line = self._text.readline(MOST_LINE_LENGTH + 1)
        if len(line) > MOST_LINE_LENGTH:
            raise InputError(self.url, f"it has a line of over {MOST_LINE_LENGTH:,} characters, so it is no table")
        return line

    def _block(self) -> str:
        """Whole lines. A line break inside quotes does not end a block, unless the quote is never closed."""
        with self._reading():
            lines = [self._text.read(BLOCK_LENGTH) + self._line()]
            quotes, length = lines[0].count('"') if '"' in lines[0] else 0, 0
            while quotes % 2 and length < MOST_LINE_LENGTH and (line := self._line()):
                lines.append(line)
                quotes, length = quotes + line.count('"'), length + len(line)
        return "".join(lines)

    def _regular(self, block: str) -> str:
        block = _single_spaced(block) if self.header.separator == SPACES else block
        if mend := self.header.mend:
            lines = block.split("\n")
            return "\n".join([x if not x or (x[0] in "#/%" and COMMENT.match(x)) else mend(x) for x in lines])
        return block

    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        vectors = {name: mark for name, mark in self.header.vectors.items() if name in wanted}
        above: dict[str, pa.ChunkedArray] = {}
        for chunk in self._cells({**wanted, **dict.fromkeys(vectors, pa.string())}):
            columns = dict(zip(wanted, chunk.table.columns, strict=True))
            columns |= {name: _vectors(columns[name], mark, wanted[name]) for name, mark in vectors.items()}
            for name in (name for name in self.header.carried if name in wanted and len(chunk.table)):
                last = above.get(name, pa.chunked_array([pa.nulls(1)])).cast(columns[name].type, safe=False)
                columns[name] = pc.fill_null_forward(pa.concat_arrays([*last.chunks, *columns[name].chunks]))[1:]
                above[name] = pa.chunked_array([columns[name][-1:]])
            yield Chunk(pa.Table.from_arrays(list(columns.values()), names=list(columns)), chunk.place)

    def _cells(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        with self._reading():
            self._text.seek(0)
            for _ in range(self.header.line):
                self._line()
        first = self.header.line + 1
        if self.notation.decimal is None and self.header.separator != ",":
            numeric = [self.names.index(name) for name, kind in wanted.items() if not pa.types.is_string(kind)]
            self.notation.learn([row[index] for row in self.sample if index < len(row)] for index in numeric)
        while block := self._block():
            block = self._regular(block)
            lines = block.count("\n") + (block[-1:] != "\n")
            tail = block[-4096:].rstrip(" \t,;|\n").rpartition("\n")[2]
            if self.names[0] not in wanted and _TOTALS.match(tail) and len(block) < BLOCK_LENGTH:
                raise InputError(self.url, f"its last row, {tail[:60]!r}, looks like a row of totals; delete it")
            yield self._parse_fast(block, first, lines, wanted) or self._parse_cells(block, first, wanted)
            first += lines

    def _parse_fast(self, block: str, first: int, lines: int, wanted: Mapping[str, pa.DataType]) -> Chunk | None:
        if ("#" in block or "%" in block or "/" in block) and re.search("\n" + COMMENT.pattern, "\n" + block):
            return None
        separator = self.header.separator
        decimal = self.notation.decimal or ("." if separator == "," else None)
        types = {}
        for name, kind in wanted.items():
            fractions = decimal and (not pa.types.is_integer(kind) or name in self._float_columns)
            number = pa.float64() if fractions else kind if kind == pa.uint64() else pa.int64()
            types[str(self.names.index(name))] = pa.string() if pa.types.is_string(kind) else number
        types |= {str(index): pa.null() for index in range(len(self.names), self._width)}
        positions = [str(index) for index in range(self._width)]
        data = block.encode()
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=positions),
                arrow_csv.ParseOptions(delimiter=separator),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=self.header.missing,
                    strings_can_be_null=True,
                    decimal_point=decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        maybe_blank_rows = all(column.null_count for column in table.columns) and (
            f"{separator}\n" in f"{block}\n" or '""' in block
        )
        maybe_open_quote = '"' in block and (table.num_rows != lines or block.count('"') % 2)
        if maybe_blank_rows or maybe_open_quote:
            return None

        def place(row: int) -> str:
            numbers = [number for number, line in enumerate(block.split("\n"), first) if line]
            return f"line {numbers[row]}"

        return Chunk(table.select(range(len(wanted))).rename_columns(list(wanted)), place)

    def _parse_cells(self, block: str, first: int, wanted: Mapping[str, pa.DataType]) -> Chunk:
        indices = {name: self.names.index(name) for name in wanted}
        rows = dict(self._rows(block, first, list(indices.values())))
        missing = dict.fromkeys(self.header.missing, "")
        cells = {name: [missing.get(row[i], row[i]) for row in rows.values()] for name, i in indices.items()}
        numbers = list(rows)
        self.notation.learn(cells[name] for name, kind in wanted.items() if not pa.types.is_string(kind))
        columns = {name: self._column(name, kind, cells[name], numbers) for name, kind in wanted.items()}
        return Chunk(pa.table(columns), lambda row: f"line {numbers[row]}")

    def _rows(self, block: str, first: int, indices: list[int]) -> Iterator[tuple[int, list[str]]]:
        """The rows with their line numbers, less blank rows, comments and repeats of the header."""
        lines = [self._uncommented(line, number, indices) for number, line in enumerate(block.split("\n"), first)]
        ended = (line + "\n" for line in lines)
        reader = csv.reader(ended, delimiter=self.header.separator, skipinitialspace=True, strict=True)
        number = first
        shortest = self._shortest_row(indices)
        heading = None if all(map(is_numeric, self.names)) else self.names
        try:
            for row in reader:
                row = [cell.strip() for cell in row]
                filled = without_empty_tail(row)
                if filled and filled != heading:
                    if len(filled) > len(self.names) or len(row) < shortest:
                        first_row = (
                            "the first row" if self.header.numbered else f"the header on line {self.header.line}"
                        )
                        cause = f"{first_row} has {len(self.names)} columns"
                        cut = reader.line_num == len(lines) and len(row) < shortest
                        hint = "; the file may be cut short" if cut else ""
                        raise InputError(self.url, f"line {number}: {cause}, but this row has {len(row)}{hint}")
                    if len(filled) == 1 and 0 not in indices and self._is_remark(filled[0]):
                        raise InputError(self.url, f"line {number}: {filled[0]!r:.60} is no row; put # in front of it")
                    self._width = max(len(row), len(self.names))
                    yield number, row
                number = first + reader.line_num
        except csv.Error as error:
            raise InputError(self.url, f"line {number}: a quotation mark is out of place ({error})") from None

    def _is_remark(self, cell: str) -> bool:
        """Words in a first column of numbers."""
        return cell not in self.header.missing and not is_numeric(cell) and any(is_numeric(r[0]) for r in self.sample)

    def _shortest_row(self, indices: list[int]) -> int:
        """A row may leave out trailing remarks. One that leaves out a number may have lost any of its cells."""
        if self.header.separator == SPACES:
            return len(self.names)
        numeric = [index for row in self.sample for index, cell in enumerate(row) if is_numeric(cell)]
        return min(len(self.names), 1 + max(indices + numeric))

    def _uncommented(self, line: str, number: int, indices: list[int]) -> str:
        if not COMMENT.match(line):
            return line.rstrip(" ")
        cells = split(line, self.header.separator)
        if len(cells) == len(self.names) and all(is_numeric(cells[index]) for index in indices):
            raise InputError(self.url, f"line {number}: '{cells[0]:.60}' may start a comment or a row; change it")
        return ""

    def _column(self, name: str, kind: pa.DataType, cells: list[str], numbers: list[int]) -> pa.Array:
        if pa.types.is_string(kind):
            return pa.array([cell or None for cell in cells], pa.string())
        whole = pa.types.is_integer(kind)
        values = []
        for number, cell in zip(numbers, cells, strict=True):
            try:
                values.append(self.notation.parse(cell, whole))
            except ValueError as error:
                cause = str(error)
                if number == self.header.line + 1 and not any(map(is_numeric, self.sample[0])):
                    cause += "; if this is a row of units, put # in front of it, and see that `units` agrees"
                fault = InputError if isinstance(error, Ambiguous) else _NotANumber
                raise fault(self.url, f"line {number}: '{name}' holds {cell[:60]!r}, {cause}") from None
        if whole and not any(isinstance(value, float) for value in values):
            for integers in (pa.int64(), pa.uint64()):
                with suppress(OverflowError, pa.ArrowInvalid):
                    return pa.array(values, integers)
        self._float_columns.add(name)
        return pa.array([None if value is None else float(value) for value in values], pa.float64())


def _header(url: str, top: list[str], request: Request, continued: Header | None) -> Header:
    if continued and _goes_on(top[0], continued):
        return replace(continued, line=0)
    required = [*request.spellings(request.required), *request.source.channel_columns]
    header = geant4(top) or find_header(url, top, required, request.spellings(request.optional))
    for dialect in DIALECTS:
        header = dialect(header, top)
    return header


def _goes_on(line: str, header: Header) -> bool:
    cells = split(line, header.separator)
    return len(cells) >= len(header.names) and all(map(is_numeric, cells))


def _vectors(cells: pa.ChunkedArray, mark: str, wanted: pa.DataType) -> pa.Array:
    """Elements that are no numbers stay text, and are refused with their line where numbers are needed."""
    cells = pc.utf8_trim(cells, f"[] {mark}").combine_chunks()
    filled = pc.indices_nonzero(pc.binary_length(cells))
    pieces = cells.take(filled)
    pieces = pc.utf8_split_whitespace(pieces) if mark == SPACES else pc.split_pattern(pieces, mark)
    ends = np.zeros(len(cells) + 1, np.int32)
    ends[to_numpy(filled) + 1] = vector_lengths(pieces)
    elements, wanted = pc.utf8_trim_whitespace(pieces.flatten()), element_type(wanted)
    for kind in [] if wanted == pa.string() else [pa.int64(), pa.float64()][pa.types.is_floating(wanted) :]:
        with suppress(pa.ArrowInvalid):
            elements = elements.cast(kind)
            break
    return pa.ListArray.from_arrays(to_arrow(ends.cumsum(dtype=np.int32)), elements)


def _single_spaced(block: str) -> str:
    characters = np.frombuffer(block.replace("\t", " ").encode(), np.uint8)
    space, end = characters == ord(" "), characters == ord("\n")
    kept: bytes = characters[~(space & np.append((space | end)[1:], True))].tobytes()
    return kept.decode().replace("\n ", "\n").lstrip(" ")


@contextmanager
def open_text(url: str, request: Request, continued: Header | None = None) -> Iterator[TextFile]:
    """A file that starts with a row may be `continued` from another."""
    with open_binary(url, block_size=4 << 20) as stream:
        raw = gzip.open(stream) if without_query(url).lower().endswith(".gz") else stream  # noqa: SIM115
        with blamed_on(url, "it is cut short or damaged"):
            refuse_if_no_text_table(url, raw.read(START_BYTES))
            raw.seek(0)
        with io.TextIOWrapper(raw, encoding="utf-8-sig") as text:
            yield TextFile(url, text, request, continued)
