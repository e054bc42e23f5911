"""The compiled track finder. It works on one sector of one event at a time.

A candidate's score is the log of the odds between two accounts of its clusters: one track, or noise. Noise is lone
clusters, and pairs in the two superlayers of a region, which stray particles leave.
"""

import math

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.dc.methods.kernels import cell_of, compiled, inlined, residuals_in, solve
from rayrec.detectors.dc.methods.linear import FARTHEST
from rayrec.detectors.dc.methods.surface_table import HOPELESS_CHI2, KNOWN, LOG_DENSITY, Frame

TAILS, WIDENING = 7.0, 1.25
"""A track's residuals follow a Student-t, a little wider than those of the clean tracks that were trained on."""
LONE_NOISE = 0.0022
"""Lone clusters per wire, for each cluster that the average superlayer of the sector holds."""
PAIRED_NOISE, BUSY = 0.0035, 5.0
"""Stray pairs per wire. Past BUSY clusters a superlayer, chance pairs take over, which grow as the square."""
PAIR_ROUNDS = 5
RIVALS, MOST_TOGETHER = 32, 4
"""A round of resolution weighs every set of up to MOST_TOGETHER tracks among the RIVALS best candidates."""
NONE = -1


def _log_t(dimensions: int) -> float:
    ratio = math.lgamma((TAILS + dimensions) / 2) - math.lgamma(TAILS / 2)
    return ratio - dimensions / 2 * math.log(TAILS * math.pi * WIDENING**2)


LOG_T5, LOG_T6 = _log_t(2), _log_t(3)
PEAK_OF_T7 = 0.385


@inlined
def _weigh_pairs(pairs: Array, wire: Array, first: Array, rate: float, odds: Array, claim: Array, held: Array) -> None:
    """Finds the odds of each stray pair, and shares the clusters among the pairs by belief propagation.

    `claim[superlayer, i, j]` is the claim on cluster i of its pair with j, and `held` is 1 plus all claims on it.
    """
    for k in range(0, 6, 2):
        for j in range(first[k + 2] - first[k + 1]):
            held[k + 1, j] = 1.0
            for i in range(first[k + 1] - first[k]):
                inner, outer = wire[first[k] + i], wire[first[k + 1] + j]
                width = pairs[k // 2, 2] + pairs[k // 2, 3] * inner
                pull = (outer - pairs[k // 2, 0] - pairs[k // 2, 1] * inner) / width
                tail = 1 + pull * pull / 7
                odds[k, i, j] = odds[k + 1, j, i] = rate * PEAK_OF_T7 / (width * tail * tail * tail * tail)
                claim[k + 1, j, i] = 0.0
    for _ in range(PAIR_ROUNDS):
        for k in range(6):
            partner = k ^ 1
            for i in range(first[k + 1] - first[k]):
                total = 1.0
                for j in range(first[partner + 1] - first[partner]):
                    claim[k, i, j] = odds[k, i, j] / (held[partner, j] - claim[partner, j, i])
                    total += claim[k, i, j]
                held[k, i] = total


@inlined
def _price(chosen: Array, odds: Array, claim: Array, held: Array) -> float:
    """How much likelier the noise is with these clusters than without, beyond their being lone clusters."""
    price = 1.0
    for k in range(0, 6, 2):
        i, j = chosen[k], chosen[k + 1]
        if i == NONE:
            price *= held[k + 1, j]
        elif j == NONE:
            price *= held[k, i]
        else:
            price *= odds[k, i, j] + (held[k, i] - claim[k, i, j]) * (held[k + 1, j] - claim[k + 1, j, i])
    return price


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
        n = 0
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
            if belief[i] > belief[best] * (1 + 1e-9):
                best = i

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
def _candidates(
    surface: tuple[Array, Frame],
    windows: Array,
    rules: tuple[float, float, int],
    wire: Array,
    first: Array,
    noise: float,
    pairing: tuple[Array, Array, Array],
    path: tuple[Array, Array, Array],
    members: Array,
    score: Array,
) -> int:
    """Lists and counts the candidates that score well enough, or gives NONE past a limit.

    It walks the superlayers in turn, and turns back as soon as the wires so far are too far from any linear track.
    """
    cells, frame = surface
    min_score, missing_share, steps_left = rules
    odds, claim, held = pairing
    chosen, w, distance = path
    five = LOG_T5 + math.log(missing_share / 6) - 5 * math.log(noise)
    six = LOG_T6 + math.log(1 - missing_share) - 6 * math.log(noise)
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
            if distance[depth + 1] > FARTHEST:
                if residual > 0:  # The wires ascend, so the rest are farther still.
                    chosen[k], w[k], depth = NONE, 0.0, depth - 1
                continue
            if depth >= 4:
                wires = w[0], w[1], w[2], w[3], w[4], w[5]
                cell = cells[cell_of(frame, wires)]
                a, b, c, da, db, dc = residuals_in(cell, wires, missing)
                _, variance, chi2 = solve(a, b, c, np.float64(da), np.float64(db), np.float64(dc))
                chi2 = chi2 if depth == 4 else a * a + b * b + c * c
                if cell[KNOWN] and chi2 <= HOPELESS_CHI2:
                    value = cell[LOG_DENSITY] - (TAILS + depth - 2) / 2 * math.log1p(
                        chi2 / (TAILS * WIDENING * WIDENING)
                    )
                    value += five + math.log(variance) / 2 if depth == 4 else six
                    value -= math.log(_price(chosen, odds, claim, held))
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
    surface: tuple[Array, Frame],
    windows: Array,
    pairs: Array,
    rules: tuple[float, float, int],
    wire: Array,
    bounds: Array,
    pairing: tuple[Array, Array, Array],
    path: tuple[Array, Array, Array],
    resolving: tuple[Array, Array, Array, Array],
    members: Array,
    score: Array,
    counts: Array,
) -> int:
    """Fills `members` and `score` with the tracks of each sector in turn, and counts them all.

    Row s of `bounds` holds the first cluster of each superlayer of sector s, then the end. `counts[s]` becomes its
    number of tracks, or NONE past a limit. The three tuples before `members` are working space.
    """
    odds, claim, held = pairing
    listed, scores, scratch, weights = resolving
    total = 0
    for s in range(len(bounds)):
        first, count = bounds[s], 0
        for k in range(6):
            if first[k + 1] - first[k] > held.shape[1]:
                count = NONE
        if count != NONE:
            noise = LONE_NOISE * max((first[6] - first[0]) / 6, 1.0)
            quiet = min(noise, LONE_NOISE * BUSY)
            _weigh_pairs(pairs, wire, first, PAIRED_NOISE / (quiet * quiet), odds, claim, held)
            count = _candidates(surface, windows, rules, wire, first, noise, pairing, path, listed, scores)
        counts[s] = NONE if count == NONE else resolve(listed, scores, count, scratch, weights)
        for c in range(counts[s]):
            for k in range(6):
                members[total, k] = listed[c, k]
            score[total], total = scores[c], total + 1
    return total
