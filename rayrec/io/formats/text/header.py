"""Finds the header line and the separator of a text table."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

from rayrec.core.errors import InputError, LayoutError
from rayrec.io.formats.request import folded, stem
from rayrec.io.formats.text.numbers import MISSING, is_numeric

MOST_LINES_ABOVE = 1000
SPACES = " "
SEPARATORS = ("\t", ";", ",", "|", SPACES)
# A spreadsheet's #N/A or #DIV/0! is a value, not a comment.
COMMENT = re.compile(r"[ \t]*(?:#(?!N/A|[A-Z/0]+[!?])|//|%)")
_SAMPLES = re.compile(r"samples?|wave(?:form)?s?|traces?")


@dataclass(frozen=True)
class Header:
    line: int
    """The last line above the rows, counted from 1."""
    separator: str
    names: list[str]
    commented: bool = False
    numbered: bool = False
    """The file names no columns, so their numbers stand for names."""
    dialect: str = ""
    missing: Sequence[str] = MISSING
    vectors: Mapping[str, str] = field(default_factory=dict)
    """The columns whose cells are vectors, with what stands between their elements."""
    carried: Sequence[str] = ()
    """The columns in which a missing value repeats the one above."""
    mend: Callable[[str], str] | None = None
    """Makes a line, which is no comment and has single spaces, into a row with a cell for each name."""


def rows_in(lines: Sequence[str]) -> Iterator[str]:
    return (line for line in lines if line.strip(" \t,;|") and not COMMENT.match(line))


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


def runs_on(header: Header, cells: list[str]) -> bool:
    """Whether a row's further cells are the last column's. Fewer might be a decimal comma's, or an index's."""
    further = len(without_empty_tail(cells)) - len(header.names)
    if further <= 0 or len(header.names) < 2:
        return False
    least = 2 if header.separator in "\t;|" else len(header.names) + 1
    return further >= least or _SAMPLES.fullmatch(folded(header.names[-1])) is not None


def _is_row(line: str, header: Header) -> bool:
    cells = split(line, header.separator)
    filled = without_empty_tail(cells)
    shortest = len(header.names) if header.separator == SPACES else min(2, len(header.names))
    fits = len(filled) - filled.count("-") <= len(header.names) or runs_on(header, cells)
    return fits and len(cells) >= shortest and any(is_numeric(cell) or cell[:1] == "[" for cell in filled)


def _is_data(cells: list[str], below: list[str]) -> bool:
    """It has numbers, and no word above a number."""
    pairs = zip(cells, below, strict=False)
    words = (cell not in MISSING and not is_numeric(cell) and is_numeric(under) for cell, under in pairs)
    return any(map(is_numeric, cells)) and not any(words)


def _numbers_are_names(header: Header, needed: set[str]) -> bool:
    """Channel numbers that cannot be places, or a count of the columns, as pandas writes for want of names."""
    numbers = [name for name in header.names if is_numeric(name)]
    if not needed or not needed <= set(numbers) or not all(map(str.isdecimal, numbers)):
        return False
    counts = header.separator != SPACES and all(int(b) - int(a) == 1 for a, b in pairwise(numbers))
    return (counts and len(numbers) > 1) or max(map(int, needed)) >= len(header.names)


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
    """By the names that the job asks for, which may be columns' numbers. With none, any table will do."""
    needed, expected = set(map(_plain, required)), set(map(_plain, [*required, *optional]))
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip(" \t,;|")]
    if not filled:
        raise InputError(url, "the file is empty: it has no header line")
    named = _named(filled, needed, expected)
    places = {name for name in needed if name.isdecimal()}
    if named and (not places or places <= set(named.names)):
        return named
    numbered = _numbered(filled)
    if named and (not numbered or _heads(named, numbered, lines)):
        return named
    if numbered and (places or (not needed and len(numbered.names) > 1)):
        return numbered
    where = f" in its first {MOST_LINES_ABOVE:,} lines" if len(lines) > MOST_LINES_ABOVE and not numbered else ""
    cause = f"it has no header line with the names of its columns{where}"
    if numbered is None:
        raise InputError(url, cause)
    if len(numbered.names) == 1:
        fix = "one number on each line is how waveforms are saved, and rayrec needs a table of the pulses' charges"
    else:
        fix = f"name them by number, from 0, as in `columns: {{{required[0]}: 0}}`"
    raise LayoutError(url, f"{cause}; {fix}")


def _plain(name: str) -> str:
    return folded(stem(name).lstrip("#%/ "))


def _heads(named: Header, numbered: Header, lines: Sequence[str]) -> bool:
    """Whether a line of names belongs to a table, and is no title."""
    if named.line > numbered.line or len(set(named.names) - {""}) < len(named.names):
        return False
    cells = without_empty_tail(split(lines[numbered.line], named.separator))
    return len(cells) == len(named.names) or _SAMPLES.fullmatch(folded(named.names[-1])) is not None


def _numbered(filled: list[tuple[int, str]]) -> Header | None:
    """The table starts at the first line that is all numbers, or has one and is as wide as the next two."""
    rows = [(number, line) for number, line in filled if not COMMENT.match(line)]
    for index, (number, line) in enumerate(rows):
        spaced = re.search(r"[0-9] +[-+.0-9]", line) and ", " not in line  # Its commas are decimal ones.
        order = [mark for mark in SEPARATORS if mark in line and not (spaced and mark == ",")]
        for separator in order or [","]:
            cells, *below = (without_empty_tail(split(text, separator)) for _, text in rows[index : index + 3])
            is_title = (
                separator == SPACES and not is_numeric(cells[0]) and not all(_is_data(cells, row) for row in below)
            )
            alike = below and not is_title and all(len(row) == len(cells) for row in below)
            if any(map(is_numeric, cells)) and (alike or all(is_numeric(cell) or cell in MISSING for cell in cells)):
                width = max(len(row) for row in (cells, *below) if len(row) <= len(split(line, separator)))
                return Header(number - 1, separator, list(map(str, range(width))), numbered=True)
    return None


def _named(filled: list[tuple[int, str]], needed: set[str], expected: set[str]) -> Header | None:
    """The first line that has the needed names and a row below it. Failing that, the likeliest line."""
    ranks: list[tuple[_Rank, Header]] = []
    waiting: list[Header] = []
    below_data = False
    for number, line in [*filled, (0, "")]:
        if not COMMENT.match(line):
            data = [header for header in waiting if _is_data(header.names, split(line, header.separator))]
            for header in waiting:
                found = expected.intersection(map(_plain, header.names))
                if header in data and (below_data or not _numbers_are_names(header, needed)):
                    continue
                above_a_row = _is_row(line, header)
                words = any(name not in MISSING for name in header.names) and not any(map(is_numeric, header.names))
                if found or (words and (above_a_row or not (line or header.commented))):
                    style = (not header.commented, header.separator != SPACES, len(header.names))
                    rank = _Rank(bool(found) and needed <= found, len(found) > 1, above_a_row, len(found), *style)
                    ranks.append((rank, header))
            if waiting and any(rank.complete and rank.above_a_row for rank, _ in ranks[-len(waiting) :]):
                break
            below_data = below_data or any(not each.commented and all(map(is_numeric, each.names)) for each in data)
            waiting = []
        waiting += _readings(number, line)
    certain = [(rank, header) for rank, header in ranks if rank.complete and rank.above_a_row]
    return max(certain or ranks, key=itemgetter(0))[1] if ranks else None
