"""What sets badly reconstructed events apart: the paper's Figures 12 and 13."""

from functools import partial

import numpy as np
import pyarrow as pa
from matplotlib.figure import Figure

from rayrec.core.arrays import Array, column
from rayrec.core.page import Plot, Section
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.evaluation import MOST_TEST_EVENTS, Residuals
from rayrec.detectors.psd.methods.ratio import pair_ratios
from rayrec.detectors.psd.report.drawing import MOST_PAIRS_DRAWN, bins_for, inches, letter, panels, per_bin
from rayrec.detectors.psd.report.study import Study
from rayrec.detectors.psd.selection.rows import passes_paper_cuts, signals_of
from rayrec.detectors.psd.selection.scan import scan_points

FEWEST_SHOWN = 25
Classes = dict[str, Array]


def outlier_sections(study: Study) -> list[Section]:
    bar, name = study.bar, "kan" if "kan" in study.found else list(study.found)[-1]
    rows = pa.concat_tables([study.rows, study.record.sample.validation.slice(0, MOST_TEST_EVENTS)])
    points = scan_points(bar, rows)
    if not points:
        return []
    rows = rows.take(points[max(len(points) // 2 - 1, 0)])
    # Behind the paper's cuts, a small sample has next to no large deviation left to show.
    shown = passes_paper_cuts(rows)
    size, signals = abs(Residuals.of(study.model, name, rows).errors), signals_of(rows)
    near, far = study.limits[0], study.limits[-1]
    if np.count_nonzero(shown & (size > far)) < 2 * FEWEST_SHOWN:
        shown = np.ones(len(rows), bool)
    if np.count_nonzero(shown & (size > far)) < FEWEST_SHOWN:
        near, far = (float(f"{limit:.2g}") for limit in np.quantile(size, [0.5, 0.75]))
    classes = {
        f"E1: within ±{near:g} mm": signals[:, shown & (size < near)],
        f"E2: beyond ±{far:g} mm": signals[:, shown & (size > far)],
    }
    counts = " and ".join(f"{members.shape[1]:,}" for members in classes.values())
    events = (
        f"the test and validation events at x = {np.median(column(rows, 'x')):.0f} mm that `{name}` reconstructs "
        f"well (E1) and badly (E2): {counts} events, {'without' if shown.all() else 'behind'} the paper's ratio and "
        "energy cuts"
    )
    pairs = bar.pairs[:MOST_PAIRS_DRAWN]
    channels, columns = list(dict.fromkeys(pair[side] for side in (0, 1) for pair in pairs)), max(len(pairs), 2)
    spectra = f"Spectra of {events} (the paper's Figure 12)."
    draw_spectra = partial(_draw_spectra, bar, channels, columns, signals[:, shown], classes)
    ratios = "Left/right ratios of the same two classes of event (the paper's Figure 13)."
    plots = [
        Plot("figure_12_spectra", spectra, draw_spectra, inches(len(channels), columns, 2.2)),
        Plot("figure_13_ratios", ratios, partial(_draw_ratios, bar, signals[:, shown], classes), inches(2, 2, 2.5)),
    ]
    return [Section("Large deviations", plots)]


def _edges(values: Array, events: int) -> Array:
    low, high = np.quantile(values, [0.02, 0.98])
    margin = 0.25 * (high - low) or 1
    return np.linspace(max(low - margin, 0), high + margin, bins_for(2 * events, 50))


def _draw_spectra(
    bar: Bar, channels: list[int], columns: int, signals: Array, classes: Classes, figure: Figure
) -> None:
    grid, fewest = panels(figure, len(channels), columns), min(members.shape[1] for members in classes.values())
    for axes, channel in zip(grid, channels, strict=True):
        edges = _edges(signals[channel], fewest)
        for label, members in classes.items():
            axes.stairs(100 * np.histogram(members[channel], edges)[0] / max(members.shape[1], 1), edges, label=label)
        axes.set(xlabel="Signal above pedestal", ylabel=per_bin(edges, counted="Events (%)"))
        axes.set_title(bar.names[channel], loc="left")
        axes.locator_params(nbins=4)
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)


def _draw_ratios(bar: Bar, signals: Array, classes: Classes, figure: Figure) -> None:
    grid = panels(figure, 2, 2, sharex=True)
    for axes, members in zip(grid, classes.values(), strict=True):
        edges = _edges(pair_ratios(bar, signals)[:MOST_PAIRS_DRAWN], members.shape[1])
        for pair, ratio in zip(bar.pairs[:MOST_PAIRS_DRAWN], pair_ratios(bar, members), strict=False):
            axes.stairs(*np.histogram(ratio, edges), label=bar.ratio_name(pair))
        axes.set(xlabel="Ratio", ylabel=per_bin(edges), ylim=(0, None if members.size else 1))
    letter(grid, classes)
    grid[0].legend()
