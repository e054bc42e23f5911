"""The finder's reference: it scores every combination of five and of six clusters, in plain NumPy.

It shares the model and the constants with the finder, and none of its compiled loops.
"""

from itertools import pairwise

import numpy as np
from scipy import stats

from rayrec.detectors.dc.methods import surface_table
from rayrec.detectors.dc.methods.linear import MAX_MAHALANOBIS2
from rayrec.detectors.dc.tracking import densities, terms
from rayrec.detectors.dc.tracking.finding import Finder, sectors_to_search


def _affine(matrix, wires):
    return wires @ matrix[..., :-1].T + matrix[..., -1]


def _pair_shapes(noise, seen, layers):
    """Per region, (inner, outer): a pair's density over that of two lone clusters, for unit rates."""
    for region, (inner, outer) in enumerate(zip(layers[::2], layers[1::2], strict=True)):
        line, a, b = noise.pairs[region], seen.wire[inner, None], seen.wire[outer]
        middle, width = line[0] + line[1] * a, terms.PAIR_WIDTH_SCALE * (line[2] + line[3] * a)
        shape = stats.t.pdf(b, 7, middle, width) / seen.wire_density[outer]
        if len(noise.pair_slopes):
            rise, constant, spread = noise.pair_slopes[region]
            own = stats.t.pdf(seen.slope[outer] - seen.slope[inner, None], 3, rise * (b - a) + constant, spread)
            ratio = (1 - terms.ODD_PAIR_SHARE) * own / seen.slope_density[outer] + terms.ODD_PAIR_SHARE
            shape *= np.nan_to_num(ratio, nan=1)
        yield shape * (abs(b - middle) < terms.WIDEST_PAIR_PULL * width)


def _noise_ratios(odds):
    """The noise's likelihood ratio for each pair of a region's clusters. The last row and column: no cluster."""
    on_outer = np.zeros_like(odds)
    for _ in range(terms.BELIEF_ROUNDS):
        on_inner = odds / (1 + on_outer.sum(axis=0) - on_outer)
        on_outer = odds / (1 + on_inner.sum(axis=1, keepdims=True) - on_inner)
    weight_inner, weight_outer = 1 + on_inner.sum(axis=1, keepdims=True), 1 + on_outer.sum(axis=0, keepdims=True)
    both = np.where(odds > 0, odds + (weight_inner - on_inner) * (weight_outer - on_outer), np.inf)
    return np.block([[both, weight_inner], [weight_outer, np.ones((1, 1))]])


def _sector_noise(noise, seen, layers):
    shapes, lone_rate, pair_rate = list(_pair_shapes(noise, seen, layers)), noise.lone_clusters, noise.all_pairs
    for _ in range(terms.DENSITY_STEPS):
        ratios = [_noise_ratios(shape * pair_rate / lone_rate**2) for shape in shapes]
        lone = sum((1 / ratio[:-1, -1]).sum() + (1 / ratio[-1, :-1]).sum() for ratio in ratios)
        paired = (sum(map(len, layers)) - lone) / 2
        lone_rate = (lone + terms.LONE_PRIOR_WEIGHT * noise.lone_clusters) / (6 + terms.LONE_PRIOR_WEIGHT)
        pair_rate = (paired + terms.PAIR_PRIOR_WEIGHT * noise.all_pairs) / (3 + terms.PAIR_PRIOR_WEIGHT)
    tracks = min((1 - noise.stray_share) * pair_rate, terms.MOST_TRACKS_EXPECTED)
    return [_noise_ratios(shape * (pair_rate - tracks) / lone_rate**2) for shape in shapes], lone_rate, tracks


def _track_density(surface, wires, missing):
    """And the completed wires."""
    wires = wires.copy()
    if missing is not None:
        wires[:, missing] = _affine(surface["guess"][missing].astype(float), wires)
    distance = (_affine(surface["whitening"], wires) ** 2).sum(axis=1)
    place, shape = np.floor(_affine(surface["grid"], wires)).astype(int), surface["cells"].shape[:3]
    cells = surface["cells"].reshape(-1, surface_table.CELL_SIZE)[np.ravel_multi_index(place.T, shape, mode="clip")]
    planes = cells[:, : surface_table.LOG_DENSITY].reshape(-1, 3, 7).astype(float)
    residuals = np.einsum("nij,nj->ni", planes[:, :, :6], wires) + planes[:, :, 6]
    density, (dof, width) = np.exp(cells[:, surface_table.LOG_DENSITY]), surface.get("tails", densities.TAILS)
    if missing is not None:
        rise = planes[:, :, missing]
        variance = 1 / (1e-30 + (rise**2).sum(axis=1))
        step = (residuals * rise).sum(axis=1) * variance
        residuals, density = residuals - rise * step[:, None], density * np.sqrt(variance)
        wires[:, missing] -= step
    chi2, dimensions = (residuals**2).sum(axis=1), 3 if missing is None else 2
    points = np.sqrt(chi2)[:, None] * np.eye(dimensions)[0]
    density = density * stats.multivariate_t(shape=width**2 * np.eye(dimensions), df=dof).pdf(points)
    known = ((place >= 0) & (place < shape)).all(axis=1) & (cells[:, surface_table.KNOWN] > 0)
    return density * (known & (distance <= MAX_MAHALANOBIS2) & (chi2 <= surface_table.NO_TRACK_CHI2)), wires


