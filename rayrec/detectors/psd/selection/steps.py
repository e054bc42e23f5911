"""The four selection steps of the HERD paper's section 3, run by run. An event is kept if any bar keeps its hit."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json, column
from rayrec.core.contract import Conditions, Selected, Tables, Tally
from rayrec.core.cuts import CutFlow, Cuts
from rayrec.core.errors import DataError
from rayrec.core.split import identity_key
from rayrec.detectors.psd.answer import Hits, Status
from rayrec.detectors.psd.bar import Bar, as_column, thresholds
from rayrec.detectors.psd.calibration.light import light_features
from rayrec.detectors.psd.drift.steps import find_steps
from rayrec.detectors.psd.inputs.channel_map import training_plane
from rayrec.detectors.psd.inputs.conditions import check_pedestal_noise, known_of
from rayrec.detectors.psd.inputs.readout import read_hits
from rayrec.detectors.psd.inputs.runs import Run, load_run
from rayrec.detectors.psd.plane import Plane, calibration_of
from rayrec.detectors.psd.selection.rows import hit_columns
from rayrec.detectors.psd.selection.scan import is_one_spot, spots_of
from rayrec.detectors.psd.settings import BarTrain, CutSettings
from rayrec.detectors.psd.statistics import centre_and_width, correlation, gaussian_core, groups
from rayrec.detectors.psd.triggers.matching import UNMATCHED, match_triggers
from rayrec.detectors.psd.triggers.numbering import find_copies

MAP_BINS = (220, 48)
FEWEST_TO_CHECK = 30
DIMMEST_TO_CHECK = 0.25
"""Of the typical light. Less may have leaked in from the next bar, and need not reach every sensor."""
PAPER_CUTS = ("ratio", "energy")


def select(settings: BarTrain, conditions: Conditions, calibration: Json, run: int, tables: Tables) -> Selected:
    try:
        events = load_run(settings, conditions, calibration, run, tables)
        return _select_run(settings, conditions, calibration, run, events)
    except DataError as error:
        return refused(tables, error)


def refused(tables: Tables, error: DataError) -> Selected:
    return Selected(None, Tally(CutFlow.rejecting({"refused_run": len(tables.get("daq", ()))})), str(error))


@dataclass
class PlaneCuts:
    """Applies each cut to the hits of all bars, and counts the events that lose their last hit by it."""

    events: Cuts
    passed: Array
    """[bar, event]"""

    def require(self, name: str, keep: Array | list[Array]) -> None:
        self.passed = self.passed & np.asarray(keep)
        self.events.require(name, np.asarray(self.passed.any(axis=0)))


def _select_run(settings: BarTrain, conditions: Conditions, calibration: Json, number: int, run: Run) -> Selected:
    """Step 1 cuts on the signals, step 2 on the tracks, step 3 on y, and step 4 on what is unusual for the beam."""
    plane, numbers = training_plane(settings, conditions), column(run.daq, "event")
    limits = [calibration_of(calibration, bar) for bar in plane.bars]
    known = [known_of(conditions, plane, bar, {}, number) for bar in plane.bars]
    check_pedestal_noise(known, limits)
    with np.errstate(all="ignore"):
        hits = [read_hits(bar, limits[bar.index], run.daq, known[bar.index], False)[1] for bar in plane.bars]
    is_copy, rank = find_copies(numbers, np.vstack([own.signals for own in hits]))
    notes = [f"dropped {is_copy.sum():,} DAQ rows that are exact copies"] if is_copy.any() else []
    cuts = PlaneCuts(Cuts(len(numbers)), np.ones((len(hits), len(numbers)), bool))
    cuts.require("copied_row", ~is_copy)
    cuts.require("finite", np.array([np.isfinite(own.signals).all(axis=0) for own in hits]))
    hits = [replace(own, signals=np.nan_to_num(own.signals, posinf=0, neginf=0)) for own in hits]
    notes += _cut_on_signals(plane, limits, hits, cuts)

    evidence = int(cuts.passed.sum(axis=1).argmax())
    truth = true_positions(run, plane.bars[evidence], limits[evidence], hits[evidence].signals, is_copy, cuts)
    counts = truth.counts | {"map": _beam_map(calibration, truth.x[cuts.events.passed], truth.y[cuts.events.passed])}
    along, across = zip(*(bar.along_and_across(truth.x, truth.y) for bar in plane.bars), strict=True)
    crossed = [crosses(own, y, settings.truth) & truth.is_good for own, y in zip(limits, across, strict=True)]
    if any(bar.half_width for bar in plane.bars) and settings.truth != "run_table":
        cuts.require("fiducial", crossed)
    if run.tracks and (sigmas := settings.cuts.beam_spot_sigmas):
        cuts.require("beam_spot", [_in_spot(b, along[b.index], cuts.passed[b.index], sigmas) for b in plane.bars])
    counts |= {"crossed": np.sum(crossed, axis=1), "selected": cuts.passed.sum(axis=1)}
    notes += truth.notes

    tables = []
    for bar in (bar for bar in plane.bars if cuts.passed[bar.index].any()):
        rows = np.flatnonzero(cuts.passed[bar.index])
        rows = rows[np.lexsort([rank[rows], numbers[rows]])]
        own, x, y = hits[bar.index][rows], along[bar.index][rows].astype(np.float32), across[bar.index][rows]
        spot = spots_of(bar, x)
        paper = _paper_cuts(bar, settings.cuts, own.signals, spot)
        counts["paper_cuts"] = counts.get("paper_cuts", 0) + np.array([paper.flow.rejected[n] for n in PAPER_CUTS])
        if bar.index == evidence:
            counts["correlation"] = np.array([correlation(bar.side_ratio(own.signals), x)])
            counts["beam"] = np.array(centre_and_width(x))
        steps = find_steps(light_features(own.signals, 1 / as_column(limits[bar.index]["typical"])))
        columns = {
            "key": identity_key(number, numbers[rows], rank[rows]),
            "run": np.full(len(x), number),
            "event": numbers[rows],
            "bar": np.full(len(x), bar.index, np.int16),
            "stretch": np.searchsorted([step.at for step in steps], np.arange(len(x)), "right").astype(np.int8),
            "x": x,
            "y": y.astype(np.float32),
            "spot": spot,
            "paper_cuts": paper.passed.astype(np.int8),
        }
        tables.append(pa.table(columns | hit_columns(plane, own)))
    flow = cuts.events.flow
    if not tables:
        notes.append(f"no event passes the cuts; most fail {max(flow.rejected, key=flow.rejected.__getitem__)}")
    return Selected(pa.concat_tables(tables) if tables else None, Tally(flow, counts, notes=tuple(notes)))


def _cut_on_signals(plane: Plane, limits: list[Json], hits: list[Hits], cuts: PlaneCuts) -> list[str]:
    """A bar with a broken channel refuses the run or, in a plane, is left out of it with a note."""
    fired, notes = [], []
    for bar, own, calibration in zip(plane.bars, hits, limits, strict=True):
        above, total = own.signals > thresholds(calibration), own.total
        fired.append((total > calibration["total_threshold"]) & above.all(axis=0))
        bright = max(calibration["total_threshold"], DIMMEST_TO_CHECK * sum(calibration["typical"]))
        checked = np.flatnonzero(cuts.passed[bar.index] & (own.signals.sum(axis=0) > bright))
        if fault := _broken_channel(bar, own[checked], above[:, checked]):
            if not plane.is_mapped:
                raise DataError(fault)
            fired[-1][:] = False
            notes.append(f"{bar.label}{fault}; left out of this run")
    cuts.require("threshold", fired)
    for name, fault_kind in (("saturation", Status.saturated), ("stuck", Status.stuck_channel)):
        everywhere = np.ones(len(fired[0]), bool)
        cuts.require(name, [everywhere if h.faults is None else (h.faults != fault_kind).all(axis=0) for h in hits])
    return notes


def _broken_channel(bar: Bar, hits: Hits, above: Array, dead_efficiency: float = 0.02, most_stuck: float = 0.5) -> str:
    """A channel that is dead or stuck for a whole run would teach a wrong light pattern at that run's position."""
    seen = above.sum(axis=1)
    if seen.max() < FEWEST_TO_CHECK:
        return ""
    for channel, (name, fired) in enumerate(zip(bar.names, seen, strict=True)):
        if hits.faults is not None and (share := np.mean(hits.faults[channel] == Status.stuck_channel)) > most_stuck:
            return f"channel {name} is stuck: it gives the same reading in {share:.0%} of events"
        if fired < dead_efficiency * seen.max():
            return f"channel {name} is dead: it is above its threshold in {fired:,} of {len(hits):,} events"
    return ""


