"""Numbers as spreadsheets write them: either decimal mark, and separators between thousands."""

import re
from collections.abc import Iterable

import pyarrow as pa

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "-nan", "NAN", "NULL", "null", "None")

_NUMERIC = re.compile(r"[-+\u2212]?[.,]?[0-9][0-9.,'\s]*(?:[eE][-+]?[0-9]+)?|0[xX][0-9a-fA-F]+|[-+]?[iI]nf")
_PLAIN = re.compile(r"[-+]?(?:[0-9]+([.,])?[0-9]*|([.,])[0-9]+)(?:[eE][-+]?[0-9]{1,4})?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,'\u2019 \xa0\u202f])[0-9]{3}(?:\1[0-9]{3}){0,6}(?:(?!\1)([.,])[0-9]*)?")
_EITHER_WAY = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_WHOLE = re.compile(r"[-+]?[0-9]{1,30}")
_HEX = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_INFINITE = re.compile(r"[-+]?inf(?:inity)?", re.IGNORECASE)
_OTHER = {".": ",", ",": "."}


def is_numeric(cell: str) -> bool:
    return _NUMERIC.fullmatch(cell) is not None


def type_of(cells: list[str]) -> pa.DataType:
    """The narrowest of int64, uint64, float64 and string that holds some cells. Hexadecimal ones are bit masks."""
    if all(_WHOLE.fullmatch(cell) and abs(int(cell)) < 2**63 for cell in cells):
        return pa.int64()
    if all(_HEX.fullmatch(cell) or (_WHOLE.fullmatch(cell) and 0 <= int(cell) < 2**64) for cell in cells):
        return pa.uint64()
    return pa.float64() if all(is_numeric(cell) or _INFINITE.fullmatch(cell) for cell in cells) else pa.string()


class Ambiguous(ValueError):
    """A value such as 1,234, in a file that does not show which mark is the decimal one."""


class Notation:
    """What is known so far of how one file writes its numbers."""

    def __init__(self, separator: str, decimal: str | None) -> None:
        self.separator = separator
        self.decimal = decimal
        self.stated = decimal is not None
        self._groups_thousands = self.stated
        self._plain_points = False

    def learn(self, columns: Iterable[list[str]]) -> None:
        """Takes the decimal mark from the first value that can be read in one way only."""
        doubtful_points = False
        for cells in columns:
            points = bare = False
            for cell in cells:
                cell = cell.replace("\u2212", "-")
                if _WHOLE.fullmatch(cell):
                    bare = bare or int(cell) != 0
                elif either := _EITHER_WAY.fullmatch(cell):
                    points = points or either[1] == "."
                elif grouped := _GROUPED.fullmatch(cell):
                    self.decimal = self.decimal or grouped[2] or _OTHER.get(grouped[1])
                    self._groups_thousands = self._groups_thousands or grouped[1] in _OTHER
                elif plain := _PLAIN.fullmatch(cell):
                    self.decimal = self.decimal or plain[1] or plain[2]
            doubtful_points = doubtful_points or (points and bare)
        # Semicolons come from the countries where 1.234 may be a thousand. With tabs, so does 987 beside 1.234.
        self._plain_points = self.separator == "," or (self.separator != ";" and not doubtful_points)

    def parse(self, cell: str, whole: bool) -> int | float | None:
        """Raises ValueError for what is not a number."""
        if cell in MISSING:
            return None
        cell = cell.replace("\u2212", "-")
        if _WHOLE.fullmatch(cell):
            return int(cell)
        if either := _EITHER_WAY.fullmatch(cell):
            if self.decimal is None and either[1] == "." and self._plain_points:
                self.decimal = "."
            if either[1] != self.decimal and not (self.decimal and (whole or self._groups_thousands)):
                raise Ambiguous('whose mark may be decimal or between thousands; set `decimal: ","` or `decimal: "."`')
        if (plain := _PLAIN.fullmatch(cell)) and (plain[1] or plain[2]) in (None, self.decimal):
            return float(cell.replace(",", "."))
        if (grouped := _GROUPED.fullmatch(cell)) and grouped[1] != self.decimal and grouped[2] in (None, self.decimal):
            digits = cell.replace(grouped[1], "")
            return float(digits.replace(",", ".")) if grouped[2] else int(digits)
        if _HEX.fullmatch(cell):
            return int(cell, 16)
        if _INFINITE.fullmatch(cell):
            return float(cell)
        if plain or grouped:
            origin = "`decimal` sets" if self.stated else "other values have"
            raise ValueError(f"but {origin} '{self.decimal}' as the decimal mark")
        raise ValueError("which is not a number")
