"""The finder's densities, from what a model has stored. Where it has learned none, they start from its tracks."""

import math

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.detectors.dc.geometry import SUPERLAYERS, WIRES
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.methods import surface_table
from rayrec.detectors.dc.methods.linear import moments_of, search_windows
from rayrec.detectors.dc.tracking.terms import BROAD_PEAK, SLOPE_PEAK, NoiseTerms, Seen, TrackTerms

TAILS = 7, 1.25
"""The degrees of freedom and the scale of residuals in whole events, where the training tracks are cleaner ones."""
LONE_CLUSTERS, ALL_PAIRS, STRAY_SHARE = 0.3, 0.8, 0.3
"""The fields of `NoiseTerms`, for a model that has seen no whole events. Each sector corrects the first two."""
FLAT_SHARE = 0.5
"""Before any noise is seen, this share of it is taken as even over the wires, and the rest lies as tracks do."""
ANY_SLOPE_SHARE, ANY_SLOPE_WIDTH = 0.1, 0.5
"""This share of noise has a slope that does not follow from its wire."""


def _whitening(surface: Arrays) -> Array:
    """Models of rayrec 0.1 have it as the last of their search windows."""
    return surface["whitening"] if "whitening" in surface else np.asarray(surface["windows"][-1])


def log_student_peak(dof: float, width: float, dimensions: int) -> float:
    """The log of the Student-t density at zero residual. Five wires leave two dimensions, and six leave three."""
    ratio = math.lgamma((dof + dimensions) / 2) - math.lgamma(dof / 2)
    return ratio - dimensions / 2 * math.log(dof * math.pi * width**2)


def track_terms(surface: Arrays, missing_share: float, with_slopes: bool) -> TrackTerms:
    cells = surface["cells"].reshape(-1, surface_table.CELL_SIZE).copy()
    cells[:, surface_table.LOG_DENSITY] = np.exp(cells[:, surface_table.LOG_DENSITY]) * cells[:, surface_table.KNOWN]
    grid, guess = surface["grid"].astype(float), surface["guess"].astype(float)
    grids = np.array([*(grid + np.outer(grid[:, k], guess[k]) for k in range(SUPERLAYERS)), grid], np.float32)
    shape = tuple(np.array(surface["cells"].shape[:3], np.float32))
    dof, width = surface.get("tails", TAILS)
    five, six = (math.exp(log_student_peak(dof, width, dimensions)) for dimensions in (2, 3))
    priors = np.array([five * missing_share / SUPERLAYERS] * SUPERLAYERS + [six * (1 - missing_share)])
    slopes = surface["slopes.tracks"].copy() if with_slopes else np.zeros((0, 8))
    windows = search_windows(*moments_of(_whitening(surface)))
    best = float(np.prod(1 + SLOPE_PEAK / slopes[:, -1]))
    return TrackTerms(cells, shape, grids, windows, int(dof), float(width), priors, slopes, best)


def noise_terms(surface: Arrays, with_slopes: bool) -> NoiseTerms:
    lone, pairs, stray = map(float, surface.get("noise.levels", (LONE_CLUSTERS, ALL_PAIRS, STRAY_SHARE)))
    slopes = surface["slopes.pairs"].copy() if with_slopes else np.zeros((0, 3))
    return NoiseTerms(surface["pairs"].copy(), slopes, lone, pairs, stray)


def noise_profile(surface: Arrays) -> Array:
    """(superlayer, whole wire from 0): the share of noise clusters there."""
    if "noise.profile" in surface:
        return surface["noise.profile"]
    middle, covariance = moments_of(_whitening(surface))
    tracks = np.exp(-0.5 * (np.arange(WIRES + 1) - middle[:, None]) ** 2 / np.diag(covariance)[:, None])
    return np.asarray(FLAT_SHARE / WIRES + (1 - FLAT_SHARE) * tracks / tracks[:, 1:].sum(axis=1, keepdims=True))


def broad_density(residual: Array, width: Array | float) -> Array:
    """The Student-t with 3 degrees of freedom."""
    return np.asarray(BROAD_PEAK / (width * (1 + (residual / width) ** 2 / 3) ** 2))


def seen_in(clusters: Clusters, profile: Array, noise_slopes: Array | None) -> Seen:
    """`noise_slopes` has, per superlayer, the slope's rise per wire, a constant and a width. None: no slopes."""
    wire, layer = clusters.wire.astype(np.float64), clusters.plane % SUPERLAYERS
    wire_density = profile.take(layer * (WIRES + 1) + (wire + 0.5).astype(np.intp))
    if noise_slopes is None:
        return Seen(wire, wire[:0], wire_density, np.ones(len(wire)))
    slope, (rise, constant, width) = clusters.slope.astype(np.float64), noise_slopes.T[:, layer]
    density = (1 - ANY_SLOPE_SHARE) * broad_density(slope - rise * wire - constant, width)
    density += ANY_SLOPE_SHARE * broad_density(slope, ANY_SLOPE_WIDTH)
    return Seen(wire, slope, wire_density, np.where(np.isnan(slope), 1.0, density))
