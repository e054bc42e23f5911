"""The four selection steps of the HERD paper's section 3, run by run."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import Array, Arrays, Json
from rayrec.core.contract import Conditions, Selected, Tables, Tally
from rayrec.core.cuts import CutFlow, Cuts
from rayrec.core.errors import DataError
from rayrec.core.split import identity_key
from rayrec.detectors.psd.bar import Bar, ceilings, signal_columns, thresholds
from rayrec.detectors.psd.inputs.conditions import check_pedestal_noise
from rayrec.detectors.psd.inputs.runs import Run, Tracks, load_run
from rayrec.detectors.psd.quality.stuck_channels import stuck_reading
from rayrec.detectors.psd.selection.scan import is_one_spot, spots_of
from rayrec.detectors.psd.settings import BarTrain, CutSettings
from rayrec.detectors.psd.statistics import centre_and_width, correlation, gaussian_core, groups
from rayrec.detectors.psd.triggers.matching import UNMATCHED, match_triggers
from rayrec.detectors.psd.triggers.numbering import find_copies

MAP_BINS = (220, 48)
FEWEST_TO_CHECK = 30
PAPER_CUTS = ("ratio", "energy")


def select(settings: BarTrain, conditions: Conditions, calibration: Json, run: int, tables: Tables) -> Selected:
    try:
        return _select_run(settings, calibration, run, load_run(settings, conditions, run, tables))
    except DataError as error:
        return Selected(None, Tally(CutFlow.rejecting({"refused_run": len(tables.get("daq", ()))})), str(error))


def _select_run(settings: BarTrain, calibration: Json, number: int, run: Run) -> Selected:
    """Step 1 cuts on the signals, step 2 on the tracks, step 3 on y, and step 4 on what is unusual for the beam."""
    bar, signals, cuts = Bar.of(settings.bar.channels), run.signals, Cuts(len(run.numbers))
    check_pedestal_noise(run.pedestals, calibration)
    is_copy, rank = find_copies(run.numbers, run.readings)
    notes = [f"dropped {is_copy.sum():,} DAQ rows that are exact copies"] if is_copy.any() else []
    cuts.require("copied_row", ~is_copy)
    cuts.require("finite", np.asarray(np.isfinite(signals).all(axis=0)))
    signals = np.nan_to_num(signals, posinf=0, neginf=0)
    above = signals > thresholds(calibration)
    lit = signals.sum(axis=0) > calibration["total_threshold"]
    _check_channels(bar, signals[:, cuts.passed & lit], above[:, cuts.passed & lit])
    cuts.require("threshold", lit & above.all(axis=0))
    cuts.require("saturation", np.asarray((run.readings < ceilings(calibration)).all(axis=0)))

    x, y, counts = run.x, run.y, {}
    if tracks := run.tracks:
        quality = _track_quality(tracks, calibration)
        good, kept = quality["track_chi2"] & quality["track_slope"], ~is_copy
        pairing = match_triggers(
            bar, run.numbers[kept], signals[:, kept], cuts.passed[kept], tracks, good, calibration["ratio_slope"]
        )
        track = np.full(len(kept), UNMATCHED)
        track[kept] = pairing.track
        notes += pairing.notes
        cuts.require("trigger_match", track != UNMATCHED)
        for name, keep in quality.items():
            cuts.require(name, keep[track])
        x, y = tracks.x[track], tracks.y[track]
        counts["triggers"] = np.array([len(tracks.numbers), np.count_nonzero(track != UNMATCHED)])
    else:
        cuts.require("true_position", np.isfinite(x))
    counts["map"] = _beam_map(calibration, x[cuts.passed], y[cuts.passed])
    if settings.bar.half_width and settings.truth != "run_table":
        cuts.require("fiducial", abs(y) <= settings.bar.half_width)
    if tracks and settings.cuts.beam_spot_sigmas and cuts.passed.any() and is_one_spot(bar, x[cuts.passed]):
        centre, width = centre_and_width(x[cuts.passed])
        cuts.require("beam_spot", abs(x - centre) <= settings.cuts.beam_spot_sigmas * (width or np.inf))

    passed = cuts.passed
    if not passed.any():
        rejected = cuts.flow.rejected
        notes.append(f"no event passes the cuts; most fail {max(rejected, key=rejected.__getitem__)}")
        return Selected(None, Tally(cuts.flow, counts, notes=tuple(notes)))
    signals, x, y = signals[:, passed], x[passed].astype(np.float32), y[passed].astype(np.float32)
    spot = spots_of(bar, x)
    paper = _paper_cuts(bar, settings.cuts, signals, spot)
    counts["paper_cuts"] = np.array([paper.flow.rejected[name] for name in PAPER_CUTS])
    counts["correlation"] = np.array([correlation(bar.side_ratio(signals), x)])
    counts["beam"] = np.array(centre_and_width(x))
    columns = {
        "key": identity_key(number, run.numbers[passed], rank[passed]),
        "run": np.full(len(x), number),
        "x": x,
        "y": y,
        "spot": spot,
        "paper_cuts": paper.passed.astype(np.int8),
    }
    return Selected(pa.table(columns | signal_columns(signals)), Tally(cuts.flow, counts, notes=tuple(notes)))


def _check_channels(bar: Bar, signals: Array, above: Array, dead_efficiency: float = 0.02) -> None:
    """A channel that is dead or stuck for a whole run would teach a wrong light pattern at that run's position."""
    seen = above.sum(axis=1)
    if seen.max() < FEWEST_TO_CHECK:
        return
    for name, values, lit in zip(bar.names, signals, above, strict=True):
        fired = lit.sum()
        if fired < dead_efficiency * seen.max():
            raise DataError(f"channel {name} is dead: it is above its threshold in {fired:,} of {len(lit):,} events")
        stuck = stuck_reading(np.sort(values[lit & (values > 0)]))
        if stuck is not None and (stuck < values.max() or not np.ptp(values)):  # The highest is a ceiling, and is cut.
            share = np.mean(values == stuck)
            raise DataError(f"channel {name} is stuck: it gives the same reading in {share:.0%} of events")


def _track_quality(tracks: Tracks, calibration: Json) -> Arrays:
    """Step 2: chi2 ≤ max_chi2, and |slope − the run's median| ≤ max_slope in x and in y."""
    finite = tracks.finite
    straight = finite.copy()
    for slopes, limit in zip(tracks.slopes, calibration["max_slope"], strict=True):
        if limit and finite.any():
            straight &= abs(slopes - np.median(slopes[finite])) <= limit
    return {"track_chi2": finite & (tracks.chi2 <= (calibration["max_chi2"] or np.inf)), "track_slope": straight}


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
