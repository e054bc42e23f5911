"""Finds from the data whether two systems count in step: light and track correlate only when they are rightly paired.

The offset between the counters is a hidden Markov chain over blocks of triggers, so it may change during a run.
"""

from dataclasses import dataclass
from operator import itemgetter

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.statistics import ranks

LARGEST_OFFSET = 24
UNKNOWN = np.iinfo(np.int32).min
SHORTEST_BLOCK, MOST_BLOCKS = 25, 500
CHANCE_OF_A_SLIP = 1e-4
"""Per block, and per offset."""
STRAY_SHARE = 0.1
"""Wrong tracks and pile-up, which are uncorrelated even when rightly paired."""
SURE = 0.999
SLIP_MARGIN_BLOCKS = 2
DRIFT_WINDOW = 65
IN_STEP_SIGMAS, OUT_OF_STEP_SIGMAS = 3.5, 5.5
FAR_SIGMAS = 6.0
FEWEST_PAIRS, FEWEST_FAR_PAIRS = 30, 100
MOST_SEARCHED, MOST_SEARCHED_VALUES, MOST_OFFSETS = 100_000, 8, 1 << 23
LEAST_VARIANCE, MOST_CORRELATION = 0.02, 0.95


@dataclass(frozen=True)
class Stream:
    """One system's usable events: distinct rising numbers, and a row of uncorrelated unit-variance values each."""

    numbers: Array
    values: Array

    @classmethod
    def of(cls, numbers: Array, quantities: Array) -> "Stream":
        """Whitens the ranks of the `quantities`, a row each. Ranks are uniform, with variance 1/12."""
        order = np.argsort(numbers)
        values = np.array([ranks(_without_drift(ranks(row[order]))) - 0.5 for row in quantities])
        variances, axes = np.linalg.eigh(12 * values @ values.T / len(order))
        telling = variances > LEAST_VARIANCE
        return cls(numbers[order], values.T @ (axes[:, telling] * np.sqrt(12 / variances[telling])))

    def partners(self, numbers: Array) -> tuple[Array, Array]:
        """Which of the numbers this stream has, and the values at those."""
        rows = np.searchsorted(self.numbers, numbers).clip(max=len(self.numbers) - 1)
        found = self.numbers[rows] == numbers
        return found, self.values[rows[found]]


