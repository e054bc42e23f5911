"""How a bar shares its light among the channels, and how much that scatters, at every position along it.

An event's *pattern* is the square root of each channel's share of the light. Photo-statistics then scatter it about
equally everywhere, and an empty channel is no special case. Its *brightness* is the logarithm of the total, and its
*excess* the brightness above the usual at its position. *Features* are the pattern and the brightness. x is in mm.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.detectors.psd.bar import Bar, as_column
from rayrec.detectors.psd.calibration.attenuation import Attenuation
from rayrec.detectors.psd.calibration.curves import interpolate, smooth
from rayrec.detectors.psd.calibration.spectrum import Spectrum, charge_peaks, peak_cores
from rayrec.detectors.psd.statistics import between, evenly, rare_chi2

FEWEST_EVENTS = 30
MOST_EVENTS = 200_000
FIT_NODES = 160
NODES = 1024
EDGE_SHARE = 0.002
"""The share of events at each end that is too sparse to count as scanned."""
SEEN_SHARE, SEEN_EVENTS = 0.2, 100
"""A node with less than this share of the mean count of events, and fewer than these, lies in a gap of the scan."""
WIDE_BEAM_EDGE_SHARE = 0.01
MARGIN_SIGMAS = 3.0
WIDEST_MARGIN = 0.25
OUTWARDS = np.array([-1, 1])
NARROWEST = 0.7
"""More light narrows the widths only up to twice the usual, or that of the heaviest ion that training saw."""
PHOTO_STATISTICS = 0.5
"""The `narrowing` of pure counting: relative widths go as 1/√N."""


def light_features(signals: Array, scale: Array) -> Array:
    """With light L = signal × scale: a row of √(L / ΣL) for each channel, and a last row of ln ΣL."""
    from rayrec.detectors.psd.kernels import fill_features

    features = np.empty((len(signals) + 1, signals.shape[1]), np.float32)
    fill_features(np.ascontiguousarray(signals, np.float32), np.array(scale), features)
    return features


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
    narrowest: Array
    """The excess from which they stop narrowing."""
    events: Array
    """How many it was fitted to."""
    seen: Array
    """On the grid, whether the beam lit that place. Elsewhere the curves only bridge the gap."""

    @classmethod
    def from_state(cls, state: Arrays) -> Self:
        if "light.events" not in state:  # Model format 1. Its other methods have a bin of σ for some 450 events.
            events = state["events"] if "events" in state else np.array([450 * len(state["sigmas"])])
            state = state | {"light.events": events, "light.narrowest": np.array([NARROWEST], np.float32)}
        state = {"light.seen": np.ones(len(state["light.grid"]), bool)} | state
        return cls(**{field.name: state[f"light.{field.name}"] for field in fields(cls)})

    @property
    def state(self) -> Arrays:
        return {f"light.{field.name}": getattr(self, field.name) for field in fields(self)}

    def features(self, signals: Array) -> Array:
        return light_features(signals, self.scale)

    def signals(self, features: Array) -> Array:
        """The inverse of `features`."""
        return np.asarray(features[:-1] ** 2 * np.exp(features[-1]) / self.scale)

    def deviations(self, features: Array, x: Array) -> tuple[Array, Array]:
        """Each channel's pull at x, (pattern − mean) / width, and the excess there."""
        residuals = features - interpolate(self.means, self.grid, x)
        return residuals[:-1] / interpolate(self.widths, self.grid, x), residuals[-1]

    def misfit(self, features: Array, x: Array) -> tuple[Array, Array]:
        """The pattern's chi2 at x, with the widths scaled to the event's light, and the excess there."""
        from rayrec.detectors.psd.kernels import misfit

        per_mm = 1 / (self.grid[1] - self.grid[0])
        constants = np.array([self.grid[0], per_mm, self.narrowing[0], self.narrowest[0]], np.float32)
        chi2, excess = misfit(features, np.require(x, np.float32, ["C", "W"]), constants, *self._tables)
        return chi2, excess

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        pairs = np.ascontiguousarray(np.dstack([self.means[:-1], 1 / self.widths]), np.float32)
        return pairs.view(np.uint64)[..., 0].copy(), self.means[-1].copy()

    def compose(self, pulls: Array, excess: Array, x: Array) -> Array:
        """The features of events at x that deviate so: the inverse of `deviations`."""
        features = interpolate(self.means, self.grid, x)
        pattern = np.maximum(features[:-1] + pulls * interpolate(self.widths, self.grid, x), 1e-6)
        features = np.vstack([pattern / np.linalg.norm(pattern, axis=0), features[-1] + excess])
        return features.astype(np.float32, order="C")

    def amplitudes(self, x: Array) -> tuple[Array, Array]:
        """Each channel's mean √light at x, and its variance, for the usual brightness.

        Dividing by the total, as the pattern does, hides the share mean² of a channel's variance.
        """
        means, widths = interpolate(self.means, self.grid, x), interpolate(self.widths, self.grid, x)
        pattern, total = np.maximum(means[:-1], 1e-3), np.exp(means[-1])
        return pattern * np.sqrt(total), total * widths**2 / np.maximum(1 - pattern**2, 0.02)

    def attenuation(self, bar: Bar) -> Attenuation:
        x = evenly(self.scanned, 100)
        return Attenuation.fit(bar, x, 2 * np.log(self.amplitudes(x)[0]))

    def extent(self, bar: Bar) -> Array:
        """Where hits can lie: between the bar's `ends`, or else as far as its sensors and the scan go."""
        known = [*bar.positions, *self.lit]
        return np.array(bar.ends or [min(known), max(known)])


