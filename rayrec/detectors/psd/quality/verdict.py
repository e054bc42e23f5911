"""What a reconstructed run's tally says about its bars: the figures to follow from run to run, and the faults."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rayrec.core.arrays import Array, Json
from rayrec.core.contract import Tally
from rayrec.core.method import Model
from rayrec.core.page import Table
from rayrec.core.verdicts.measures import Fault, Measure, is_beyond_chance, log_p_of_excess, sigmas_needed
from rayrec.detectors.psd.answer import FAULTS, Status
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.plane import Plane, fit_name

GAIN, OK_SHARE = "gain", "share of hits that are ok"
NEAR_TRAINING, NEAR_NEIGHBOURS = (0.92, 1.08), (0.95, 1.05)
LEAST_STEP = 0.03
UNMEASURED = 0.03
"""A gain whose error is above this was guessed more than measured."""
MOST_LEFT_OUT = {"clipped": 0.1, "dead": 0.01, "stuck": 0.01}
"""The shares of a bar's hits that are normal."""
MOST_FLAGGED, HOPELESS = 0.3, 0.6
FEWEST_HITS = 12
MEASURED = ("steady", "corrected")
STATES = {
    "swapped_channels": "the channels look swapped: left for right, or two neighbours",
    "uncalibrated": "no change of gains explains the light",
}


def stretches_of(tally: Tally, bar: Bar) -> list[Json]:
    """In the order of their events."""
    if "matched" in tally.counts and (events := int(tally.counts["matched"][0])) >= FEWEST_HITS:
        # Bookkeeping format 1 has each channel's mean ln(share), and last the mean ln(total), over a whole run.
        *shares, total = tally.counts["log_gains_permille"] / 1000 / events
        whole = {"first": 0, "last": tally.cuts.events_in, "events": events, "state": "steady"}
        return [whole | {"gains": np.exp(shares + total).tolist(), "errors": [0.1 / events**0.5] * len(shares)}]
    return sorted((own for own in tally.stretches if own["bar"] == bar.name), key=lambda own: own["first"])


def _statuses(tally: Tally, bar: Bar) -> Array:
    """Of the hits that had light."""
    return tally.counts.get(fit_name("statuses", bar), np.zeros(len(Status)))[: Status.no_signal]


def _mean_gains(stretches: list[Json], channels: int) -> tuple[Array, Array]:
    """Over a run. The stretches share the light model's errors, so theirs do not average down."""
    measured = [own for own in stretches if own["state"] in MEASURED]
    gains, errors = (np.reshape([own[key] for own in measured], (-1, channels)) for key in ("gains", "errors"))
    weights = np.reshape([own["events"] for own in measured], (-1, 1)) * (gains > 0)
    with np.errstate(invalid="ignore"):
        return (gains * weights).sum(axis=0) / weights.sum(axis=0), (errors * weights).sum(axis=0) / weights.sum(axis=0)


def measures(model: Model, tally: Tally) -> list[Measure]:
    plane = Plane.from_layout(model.layout)
    gains, errors = np.hstack([_mean_gains(stretches_of(tally, bar), len(bar.names)) for bar in plane.bars])
    channels, bars = [f"channel {name}" for name in plane.channels], [bar.label[:-2] for bar in plane.bars]
    statuses = np.array([_statuses(tally, bar) for bar in plane.bars])
    hits = np.where(statuses.sum(axis=1) >= FEWEST_HITS, statuses.sum(axis=1), np.nan)
    ok, events = statuses[:, Status.ok] / hits, max(tally.cuts.events_in, 1)
    bright = statuses[:, [Status.high_light, Status.pile_up]].sum(axis=1) / hits
    return [
        Measure(GAIN, gains, gains * errors, channels, 1.0, NEAR_TRAINING, NEAR_NEIGHBOURS),
        Measure(OK_SHARE, ok, _error(ok, hits), bars, near_neighbours=(0.85, 100)),
        Measure("share of hits with pile-up or too much light", bright, _error(bright, hits), bars, None, None, (0, 2)),
        Measure("hits per event", statuses.sum(axis=1) / events, np.sqrt(statuses.sum(axis=1)) / events, bars),
    ]


def _error(share: Array, hits: Array) -> Array:
    """Binomial, and not 0 for a share of 0 or 1."""
    return np.asarray(np.sqrt((share * (1 - share) + 1 / hits) / hits))


