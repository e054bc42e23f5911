"""What the finder learns from whole events: how slopes follow from wires, the residuals' tails, and the noise."""

from itertools import product

import numpy as np
import pyarrow as pa
from scipy.ndimage import gaussian_filter1d

from rayrec.core.arrays import Array, Arrays, column
from rayrec.detectors.dc.geometry import SLOPE_COLUMNS, SUPERLAYERS, WIRES
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.inputs.kinds import wire_rows
from rayrec.detectors.dc.learning.selection import LABELLED
from rayrec.detectors.dc.methods.completion import Completer
from rayrec.detectors.dc.methods.surface_table import NO_TRACK_CHI2, chi2_of
from rayrec.detectors.dc.settings import Finding
from rayrec.detectors.dc.tracking import densities
from rayrec.detectors.dc.tracking.finding import Finder

MOST_TRACKS = 20_000
FEWEST_SLOPES = 12
"""Tracks with both slopes of a region, for fits of four parameters."""
NARROWEST_SLOPES = 0.04
"""The precision of a slope from whole wires. Slopes from drift times are sharper than any that a finder meets."""
DOFS, WIDTHS = (3, 4, 5, 7, 10), (1.0, 1.1, 1.25, 1.5, 1.8, 2.2)
DOF_SPREAD, WIDTH_SPREAD = 0.7, 0.15
"""How far from `densities.TAILS` their logarithms are expected to lie."""
NOISE_ROUNDS = 3
PRIOR_SECTORS, PRIOR_CLUSTERS = 30, 300
"""What the first guesses count for: of the noise's levels, and of its profile in one superlayer."""
PROFILE_SMOOTHING = 3.0
"""In wires."""
LEAST_LONE_CLUSTERS = 0.15
MOST_STRAY_SHARE = 0.9
"""Events may hold the clusters of tracks alone, so noise is never taken as rarer than the first guess of it says."""


def learn_from_events(surface: Arrays, tracks: pa.Table, sectors: Clusters) -> Arrays:
    """Further arrays for the surface's state. `tracks` are the training rows of the sectors' tracks."""
    tracks = tracks.slice(0, MOST_TRACKS)
    done = Completer(surface | {"sigma_scale": np.ones(SUPERLAYERS)})(wire_rows(tracks))
    wires, slopes = done.wires.T.astype(float), np.column_stack([column(tracks, name) for name in SLOPE_COLUMNS])
    chi2 = chi2_of(surface, np.nan_to_num(wires))
    fits = chi2 <= NO_TRACK_CHI2
    learned = _slope_fits(surface["grid"][:, :-1], wires[fits], slopes[fits].astype(float), sectors)
    # Tracks that training has found lack the far tails, so they say nothing of a surface that others have shaped.
    total, found, _ = surface["tracks.counts"]
    if (telling := fits & ((column(tracks, "role") == LABELLED) | (2 * found > total))).any():
        learned["tails"] = _tails(chi2[telling], np.where(done.missing[telling] > 0, 2, 3))
    for _ in range(NOISE_ROUNDS if len(sectors.events) else 0):
        learned |= _noise(surface | learned, densities.noise_profile(surface), sectors)
    return learned


def _robust_line(terms: Array, target: Array, dof: float) -> Array:
    """Weights of the terms (row, term), a constant and the width of a Student-t, by reweighted least squares."""
    known = np.isfinite(target)
    design, target = np.column_stack([terms[known], np.ones(known.sum())]), target[known]
    weights = np.ones(len(target))
    for _ in range(15):
        line = np.linalg.lstsq(design * np.sqrt(weights)[:, None], target * np.sqrt(weights))[0]
        residual = target - design @ line
        width = max(np.sqrt(weights @ residual**2 / (len(target) - design.shape[1])), NARROWEST_SLOPES)
        weights = (dof + 1) / (dof + (residual / width) ** 2)
    return np.append(line, width)


