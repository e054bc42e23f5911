"""What reconstruction counts for monitoring, and the warnings that follow from it."""

import numpy as np

from rayrec.core.arrays import Array, Arrays
from rayrec.core.contract import Tally
from rayrec.core.method import Model
from rayrec.core.split import event_lot
from rayrec.detectors.psd.answer import Answer, Status
from rayrec.detectors.psd.bar import Bar, thresholds
from rayrec.detectors.psd.calibration.curves import interpolate
from rayrec.detectors.psd.calibration.light import LightModel

EXAMINED_SHARE = 1 / 1024
FIRST_EVENTS = 400
"""Monitoring examines a share of the events, picked by their numbers, and all of a run's first."""
POSITION_BINS = 60
FEWEST_TO_WARN = 12
SWAP_SAMPLE, FEWEST_TO_SWAP = 200, 50
SWAP_MAJORITY = 0.6
MOST_FLAGGED, MOST_SILENT = 0.25, 0.3
GAIN_TOLERANCE, LIGHT_TOLERANCE = 0.1, 0.25  # in ln(measured / training's)


class RunMonitor:
    def __init__(self, model: Model, method: str) -> None:
        self.light, self.thresholds = LightModel.from_state(model.fits[method].state), thresholds(model.calibration)
        self.mirror = Bar.from_layout(model.layout).mirror

    def counts(self, events: Array, channels: list[Array], pedestals: Array, answer: Answer) -> Arrays:
        from rayrec.detectors.psd.kernels import count_positions

        rows = np.flatnonzero((event_lot(events) < np.uint32(EXAMINED_SHARE * 2**32)) | (events < FIRST_EVENTS))
        status = answer.status[rows]
        silent = _take(channels, rows[status < Status.no_signal]) - pedestals <= self.thresholds
        log_gains, _ = self._match(_take(channels, rows[status < Status.swapped_channels]) - pedestals)
        first, last = self.light.grid[[0, -1]]
        # Whole numbers, so that the sums do not depend on where batches end.
        return {
            "examined": np.bincount(status, minlength=len(Status)),
            "silent": silent.sum(axis=1),
            "matched": np.array([log_gains.shape[1]]),
            "log_gains_permille": np.rint(1000 * log_gains.clip(-2, 2)).astype(np.int64).sum(axis=1),
            "positions": count_positions(answer.x, answer.status, first, last, POSITION_BINS),
        }

    def looks_swapped(self, channels: list[Array], pedestals: Array, status: Array) -> bool:
        """Whether a batch fits better with left and right exchanged. Unequal gains show it, though in no one event."""
        rows = np.arange(0, len(status), len(status) // SWAP_SAMPLE + 1)
        readings = _take(channels, rows[status[rows] < Status.weak_channel])
        if len(channels) == 2 or readings.shape[1] < FEWEST_TO_SWAP:
            return False
        as_given, swapped = (self._match(order - pedestals)[1] for order in (readings, readings[self.mirror]))
        # It must fit as well as ordinary events do: a changed gain may also fit less badly the other way round.
        return bool(np.mean(swapped < as_given - 1) > SWAP_MAJORITY and np.median(swapped) < len(channels))

    def _match(self, signals: Array) -> tuple[Array, Array]:
        """At the best position: the log of each channel's share and of the total against training's, and chi2."""
        features = self.light.features(signals)
        x = self.light.best_match(features)
        expected = interpolate(self.light.means, self.light.grid, x)
        log_gains = np.vstack([2 * np.log(features[:-1] / abs(expected[:-1])), features[-1] - expected[-1]])
        return log_gains, self.light.misfit(features, x)[0]


def _take(channels: list[Array], rows: Array) -> Array:
    return np.array([channel[rows] for channel in channels], np.float32)


def gains(tally: Tally) -> Array | None:
    """Each channel's share of the light and, last, the total light, as multiples of what training saw."""
    whole = tally.counts["matched"][0]
    return np.exp(tally.counts["log_gains_permille"] / 1000 / whole) if whole >= FEWEST_TO_WARN else None


def run_warnings(model: Model, tally: Tally) -> list[str]:
    if "examined" not in tally.counts:
        return []
    names, statuses, found = model.layout["channels"], tally.counts["examined"], []
    examined = statuses[: Status.no_signal].sum()
    if examined >= FEWEST_TO_WARN:
        for name, share in zip(names, tally.counts["silent"] / examined, strict=True):
            if share > MOST_SILENT:
                found.append(f"channel {name} looks dead in {share:.0%} of events")
    if (measured := gains(tally)) is not None:
        worst = int(abs(np.log(measured[:-1])).argmax())
        if abs(np.log(measured[worst])) > GAIN_TOLERANCE and len(names) > 2:
            found.append(
                f"channel {names[worst]} has {measured[worst]:.2f} times its usual share of the light; "
                "has a gain or a pedestal changed, or are two channels swapped?"
            )
        if abs(np.log(measured[-1])) > LIGHT_TOLERANCE:
            found.append(f"events have {measured[-1]:.2f} times the light of the training events")
    flagged = statuses[1 : Status.no_signal]
    if examined >= FEWEST_TO_WARN and flagged.sum() > MOST_FLAGGED * examined:
        commonest = Status(int(flagged.argmax()) + 1).name
        found.append(f"about {flagged.sum() / examined:.0%} of events with light are flagged, most as {commonest}")
    if statuses.sum() >= FEWEST_TO_WARN and not examined:
        found.append("no event has a usable signal")
    return found
