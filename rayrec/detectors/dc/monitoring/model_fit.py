"""Does the model fit a run? Fits count only in quiet sectors, since fakes from background fit no model."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.page import Table
from rayrec.core.verdicts.measures import Fault, is_beyond_chance, log_p_of_excess
from rayrec.detectors.dc.geometry import BEND_EDGES

MOST_LOOSE_FITS = 0.45
"""Of fits with chi² over 6. A model that fits has 0.1 on clean tracks, and up to 0.3 on those found in real events."""
MOST_FAILED_FITS = 0.15
MOST_LONE_WITHOUT_TRACK = 0.4
LEAST_QUIET_SHARE = 0.1
"""Of the tracks, or of the searched sectors. Where quiet ones are rarer, they are themselves made of background."""
NORMAL_BEND = (0.83, 1.3)
"""Against training. Slow particles that quality cuts keep out of training raise it, so there is more room above."""
FEWEST_FOR_BEND = 100
BEND_SIGMAS = 2.0

ADVICE = "If the field setting or the alignment differs, train on tracks from such runs and give `model` by run range"


@dataclass(frozen=True)
class Share:
    count: int
    total: int
    limit: float

    @property
    def is_past_limit(self) -> bool:
        return is_beyond_chance(log_p_of_excess(self.count, self.total, self.limit))

    @property
    def value(self) -> float:
        return self.count / self.total if self.total else math.nan


def _mean_bend(counts: Array) -> tuple[float, float]:
    """From a histogram of bends: their mean size in wires, whatever the charge, and its relative variance."""
    sizes, tracks = abs(BEND_EDGES[:-1] + BEND_EDGES[1:]) / 2, counts.sum()
    mean = float(sizes @ counts / tracks)
    return mean, float((sizes / mean - 1) ** 2 @ counts / tracks**2)


def bend_ratio(surface: Arrays, counts: Arrays) -> tuple[float, float]:
    """How much a run's tracks bend against those of training, and the error of that. NaN with too few tracks."""
    if (seen := counts["bend"]).sum() < FEWEST_FOR_BEND:
        return math.nan, math.nan
    (now, now_variance), (then, then_variance) = _mean_bend(seen), _mean_bend(surface["bend"])
    return now / then, now / then * math.sqrt(now_variance + then_variance)


def fit_shares(counts: Arrays) -> tuple[Share, Share]:
    """The loose fits, and the failed ones."""
    is_telling = counts["misfit"][0] >= LEAST_QUIET_SHARE * counts.get("tracks", [0])[0]
    fits, loose, failed = map(int, counts["misfit"] * is_telling)
    return Share(loose, fits, MOST_LOOSE_FITS), Share(failed, fits, MOST_FAILED_FITS)


def _lone_without_track(counts: Arrays) -> Share:
    """Background alone gives fewer sectors with five or six lone clusters than with four, so that many are excused."""
    searched, four, lone, with_track = map(int, counts.get("lone_sectors", (0, 0, 0, 0)))
    total = max(lone - four, with_track) if lone >= LEAST_QUIET_SHARE * searched else with_track
    return Share(total - with_track, total, MOST_LONE_WITHOUT_TRACK)


def misfit(surface: Arrays, counts: Arrays) -> Iterator[Fault]:
    loose, failed = fit_shares(counts)
    shares = {
        "tracks are far from any that it was trained on": failed,
        "tracks fit loosely": loose,
        "sectors with five or six lone clusters gave no track": _lone_without_track(counts),
    }
    signs = [f"{share.value:.0%} of {what}" for what, share in shares.items() if share.is_past_limit]
    ratio, error = bend_ratio(surface, counts)
    if ratio + BEND_SIGMAS * error < NORMAL_BEND[0] or ratio - BEND_SIGMAS * error > NORMAL_BEND[1]:
        signs.append(f"tracks bend {ratio:.2f} times as much as in training")
    if signs:
        rows: list[Json] = [
            {"sign": what, "of": share.total, "%": 100 * share.value, "limit, %": 100 * share.limit}
            for what, share in shares.items()
        ]
        reason = f"the model does not fit this run: {'; '.join(signs)}. {ADVICE}"
        yield Fault("bad", reason, [Table("", "Signs of a model that does not fit, in quiet sectors.", rows)])
