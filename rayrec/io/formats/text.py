"""Text tables. Arrow parses each block of lines; one that it balks at is gone through cell by cell."""

import csv
import gzip
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from rayrec.core.errors import InputError
from rayrec.io.formats.columns import Request
from rayrec.io.formats.datafile import Chunk, DataFile, blamed_on, open_binary
from rayrec.io.formats.text_header import COMMENT, MOST_LINES_ABOVE, SPACES, find_header, split, without_empty_tail
from rayrec.io.formats.text_numbers import MISSING, Ambiguous, Notation, is_numeric
from rayrec.io.storage.urls import without_query

MOST_LINE_LENGTH = 1 << 20
BLOCK_LENGTH = 1 << 20
_SAMPLE_ROWS = 20
_TOTALS = re.compile(r'"?(?:totals?|sum)\b', re.IGNORECASE)


class TextFile(DataFile):
    def __init__(self, url: str, text: IO[str], request: Request, decimal: str | None, fix: str) -> None:
        self.url = url
        self._text = text
        self._fix = fix
        top = self._block().split("\n", MOST_LINES_ABOVE + 2)[: MOST_LINES_ABOVE + 2]
        self.header = find_header(url, top, request.spellings(request.required), request.spellings(request.optional))
        self.names = self.header.names
        self.notation = Notation(self.header.separator, decimal)
        below = top[self.header.line : self.header.line + _SAMPLE_ROWS]
        self.sample = [split(line, self.header.separator) for line in below if not COMMENT.match(line)]
        """The cells of the first rows."""
        self._width = len(self.names)
        self._float_columns: set[str] = set()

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

    def chunks(self, wanted: Mapping[str, pa.DataType]) -> Iterator[Chunk]:
        with self._reading():
            self._text.seek(0)
            for _ in range(self.header.line):
                self._line()
        first = self.header.line + 1
        if self.notation.decimal is None and self.header.separator != ",":
            numeric = [self.names.index(name) for name, kind in wanted.items() if not pa.types.is_string(kind)]
            self.notation.learn([row[index] for row in self.sample if index < len(row)] for index in numeric)
        while block := self._block():
            if self.header.separator == SPACES:
                block = _single_spaced(block)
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
            number = pa.float64() if fractions else pa.int64()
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
                    null_values=MISSING,
                    strings_can_be_null=True,
                    decimal_point=decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None
        maybe_blank_rows = all(column.null_count for column in table.columns)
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
        cells = {name: [row[index] for row in rows.values()] for name, index in indices.items()}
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
        try:
            for row in reader:
                row = [cell.strip() for cell in row]
                filled = without_empty_tail(row)
                if filled and filled != self.names:
                    if len(filled) > len(self.names) or len(row) < shortest:
                        cause = f"the header on line {self.header.line} has {len(self.names)} columns"
                        cut = reader.line_num == len(lines) and len(row) < shortest
                        hint = "; the file may be cut short" if cut else ""
                        raise InputError(self.url, f"line {number}: {cause}, but this row has {len(row)}{hint}")
                    self._width = max(len(row), len(self.names))
                    yield number, row
                number = first + reader.line_num
        except csv.Error as error:
            raise InputError(self.url, f"line {number}: a quotation mark is out of place ({error})") from None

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
            return pa.array([None if cell in MISSING else cell for cell in cells], pa.string())
        whole = pa.types.is_integer(kind)
        values = []
        for number, cell in zip(numbers, cells, strict=True):
            try:
                values.append(self.notation.parse(cell, whole))
            except ValueError as error:
                cause = f"whose mark may be decimal or between thousands; {self._fix}"
                cause = cause if isinstance(error, Ambiguous) else str(error)
                if number == self.header.line + 1 and not any(map(is_numeric, self.sample[0])):
                    cause += "; if this is a row of units, check them and put # in front of it"
                raise InputError(self.url, f"line {number}: '{name}' holds {cell[:60]!r}, {cause}") from None
        if whole and all(value is None or (isinstance(value, int) and abs(value) < 2**63) for value in values):
            return pa.array(values, pa.int64())
        self._float_columns.add(name)
        return pa.array([None if value is None else float(value) for value in values], pa.float64())


def _single_spaced(block: str) -> str:
    characters = np.frombuffer(block.replace("\t", " ").encode(), np.uint8)
    space, end = characters == ord(" "), characters == ord("\n")
    kept: bytes = characters[~(space & np.append((space | end)[1:], True))].tobytes()
    return kept.decode().replace("\n ", "\n").lstrip(" ")


@contextmanager
def open_text(url: str, request: Request, decimal: str | None, fix: str) -> Iterator[TextFile]:
    """`fix` tells the user how to settle an ambiguous number."""
    with open_binary(url, block_size=4 << 20) as stream:
        raw = gzip.open(stream) if without_query(url).lower().endswith(".gz") else stream  # noqa: SIM115
        with io.TextIOWrapper(raw, encoding="utf-8-sig") as text:
            yield TextFile(url, text, request, decimal, fix)
