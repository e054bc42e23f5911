"""Gains from a beam that lights only a few resolutions of the bar, with no times or tracks.

Such a beam gives one mean pattern and one total light. Wherever the beam is taken to be, some gains explain these
exactly. So every place and width is tried: the run is steady if one of them needs no change of gains, and otherwise
each is as likely as the gains that it needs. How far apart the likely places lie is the error of every position.
"""

from functools import cached_property

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.drift import gain_fit
from rayrec.detectors.psd.drift.comparison import FEWEST_EVENTS, Compared
from rayrec.detectors.psd.drift.gain_fit import CHANGE_SIGMAS, MODEL_ERROR, PLACES, SPREADS, GainFit
from rayrec.detectors.psd.methods.posterior import Posterior
from rayrec.detectors.psd.statistics import median, rare_chi2

NODES_PER_STEP, MOST_NODES = 6, 1500
WIDTHS = 12
SOUND_SHARE = 0.9
STRAY_MEDIANS = 5
"""An event whose pattern is this much further from the median than most belongs to the beam's halo."""
WIDTH_TOLERANCE = 0.2
"""At each place, the widths are tried whose scatter of the pattern is within this of the best match, in its ln."""
SCATTER_ERROR = 0.1
CAUTION = 0.6
"""Probabilities are raised to this power, since little is known of how gains really drift."""


