"""The compiled track finder. It works on one sector of one event at a time.

A candidate's odds are those between two accounts of its clusters: one track, or noise.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.dc.methods.kernels import BLOCK, ONE, ZERO, affine, compiled, inlined, residuals_in, row_of, solve
from rayrec.detectors.dc.methods.linear import MAX_MAHALANOBIS2
from rayrec.detectors.dc.methods.surface_table import LOG_DENSITY, NO_TRACK_CHI2, OFF_THE_GRID, Row
from rayrec.detectors.dc.tracking import terms
from rayrec.detectors.dc.tracking.pairing import weigh_noise
from rayrec.detectors.dc.tracking.resolving import Resolving, resolve
from rayrec.detectors.dc.tracking.terms import COMPLETE, NONE, NoiseTerms, Pairing, Seen, Tracks, TrackTerms

PAIR_BITS = 16
"""Enough for any pair of a sector."""
GATED_AT_ONCE = 1024
Members = tuple[int, ...]
T = TypeVar("T")


class Space(NamedTuple):
    """The working arrays, since these loops cannot allocate."""

    pairing: Pairing
    listed: Tracks
    resolving: Resolving
    gated: Array
    """By offer, combinations that await their odds. Each has PAIR_BITS for either pair of its seed and its offer."""
    sizes: Array
    block: Array
    places: Array
    odds: Array
    inferred: Array
    """For BLOCK combinations at a time: their wires and then their residuals, their cells, odds and missing wires."""

    @classmethod
    def empty(cls, candidates: int) -> "Space":
        gated = np.empty((3, GATED_AT_ONCE + terms.MOST_CLUSTERS**2), np.int64), np.empty(3, np.int64)
        block = np.empty(6 * BLOCK, np.float32), np.empty(BLOCK, np.int32), np.empty(BLOCK), np.empty(BLOCK, np.float32)
        return cls(Pairing.empty(), Tracks.empty(candidates + 1), Resolving.empty(), *gated, *block)


@inlined
def _wire_densities(track: TrackTerms, missing: int, count: int, space: Space) -> None:
    """Multiplies `odds` by the density of tracks at the wires in `block`, and fills `inferred`.

    A missing wire is 0, and the density is integrated over it. The first and the last loop run on vectors.
    """
    block, places, odds, inferred = space.block, space.places, space.odds, space.inferred
    grid, (nx, ny, nz) = track.grids[missing], track.shape
    to_x, to_y, to_z = _line(grid[0]), _line(grid[1]), _line(grid[2])
    for n in range(count):
        w = row_of(block, n)
        x, y, z = np.floor(affine(to_x, w)), np.floor(affine(to_y, w)), np.floor(affine(to_z, w))
        inside = (x >= ZERO) & (x < nx) & (y >= ZERO) & (y < ny) & (z >= ZERO) & (z < nz)
        places[n] = np.int32((x * ny + y) * nz + z if inside else np.float32(OFF_THE_GRID))
    for n in range(count):
        cell = track.cells[np.uint64(places[n])]
        residuals = residuals_in(cell, row_of(block, n), min(missing, 5))
        odds[n] *= cell[LOG_DENSITY]
        for k in range(6):
            block[n + k * BLOCK] = residuals[k]
    # The power (dof + dimensions) / 2 of the tail is taken by the bits of that sum, since pow() is slow.
    is_five, scale = ONE if missing != COMPLETE else ZERO, np.float32(track.dof * track.width**2)
    power = track.dof + (3 if missing == COMPLETE else 2)
    for n in range(count):
        a, b, c, da, db, dc = row_of(block, n)
        inferred[n], variance, chi2 = solve(a, b, c, da * is_five, db * is_five, dc * is_five)
        tail = scale / (scale + chi2)
        square, root = tail * tail, math.sqrt((variance if is_five else ONE) * (tail if power & 1 else ONE))
        root *= (tail if power & 2 else ONE) * (square if power & 4 else ONE) * (square * square if power & 8 else ONE)
        odds[n] *= root if chi2 <= np.float32(NO_TRACK_CHI2) else ZERO


@inlined
def _slope_density(track: TrackTerms, seen: Seen, members: Members, w: Row, missing: int, inferred: float) -> float:
    """Of the known slopes of a track with these wires."""
    density = 1.0
    for k in range(len(track.slopes)):
        if k != missing and seen.slope[members[k]] == seen.slope[members[k]]:
            line = track.slopes[k]
            pull = (seen.slope[members[k]] - affine(line, w) - line[min(missing, 5)] * inferred) / line[7]
            own = terms.SLOPE_PEAK / (line[7] * (1 + pull * pull / 5) ** 3)
            density *= (1 - terms.ODD_SLOPE_SHARE) * own + terms.ODD_SLOPE_SHARE * seen.slope_density[members[k]]
    return density


@inlined
def _around(region: int, others: tuple[T, ...], inner: T, outer: T) -> tuple[T, ...]:
    """Six values in the order of the superlayers, from a region's two and the other regions' four."""
    a, b, c, d = others
    if region == 0:
        return inner, outer, a, b, c, d
    return (a, b, inner, outer, c, d) if region == 1 else (a, b, c, d, inner, outer)


@inlined
def _line(weights: Array) -> Row:
    """A row of weights as a tuple, which stays in registers."""
    return weights[0], weights[1], weights[2], weights[3], weights[4], weights[5], weights[6]


@inlined
def _gate(windows: Array, wire: Array, first: Array, region: int, seed: int, space: Space) -> int:
    """Lists what a region offers to the seeds from this one on, and gives the next seed, or NONE after the last.

    Every track has a pair in two regions, and two such pairs are a seed. The third region adds its first superlayer,
    its second or, to list each complete track once, a pair of region 2. A combination passes if its wires lie near a
    straight-line fit to the training tracks. It is written down either way, as a branch would cost more than that.
    """
    starts, inner, outer, gated = space.pairing.starts, space.pairing.inner, space.pairing.outer, space.gated
    one, other, chain = int(region == 0), 2 - int(region == 2), windows[2 * region + 1]
    z0, z1, z2, z3 = _line(chain[0]), _line(chain[1]), _line(chain[2]), _line(chain[3])
    z_inner, z_outer, z_sixth = _line(chain[4]), _line(windows[2 * region, 4]), _line(chain[5])
    low, middle, high = np.uint64(first[2 * region]), np.uint64(first[2 * region + 1]), np.uint64(first[2 * region + 2])
    pairs = np.uint64(starts[1]), np.uint64(starts[2] if region == 1 else 0)
    inners = outers = sixes = np.uint64(0)
    for p in range(max(seed >> PAIR_BITS, starts[one]), starts[one + 1]):
        w = wire[inner[p]], wire[outer[p]], 0.0, 0.0, 0.0, 0.0
        left = MAX_MAHALANOBIS2 - affine(z0, w) ** 2 - affine(z1, w) ** 2
        part = affine(z2, w), affine(z3, w), affine(z_inner, w), affine(z_outer, w), affine(z_sixth, w)
        for q in range(np.uint64(max(seed - (p << PAIR_BITS), starts[other])), np.uint64(starts[other + 1])):
            code = p << PAIR_BITS | np.int64(q)
            if max(inners, outers, sixes) >= GATED_AT_ONCE:
                space.sizes[0], space.sizes[1], space.sizes[2] = inners, outers, sixes
                return int(code)
            c, d = wire[np.uint64(inner[q])], wire[np.uint64(outer[q])]
            room = left - (part[0] + z2[2] * c) ** 2 - (part[1] + z3[2] * c + z3[3] * d) ** 2
            if room < 0:
                continue
            seeded, to_inner = code << PAIR_BITS, part[2] + z_inner[2] * c + z_inner[3] * d
            to_outer, to_sixth = part[3] + z_outer[2] * c + z_outer[3] * d, part[4] + z_sixth[2] * c + z_sixth[3] * d
            for i in range(low, middle):
                gated[0, inners] = seeded | np.int64(i - low)
                inners += np.uint64((to_inner + z_inner[4] * wire[i]) ** 2 <= room)
            for i in range(middle, high):
                gated[1, outers] = seeded | np.int64(i - middle)
                outers += np.uint64((to_outer + z_outer[4] * wire[i]) ** 2 <= room)
            for r in range(pairs[0], pairs[1]):
                a, b = wire[np.uint64(inner[r])], wire[np.uint64(outer[r])]
                gated[2, sixes] = seeded | np.int64(r)
                distance = (to_inner + z_inner[4] * a) ** 2 + (to_sixth + z_sixth[4] * a + z_sixth[5] * b) ** 2
                sixes += np.uint64(distance <= room)
    space.sizes[0], space.sizes[1], space.sizes[2] = inners, outers, sixes
    return NONE


@inlined
def _combination(
    code: int, region: int, offer: int, wire: Array, first: Array, pairing: Pairing
) -> tuple[Members, Row, float]:
    """Its clusters, their wires, and their likelihood as noise."""
    p, q, third = np.uint64(code >> 2 * PAIR_BITS), np.uint64(np.uint16(code >> PAIR_BITS)), np.uint64(np.uint16(code))
    if offer == 2:
        i, j, noise = pairing.inner[third], pairing.outer[third], pairing.pair_noise[third]
        inner, outer = wire[np.uint64(i)], wire[np.uint64(j)]
    else:
        row = first[2 * region + offer] + np.int64(third)
        alone, noise = wire[np.uint64(row)], pairing.lone_noise[np.uint64(row - first[0])]
        i, j, inner, outer = (NONE, row, 0.0, alone) if offer else (row, NONE, alone, 0.0)
    a, b, c, d = pairing.inner[p], pairing.outer[p], pairing.inner[q], pairing.outer[q]
    four = wire[np.uint64(a)], wire[np.uint64(b)], wire[np.uint64(c)], wire[np.uint64(d)]
    noise *= pairing.pair_noise[p] * pairing.pair_noise[q]
    return _around(region, (a, b, c, d), i, j), _around(region, four, inner, outer), noise


@inlined
def _weigh(
    track: TrackTerms,
    seen: Seen,
    first: Array,
    region: int,
    offer: int,
    rate: float,
    least: float,
    count: int,
    space: Space,
) -> int:
    """Adds the gated combinations of one offer whose odds are at least `least` to the list, and gives its new count."""
    listed, odds, inferred = space.listed, space.odds, space.inferred
    missing = COMPLETE if offer == 2 else 2 * region + 1 - offer
    for start in range(0, space.sizes[offer], BLOCK):
        codes, size, kept = space.gated[offer, start:], min(space.sizes[offer] - start, BLOCK), np.uint64(0)
        for n in range(size):
            _, w, noise = _combination(codes[n], region, offer, seen.wire, first, space.pairing)
            odds[n] = rate * track.priors[missing] / noise
            for k in range(6):
                space.block[n + k * BLOCK] = w[k]
        _wire_densities(track, missing, size, space)
        for n in range(size):
            codes[kept], odds[kept], inferred[kept] = codes[n], odds[n], inferred[n]
            kept += np.uint64(odds[n] * track.best_slopes >= least)
        for m in range(kept):
            members, w, _ = _combination(codes[m], region, offer, seen.wire, first, space.pairing)
            total = odds[m] * _slope_density(track, seen, members, w, missing, inferred[m])
            if total >= least and count < len(listed.odds):
                for k in range(6):
                    listed.members[count, k] = members[k]
                listed.odds[count], count = total, count + 1
    return count


@inlined
def _list_candidates(
    track: TrackTerms, seen: Seen, first: Array, rate: float, limits: tuple[float, int], space: Space
) -> int:
    """Lists and counts the candidates whose odds are good enough, or gives NONE past a limit. `rate` is per sector."""
    starts, count = space.pairing.starts, 0
    a, b, c = starts[1] - starts[0], starts[2] - starts[1], starts[3] - starts[2]
    steps_left = limits[1] - (a * b + b * c + a * c)
    for region in range(3):
        seed = 0
        while seed != NONE and steps_left >= 0 and count < len(space.listed.odds):
            seed = _gate(track.windows, seen.wire, first, region, seed, space)
            for offer in range(3):
                count = _weigh(track, seen, first, region, offer, rate, limits[0], count, space)
                steps_left -= space.sizes[offer]
    return NONE if steps_left < 0 or count == len(space.listed.odds) else count


@compiled
def find_tracks(
    track: TrackTerms,
    noise: NoiseTerms,
    limits: tuple[float, int],
    seen: Seen,
    bounds: Array,
    space: Space,
    found: Tracks,
    counts: Array,
    lone: Array,
) -> int:
    """Fills `found` with the tracks of each sector in turn, and counts them all.

    `limits` are the least odds of a track and the most combinations. Row s of `bounds` holds the first cluster of each
    superlayer of sector s, then the end. `counts[s]` becomes its number of tracks, or NONE past a limit, and `lone[s]`
    its number of clusters in no pair.
    """
    total = 0
    for s in range(len(bounds)):
        first, counts[s], lone[s], fullest = bounds[s], NONE, 0.0, 0
        for k in range(6):
            fullest = max(fullest, first[k + 1] - first[k])
        if fullest <= terms.MOST_CLUSTERS:
            lone[s], tracks = weigh_noise(noise, seen, first, space.pairing)
            count = _list_candidates(track, seen, first, tracks, limits, space)
            if count != NONE:
                counts[s] = resolve(space.listed, count, first, space.resolving, found, total) - total
                total += counts[s]
    return total
