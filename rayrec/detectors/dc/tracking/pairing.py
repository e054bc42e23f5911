"""The compiled account of a sector's clusters as noise: lone ones, and pairs in the two superlayers of a region."""

from rayrec.core.arrays import Array
from rayrec.detectors.dc.methods.kernels import inlined
from rayrec.detectors.dc.tracking import terms
from rayrec.detectors.dc.tracking.terms import NoiseTerms, Pairing, Seen


@inlined
def _list_pairs(noise: NoiseTerms, seen: Seen, first: Array, pairing: Pairing) -> int:
    """Leaves in `odds` the density of each pair's second cluster given its first, over that of a lone cluster."""
    count = 0
    for region in range(3):
        pairing.starts[region], line = count, noise.pairs[region]
        for i in range(first[2 * region], first[2 * region + 1]):
            middle = line[0] + line[1] * seen.wire[i]
            sharpness = 1 / (terms.PAIR_WIDTH_SCALE * (line[2] + line[3] * seen.wire[i]))
            for j in range(first[2 * region + 1], first[2 * region + 2]):
                pull = (seen.wire[j] - middle) * sharpness
                tail = 1 + pull * pull * (1 / 7)
                pairing.inner[count], pairing.outer[count] = i, j
                pairing.odds[count] = terms.PAIR_PEAK * sharpness / (tail * tail * tail * tail * seen.wire_density[j])
                count += abs(pull) < terms.WIDEST_PAIR_PULL
        for n in range(pairing.starts[region], count if len(noise.pair_slopes) else 0):
            i, j, line = pairing.inner[n], pairing.outer[n], noise.pair_slopes[region]
            pull = (seen.slope[j] - seen.slope[i] - line[0] * (seen.wire[j] - seen.wire[i]) - line[1]) / line[2]
            if pull == pull:
                ratio = terms.BROAD_PEAK / (line[2] * (1 + pull * pull / 3) ** 2 * seen.slope_density[j])
                pairing.odds[n] *= (1 - terms.ODD_PAIR_SHARE) * ratio + terms.ODD_PAIR_SHARE
    pairing.starts[3] = count
    return count


@inlined
def _share_clusters(pairing: Pairing, pairs: int, rate: float, first: Array) -> None:
    """Shares the clusters among the pairs by belief propagation, where a pair's odds are `rate` × `odds`.

    A message to one cluster is those odds over the other's other uses. `lone_noise` becomes a cluster's weight: 1 plus
    all messages to it, which is the inverse of the chance that it is lone.
    """
    weight, row = pairing.lone_noise, first[0]
    for i in range(first[6] - row):
        weight[i] = 1.0
    for n in range(pairs):
        pairing.to_inner[n] = pairing.to_outer[n] = 0.0
    for _ in range(terms.BELIEF_ROUNDS):
        for n in range(pairs):
            message = rate * pairing.odds[n] / (weight[pairing.outer[n] - row] - pairing.to_outer[n])
            weight[pairing.inner[n] - row] += message - pairing.to_inner[n]
            pairing.to_inner[n] = message
        for n in range(pairs):
            message = rate * pairing.odds[n] / (weight[pairing.inner[n] - row] - pairing.to_inner[n])
            weight[pairing.outer[n] - row] += message - pairing.to_outer[n]
            pairing.to_outer[n] = message


@inlined
def weigh_noise(noise: NoiseTerms, seen: Seen, first: Array, pairing: Pairing) -> tuple[float, float]:
    """Fills `pairing`, and gives the sector's own number of lone clusters, and the number of tracks to expect in it.

    Steps of expectation-maximisation from the training's densities give the sector's. `pair_noise` and `lone_noise`
    are then how much likelier the noise is with those clusters than without, per wire and unit of slope of each.
    """
    pairs, row, weight = _list_pairs(noise, seen, first, pairing), first[0], pairing.lone_noise
    lone, lone_rate, pair_rate = 0.0, noise.lone_clusters, noise.all_pairs
    for _ in range(terms.DENSITY_STEPS):
        _share_clusters(pairing, pairs, pair_rate / lone_rate**2, first)
        lone = 0.0
        for i in range(first[6] - row):
            lone += 1 / weight[i]
        paired = (first[6] - row - lone) / 2
        lone_rate = (lone + terms.LONE_PRIOR_WEIGHT * noise.lone_clusters) / (6 + terms.LONE_PRIOR_WEIGHT)
        pair_rate = (paired + terms.PAIR_PRIOR_WEIGHT * noise.all_pairs) / (3 + terms.PAIR_PRIOR_WEIGHT)
    tracks = min((1 - noise.stray_share) * pair_rate, terms.MOST_TRACKS_EXPECTED)
    rate = (pair_rate - tracks) / lone_rate**2
    _share_clusters(pairing, pairs, rate, first)
    for n in range(pairs):
        i, j = pairing.inner[n], pairing.outer[n]
        apart = (weight[i - row] - pairing.to_inner[n]) * (weight[j - row] - pairing.to_outer[n])
        densities = seen.wire_density[i] * seen.slope_density[i] * seen.wire_density[j] * seen.slope_density[j]
        pairing.pair_noise[n] = (rate * pairing.odds[n] + apart) * lone_rate**2 * densities
    for i in range(row, first[6]):
        weight[i - row] *= lone_rate * seen.wire_density[i] * seen.slope_density[i]
    return lone, tracks
