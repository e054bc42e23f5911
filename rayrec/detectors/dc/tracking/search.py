"""The compiled track finder. It works on one sector of one event at a time.

A candidate's score is the log of the odds between two accounts of its clusters: one track, or noise. Noise is lone
clusters, and pairs in the two superlayers of a region, which stray particles leave.
"""

import math
from typing import NamedTuple

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.dc.methods.kernels import cell_of, compiled, inlined, residuals_in, solve
from rayrec.detectors.dc.methods.linear import MAX_MAHALANOBIS2
from rayrec.detectors.dc.methods.surface_table import KNOWN, LOG_DENSITY, NO_TRACK_CHI2, Frame

STUDENT_DOF, WIDTH_SCALE = 7.0, 1.25
"""A track's residuals follow a Student-t, a little wider than those of the clean tracks that were trained on."""
LONE_NOISE_DENSITY = 0.0022
"""Lone clusters per wire, for each cluster that the average superlayer of the sector holds."""
PAIR_NOISE_DENSITY, BUSY_OCCUPANCY = 0.0035, 5.0
"""Stray pairs per wire. Past that many clusters a superlayer, chance pairs take over, which grow as the square."""
BELIEF_ROUNDS = 5
RIVALS, MOST_TOGETHER = 32, 4
"""A round of resolution weighs every set of up to MOST_TOGETHER tracks among the RIVALS best candidates."""
TIE = 1e-9
"""Beliefs that differ by less than this share are equal."""
NONE = -1

Surface = tuple[Array, Frame, Array, Array]
"""The cells and frame of `for_kernels`, then `windows` and `pairs`."""
Rules = tuple[float, float, int]
"""`min_score`, `missing_share` and `most_combinations`."""


class Space(NamedTuple):
    """The working arrays, since these loops cannot allocate."""

    pairing: tuple[Array, Array, Array]
    path: tuple[Array, Array, Array]
    candidates: tuple[Array, Array]
    resolving: tuple[Array, Array]


def _log_student_peak(dimensions: int) -> float:
    """The log of the Student-t density at zero residual. Five wires leave two dimensions, and six leave three."""
    ratio = math.lgamma((STUDENT_DOF + dimensions) / 2) - math.lgamma(STUDENT_DOF / 2)
    return ratio - dimensions / 2 * math.log(STUDENT_DOF * math.pi * WIDTH_SCALE**2)


LOG_PEAK_OF_FIVE, LOG_PEAK_OF_SIX = _log_student_peak(2), _log_student_peak(3)
PAIR_PEAK = 0.385
"""A stray pair's pull follows t(x) = PAIR_PEAK / (1 + x² / 7)⁴, the Student-t with 7 degrees of freedom."""