def fit_light(bar: Bar, signals: Array, x: Array, spots: Array) -> tuple[LightModel, Spectrum]:
    """From events at the true positions x, which belong to the scan points `spots`."""
    signals, x = signals[:, :MOST_EVENTS], x[:MOST_EVENTS].astype(np.float64)
    covered = np.quantile(x, [EDGE_SHARE, 1 - EDGE_SHARE], method="nearest")
    # A wide beam covers the bar well beyond its centre.
    wide = np.quantile(x, [WIDE_BEAM_EDGE_SHARE, 1 - WIDE_BEAM_EDGE_SHARE]) - OUTWARDS * np.ptp(covered) / 100
    scanned = np.array([min(spots.min(), wide[0]), max(spots.max(), wide[1])]).clip(*covered)
    scale = as_column(1 / np.maximum(np.median(signals, axis=1), 1e-30))
    inside = between(x, covered)
    nodes, features = np.linspace(covered[0], covered[1], FIT_NODES), light_features(signals[:, inside], scale)
    level, peaks, core = _fit_brightness(nodes, x[inside], features[-1])
    excess, narrowest = features[-1] - interpolate(level, nodes, x[inside])[0], max(NARROWEST, peaks[-1] + 0.3)
    means, widths, narrowing = _fit_pattern(nodes, x[inside], features[:-1], np.minimum(excess, narrowest), core)
    means = np.vstack([means, level])
    lengths, slopes = _end_slopes(nodes, means, widths)
    lit = scanned + OUTWARDS * np.maximum(_margins(bar, scanned, lengths), abs(covered - scanned) / 2)
    lit = lit.clip(*bar.ends) if bar.ends else lit
    grid = np.linspace(min(lit[0], covered[0]), max(lit[1], covered[1]), NODES)
    beyond = slopes[0] * np.minimum(grid - covered[0], 0) + slopes[1] * np.maximum(grid - covered[1], 0)
    model = LightModel(
        scale=scale,
        scanned=scanned.clip(*lit),
        lit=lit,
        reach=scanned + OUTWARDS * lengths / 2,
        spread=x.std(keepdims=True),
        grid=grid,
        means=(interpolate(means, nodes, grid) + beyond).astype(np.float32),
        widths=interpolate(widths, nodes, grid).astype(np.float32),
        narrowing=np.array([narrowing], np.float32),
        narrowest=np.array([narrowest], np.float32),
        events=np.array([len(x)]),
        seen=_seen(grid, x[inside][core]),
    )
    return model, Spectrum.fit(excess, peaks)


def _seen(grid: Array, x: Array) -> Array:
    counts, edges = np.histogram(x, FIT_NODES, (grid[0], grid[-1]))
    is_lit = counts >= min(SEEN_SHARE * counts.mean(), SEEN_EVENTS)
    return np.asarray(is_lit[np.digitize(grid, edges[1:-1])])


def _fit_brightness(grid: Array, x: Array, brightness: Array) -> tuple[Array, Array, Array]:
    """The usual brightness of the lowest charge; each charge's excess over that; and which events lie in their cores.

    Every charge has the same curve but for a factor, so all help to fit it. The peaks sharpen from round to round.
    """
    level = smooth(grid, x, brightness[None])
    for _ in range(4):
        excess = brightness - interpolate(level, grid, x)[0]
        peaks = charge_peaks(excess)
        nearest, weights = peak_cores(excess, peaks)
        totals = np.bincount(nearest, weights, len(peaks))
        peaks = np.divide(np.bincount(nearest, weights * excess, len(peaks)), totals, out=peaks, where=totals > 0)
        peaks, core = peaks - peaks[0], weights > 0
        level = smooth(grid, x[core], (brightness - peaks[nearest])[None, core], weights[core])
    return level, peaks, core


def _fit_pattern(
    grid: Array, x: Array, pattern: Array, excess: Array, core: Array, least_width: float = 0.25
) -> tuple[Array, Array, float]:
    """Fits in rounds, each without the last one's outliers: pile-up and wrong tracks.

    A width is √(π/2) · mean |residual|, as for a Gaussian, and at least `least_width` times its mean along the bar.
    """
    fits, narrowing = np.ones(len(x), bool), PHOTO_STATISTICS
    for round_ in range(3):
        precision = np.exp(narrowing * excess)
        # Until outliers are out, a bright one would weigh too much.
        means = smooth(grid, x[fits], pattern[:, fits], np.where(core, precision, 1)[fits] ** round_)
        residuals = (pattern - interpolate(means, grid, x)) * precision
        sizes = abs(residuals[:, fits & core]) * np.sqrt(np.pi / 2)
        floor = least_width * sizes.mean(axis=1, keepdims=True) + 1e-6
        widths = np.maximum(smooth(grid, x[fits & core], sizes), floor)
        chi2 = np.square(residuals / interpolate(widths, grid, x)).sum(axis=0)
        fits = chi2 < rare_chi2(len(pattern))
        narrowing = _refit_narrowing(narrowing, excess[fits & core], chi2[fits & core])
    return means, widths, narrowing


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
