"""How particular programs write their tables.

A dialect looks at a file's first lines and at the header found so far. If it knows them, it gives a new header, whose
`mend` may turn each line into a regular row. Parsing is the same for all.
"""

import re
from collections.abc import Sequence
from dataclasses import replace

from rayrec.io.formats.request import folded
from rayrec.io.formats.text.header import SEPARATORS, SPACES, Header, rows_in, runs_on, split
from rayrec.io.formats.text.numbers import MISSING, is_numeric

_JOINT = "\x01"
"""Stands for the separator inside a last column that runs on."""
_REMARKS = re.compile(r"(?:comment|note|remark|description|observation|info)s?")
_JANUS_EVENT = re.compile(r"(?:rel)?tstamp\w*|trgid|nhits")
_NUMBER = r"[-+0-9.][-+0-9.eE]*"
_VECTORS = {
    ",": re.compile(rf"\[ *(?:{_NUMBER}(?:, *{_NUMBER})+)\]"),
    ";": re.compile(rf"{_NUMBER}(?:;{_NUMBER})+"),
    SPACES: re.compile(rf"\[ *(?:{_NUMBER}(?: +{_NUMBER})* *)?\]"),
}


def geant4(top: Sequence[str]) -> Header | None:
    """`#column TYPE NAME` for each column. A vector is one cell."""
    if "#column" not in "".join(top):
        return None
    lines = {number: line.strip(' \t,;|"') for number, line in enumerate(top, 1)}
    declared = {n: found for n, line in lines.items() if (found := re.fullmatch(r"#column +(\S+) +(.+)", line))}
    start = next((n for n, line in lines.items() if line and n > min(declared, default=0) and line[0] != "#"), None)
    declared = {number: found for number, found in declared.items() if start is None or number < start}
    if not declared or not any(line.startswith(("#class", "#separator")) for line in lines.values()):
        return None
    codes = dict(re.findall(r"(?m)^#(\w*separator) +([0-9]{1,3})$", "\n".join(lines.values())))
    stated, within = chr(int(codes.get("separator", 44))), chr(int(codes.get("vector_separator", 59)))
    row, names = top[start - 1] if start else "", [found[2] for found in declared.values()]
    separator = next((mark for mark in (stated, *SEPARATORS) if len(split(row, mark)) >= len(names)), stated)
    vectors = {found[2]: within for found in declared.values() if re.search(r"vector|\[", found[1])}
    header = Header(max(declared), separator, names, vectors=vectors, dialect="a Geant4 ntuple")
    if len(vectors) < len(names):
        return header
    return replace(header, mend=lambda line: line if line.strip(separator) else f"[]{line}")  # An event without hits.


def janus_list(header: Header, top: Sequence[str]) -> Header:
    """Only an event's first hit has its time and number: in front up to format 3.1, and behind since."""
    names = list(map(folded, header.names))
    carried = [name for name in header.names if _JANUS_EVENT.fullmatch(folded(name))]
    if not carried or not {"brd", "ch"} <= set(names):
        return header
    header = replace(header, carried=carried, missing=(*MISSING, "-", "--"), dialect="a Janus list")
    own, blank = len(names) - len(carried), " ".join(["NA"] * len(carried))
    if header.separator != SPACES:
        return header
    if names[0] != "brd":
        return replace(header, mend=lambda line: f"{blank} {line}" if line.count(" ") == own - 1 else line)

    def mend(line: str) -> str:
        if names[own - 1].startswith("toa") and (cells := line.split(" "))[own : own + 1] == ["-"]:
            line = " ".join(cells[:own] + cells[own + 1 :])  # It marks a missing ToT even where it names none.
        return f"{line} {blank}" if line.count(" ") == own - 1 else line

    return replace(header, mend=mend)


def janus_csv(header: Header, top: Sequence[str]) -> Header:
    """A value that was not recorded is -1."""
    if {"chid", "boardid", "numhits"} <= set(map(folded, header.names)):
        return replace(header, missing=(*MISSING, "-1"), dialect="a Janus list")
    return header


def running_on(header: Header, top: Sequence[str]) -> Header:
    """The last column takes all further cells: CoMPASS's samples, or a remark that has the separator in it."""
    separator, last = header.separator, len(header.names) - 1
    is_remark = bool(header.names and _REMARKS.fullmatch(folded(header.names[-1])))
    wide = [x for x in top[header.line :] if (len(x.split()) - 1 if separator == SPACES else x.count(separator)) > last]
    long = next((cells for line in rows_in(wide) if any((cells := split(line, separator))[last + 1 :])), None)
    if header.mend or not long or not (is_remark or runs_on(header, long)):
        return header

    def mend(line: str) -> str:
        if '"' in line and not is_remark:
            line = separator.join(f'"{cell}"' if separator in cell else cell for cell in split(line, separator))
        *cells, rest = line.split(separator, last)
        if '"' in line or (is_remark and is_numeric(rest.partition(separator)[0].strip())):
            return line
        rest = rest.rstrip(separator)
        return separator.join([*cells, f'"{rest}"' if is_remark and rest else rest.replace(separator, _JOINT)])

    return replace(header, mend=mend, vectors={} if is_remark else {header.names[-1]: _JOINT})


def vector_cells(header: Header, top: Sequence[str]) -> Header:
    """`1;2`, or `[1, 2]` and `[1 2]` as pandas saves lists and arrays."""
    found: dict[str, str] = {}
    marked = [line for line in top[header.line :] if "[" in line or (";" in line and header.separator != ";")]
    for line in rows_in(marked):
        for name, cell in zip(header.names, split(line, header.separator), strict=False):
            mark = next((mark for mark, pattern in _VECTORS.items() if pattern.fullmatch(cell)), None)
            found |= {name: mark} if mark and found.get(name, SPACES) == SPACES else {}
    return replace(header, vectors=found | dict(header.vectors))


DIALECTS = (janus_list, janus_csv, running_on, vector_cells)
"""Each refines a header. `geant4` comes before them, as it finds its own."""