def _without_drift(values: Array) -> Array:
    """A beam that moves during the run would correlate with the light at any offset."""
    sums, rows = np.r_[0, np.cumsum(values)], np.arange(len(values))
    first, last = np.maximum(rows - DRIFT_WINDOW // 2, 0), np.minimum(rows + DRIFT_WINDOW // 2 + 1, len(values))
    return np.asarray(values - (sums[last] - sums[first]) / (last - first))


@dataclass(frozen=True)
class Alignment:
    """From each start on, a DAQ event's track has its number plus the offset, unless that is UNKNOWN."""

    starts: Array
    offsets: Array

    def at(self, numbers: Array) -> Array:
        return np.asarray(self.offsets[np.maximum(np.searchsorted(self.starts, numbers, "right") - 1, 0)])


IN_STEP = Alignment(np.zeros(1, np.int64), np.zeros(1, np.int64))


def align(light: Stream, tracks: Stream, enough: float = IN_STEP_SIGMAS) -> Alignment | None:
    """None where light and tracks correlate at no offset. Failing a clear one, `enough` σ in step will do."""
    if not (light.values.size and tracks.values.size):
        return None
    if found := _align_nearby(light, tracks):
        return found
    if (far := _far_offset(light, tracks)) is not None:
        found = _align_nearby(light, Stream(tracks.numbers - far, tracks.values)) or IN_STEP
        return Alignment(found.starts, np.where(found.offsets == UNKNOWN, UNKNOWN, found.offsets + far))
    return IN_STEP if _cross_correlation(light, tracks, 0)[1] > enough else None


def _align_nearby(light: Stream, tracks: Stream) -> Alignment | None:
    size = max(SHORTEST_BLOCK, len(light.numbers) // MOST_BLOCKS)
    blocks = np.arange(len(light.numbers)) // size
    link, in_step = _cross_correlation(light, tracks, 0)
    if in_step > IN_STEP_SIGMAS and (_offset_chances(light, tracks, link, blocks, np.array([0]))[:, 0] > 0.5).all():
        return IN_STEP
    offsets = np.arange(-LARGEST_OFFSET, LARGEST_OFFSET + 1)
    link, sigmas = max((_cross_correlation(light, tracks, offset) for offset in offsets.tolist()), key=itemgetter(1))
    if sigmas < OUT_OF_STEP_SIGMAS:
        return None
    for _ in range(3):  # Pairs at other offsets dilute the first estimate of the link.
        chances = _offset_chances(light, tracks, link, blocks, offsets)
        likeliest = np.r_[offsets, UNKNOWN][chances.argmax(axis=1)]
        link, _ = _cross_correlation(light, tracks, likeliest[blocks])
    if (only := _only_offset(light, tracks, likeliest[blocks])) is not None:
        return Alignment(IN_STEP.starts, np.array([only]))
    chosen = np.where(chances.max(axis=1) > SURE, likeliest, UNKNOWN)
    # A slip falls inside a block, and its place is uncertain, so the blocks on either side of it are given up.
    for change in np.flatnonzero(np.diff(likeliest)) + 1:
        chosen[max(change - SLIP_MARGIN_BLOCKS, 0) : change + SLIP_MARGIN_BLOCKS] = UNKNOWN
    first = np.r_[True, np.diff(chosen) != 0]
    return Alignment(light.numbers[::size][first], chosen[first])


def _far_offset(light: Stream, tracks: Stream) -> int | None:
    """The constant offset, of any size, at which the two correlate clearly, if there is one.

    The correlations at all offsets come from one Fourier transform. Wrong pairs give Σ (Σ a·b)² / n as a chi2.
    """
    light = Stream(light.numbers[:MOST_SEARCHED], light.values[:MOST_SEARCHED, -MOST_SEARCHED_VALUES:])
    spans = [int(stream.numbers[-1] - stream.numbers[0]) + 1 for stream in (light, tracks)]
    if (size := 1 << sum(spans).bit_length()) > MOST_OFFSETS:
        return None

    def spectra(stream: Stream) -> Array:
        """Of each of its values, and first of whether it has an event."""
        dense = np.zeros((stream.values.shape[1] + 1, size), np.float32)
        dense[:, stream.numbers - stream.numbers[0]] = np.c_[np.ones(len(stream.numbers)), stream.values].T
        return np.fft.rfft(dense)

    (has_light, *of_light), (has_track, *of_tracks) = spectra(light).conj(), spectra(tracks)
    pairs = np.fft.irfft(has_light * has_track)
    chi2 = sum(np.fft.irfft(a * b) ** 2 for a in of_light for b in of_tracks) / np.maximum(pairs, 1)
    best = int(np.argmax(chi2 * (pairs >= FEWEST_FAR_PAIRS)))
    offset = int(tracks.numbers[0] - light.numbers[0]) + (best if best < spans[1] else best - size)
    return offset if _cross_correlation(light, tracks, offset)[1] > FAR_SIGMAS else None


def _only_offset(light: Stream, tracks: Stream, offsets: Array) -> int | None:
    """The commonest offset, if it also suits the other stretches once each has a link of its own.

    Light follows the track differently after the beam has moved, and that is no slip.
    """
    known, counts = np.unique(offsets[offsets != UNKNOWN], return_counts=True)
    if not len(known):
        return None
    commonest = int(known[counts.argmax()])
    stretches = np.cumsum(np.diff(offsets == commonest, prepend=False))
    for stretch in np.unique(stretches[offsets != commonest]):
        kept = _cross_correlation(light, tracks, np.where(stretches == stretch, commonest, UNKNOWN))[1]
        changed = _cross_correlation(light, tracks, np.where(stretches == stretch, offsets, UNKNOWN))[1]
        if kept < max(IN_STEP_SIGMAS, changed):
            return None
    return commonest


def _cross_correlation(light: Stream, tracks: Stream, offsets: Array | int) -> tuple[Array, float]:
    """The link: the correlation r of each light value with each track value, over n pairs; and its significance.

    For wrong pairs, n · Σ r² is a chi2, which Wilson and Hilferty's cube root turns into σ.
    """
    found, partners = tracks.partners(light.numbers + offsets)
    link = light.values[found].T @ partners / max(len(partners), 1)
    spread = 2 / (9 * link.size)
    sigmas = (np.cbrt(len(partners) * np.mean(link**2)) - 1 + spread) / np.sqrt(spread)
    return link, float(sigmas) if len(partners) >= FEWEST_PAIRS else 0.0


def _offset_chances(light: Stream, tracks: Stream, link: Array, blocks: Array, offsets: Array) -> Array:
    """Per block, the probability of each offset and, last, that none fits, by the forward-backward algorithm.

    A pair's evidence is the likelihood ratio of Gaussians with the link's canonical correlations, rho, to ones without.
    """
    light_axes, rho, track_axes = np.linalg.svd(link, full_matrices=False)
    rho, own = np.minimum(rho, MOST_CORRELATION), light.values @ light_axes
    evidence = np.zeros((blocks[-1] + 1, len(offsets) + 1))
    for state, offset in enumerate(offsets):
        found, partners = tracks.partners(light.numbers + offset)
        a, b = own[found], partners @ track_axes.T
        paired = (a * b) @ (rho / (1 - rho**2)) - (a * a + b * b) @ (rho**2 / (2 - 2 * rho**2))
        odds = np.log(STRAY_SHARE + (1 - STRAY_SHARE) * np.exp(paired - np.log(1 - rho**2).sum() / 2))
        evidence[:, state] = np.bincount(blocks[found], odds, len(evidence))
    likelihood = np.exp(evidence - evidence.max(axis=1, keepdims=True))
    before = _forward_pass(likelihood, np.r_[np.where(offsets == 0, 1, 10 * CHANCE_OF_A_SLIP), CHANCE_OF_A_SLIP])
    after = _forward_pass(likelihood[::-1], np.ones(len(offsets) + 1))[::-1]
    chances = before * likelihood * after
    return np.asarray(chances / chances.sum(axis=1, keepdims=True))


def _forward_pass(likelihood: Array, belief: Array) -> Array:
    """What the earlier blocks say about each block."""
    beliefs = np.empty_like(likelihood)
    for block, seen in enumerate(likelihood):
        beliefs[block] = belief
        belief = belief * seen
        belief = belief / belief.sum() + CHANCE_OF_A_SLIP
    return beliefs
