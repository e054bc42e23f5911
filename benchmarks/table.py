"""Results as Markdown tables, and their places in a page."""

import math
import re
from typing import Any

Row = dict[str, Any]
VERDICT = "Met"
LINEAR = 12
"""Ten times the input may cost this much more: linear, within the noise of a timing."""


def shown(value: float, unit: str = "") -> str:
    """Three significant figures."""
    if not math.isfinite(value):
        return "not resolved"
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    elif unit == "B":
        value, unit = (value / 1e9, "GB") if value >= 1e9 else (value / 1e6, "MB")
    elif value >= 1e6:
        value, unit = value / 1e6, f"million {unit}"
    return f"{float(f'{value:.3g}'):,g} {unit}".strip()


def compare(
    work: str,
    ours: float,
    unit: str,
    peer: str = "",
    theirs: float | None = None,
    at_least: float | None = None,
    at_most: float | None = None,
) -> Row:
    """The target bounds the ratio of ours to theirs or, with no peer, our own figure."""
    figure = ours if theirs is None else ours / theirs
    target, met = "", None
    if (bound := at_most if at_least is None else at_least) is not None:
        sign, met = ("≤", figure <= bound) if at_least is None else ("≥", figure >= bound)
        target = f"{sign} {shown(bound, unit)}" if theirs is None else f"{sign} {shown(bound)}×"
    against = (
        ("", "") if theirs is None else (f"{peer}: {shown(theirs, unit)}", shown(figure) + "×" * math.isfinite(figure))
    )
    return dict(
        zip(
            ("Work", "rayrec", "Against", "Ratio", "Target", VERDICT),
            (work, shown(ours, unit), *against, target, met),
            strict=True,
        )
    )


def markdown(rows: list[Row], judged: bool = True) -> str:
    if judged:
        rows = [row | {VERDICT: {True: "yes", False: "**no**", None: ""}[row.get(VERDICT)]} for row in rows]
    headings = [name for name in rows[0] if any(row[name] for row in rows) and (judged or name != VERDICT)]
    lines = [headings, ["---"] * len(headings), *([row[name] for name in headings] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def fill(page: str, name: str, table: str) -> str:
    """A page that has no place for this table stays as it is."""
    place = re.compile(rf"(<!-- table: {name} -->\n).*?(<!-- end -->)", re.DOTALL)
    return place.sub(lambda marks: f"{marks[1]}\n{table}\n\n{marks[2]}", page)