def _slope_fits(broad: Array, wires: Array, slopes: Array, sectors: Clusters) -> Arrays:
    """A track's slopes are linear in its three broad coordinates. Nothing where there are too few, or all are alike."""
    steps = slopes[:, 1::2] - slopes[:, ::2]
    layer, seen = sectors.plane % SUPERLAYERS, np.isfinite(sectors.slope)
    counts = [*np.isfinite(steps).sum(axis=0), *np.bincount(layer[seen], minlength=SUPERLAYERS)]
    if min(counts) < FEWEST_SLOPES or np.nanstd(slopes) < NARROWEST_SLOPES:
        return {}
    lines = np.array([_robust_line(wires @ broad.T, own, 5) for own in slopes.T])
    gaps = wires[:, 1::2] - wires[:, ::2]
    by_layer = [np.flatnonzero(seen & (layer == k))[:MOST_TRACKS] for k in range(SUPERLAYERS)]
    return {
        "slopes.tracks": np.column_stack([lines[:, :3] @ broad, lines[:, 3:]]),
        "slopes.pairs": np.array([_robust_line(gap, step, 3) for gap, step in zip(gaps.T, steps.T, strict=True)]),
        "slopes.noise": np.array([_robust_line(sectors.wire[rows], sectors.slope[rows], 3) for rows in by_layer]),
        "slopes.count": np.array([np.isfinite(slopes).any(axis=1).sum()]),
    }


def _tails(chi2: Array, dimensions: Array) -> Array:
    """The likeliest degrees of freedom and scale of the residuals' Student-t."""

    def log_posterior(tails: tuple[int, float]) -> float:
        dof, width = tails
        peaks = sum(densities.log_student_peak(dof, width, d) * np.count_nonzero(dimensions == d) for d in (2, 3))
        pulls = np.log(np.divide(tails, densities.TAILS)) / (DOF_SPREAD, WIDTH_SPREAD)
        return float(peaks - ((dof + dimensions) / 2) @ np.log1p(chi2 / (dof * width**2)) - pulls @ pulls / 2)

    return np.array(max(product(DOFS, WIDTHS), key=log_posterior))


def _noise(state: Arrays, first_profile: Array, sectors: Clusters) -> Arrays:
    """One step of expectation-maximisation: noise is what the tracks that are found with `state` leave over."""
    found = Finder(state, Finding())(sectors)
    searched = ~found.crowded
    clusters, count = (found.bounds[:, -1] - found.bounds[:, 0])[searched].sum(), searched.sum() + PRIOR_SECTORS
    lone = (found.lone.sum() / SUPERLAYERS + PRIOR_SECTORS * densities.LONE_CLUSTERS) / count
    pairs = ((clusters - found.lone.sum()) / SUPERLAYERS + PRIOR_SECTORS * densities.ALL_PAIRS) / count
    tracks = (found.prob.sum() + PRIOR_SECTORS * densities.ALL_PAIRS * (1 - densities.STRAY_SHARE)) / count
    stray = np.clip(1 - tracks / pairs, densities.STRAY_SHARE, MOST_STRAY_SHARE)

    left = np.setdiff1d(np.arange(len(sectors.wire)), found.members)
    counts = np.zeros((SUPERLAYERS, WIRES + 1))
    np.add.at(counts, (sectors.plane[left] % SUPERLAYERS, np.rint(sectors.wire[left]).astype(int)), 1)
    counts[:, 1:] = gaussian_filter1d(counts[:, 1:], PROFILE_SMOOTHING)
    # Another run may be noisy where this one is quiet, so the first guess always keeps a share.
    counts += first_profile * np.maximum(PRIOR_CLUSTERS, counts.sum(axis=1, keepdims=True) / 4)
    profile = counts / counts[:, 1:].sum(axis=1, keepdims=True)
    return {"noise.levels": np.array([max(lone, LEAST_LONE_CLUSTERS), pairs, stray]), "noise.profile": profile}
