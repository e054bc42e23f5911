"""How a bar shares its light among the channels, and how much that scatters, at every position along it.

An event's *pattern* is the square root of each channel's share of the light. Photo-statistics then scatter it about
equally everywhere, and an empty channel is no special case. Its *brightness* is the logarithm of the total, and its
*excess* the brightness above the usual at its position. *Features* are the pattern and the brightness. x is in mm.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, column
from rayrec.core.errors import DataError
from rayrec.detectors.psd.bar import Bar, as_column, signals_of
from rayrec.detectors.psd.calibration.curves import interpolate, smooth
from rayrec.detectors.psd.statistics import between, centre_and_width

FEWEST_EVENTS = 30
MOST_EVENTS = 200_000
FIT_NODES = 160
NODES = 1024
SEARCH_STEP = 3
EDGE_SHARE = 0.002
"""The share of events at each end that is too sparse to count as scanned."""
MARGIN_SIGMAS = 3.0
WIDEST_MARGIN = 0.25
OUTWARDS = np.array([-1, 1])
OUTLIER_SIGMAS = 3.9
USUAL_BRIGHTNESS_SIGMAS = 3
PHOTO_STATISTICS = 0.5
"""The `narrowing` of pure counting: relative widths go as 1/√N."""


def light_features(signals: Array, scale: Array) -> Array:
    """With light L = signal × scale: a row of √(L / ΣL) for each channel, and a last row of ln ΣL."""
    from rayrec.detectors.psd.kernels import fill_features

    features = np.empty((len(signals) + 1, signals.shape[1]), np.float32)
    fill_features(np.ascontiguousarray(signals, np.float32), np.array(scale), features)
    return features


def outlier_chi2(channels: int) -> float:
    """The chi2 that one ordinary pattern in about 20,000 exceeds (Wilson and Hilferty)."""
    spread = 2 / (9 * channels)
    return float(channels * (1 - spread + OUTLIER_SIGMAS * np.sqrt(spread)) ** 3)


@dataclass(frozen=True)
class LightModel:
    scale: Array
    """Brings each channel's typical signal to 1."""
    scanned: Array
    """The first and last scan point."""
    lit: Array
    """The scanned range and a margin of a few resolutions, where the curves carry straight on."""
    reach: Array
    """Beyond these, a position is out of range. An event at the last scan point is seldom scattered so far."""
    spread: Array
    """The standard deviation of the training positions: the error of a guess that ignores the light."""
    grid: Array
    means: Array
    """The mean of each feature on the grid."""
    widths: Array
    """The pattern's σ on the grid, at the usual brightness."""
    narrowing: Array
    """The widths go as the light to minus this power."""

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        return cls(**{field.name: state[f"light.{field.name}"] for field in fields(cls)})

    @property
    def state(self) -> Arrays:
        return {f"light.{field.name}": getattr(self, field.name) for field in fields(self)}

    def features(self, signals: Array) -> Array:
        return light_features(signals, self.scale)

    def deviations(self, features: Array, x: Array) -> tuple[Array, Array]:
        """Each channel's pull at x, (pattern − mean) / width, and the excess there."""
        residuals = features - interpolate(self.means, self.grid, x)
        return residuals[:-1] / interpolate(self.widths, self.grid, x), residuals[-1]

    def misfit(self, features: Array, x: Array) -> tuple[Array, Array]:
        """The pattern's chi2 at x, with the widths scaled to the event's light, and the excess there."""
        from rayrec.detectors.psd.kernels import misfit

        constants = np.array([self.grid[0], 1 / (self.grid[1] - self.grid[0]), self.narrowing[0]], np.float32)
        chi2, excess = misfit(features, np.require(x, np.float32, ["C", "W"]), constants, *self._tables)
        return chi2, excess

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        return np.array(self.means, order="C"), np.array(1 / self.widths, order="C")

    def compose(self, pulls: Array, excess: Array, x: Array) -> Array:
        """The features of events at x that deviate so: the inverse of `deviations`."""
        features = interpolate(self.means, self.grid, x)
        pattern = np.maximum(features[:-1] + pulls * interpolate(self.widths, self.grid, x), 1e-6)
        features = np.vstack([pattern / np.linalg.norm(pattern, axis=0), features[-1] + excess])
        return features.astype(np.float32, order="C")

    def best_match(self, features: Array) -> Array:
        """The x at which each event's pattern has the lowest chi2, by a search along the bar."""
        from rayrec.detectors.psd.kernels import nearest_nodes

        nodes = nearest_nodes(features, *(table[:, ::SEARCH_STEP].copy() for table in self._tables))
        return np.asarray(self.grid[nodes * SEARCH_STEP], np.float32)

    @classmethod
    def fit(cls, bar: Bar, rows: pa.Table) -> Self:
        if len(rows) < FEWEST_EVENTS:
            raise DataError(f"only {len(rows)} events are left to train on, and a bar needs {FEWEST_EVENTS}")
        rows = rows.slice(0, MOST_EVENTS)
        signals, x = signals_of(rows), column(rows, "x").astype(np.float64)
        covered = np.quantile(x, [EDGE_SHARE, 1 - EDGE_SHARE], method="nearest")
        if covered[0] == covered[1]:
            raise DataError(f"every event is at x = {covered[0]:g} mm; training needs two or more positions")
        scanned = np.quantile(column(rows, "spot"), [0, 1]).clip(*covered)
        if np.ptp(scanned) < np.ptp(covered) / 2:
            scanned = covered
        scale = as_column(1 / np.maximum(np.median(signals, axis=1), 1e-30))
        inside = between(x, covered)
        nodes = np.linspace(covered[0], covered[1], FIT_NODES)
        means, widths, narrowing = _fit_curves(nodes, x[inside], light_features(signals[:, inside], scale))
        lengths, slopes = _end_slopes(nodes, means, widths)
        lit = scanned + OUTWARDS * np.maximum(_margins(bar, scanned, lengths), abs(covered - scanned) / 2)
        grid = np.linspace(min(lit[0], covered[0]), max(lit[1], covered[1]), NODES)
        beyond = slopes[0] * np.minimum(grid - covered[0], 0) + slopes[1] * np.maximum(grid - covered[1], 0)
        return cls(
            scale=scale,
            scanned=scanned,
            lit=lit,
            reach=scanned + OUTWARDS * lengths / 2,
            spread=x.std(keepdims=True),
            grid=grid,
            means=(interpolate(means, nodes, grid) + beyond).astype(np.float32),
            widths=interpolate(widths, nodes, grid).astype(np.float32),
            narrowing=np.array([narrowing], np.float32),
        )