def _patterns(events: Compared) -> tuple[Array, Array, Array]:
    """The channels that are nearly always sound; the beam's events in which those are; and the events' patterns."""
    channels = events.sound.mean(axis=1) >= SOUND_SHARE
    rows = np.flatnonzero(events.sound[channels].all(axis=0) & events.is_ordinary)
    light = np.maximum(events.light[channels].take(rows, axis=1), 1e-12)
    patterns = np.sqrt(light / light.sum(axis=0))
    if len(rows) < FEWEST_EVENTS or not channels.any():
        return channels, rows, patterns
    distances = np.linalg.norm(patterns - np.sort(patterns)[:, len(rows) // 2, None], axis=0)
    in_beam = distances <= STRAY_MEDIANS * median(distances)
    return channels, rows[in_beam], patterns[:, in_beam]


def beam_width(events: Compared) -> float:
    """The beam's σ in resolutions, from how much more the pattern scatters than the light's statistics explain."""
    channels, rows, patterns = _patterns(events)
    if channels.sum() < 2 or len(rows) < FEWEST_EVENTS:
        return np.inf
    noise = (patterns**2 * (1 - patterns**2) / (4 * events.weights[channels].take(rows, axis=1))).mean(axis=1)
    return float(np.sqrt(max(patterns.var(axis=1).sum() / noise.sum() - 1, 0) * (channels.sum() - 1)))


class NarrowBeamFitter:
    def __init__(self, posterior: Posterior) -> None:
        self.posterior, self.light = posterior, posterior.light
        self._beams: dict[bytes, tuple[Array, Array, Array, Array]] = {}

    @cached_property
    def _x(self) -> Array:
        first, last = self.light.extent(self.posterior.bar)
        step = (self.posterior.nodes[1] - self.posterior.nodes[0]) / NODES_PER_STEP
        return np.linspace(first, last, min(round((last - first) / step), MOST_NODES))

    def _beams_for(self, channels: Array) -> tuple[Array, Array, Array, Array]:
        """Each [..., shape, centre], for flat and bell-shaped beams: mean x, pattern and brightness, and the pattern's
        relative variance from the beam's width and from the light's statistics."""
        if (key := channels.tobytes()) not in self._beams:
            means, variances = (own[channels] for own in self.posterior.amplitudes(self._x))
            total = (means**2).sum(axis=0)
            pattern = means / np.sqrt(total)
            curves = np.vstack([self._x, np.log(total), pattern, pattern**2, variances * (1 - pattern**2) / total])
            reaches = np.unique(np.geomspace(2, len(self._x), WIDTHS).astype(int)) // 2
            flat = [_running_mean(curves, reach) for reach in reaches]
            bells = [_running_mean(_running_mean(own, reach), reach) for own, reach in zip(flat, reaches, strict=True)]
            beams = np.stack([curves, *flat, *bells], axis=1)
            patterns, squares, noise = np.split(beams[2:], 3)
            self._beams[key] = beams[0], patterns, beams[1], np.array([squares - patterns**2, noise]) / patterns**2
        return self._beams[key]

    def __call__(self, events: Compared, dead: Array) -> GainFit:
        """From events whose gains have not been corrected. `beam_width` must be finite for them."""
        channels, rows, seen = _patterns(events)
        x, patterns, brightness, (spread, noise) = self._beams_for(channels)
        dimness = np.exp(-2 * self.light.narrowing * np.minimum(events.excess[rows], self.light.narrowest)).mean()
        # Each channel's relative scatter does not depend on its gain, and says a little about where the beam is.
        scatter = seen.var(axis=1) / seen.mean(axis=1) ** 2
        mismatches = np.log(scatter[:, None, None] / (spread + noise * dimness) + 1e-12)
        mismatch = abs(mismatches.mean(axis=0))
        is_tried = mismatch < mismatch.min(axis=0) + WIDTH_TOLERANCE + 3 / np.sqrt(len(rows))
        x, per_place = x[is_tried], (is_tried / is_tried.sum(axis=0))[is_tried]

        total, tolerance = gain_fit.total_change(events, self.light.events[0])
        where_placed = np.log((self.light.amplitudes(events.x)[0][channels] ** 2).sum(axis=0))
        weights = events.total_weights + 1e-12
        totals = (total + np.average(where_placed, weights=weights) - brightness[is_tried]) * (tolerance < 1)
        shares = 2 * np.log(seen.mean(axis=1, keepdims=True) / patterns[:, is_tried])
        errors = 4 * scatter * (1 / len(rows) + PLACES / self.light.events[0])
        errors += MODEL_ERROR**2
        chi2 = (shares**2 / errors[:, None]).sum(axis=0)
        departures = np.maximum(chi2 / rare_chi2(len(seen), CHANGE_SIGMAS), (totals / tolerance) ** 2)
        is_steady = departures < 1

        gains = shares + totals
        prior = gain_fit.drift_covariance(self.posterior.bar)[channels][:, channels]
        size = (gains * np.linalg.solve(prior, gains)).sum(axis=0)
        spreads = np.geomspace(*SPREADS, 5)[:, None]
        log_chances = np.logaddexp.reduce(-size / (2 * spreads**2) - len(seen) * np.log(spreads), axis=0)
        unlike = mismatches[:, is_tried].var(axis=0) / (SCATTER_ERROR**2 + 2 / len(rows))
        log_chances -= len(seen) / 2 * np.log1p(unlike)  # Student's t, since real widths may be far off the model's.
        chances = np.exp(CAUTION * (log_chances - log_chances.max())) * per_place
        if is_steady.any():
            chances = np.exp(-(chi2 - chi2[is_steady].min()) / 2, where=is_steady, out=np.zeros(len(x)))
        chances /= chances.sum()
        # The likely place that is nearest to the mean of them all.
        best = np.argmin(np.where(chances > chances.max() / 20, abs(x - x @ chances), np.inf))
        log_gains, covariance = np.where(dead, 0, totals[best]), np.eye(len(dead)) * SPREADS[0] ** 2
        log_gains[channels], off = gains[:, best], gains - gains[:, best, None]
        of_total = min(tolerance / CHANGE_SIGMAS, SPREADS[1]) ** 2
        covariance[np.ix_(channels, channels)] = (off * chances) @ off.T + np.diag(errors) + of_total
        shift_error = float(np.sqrt((x - x[best]) ** 2 @ chances))
        return GainFit(log_gains, covariance, float(departures.min()), events, dead, shift_error)


def _running_mean(curves: Array, reach: int) -> Array:
    """Over `reach` nodes to either side, as far as the bar goes."""
    nodes, sums = np.arange(curves.shape[1]), np.hstack([np.zeros((len(curves), 1)), curves.cumsum(axis=1)])
    first, stop = np.maximum(nodes - reach, 0), np.minimum(nodes + reach + 1, len(nodes))
    return np.asarray((sums[:, stop] - sums[:, first]) / (stop - first))
