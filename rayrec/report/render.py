"""Sections to the bytes of a report's files. Whatever text they hold stays text."""

import base64
import csv
import io
import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

import jinja2
import pyarrow.parquet as pq

from rayrec.core.arrays import Json
from rayrec.core.page import Download, Link, PageBlock, Paragraph, Section, Shaded, Table
from rayrec.core.redact import redact
from rayrec.report.figures import OKABE_ITO, draw, report_style

MOST_ROWS_SHOWN = 300
_BANNERS = {
    "simulated": "Simulated data: no figure on this page is a measurement.",
    "measured": "Measured data.",
    None: "The job does not say whether these data are measured or simulated; its `data` key can.",
}


def render(title: str, data: str | None, sections: Sequence[Section]) -> dict[str, bytes]:
    files, pages = {"index.html": b""}, {"": "index.html"}
    for page in dict.fromkeys(section.page for section in sections if section.page):
        pages[page] = _unused(page.lower(), "html", files)
        files[pages[page]] = b""

    def shown(block: PageBlock) -> Json:
        """What the template needs of a block. A named table or a plot also gets a file of its own."""
        if isinstance(block, Paragraph):
            return {"kind": "paragraph", "text": block.text, "warning": block.warning}
        if isinstance(block, Table):
            if file := block.name and _unused(block.name, "csv", files):
                files[file] = _csv(block)
            return {"kind": "table", "caption": block.caption, "file": file} | _cells(block, pages)
        if isinstance(block, Download):
            file, content = _unused(block.name, "parquet", files), io.BytesIO()
            pq.write_table(block.table, content)
            files[file] = content.getvalue()
            return {"kind": "download", "caption": block.caption, "file": file}
        file = _unused(block.name, "pdf", files)
        files[file], png = draw(block, simulated=data == "simulated")
        image = {"name": block.name, "width": round(block.inches[0] * 110), "png": base64.b64encode(png).decode()}
        return {"kind": "plot", "caption": block.caption, "file": file} | image

    contents: dict[str, list[tuple[str, list[Json]]]] = {page: [] for page in pages}
    with report_style():
        for section in sections:
            contents[section.page].append((section.title, [shown(block) for block in section.blocks]))
    loader = jinja2.PackageLoader("rayrec", "report")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    templates.filters.update(redact=redact, code_spans=_code_spans, anchor=_anchor)
    template = templates.get_template("page.html", globals={"title": title, "data": data, "banner": _BANNERS[data]})
    return files | {
        file: template.render(page=page, sections=contents[page]).encode(errors="replace")
        for page, file in pages.items()
    }


def _code_spans(text: str) -> list[tuple[str, str]]:
    """Pairs of plain text and the `code` that follows it, without credentials."""
    return re.findall(r"(.*?)(?:`([^`]+)`|\Z)", redact(text), re.DOTALL)


def _anchor(title: str) -> str:
    return re.sub(r"\W+", "-", redact(title).lower()).strip("-")


def _unused(name: str, ending: str, taken: dict[str, bytes]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:80]
    candidates = (f"{stem}{f'_{n}' if n > 1 else ''}.{ending}" for n in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def _headings(table: Table) -> list[str]:
    return list(dict.fromkeys(heading for row in table.rows for heading in row))


def _unshaded(value: Any) -> Any:
    return value.value if isinstance(value, Shaded) else value


def _csv(table: Table) -> bytes:
    def cell(value: Any) -> Any:
        value = value.text if isinstance(value, Link) else _unshaded(value)
        if not isinstance(value, str):
            return value
        # A spreadsheet would run such text as a formula.
        return f"'{redact(value)}" if re.match(r"\s*[=+\-@]|[\t\r]", value) else redact(value)

    text = io.StringIO()
    headings = _headings(table)
    rows: list[list[Any]] = [headings, *([row.get(heading) for heading in headings] for row in table.rows)]
    csv.writer(text).writerows([cell(value) for value in row] for row in rows)
    return text.getvalue().encode(errors="replace")


def _number_format(values: list[Any]) -> str:
    """Numbers of like size get the same decimals, so that a column lines up."""
    sizes = [abs(value) for value in values if isinstance(value, float) and value and math.isfinite(value)]
    if not sizes or max(sizes) > 50 * min(sizes) or min(sizes) < 1e-4:
        return ".4g"
    most = max(2 - math.floor(math.log10(min(sizes))), 0)
    return f".{next((n for n in range(most) if all(round(size, n) == size for size in sizes)), most)}f"


def _cells(table: Table, pages: dict[str, str]) -> Json:
    """The headings and the cells to show, each with whether it is text, and a cell with its link and its colour."""

    def cell(heading: str, value: Any) -> tuple[str, bool, str, str]:
        if isinstance(value, Link):
            anchor = f"#{_anchor(value.section)}" if value.section else ""
            return redact(value.text), False, pages[value.page] + anchor if value.page in pages else "", ""
        if isinstance(value, Shaded):
            colour = f"{OKABE_ITO[int(value.shade > 0)]}{round(160 * min(abs(value.shade), 1)):02x}"
            return number(heading, value.value), False, "", colour
        return (redact(value), True, "", "") if isinstance(value, str) else (number(heading, value), False, "", "")

    def number(heading: str, value: Any) -> str:
        if value is None or math.isnan(value):
            return "\N{EN DASH}"
        if isinstance(value, numbers.Integral):
            return str(value) if heading.lower() in ("run", "event") else f"{value:,}"
        return f"{value:,.0f}" if abs(value) >= 1e4 else format(value, formats[heading])

    headings, shown = _headings(table), table.rows[:MOST_ROWS_SHOWN]
    formats = {heading: _number_format([_unshaded(row.get(heading)) for row in shown]) for heading in headings}
    return {
        "headings": [(redact(name), any(isinstance(row.get(name), str) for row in shown)) for name in headings],
        "rows": [[cell(name, row.get(name)) for name in headings] for row in shown],
        "more_rows": len(table.rows) - len(shown),
    }