@inlined
def _weigh_pairs(pairs: Array, wire: Array, first: Array, rate: float, space: Space) -> None:
    """Finds the odds of each stray pair, and shares the clusters among the pairs by belief propagation.

    The odds of clusters i and j against two lone ones are `rate` t(pull) / width, with the line and width of `pairs`,
    in wires. `message[superlayer, i, j]` is those odds over j's other uses; `weight` is 1 plus all messages to i.
    """
    odds, message, weight = space.pairing
    for k in range(0, 6, 2):
        for j in range(first[k + 2] - first[k + 1]):
            weight[k + 1, j] = 1.0
            for i in range(first[k + 1] - first[k]):
                inner, outer = wire[first[k] + i], wire[first[k + 1] + j]
                width = pairs[k // 2, 2] + pairs[k // 2, 3] * inner
                pull = (outer - pairs[k // 2, 0] - pairs[k // 2, 1] * inner) / width
                tail = 1 + pull * pull / 7
                odds[k, i, j] = odds[k + 1, j, i] = rate * PAIR_PEAK / (width * tail * tail * tail * tail)
                message[k + 1, j, i] = 0.0
    for _ in range(BELIEF_ROUNDS):
        for k in range(6):
            partner = k ^ 1
            for i in range(first[k + 1] - first[k]):
                total = 1.0
                for j in range(first[partner + 1] - first[partner]):
                    message[k, i, j] = odds[k, i, j] / (weight[partner, j] - message[partner, j, i])
                    total += message[k, i, j]
                weight[k, i] = total


@inlined
def _noise_likelihood_ratio(chosen: Array, space: Space) -> float:
    """How much likelier the noise is with these clusters than without, beyond their being lone clusters."""
    odds, message, weight = space.pairing
    ratio = 1.0
    for k in range(0, 6, 2):
        i, j = chosen[k], chosen[k + 1]
        if i == NONE:
            ratio *= weight[k + 1, j]
        elif j == NONE:
            ratio *= weight[k, i]
        else:
            ratio *= odds[k, i, j] + (weight[k, i] - message[k, i, j]) * (weight[k + 1, j] - message[k + 1, j, i])
    return ratio


def resolving_space() -> tuple[Array, Array]:
    """The `scratch` and `weights` of `resolve`."""
    return np.empty((4, RIVALS + 1), np.int64), np.empty((3, RIVALS))


@compiled
def resolve(members: Array, score: Array, count: int, scratch: Array, weights: Array) -> int:
    """Picks tracks that share no cluster, moves them to the front of `members` and `score`, and counts them.

    Each round takes the candidate that is likeliest to be a track, summed over the sets of tracks that hold it. Of
    equals, the first wins.
    """
    rivals, fits_with, taken, allowed = scratch[0], scratch[1], scratch[2], scratch[3]
    weight, belief, product = weights[0], weights[1], weights[2]
    found = 0
    while found < count:
        n = 0  # The rivals, best first, and for each a bit per later rival that shares no cluster with it.
        for c in range(found, count):
            place = n
            while place > 0 and score[rivals[place - 1]] < score[c]:
                rivals[place] = rivals[place - 1]
                place -= 1
            rivals[place], n = c, min(n + 1, RIVALS)
        for i in range(n):
            weight[i], belief[i], fits_with[i] = math.exp(np.float64(score[rivals[i]])), 0.0, 0
            for j in range(i + 1, n):
                if not _overlap(members, rivals[i], rivals[j]):
                    fits_with[i] |= 1 << j

        # A walk over the sets of rivals. Each adds its weight, exp(Σ score), to the belief in all its members.
        depth, taken[0], allowed[0], product[0] = 0, -1, (1 << n) - 1, 1.0
        while depth >= 0:
            i = taken[depth] + 1
            if allowed[depth] >> i == 0:
                depth -= 1
                continue
            taken[depth] = i
            if allowed[depth] >> i & 1:
                product[depth + 1] = product[depth] * weight[i]
                for j in range(depth + 1):
                    belief[taken[j]] += product[depth + 1]
                if depth + 1 < MOST_TOGETHER:
                    depth += 1
                    taken[depth], allowed[depth] = i, allowed[depth - 1] & fits_with[i]
        best = 0
        for i in range(n):
            if belief[i] > belief[best] * (1 + TIE):
                best = i

        # The winner moves to the front, and the candidates that overlap it are dropped.
        for c in range(rivals[best], found, -1):
            score[c], score[c - 1] = score[c - 1], score[c]
            for k in range(6):
                members[c, k], members[c - 1, k] = members[c - 1, k], members[c, k]
        kept = found + 1
        for c in range(found + 1, count):
            if not _overlap(members, found, c):
                score[kept] = score[c]
                for k in range(6):
                    members[kept, k] = members[c, k]
                kept += 1
        found, count = found + 1, kept
    return found


@inlined
def _overlap(members: Array, a: int, b: int) -> bool:
    shared = False
    for k in range(6):
        shared |= (members[a, k] == members[b, k]) & (members[a, k] != NONE)
    return shared


@inlined
def _list_candidates(surface: Surface, rules: Rules, wire: Array, first: Array, noise: float, space: Space) -> int:
    """Lists and counts the candidates that score well enough, or gives NONE past a limit.

    It walks the superlayers in turn, and turns back as soon as the wires so far are too far from any linear track.
    score = ln(prior × track density × Student-t(chi²) / (`noise` ^ clusters × `_noise_likelihood_ratio`)), where
    `noise` is in lone clusters per wire. With five clusters, the density is integrated over the missing wire.
    """
    cells, frame, windows, _ = surface
    min_score, missing_share, steps_left = rules
    chosen, w, distance = space.path
    members, score = space.candidates
    five = LOG_PEAK_OF_FIVE + math.log(missing_share / 6) - 5 * math.log(noise)
    six = LOG_PEAK_OF_SIX + math.log(1 - missing_share) - 6 * math.log(noise)
    count = 0
    for missing in range(6):
        # Six-cluster candidates carry on from those that lack the last superlayer.
        last = 5 if missing == 5 else 4
        depth, distance[0] = 0, 0.0
        for k in range(6):
            chosen[k], w[k] = NONE, 0.0
        while depth >= 0:
            k = depth + (depth >= missing and depth < 5)
            chosen[k] += 1
            steps_left -= 1
            if steps_left < 0:
                return NONE
            residual = math.inf
            if first[k] + chosen[k] < first[k + 1]:
                w[k] = wire[first[k] + chosen[k]]
                residual = windows[missing, depth, 6]
                for d in range(depth + 1):
                    residual += windows[missing, depth, d] * w[d + (d >= missing and d < 5)]
            distance[depth + 1] = distance[depth] + residual * residual
            if distance[depth + 1] > MAX_MAHALANOBIS2:
                if residual > 0:  # The wires ascend, so the rest are farther still.
                    chosen[k], w[k], depth = NONE, 0.0, depth - 1
                continue
            if depth >= 4:
                wires = w[0], w[1], w[2], w[3], w[4], w[5]
                cell = cells[cell_of(frame, wires)]
                a, b, c, da, db, dc = residuals_in(cell, wires, missing)
                _, variance, chi2 = solve(a, b, c, np.float64(da), np.float64(db), np.float64(dc))
                chi2 = chi2 if depth == 4 else a * a + b * b + c * c
                if cell[KNOWN] and chi2 <= NO_TRACK_CHI2:
                    tail = math.log1p(chi2 / (STUDENT_DOF * WIDTH_SCALE * WIDTH_SCALE))
                    value = cell[LOG_DENSITY] - (STUDENT_DOF + depth - 2) / 2 * tail
                    value += five + math.log(variance) / 2 if depth == 4 else six
                    value -= math.log(_noise_likelihood_ratio(chosen, space))
                    if value >= min_score:
                        if count == len(score):
                            return NONE
                        for j in range(6):
                            members[count, j] = NONE if chosen[j] == NONE else first[j] + chosen[j]
                        score[count], count = value, count + 1
            depth += depth < last
    return count


@compiled
def find_tracks(
    surface: Surface,
    rules: Rules,
    wire: Array,
    bounds: Array,
    space: Space,
    members: Array,
    score: Array,
    counts: Array,
) -> int:
    """Fills `members` and `score` with the tracks of each sector in turn, and counts them all.

    Row s of `bounds` holds the first cluster of each superlayer of sector s, then the end. `counts[s]` becomes its
    number of tracks, or NONE past a limit.
    """
    pairs, (listed, scores) = surface[3], space.candidates
    total = 0
    for s in range(len(bounds)):
        first, count = bounds[s], 0
        for k in range(6):
            if first[k + 1] - first[k] > space.pairing[0].shape[1]:
                count = NONE
        if count != NONE:
            noise = LONE_NOISE_DENSITY * max((first[6] - first[0]) / 6, 1.0)
            quiet = min(noise, LONE_NOISE_DENSITY * BUSY_OCCUPANCY)
            _weigh_pairs(pairs, wire, first, PAIR_NOISE_DENSITY / (quiet * quiet), space)
            count = _list_candidates(surface, rules, wire, first, noise, space)
        counts[s] = NONE if count == NONE else resolve(listed, scores, count, *space.resolving)
        for c in range(counts[s]):
            for k in range(6):
                members[total, k] = listed[c, k]
            score[total], total = scores[c], total + 1
    return total
