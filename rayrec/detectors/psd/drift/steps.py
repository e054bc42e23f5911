"""Finds where a bar's light changes in the course of a run, from the events' features alone.

For whitened features, a split into n₁ and n₂ events whose means differ by d has chi2 = |d|² · n₁ n₂ / (n₁ + n₂).
A beam that moves is found too. That does no harm, since each stretch then gets its own check of the gains.
"""

from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise

import numpy as np

from rayrec.core.arrays import Array
from rayrec.detectors.psd.statistics import rare_chi2

SHORTEST = 24
MOST_CELLS = 512
MOST_STEPS = 40
STEP_SIGMAS = 5.5
UNSURE_CHI2 = 12
"""The step may lie wherever the chi2 is within this of its highest."""
MOST_PULL = 4


@dataclass(frozen=True)
class Step:
    """The first event after it is `at`, or at any rate from `earliest` to `latest`."""

    earliest: int
    at: int
    latest: int


def find_steps(features: Array) -> list[Step]:
    """`features` is [feature, event]. The clearest change is taken first, and the parts are searched again."""
    events = features.shape[1]
    if events < 2 * SHORTEST or not len(values := _whitened(features)):
        return []
    size = max(-(-events // MOST_CELLS), SHORTEST // 3)
    edges = np.r_[np.arange(0, events - size + 1, size), events]
    sums = np.hstack([np.zeros((len(values), 1)), np.add.reduceat(values, edges[:-1], axis=1).cumsum(axis=1)])
    cuts, limit = [0, len(edges) - 1], float(rare_chi2(len(values), STEP_SIGMAS))
    best = {(0, cuts[1]): _clearest(sums, edges, 0, cuts[1])}
    while len(cuts) < MOST_STEPS + 2 and (clearest := max(best.values()))[0] > limit:
        cuts = sorted({*cuts, *clearest[1:]})
        best = {part: best.get(part) or _clearest(sums, edges, *part) for part in pairwise(cuts)}
    steps, places = list[Step](), edges[cuts].tolist()
    for after in places[2:]:
        before = steps[-1].latest if steps else 0
        steps += [step] if (step := _placed(values, before, after, limit / 2)) else []
    return steps


def difference(first: Array, second: Array, sigmas: float = 3.5) -> float:
    """The chi2 between the mean features of two sets of events, as a multiple of one that is as rare as `sigmas`."""
    values = _whitened(both := np.hstack([first, second]))
    sums = [own.sum(axis=1, keepdims=True) for own in (values[:, : first.shape[1]], values)]
    chi2 = _chi2(sums[0], np.array([first.shape[1]]), sums[1], both.shape[1])
    return float(chi2[0] / rare_chi2(max(len(values), 1), sigmas))


def _whitened(features: Array) -> Array:
    """By the scatter from one event to the next, which a step hardly changes."""
    few = features[:, :: features.shape[1] // 4096 + 1]
    pairs = np.diff(few, axis=1).astype(np.float64)
    spread = pairs.std(axis=1, keepdims=True) + 1e-12
    variances, axes = np.linalg.eigh((pairs / spread) @ (pairs / spread).T / pairs.shape[1])
    telling = variances > 1e-3
    whiten = (axes[:, telling] * np.sqrt(2 / variances[telling])).T / spread.T
    values = whiten.astype(np.float32) @ (features - few.mean(axis=1, keepdims=True))
    return np.asarray(values.clip(-MOST_PULL, MOST_PULL, out=values))


def _chi2(inside: Array, events: Array, whole: Array, all_events: int) -> Array:
    """Of some sums over so many events, against the rest of the `whole`."""
    excess = inside - whole * (events / all_events)
    return np.asarray((excess**2).sum(axis=0) * all_events / np.maximum(events * (all_events - events), 1))


@lru_cache(64)
def _spells(cells: int) -> Array:
    """The starts and stops of every beginning of some cells, and of overlapping spells of 2, 4, 8, ... of them."""
    spells = [(np.zeros(cells, np.intp), np.arange(cells))]
    for length in (2**power for power in range(1, cells.bit_length() - 1)):
        starts = np.arange(0, cells - length + 1, max(length // 4, 1))
        spells.append((starts, starts + length))
    return np.hstack(spells)


def _clearest(sums: Array, edges: Array, first: int, last: int) -> tuple[float, int, int]:
    """The chi2 and the cells of the stretch that is least like the rest."""
    starts, stops = _spells(last - first) + first
    inside, events = edges[stops] - edges[starts], edges[last] - edges[first]
    chi2 = _chi2(sums[:, stops] - sums[:, starts], inside, sums[:, last, None] - sums[:, first, None], events)
    chi2 *= (inside >= SHORTEST) & (events - inside >= SHORTEST)
    best = chi2.argmax()
    return float(chi2[best]), int(starts[best]), int(stops[best])


def _placed(values: Array, first: int, last: int, least_chi2: float) -> Step | None:
    """The one step among some events. None if there is none after all, as beside a spell that was placed roughly."""
    sums = values[:, first:last].cumsum(axis=1, dtype=np.float64)
    if last - first < SHORTEST:
        return None
    chi2 = _chi2(sums[:, :-1], np.arange(1, last - first), sums[:, -1:], last - first)
    possible = first + 1 + np.flatnonzero(chi2 > chi2.max() - UNSURE_CHI2)
    return (
        Step(int(possible[0]), first + 1 + int(chi2.argmax()), int(possible[-1])) if chi2.max() > least_chi2 else None
    )