def _fit_curves(grid: Array, x: Array, features: Array, least_width: float = 0.25) -> tuple[Array, Array, float]:
    """Fits in rounds, each without the last one's outliers: pile-up, wrong tracks and the Landau tail.

    A width is √(π/2) · mean |residual|, as for a Gaussian, and at least `least_width` times its mean along the bar.
    """
    pattern, brightness = features[:-1], features[-1:]
    fits = usual = np.ones(len(x), bool)
    narrowing = PHOTO_STATISTICS
    for _ in range(3):
        level = smooth(grid, x[usual], brightness[:, usual])
        excess = (brightness - interpolate(level, grid, x))[0]
        centre, width = centre_and_width(excess)
        usual = abs(excess - centre) <= USUAL_BRIGHTNESS_SIGMAS * width
        means = smooth(grid, x[fits], pattern[:, fits])
        residuals = (pattern - interpolate(means, grid, x)) * np.exp(narrowing * excess)
        sizes = abs(residuals[:, fits & usual]) * np.sqrt(np.pi / 2)
        floor = least_width * sizes.mean(axis=1, keepdims=True) + 1e-6
        widths = np.maximum(smooth(grid, x[fits & usual], sizes), floor)
        chi2 = np.square(residuals / interpolate(widths, grid, x)).sum(axis=0)
        fits = chi2 < outlier_chi2(len(pattern))
        narrowing = _refit_narrowing(narrowing, excess[fits & usual], chi2[fits & usual])
    return np.vstack([means, level]), widths, narrowing


def _refit_narrowing(current: float, excess: Array, chi2: Array, prior_sigma: float = 0.15) -> float:
    """From the slope of ln √chi2 against the excess. Where the light varies too little, photo-statistics decide."""
    lever, size = excess - excess.mean(), np.log(chi2 + 0.1) / 2
    variance, prior_variance = size.var() + 1e-9, prior_sigma**2
    measured = (current * lever @ lever - lever @ size) / variance
    combined = (measured + PHOTO_STATISTICS / prior_variance) / (lever @ lever / variance + 1 / prior_variance)
    return float(np.clip(combined, 0, PHOTO_STATISTICS))


def _end_slopes(grid: Array, means: Array, widths: Array) -> tuple[Array, list[Array]]:
    """At each end, the length in mm of the last MARGIN_SIGMAS resolutions, and the curves' slopes over it."""
    channels, most = len(widths), int(WIDEST_MARGIN * len(grid))
    lengths, slopes = [], []
    for inwards in (slice(None), slice(None, None, -1)):
        curves, places = means[:, inwards], grid[inwards]
        distance = np.square((curves[:-1] - curves[:-1, :1]) / widths[:, inwards][:, :1]).sum(axis=0)
        far = distance * (channels - 1) / channels >= MARGIN_SIGMAS**2  # The shares sum to 1, which costs a channel.
        node = min(int(far.argmax()), most) if far.any() else most
        lengths.append(abs(places[node] - places[0]))
        slopes.append((curves[:, node : node + 1] - curves[:, :1]) / (places[node] - places[0]))
    return np.array(lengths), slopes


def _margins(bar: Bar, scanned: Array, lengths: Array, slack_in_spans: float = 0.02) -> Array:
    """A margin stops at the outermost channel: past it the bar ends, or the curves turn back."""
    room = (np.array([min(bar.positions), max(bar.positions)]) - scanned) * OUTWARDS
    return np.where(room > -slack_in_spans * bar.span, np.clip(room, 0, lengths), lengths)
