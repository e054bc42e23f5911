"""The compiled choice among candidates that share clusters. A set of rivals is an integer with a bit for each."""

from typing import NamedTuple

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.dc.methods.kernels import inlined
from rayrec.detectors.dc.tracking.terms import MOST_CLUSTERS, MOST_TOGETHER, NONE, RIVALS, Tracks

TIE = 1e-9
"""Beliefs that differ by less than this share are equal."""
TAKEN = -1
_POWERS_MODULO_37 = np.zeros(37, np.int64)
_POWERS_MODULO_37[(1 << np.arange(RIVALS)) % 37] = np.arange(RIVALS)


class Resolving(NamedTuple):
    users: Array
    """Per cluster of the sector, after a first place for NONE: the rivals that hold it, or TAKEN."""
    rivals: Array
    """The candidate behind each bit, in the order of their list."""
    clashes: Array
    """Per rival: those that share a cluster with it, and itself."""
    belief: Array
    chosen: Array
    left: Array
    product: Array
    total: Array
    """These four hold the walk over sets, a place for each depth."""

    @classmethod
    def empty(cls) -> "Resolving":
        rivals, clashes, chosen, left = np.empty((4, RIVALS + 1), np.int64)
        belief, product, total = np.empty((3, RIVALS))
        return cls(np.empty(1 + 6 * MOST_CLUSTERS, np.int64), rivals, clashes, belief, chosen, left, product, total)


@inlined
def _lowest(bits: int) -> int:
    """The first rival in a set. The first 36 powers of two all differ modulo 37."""
    return _POWERS_MODULO_37[np.uint32(bits & -bits) % np.uint32(37)]  # type: ignore[no-any-return]


@inlined
def _place(member: int, row: int) -> int:
    return 0 if member == NONE else 1 + member - row


@inlined
def _believe(group: int, odds: Array, space: Resolving) -> None:
    """Sets each rival's belief: Σ Π odds over the sets without clashes that hold it, over that sum for all sets.

    The walk adds one later rival at a time. `total[depth]` sums the weights of the set so far and of its extensions.
    """
    chosen, left, product, total = space.chosen, space.left, space.product, space.total
    depth, left[0], product[0], total[0] = 0, group, 1.0, 1.0
    while depth or left[0]:
        if left[depth]:
            i = _lowest(left[depth])
            left[depth] &= left[depth] - 1
            weight, later = product[depth] * odds[space.rivals[i]], left[depth] & ~space.clashes[i]
            if later and depth + 1 < MOST_TOGETHER:
                chosen[depth], depth = i, depth + 1
                left[depth], product[depth], total[depth] = later, weight, weight
                continue
        else:
            depth -= 1
            i, weight = chosen[depth], total[depth + 1]
        space.belief[i] += weight
        total[depth] += weight
    while group:
        space.belief[_lowest(group)] /= total[0]
        group &= group - 1


@inlined
def _rank(listed: Tracks, count: int, row: int, space: Resolving) -> int:
    """Makes the best candidates whose clusters are free the rivals, finds their clashes, and counts them."""
    rivals, users, n, worst = space.rivals, space.users, 0, 0
    for c in range(count):
        is_free = True
        for k in range(6):
            is_free &= users[_place(listed.members[c, k], row)] != TAKEN
        if is_free and n < RIVALS:
            rivals[n], n = c, n + 1
            worst = n - 1 if listed.odds[c] <= listed.odds[rivals[worst]] else worst
        elif is_free and listed.odds[c] > listed.odds[rivals[worst]]:
            for i in range(worst, RIVALS - 1):
                rivals[i] = rivals[i + 1]
            rivals[RIVALS - 1], lowest = c, np.inf
            for i in range(RIVALS):
                worst, lowest = (i, listed.odds[rivals[i]]) if listed.odds[rivals[i]] <= lowest else (worst, lowest)
    for i in range(n):
        for k in range(6):
            users[_place(listed.members[rivals[i], k], row)] |= 1 << i
    users[0] = 0
    for i in range(n):
        space.clashes[i], space.belief[i] = 0, 0.0
        for k in range(6):
            space.clashes[i] |= users[_place(listed.members[rivals[i], k], row)]
    return n


@inlined
def resolve(listed: Tracks, count: int, first: Array, space: Resolving, found: Tracks, total: int) -> int:
    """Picks tracks that share no cluster, puts them in `found` from `total` on, and gives the new total.

    The rival with the highest belief is taken first. Of equals, the earlier, which has the lower wire or id.
    """
    row, users = first[0], space.users
    for i in range(1 + first[6] - row):
        users[i] = 0
    n = RIVALS
    while n == RIVALS:  # There may be more.
        n = _rank(listed, count, row, space)
        waiting = (1 << n) - 1
        while waiting:  # Rivals that no chain of clashes links are weighed apart.
            group, unvisited = 0, waiting & -waiting
            while unvisited:
                group |= unvisited & -unvisited
                unvisited = (unvisited | space.clashes[_lowest(unvisited)]) & ~group
            _believe(group, listed.odds, space)
            waiting &= ~group
        for i in range(1 + first[6] - row):
            users[i] = min(users[i], 0)
        waiting = (1 << n) - 1
        while waiting:
            best, highest, others = 0, -1.0, waiting
            while others:
                i, others = _lowest(others), others & others - 1
                best, highest = (i, space.belief[i] * (1 + TIE)) if space.belief[i] > highest else (best, highest)
            c, waiting = space.rivals[best], waiting & ~space.clashes[best]
            for k in range(6):
                found.members[total, k] = listed.members[c, k]
                users[_place(listed.members[c, k], row)] = TAKEN
            found.odds[total], found.belief[total], total, users[0] = listed.odds[c], space.belief[best], total + 1, 0
    return total