@dataclass(frozen=True)
class Truth:
    """For each DAQ event, in the tracker's coordinates."""

    x: Array
    y: Array
    is_good: Array
    counts: Arrays
    notes: tuple[str, ...] = ()


def true_positions(run: Run, bar: Bar, calibration: Json, signals: Array, is_copy: Array, cuts: PlaneCuts) -> Truth:
    """Also cuts the events that have none. One bar's signals confirm that events and tracks are rightly paired."""
    if (tracks := run.tracks) is None:
        is_known = np.isfinite(run.x) if bar.axis == "x" else np.isfinite(run.y)
        cuts.require("true_position", is_known)
        return Truth(run.x, run.y, is_known & ~is_copy, {})
    quality, kept, lit = tracks.quality(calibration), ~is_copy, cuts.passed[bar.index]
    good, numbers = quality["track_chi2"] & quality["track_slope"], column(run.daq, "event")
    slope = calibration.get("ratio_slope", 0.0)
    pairing = match_triggers(bar, numbers[kept], signals[:, kept], lit[kept], tracks.seen_by(bar), good, slope)
    track = np.full(len(kept), UNMATCHED)
    track[kept] = pairing.track
    cuts.require("trigger_match", matched := track != UNMATCHED)
    for name, keep in quality.items():
        cuts.require(name, keep[track])
    counts = {"triggers": np.array([len(tracks.numbers), np.count_nonzero(matched)])}
    return Truth(tracks.x[track], tracks.y[track], matched & good[track], counts, pairing.notes)


