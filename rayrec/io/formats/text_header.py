"""Finds the header line and the separator of a text table."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

from rayrec.core.errors import InputError
from rayrec.io.formats.columns import folded
from rayrec.io.formats.text_numbers import MISSING, is_numeric

MOST_LINES_ABOVE = 1000
SPACES = " "
SEPARATORS = ("\t", ";", ",", "|", SPACES)
# A spreadsheet's #N/A or #DIV/0! is a value, not a comment.
COMMENT = re.compile(r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|//|%)")


@dataclass(frozen=True)
class Header:
    line: int
    """Counted from 1."""
    separator: str
    names: list[str]
    commented: bool


def split(line: str, separator: str) -> list[str]:
    """The cells of one line, without surrounding spaces."""
    if separator == SPACES:
        line = line.replace("\t", " ").strip()
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True)) if '"' in line else None
    except csv.Error:
        cells = None
    return [cell.strip() for cell in cells or line.split(None if separator == SPACES else separator)]


def without_empty_tail(cells: list[str]) -> list[str]:
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _readings(number: int, line: str) -> Iterator[Header]:
    """Each way to take a line as a header. NumPy and many DAQs write theirs as a comment."""
    comment = COMMENT.match(line)
    present = [separator for separator in SEPARATORS if separator in line or (separator == SPACES and "\t" in line)]
    for separator in present or [","]:
        names = split(line, separator)
        if comment and (names[0] not in ("#", "%") or separator == SPACES):
            names = split(line[comment.end() :].lstrip("#/% "), separator)
        yield Header(number, separator, without_empty_tail(names), commented=bool(comment))


def _is_row(line: str, header: Header) -> bool:
    cells = split(line, header.separator)
    filled = without_empty_tail(cells)
    shortest = len(header.names) if header.separator == SPACES else min(2, len(header.names))
    return len(filled) <= len(header.names) and len(cells) >= shortest and any(map(is_numeric, filled))


class _Rank(NamedTuple):
    complete: bool
    several_names: bool
    """One word of a title can match by chance."""
    above_a_row: bool
    names: int
    uncommented: bool
    explicit_separator: bool
    width: int


def find_header(url: str, lines: Sequence[str], required: Sequence[str], optional: Sequence[str]) -> Header:
    """The first line that has the required names and a row below it. Failing that, the likeliest line."""
    needed, expected = set(map(folded, required)), set(map(folded, [*required, *optional]))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;|")]
    if not filled:
        raise InputError(url, "the file is empty: it has no header line")
    ranks: list[tuple[_Rank, Header]] = []
    waiting: list[Header] = []
    for number, line in [*filled, (0, "")]:
        if not COMMENT.match(line):
            for header in waiting:
                found = expected.intersection(map(folded, header.names))
                above_a_row = _is_row(line, header)
                words = any(name not in MISSING for name in header.names) and not any(map(is_numeric, header.names))
                if found or (words and (above_a_row or not (line or header.commented))):
                    style = (not header.commented, header.separator != SPACES, len(header.names))
                    rank = _Rank(bool(found) and needed <= found, len(found) > 1, above_a_row, len(found), *style)
                    ranks.append((rank, header))
            if waiting and any(rank.complete and rank.above_a_row for rank, _ in ranks[-len(waiting) :]):
                break
            waiting = []
        waiting += _readings(number, line)
    if not ranks:
        where = f" in its first {MOST_LINES_ABOVE:,} lines" if len(lines) > MOST_LINES_ABOVE else ""
        raise InputError(url, f"it has no header line with the names of its columns{where}")
    certain = [(rank, header) for rank, header in ranks if rank.complete and rank.above_a_row]
    return max(certain or ranks, key=itemgetter(0))[1]
