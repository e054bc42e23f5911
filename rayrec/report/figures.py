"""Plots to PDF and PNG, in the report's style.

A report's time is nearly all matplotlib's, which works out every tick and label again at each look, and cuts the font
down again for each PDF. So what can be settled once is settled here.
"""

import gc
import io
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from fontTools import subset
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, FontProperties, findfont, fontManager
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import FixedLocator, LogFormatter, LogFormatterMathtext

from rayrec.core.page import Plot

OKABE_ITO = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
_STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titley": 1.0,
    "axes.prop_cycle": f"cycler(color={OKABE_ITO})",
    "xtick.direction": "in",
    "ytick.direction": "in",
    "xtick.top": True,
    "ytick.right": True,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "pdf.fonttype": 42,
}
_LITERAL = dict.fromkeys(("text.parse_math", "text.usetex", "axes.formatter.use_mathtext"), False)
_FONT = "DejaVu Sans"
_USUAL_LETTERS = bytes(range(32, 127)).decode() + "σχ×−±⁻⁰¹²³⁴⁵⁶⁷⁸⁹"


def _is_unset(key: Any) -> bool:
    return bool(matplotlib.rcParams[key] == matplotlib.rcParamsDefault[key])


@contextmanager
def report_style() -> Iterator[None]:
    """What the user's matplotlibrc sets stays as it is, but no text is ever read as TeX."""
    style: dict[Any, Any] = {key: value for key, value in _STYLE.items() if _is_unset(key)} | _LITERAL
    with ExitStack() as stack:
        if all(map(_is_unset, matplotlib.rcParams.find_all(r"^font\.(?!size)|(title|label)weight"))):
            style["font.family"] = [stack.enter_context(_usual_letters()), _FONT]
        stack.enter_context(matplotlib.rc_context(style))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def _usual_letters() -> Iterator[str]:
    """The family of a small part of the font, which a PDF embeds ten times as quickly as the whole."""
    options = subset.Options(legacy_kern=True, notdef_outline=True)
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH"]
    cutter = subset.Subsetter(options)
    cutter.populate(text=_USUAL_LETTERS)
    whole = str(findfont(FontProperties(family=[_FONT])))
    with tempfile.TemporaryDirectory() as folder, subset.load_font(whole, options) as font:
        cutter.subset(font)
        font.save(f"{folder}/letters.ttf")
        # matplotlib remembers each family's file, so a new file needs a new name.
        entry = FontEntry(fname=f"{folder}/letters.ttf", name=Path(folder).name, size="scalable")
        fontManager.ttflist.append(entry)
        try:
            yield entry.name
        finally:
            fontManager.ttflist.remove(entry)


@contextmanager
def _collecting_afterwards() -> Iterator[None]:
    """A figure's many small objects would make Python search all its memory for garbage, several times."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def draw(plot: Plot, simulated: bool) -> tuple[bytes, bytes]:
    """The PDF and the PNG. Call it within `report_style`."""
    with _collecting_afterwards():
        return _draw(plot, simulated)


def _draw(plot: Plot, simulated: bool) -> tuple[bytes, bytes]:
    margin = 0.12 / plot.inches[1] if simulated else 0
    figure = Figure(figsize=plot.inches, layout=ConstrainedLayoutEngine(rect=(0, margin, 1, 1 - margin)), dpi=150)
    canvas: Any = FigureCanvasAgg(figure)
    plot.draw(figure)
    if simulated:
        figure.text(0.998, 0.004, "Simulated data", ha="right", va="bottom", size=7, color="0.4")
    every_axis = [axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)]
    for axis in every_axis:
        _settle_ticks(axis)
    for spine in (spine for axes in figure.axes for spine in axes.spines.values()):
        spine.set_in_layout(False)
    pdf, png = io.BytesIO(), io.BytesIO()
    canvas.print_png(png, pil_kwargs={"compress_level": 3})
    figure.set_layout_engine(None if _is_unset("figure.autolayout") else "none")
    for axis in every_axis:
        place = axis.label.get_transform().transform(axis.label.get_position())
        axis.set_label_coords(*axis.axes.transAxes.inverted().transform(place))
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return pdf.getvalue(), png.getvalue()


class _PlainLog(LogFormatter):
    """matplotlib's own labels on a log axis are TeX, which is switched off so that users' names stay literal."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().__call__(x, pos):
            return ""
        mantissa, exponent = f"{x:.0e}".split("e")
        power = "10" + str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
        return f"{x:g}" if 1e-2 <= abs(x) < 1e4 else power if mantissa == "1" else f"{mantissa}×{power}"


def _settle_ticks(axis: Axis) -> None:
    low, high = sorted(axis.get_view_interval())
    slack = 1e-9 * (high - low)
    for ticker, places, set_locator, set_formatter in (
        (axis.major, axis.get_majorticklocs(), axis.set_major_locator, axis.set_major_formatter),
        (axis.minor, axis.get_minorticklocs(), axis.set_minor_locator, axis.set_minor_formatter),
    ):
        if isinstance(ticker.formatter, LogFormatterMathtext):
            set_formatter(_PlainLog())
        if len(places := np.asarray(places)) and not isinstance(ticker.locator, FixedLocator):
            set_locator(FixedLocator(places[(places >= low - slack) & (places <= high + slack)].tolist()))
    axis.remove_overlapping_locs = False