def crosses(calibration: Json, across: Array, truth: str) -> Array:
    """A run table gives only the beam's centre, so there the light alone says whether a bar was hit."""
    if (half_width := calibration.get("half_width")) and truth != "run_table":
        return np.asarray(abs(across) <= half_width)
    return np.ones(len(across), bool)


def _in_spot(bar: Bar, x: Array, passed: Array, sigmas: float) -> Array:
    if not (passed.any() and is_one_spot(bar, x[passed])):
        return passed
    centre, width = centre_and_width(x[passed])
    return np.asarray(abs(x - centre) <= sigmas * (width or np.inf))


def _paper_cuts(bar: Bar, limits: CutSettings, signals: Array, spot: Array) -> Cuts:
    """Step 4: the left/right ratio and every signal must be usual for the event's scan point, `spot` (mm).

    These use the known beam position, so they only mark the events that the paper's methods are fitted to.
    """
    ratio = bar.side_ratio(signals)
    usual_ratio, usual_energy = np.ones((2, len(spot)), bool)
    for members in groups(spot):
        if limits.ratio_sigmas:
            mean, sigma = gaussian_core(np.sort(ratio[members]))
            usual_ratio[members] = abs(ratio[members] - mean) <= limits.ratio_sigmas * sigma
        if limits.energy:
            own = signals[:, members]
            low, high = (share * np.median(own, axis=1, keepdims=True) for share in limits.energy)
            usual_energy[members] = ((own >= low) & (own <= high)).all(axis=0)
    cuts = Cuts(len(spot))
    cuts.require("ratio", usual_ratio)
    cuts.require("energy", usual_energy)
    return cuts


def _beam_map(calibration: Json, x: Array, y: Array) -> Array:
    """Where the events are before the cuts on position. An unknown y counts as 0."""
    limits = [calibration["x_range"] or [-1, 1], calibration["y_range"] or [-1, 1]]
    return np.asarray(np.histogram2d(x, np.nan_to_num(y), MAP_BINS, limits)[0], np.int32)
