"""The finder's reference: it scores every combination of five and of six clusters, in vectorised NumPy.

It shares the model, the constants and the compiled resolution of shared clusters with the finder, and prunes nothing.
"""

import numpy as np

from rayrec.detectors.dc.methods import surface_table
from rayrec.detectors.dc.methods.linear import MAX_MAHALANOBIS2, SEARCH_ORDER
from rayrec.detectors.dc.tracking import search
from rayrec.detectors.dc.tracking.finding import Found, sectors_to_search


def _affine(matrix, wires):
    return wires @ matrix[..., :-1].T + matrix[..., -1]


def _noise_ratios(line, inner, outer, noise):
    """The noise's likelihood ratio for each pair of a region's clusters. The last row and column: no cluster."""
    width = (line[2] + line[3] * inner)[:, None]
    pull = (outer - (line[0] + line[1] * inner)[:, None]) / width
    paired = search.PAIR_NOISE_DENSITY * max(1, noise / search.LONE_NOISE_DENSITY / search.BUSY_OCCUPANCY) ** 2
    odds = paired * search.PAIR_PEAK / (width * noise**2 * (1 + pull**2 / 7) ** 4)
    on_outer = np.zeros_like(odds)
    for _ in range(search.BELIEF_ROUNDS):
        on_inner = odds / (1 + on_outer.sum(axis=0) - on_outer)
        on_outer = odds / (1 + on_inner.sum(axis=1, keepdims=True) - on_inner)
    weight_inner, weight_outer = 1 + on_inner.sum(axis=1, keepdims=True), 1 + on_outer.sum(axis=0, keepdims=True)
    both = odds + (weight_inner - on_inner) * (weight_outer - on_outer)
    return np.block([[both, weight_inner], [weight_outer, np.ones((1, 1))]])


def _log_likelihood(surface, wires, missing):
    order, depth = (SEARCH_ORDER[-1], 6) if missing is None else (SEARCH_ORDER[missing], 5)
    distance = (_affine(surface["windows"][order[-1], :depth], wires[:, order]) ** 2).sum(axis=1)
    guessed = wires.copy()
    if missing is not None:
        guessed[:, missing] = _affine(surface["guess"][missing], wires)
    place, shape = np.floor(_affine(surface["grid"], guessed)).astype(int), surface["cells"].shape[:3]
    cells = surface["cells"].reshape(-1, surface_table.CELL_SIZE)[np.ravel_multi_index(place.T, shape, mode="clip")]
    planes = cells[:, : surface_table.LOG_DENSITY].reshape(-1, 3, 7)
    residuals = np.einsum("nij,nj->ni", planes[:, :, :6], wires) + planes[:, :, 6]
    value = cells[:, surface_table.LOG_DENSITY].astype(float)
    if missing is not None:
        slopes = planes[:, :, missing].astype(float)
        variance = 1 / (1e-30 + np.einsum("ni,ni->n", slopes, slopes))
        residuals -= slopes * (np.einsum("ni,ni->n", residuals, slopes) * variance)[:, None]
        value += np.log(variance) / 2
    chi2 = np.einsum("ni,ni->n", residuals, residuals)
    value += search.LOG_PEAK_OF_SIX if missing is None else search.LOG_PEAK_OF_FIVE
    value -= (search.STUDENT_DOF + depth - 3) / 2 * np.log1p(chi2 / (search.STUDENT_DOF * search.WIDTH_SCALE**2))
    known = ((place >= 0) & (place < shape)).all(axis=1) & (cells[:, surface_table.KNOWN] > 0)
    return np.where(known & (distance <= MAX_MAHALANOBIS2) & (chi2 <= surface_table.NO_TRACK_CHI2), value, -np.inf)


def _sector(surface, settings, wire, first):
    sizes, layers = np.diff(first), np.split(wire[first[0] : first[-1]], first[1:-1] - first[0])
    noise = search.LONE_NOISE_DENSITY * max(sizes.mean(), 1)
    ratios = [_noise_ratios(surface["pairs"][r], layers[2 * r], layers[2 * r + 1], noise) for r in range(3)]
    members, scores = [], []
    for missing in [*range(6), None]:
        chosen = np.indices([1 if k == missing else size for k, size in enumerate(sizes)]).reshape(6, -1).T.copy()
        present = np.arange(6) != missing
        chosen[:, ~present] = -1
        rows = np.where(present, first[:-1] + chosen, -1)
        prior = 1 - settings.missing_share if missing is None else settings.missing_share / 6
        ratio = np.prod([ratios[r][chosen[:, 2 * r], chosen[:, 2 * r + 1]] for r in range(3)], axis=0)
        score = _log_likelihood(surface, wire[rows] * present, missing) + np.log(prior / noise ** present.sum() / ratio)
        members.append(rows[score >= settings.min_score])
        scores.append(score[score >= settings.min_score])
    members, scores = np.concatenate(members), np.concatenate(scores).astype(np.float32)
    count = search.resolve(members, scores, len(scores), *search.resolving_space())
    return members[:count], scores[:count]


def find_exhaustively(surface, settings, clusters):
    """What `Finder(surface, settings)(clusters)` gives, for a batch with some sector to search."""
    sectors, bounds = sectors_to_search(clusters)
    wire = clusters.wire.astype(np.float64)
    members, scores = zip(*(_sector(surface, settings, wire, first) for first in bounds), strict=True)
    tracks = np.array([len(part) for part in scores])
    return Found(sectors, bounds, tracks < 0, tracks, np.concatenate(members).T, np.concatenate(scores))