def _candidates(surface, settings, noise, seen, first):
    layers = [np.arange(a, b) for a, b in pairwise(first)]
    ratios, lone_rate, tracks = _sector_noise(noise, seen, layers)
    for missing in [*range(6), None]:
        chosen = np.indices([1 if k == missing else len(own) for k, own in enumerate(layers)]).reshape(6, -1).T.copy()
        if not len(chosen):
            continue
        present = np.arange(6) != missing
        chosen[:, ~present] = -1
        rows = np.where(present, first[:-1] + chosen, -1)
        density, wires = _track_density(surface, seen.wire[rows] * present, missing)
        factors = 1 / (lone_rate * seen.wire_density[rows])
        if len(noise.pair_slopes):
            lines = surface["slopes.tracks"]
            own = (
                stats.t.pdf(seen.slope[rows], 5, _affine(lines[:, :-1], wires), lines[:, -1]) / seen.slope_density[rows]
            )
            factors *= np.nan_to_num((1 - terms.ODD_SLOPE_SHARE) * own + terms.ODD_SLOPE_SHARE, nan=1)
        prior = tracks * (1 - settings.missing_share if missing is None else settings.missing_share / 6)
        ratio = np.prod([ratios[r][chosen[:, 2 * r], chosen[:, 2 * r + 1]] for r in range(3)], axis=0)
        odds = prior * density * factors[:, present].prod(axis=1) / ratio
        good = odds >= np.exp(settings.min_score)
        yield from zip(odds[good], map(tuple, rows[good].tolist()), strict=True)


def _clash(a, b):
    return any(i == j != -1 for i, j in zip(a, b, strict=True))


def _beliefs(rivals):
    """Over every set of rivals that share no cluster. It is the finder's, unless a set passes MOST_TOGETHER."""
    sets = newest = [()]
    while newest:
        longer = ((*own, k) for own in newest for k in range(max(own, default=-1) + 1, len(rivals)))
        newest = [own for own in longer if not any(_clash(rivals[i][1], rivals[own[-1]][1]) for i in own[:-1])]
        sets = sets + newest
    beliefs, weights = np.zeros(len(rivals)), [np.prod([rivals[i][0] for i in own]) for own in sets]
    for own, weight in zip(sets, weights, strict=True):
        beliefs[list(own)] += weight
    return beliefs / sum(weights)


def find_exhaustively(surface, settings, clusters):
    """The score of each track that `Finder(surface, settings)(clusters)` finds, by the places of its clusters."""
    with_slopes, found = "slopes.tracks" in surface, {}
    seen = densities.seen_in(clusters, densities.noise_profile(surface), surface.get("slopes.noise"))
    for first in sectors_to_search(clusters)[1]:
        left = sorted(
            _candidates(surface, settings, densities.noise_terms(surface, with_slopes), seen, first), reverse=True
        )
        while rivals := left[: terms.RIVALS]:
            for k in np.argsort(-_beliefs(rivals), kind="stable"):
                if rivals[k] in left:
                    found[rivals[k][1]] = np.log(rivals[k][0])
                    left = [other for other in left if not _clash(other[1], rivals[k][1])]
    return found


def assert_same_as_exhaustive(model, settings, clusters, fewest):
    surface = model.fits["surface"].state
    pruned, whole = Finder(surface, settings)(clusters), find_exhaustively(surface, settings, clusters)

    def by_wires(tracks, scores):  # Two clusters at one wire tie.
        places = np.append(clusters.plane * 1000.0 + clusters.wire, -1)
        return dict(zip(map(tuple, places[np.array(list(tracks))].tolist()), scores, strict=True))

    scores, whole = by_wires(pruned.members.T, pruned.score), by_wires(whole, whole.values())
    assert len(scores) >= fewest and scores.keys() == whole.keys()
    np.testing.assert_allclose([scores[track] for track in whole], list(whole.values()), atol=0.02)