def faults(model: Model, tally: Tally) -> list[Fault]:
    plane, found = Plane.from_layout(model.layout), []
    for bar in plane.bars:
        stretches = stretches_of(tally, bar)
        for is_bad, reason in (*_of_channels(bar, tally), *_of_stretches(bar, stretches, len(plane.channels))):
            evidence = [
                Table("", f"{bar.label}gains against training, stretch by stretch.", stretch_rows(bar, stretches))
            ]
            found.append(Fault("bad" if is_bad else "suspect", bar.label + reason, evidence, {OK_SHARE}))
    statuses = [tally.counts.get(fit_name("statuses", bar)) for bar in plane.bars]
    counted = sum(own for own in statuses if own is not None) + np.zeros(len(Status))
    if counted.sum() >= FEWEST_HITS and not counted[: Status.no_signal].any():
        found.append(Fault("bad", "no event has a usable signal"))
    return found


def _of_channels(bar: Bar, tally: Tally) -> Iterator[tuple[bool, str]]:
    statuses = _statuses(tally, bar)
    hits, flagged = statuses.sum(), statuses[1:].sum()
    if hits < FEWEST_HITS:
        return
    is_hopeless = bool(flagged > HOPELESS * hits)
    for kind, counts in zip(FAULTS.values(), tally.counts.get(fit_name("left out", bar), ()), strict=False):
        for name, count in zip(bar.names, counts.tolist(), strict=True):
            if is_beyond_chance(log_p_of_excess(count, hits, MOST_LEFT_OUT[kind]), len(counts)):
                yield is_hopeless, f"channel {name} is {kind} in {count / hits:.0%} of hits, and was left out of them"
    if is_beyond_chance(log_p_of_excess(flagged, hits, MOST_FLAGGED)):
        commonest = Status(int(statuses[1:].argmax()) + 1).name
        yield is_hopeless, f"{flagged / hits:.0%} of hits are flagged, most as {commonest}"


def _of_stretches(bar: Bar, stretches: list[Json], channels: int) -> Iterator[tuple[bool, str]]:
    def where(chosen: list[Json]) -> str:
        return f" from event {chosen[0]['first']} to {chosen[-1]['last']}" * (len(chosen) < len(stretches))

    for state, cause in STATES.items():
        if chosen := [own for own in stretches if own["state"] == state]:
            yield True, cause + where(chosen)
    if chosen := [own for own in stretches if "times" in own]:
        yield False, f"the times do not fit the light{where(chosen)}, and were left out"
    measured = [own for own in stretches if own["state"] in MEASURED]
    if chosen := [own for own in measured if own["state"] == "corrected" and max(own["errors"]) > UNMEASURED]:
        yield False, f"a gain has changed{where(chosen)}, and the events do not show which, so x_sigma is wider"
    needed = sigmas_needed(channels * max(len(measured), 1))
    pairs = [*pairwise(measured), *([(measured[0], measured[-1])] if len(measured) > 2 else [])]
    changes = [(*_largest_change(before, after), before, after) for before, after in pairs]
    if clear := [change for change in changes if change[0] > needed]:
        _, channel, before, after = max(clear[:-1] if len(clear) > 1 else clear, key=lambda change: change[0])
        is_step = measured.index(after) == measured.index(before) + 1
        how = f"steps at about event {after['first']}" if is_step else "drifts during the run"
        sizes = f"from {before['gains'][channel]:.2f} to {after['gains'][channel]:.2f}"
        yield False, f"the gain of channel {bar.names[channel]} {how}, {sizes}; corrected"


def _largest_change(before: Json, after: Json) -> tuple[float, int]:
    """Its significance and its channel, among changes of over LEAST_STEP."""
    first, second = np.array(before["gains"]), np.array(after["gains"])
    size = abs(second - first) / np.maximum(first, 1e-9) * (first * second > 0)
    sigmas = size * (size > LEAST_STEP) / (np.hypot(before["errors"], after["errors"]) + 1e-4)
    return float(sigmas.max()), int(sigmas.argmax())


def stretch_rows(bar: Bar, stretches: list[Json]) -> list[Json]:
    return [
        {"first event": own["first"], "last event": own["last"], "state": own["state"]}
        | {
            heading: value
            for name, gain, error in zip(bar.names, own["gains"], own["errors"], strict=True)
            for heading, value in ((name, gain), (f"± {name}", round(gain * error, 4)))
        }
        for own in stretches
    ]
