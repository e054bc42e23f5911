"""Sections to the bytes of a report's files. Whatever text they hold stays text."""

import base64
import csv
import io
import math
import numbers
import re
import warnings
from collections.abc import Sequence
from html import escape
from importlib.resources import files as package_files
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogFormatter, LogFormatterMathtext

from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.core.redact import redact

MOST_ROWS_SHOWN = 300
_OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.prop_cycle": f"cycler(color={_OKABE_ITO})",
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "pdf.fonttype": 42,
}
_BANNERS = {
    "simulated": "Simulated data: no figure on this page is a measurement.",
    "measured": "Measured data.",
    None: "The job does not say whether these data are measured or simulated; its `data` key can.",
}


def render(title: str, data: str | None, sections: Sequence[Section]) -> dict[str, bytes]:
    files: dict[str, bytes] = {}
    body = []
    for number, section in enumerate(sections):
        body.append(f'<section id="s{number}"><h2>{_text(section.title)}</h2>')
        for block in section.blocks:
            if isinstance(block, Paragraph):
                body.append(f'<p class="{"warning" if block.warning else ""}">{_text(block.text)}</p>')
            elif isinstance(block, Table):
                name = _unused(block.name, "csv", files)
                files[name] = _csv(block)
                body.append(f"<figure>{_caption(block.caption, name)}{_html_table(block)}</figure>")
            else:
                name = _unused(block.name, "pdf", files)
                files[name], png = _draw(block, simulated=data == "simulated")
                source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
                image = f'<img alt="{_text(block.name)}" width="{block.inches[0] * 110:.0f}" src="{source}">'
                body.append(f"<figure>{image}{_caption(block.caption, name)}</figure>")
        body.append("</section>")
    contents = "".join(f'<a href="#s{n}">{_text(section.title)}</a>' for n, section in enumerate(sections))
    page = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">""",  # noqa: E501
        f"<title>{_text(title)}</title><style>{package_files(__package__).joinpath('page.css').read_text()}</style>",
        f'</head><body><h1>{_text(title)}</h1><p class="banner {data or ""}">{_text(_BANNERS[data])}</p>',
        f"<nav>{contents}</nav>",
        *body,
        "</body></html>",
    ]
    return files | {"index.html": "\n".join(page).encode(errors="replace")}


def _text(text: str) -> str:
    return re.sub("`([^`]+)`", r"<code>\1</code>", escape(redact(text)))


def _unused(name: str, ending: str, taken: dict[str, bytes]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:80]
    candidates = (f"{stem}{f'_{n}' if n > 1 else ''}.{ending}" for n in range(1, len(taken) + 2))
    return next(candidate for candidate in candidates if candidate not in taken)


def _caption(caption: str, file: str) -> str:
    return f'<figcaption>{_text(caption)} <a href="{file}">{file.rpartition(".")[2].upper()}</a></figcaption>'


def _headings(table: Table) -> list[str]:
    return list(dict.fromkeys(heading for row in table.rows for heading in row))


def _csv(table: Table) -> bytes:
    def cell(value: Any) -> Any:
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


def _html_table(table: Table) -> str:
    def cell(heading: str, value: Any) -> str:
        if isinstance(value, str):
            return f'<td class="text">{escape(redact(value))}</td>'
        if value is None or math.isnan(value):
            return "<td>&ndash;</td>"
        if isinstance(value, numbers.Integral):
            return f"<td>{value}</td>" if heading.lower() in ("run", "event") else f"<td>{value:,}</td>"
        return f"<td>{value:,.0f}</td>" if abs(value) >= 1e4 else f"<td>{value:{formats[heading]}}</td>"

    headings, shown = _headings(table), table.rows[:MOST_ROWS_SHOWN]
    formats = {heading: _number_format([row.get(heading) for row in shown]) for heading in headings}
    texts = {heading for row in shown for heading, value in row.items() if isinstance(value, str)}
    head = "".join(f'<th class="{"text" if name in texts else ""}">{escape(name)}</th>' for name in headings)
    rows = "".join(f"<tr>{''.join(cell(name, row.get(name)) for name in headings)}</tr>" for row in shown)
    rest = len(table.rows) - len(shown)
    more = f"<p>{rest:,} more rows are in the CSV file.</p>" if rest else ""
    return f'<div class="table"><table><thead><tr>{head}</tr></thead><tbody>{rows}</tbody></table></div>{more}'


def _draw(plot: Plot, simulated: bool) -> tuple[bytes, bytes]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        margin = 0.12 / plot.inches[1] if simulated else 0
        figure = Figure(figsize=plot.inches, layout=ConstrainedLayoutEngine(rect=(0, margin, 1, 1 - margin)), dpi=150)
        plot.draw(figure)
        _spell_out_log_ticks(figure)
        if simulated:
            figure.text(0.998, 0.004, "Simulated data", ha="right", va="bottom", size=7, color="0.4")
        pdf, png = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png")
        figure.set_layout_engine("none")  # The layout is settled, and costs as much as the drawing.
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return pdf.getvalue(), png.getvalue()


def _spell_out_log_ticks(figure: Figure) -> None:
    """matplotlib's own labels on a log axis are TeX, which is switched off so that users' names stay literal."""

    class PlainLog(LogFormatter):
        def __call__(self, x: float, pos: int | None = None) -> str:
            if not super().__call__(x, pos):
                return ""
            mantissa, exponent = f"{x:.0e}".split("e")
            power = "10" + str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
            return f"{x:g}" if 1e-2 <= abs(x) < 1e4 else power if mantissa == "1" else f"{mantissa}×{power}"

    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter(PlainLog())
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(PlainLog())
