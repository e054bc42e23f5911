"""One bar as it was calibrated."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rayrec.core.method import Model
from rayrec.core.page import Plot, Section, Table
from rayrec.detectors.psd.quality.model_summary import light_of, timing_of
from rayrec.detectors.psd.report.drawing import MOST_IN_LEGEND, TRUE_X, WIDTH
from rayrec.detectors.psd.statistics import between


def bar_section(model: Model) -> Section:
    caption = (
        "How the light is shared along the bar, with each channel scaled to its typical signal. Bands show the "
        "scatter of single events (1σ). An event that fits nowhere along these curves is flagged."
    )
    plot = Plot("light_sharing", caption, partial(_draw, model), (WIDTH, 3.2))
    return Section("The bar", [channel_table("channels", model), plot])


def channel_table(name: str, model: Model) -> Table:
    layout, calibration = model.layout, model.calibration
    columns = {
        "channel": layout["channels"],
        "position (mm)": layout["positions"],
        "pedestal": calibration["pedestals"],
        "noise": [noise or None for noise in calibration["noise"]],
        "threshold": calibration["thresholds"],
        "typical signal": calibration["typical"],
        "saturates at": calibration["saturation"],
    }
    if ranges := calibration.get("gain_ranges"):
        columns["high over low gain"] = [own and own["ratio"] for own in ranges]
        columns["low gain from signal"] = [own and own["switch"] for own in ranges]
    if timing := timing_of(model):
        timed = np.isfinite(timing.variance[0, :, 0])
        delays, walk = timing.delays[:, 0] - timing.delays[timed, 0].min(), timing.walk.sum(axis=0)[:, 0]
        for heading, values in (("cable delay", delays), ("time walk at typical signal", walk)):
            columns[heading] = [float(value) if has else None for value, has in zip(values, timed, strict=True)]
    rows = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    return Table(name, "The channels, in the units of their columns. Thresholds are from the pedestal.", rows)


def draw_sharing(axes: Axes, model: Model) -> None:
    light = light_of(model)
    names, nodes = model.layout["channels"], np.flatnonzero(between(light.grid, light.scanned))[::3]
    for name, mean, width in zip(names, light.means[:-1, nodes], light.widths[:, nodes], strict=True):
        (line,) = axes.plot(light.grid[nodes], 100 * mean**2, label=name, linewidth=1.2)
        low, high = 100 * (mean - width) ** 2, 100 * (mean + width) ** 2
        axes.fill_between(light.grid[nodes], low, high, color=line.get_color(), alpha=0.15, lw=0)
    axes.set(xlabel=TRUE_X, ylabel="Share of the light (%)")
    if len(names) <= MOST_IN_LEGEND:
        axes.legend(axes.lines, names, loc="upper center", ncols=min(len(names), 2 if len(names) < 5 else 3))
        axes.set_ylim(None, 1.2 * axes.get_ylim()[1])


def _draw(model: Model, figure: Figure) -> None:
    draw_sharing(figure.add_subplot(), model)
