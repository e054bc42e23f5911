"""Pairs each DAQ event with its track. What is unambiguous is repaired; anything else refuses the run."""

from dataclasses import dataclass

import numpy as np

from rayrec.core.arrays import Array
from rayrec.core.errors import DataError
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.calibration.light import light_features
from rayrec.detectors.psd.inputs.runs import Tracks
from rayrec.detectors.psd.statistics import centre_and_width
from rayrec.detectors.psd.triggers import alignment
from rayrec.detectors.psd.triggers.alignment import LARGEST_OFFSET, UNKNOWN, Alignment, Stream
from rayrec.detectors.psd.triggers.numbering import SYSTEMS, common_numbering, find_copies, is_single

UNMATCHED = -1
MOST_AMBIGUOUS = 0.5
LEAST_MATCHED = 0.1
LEAST_CONFIRMED = 0.5
CLEAR_SIGMAS = 13.0
"""A correlation that should be this significant is not missed by chance, even where the light curves are flatter."""
WEAK_SIGMAS, EXPECTED_OVER_REQUIRED = 2, 7
WIDE_BEAM, WIDE_BEAM_CORRELATION = 0.1, 0.5
"""A beam whose σ is over this share of the bar is too wide for one slope, and is taken to correlate so."""


@dataclass(frozen=True)
class Pairing:
    track: Array
    """For each DAQ event, the row of its track, or UNMATCHED."""
    notes: tuple[str, ...]


def match_triggers(
    bar: Bar, numbers: Array, signals: Array, lit: Array, tracks: Tracks, good: Array, ratio_slope: float
) -> Pairing:
    """Takes both systems in file order, the DAQ without copied rows. `lit` events and `good` tracks are evidence."""
    rows = np.flatnonzero(~find_copies(tracks.numbers, tracks.values)[0])
    copies = len(tracks.numbers) - len(rows)
    notes = [f"dropped {copies:,} tracker rows that are exact copies"] if copies else []
    numbering = common_numbering(numbers, tracks.numbers[rows])
    notes += numbering.notes
    single, track_single = is_single(numbering.daq), is_single(numbering.tracker)
    for system, alone in zip(SYSTEMS, (single, track_single), strict=True):
        repeated = f"{np.count_nonzero(~alone):,} of {len(alone):,} {system} rows have a duplicated trigger number"
        if np.mean(~alone) > MOST_AMBIGUOUS:
            raise DataError(f"{repeated}, and their order does not tell which is which")
        if not alone.all():
            notes.append(f"{repeated}; dropped them")
    rows, track_numbers = rows[track_single], numbering.tracker[track_single]

    lit, good = lit & single, good[rows]
    # Tracks through a plane's other bars would set the scale on which this bar's are ranked.
    on_bar = good & (abs(tracks.y[rows]) <= bar.half_width) if bar.name and bar.half_width else good
    good = on_bar if on_bar.sum() >= alignment.FEWEST_PAIRS else good
    aligned, expected = None, 0.0
    if min(lit.sum(), good.sum()) >= alignment.FEWEST_PAIRS:
        x, y = tracks.x[rows[good]], tracks.y[rows[good]]
        light = Stream.of(numbering.daq[lit], light_features(signals[:, lit], np.ones((len(signals), 1), np.float32)))
        places = Stream.of(track_numbers[good], np.array([x, abs(x - np.median(x)), abs(y - np.median(y))]))
        log_ratio = np.log(bar.side_ratio(signals[:, lit]))[np.argsort(numbering.daq[lit])]
        expected = _expected_sigmas(bar, log_ratio, x[np.argsort(track_numbers[good])], ratio_slope)
        # Numbers that agree as they stand need only weak support, where only weak support is to be expected.
        enough = float(np.clip(expected / EXPECTED_OVER_REQUIRED, WEAK_SIGMAS, alignment.IN_STEP_SIGMAS))
        aligned = alignment.align(light, places, alignment.IN_STEP_SIGMAS if numbering.is_guess else enough)

    offsets = (aligned or alignment.IN_STEP).at(numbering.daq)
    order = np.argsort(track_numbers)
    nearest = order[np.searchsorted(track_numbers, numbering.daq + offsets, sorter=order).clip(max=len(order) - 1)]
    matched = single & (offsets != UNKNOWN) & (track_numbers[nearest] == numbering.daq + offsets)
    if aligned:
        notes += _describe_slips(aligned, offsets, numbering.daq, numbers)
    if matched.sum() < LEAST_MATCHED * min(len(numbers), len(rows)):
        raise DataError(f"only {matched.sum():,} of {len(numbers):,} trigger numbers are in the tracker's file too")
    if not aligned and (expected > CLEAR_SIGMAS or numbering.is_guess):
        cause = "; ".join(note.partition(";")[0] for note in numbering.notes) or "is it another run's tracker file?"
        raise DataError(f"signals and tracks do not correlate, in step or at any constant offset ({cause})")
    if not aligned:
        notes.append("paired by trigger number alone: the beam is too narrow, or the run too short, to check the pairs")
    return Pairing(np.where(matched, rows[nearest], UNMATCHED), tuple(notes))


def _expected_sigmas(bar: Bar, log_ratio: Array, x: Array, ratio_slope: float) -> float:
    """How clearly n right pairs would correlate: r √n, with r = |ratio_slope| · σ(x) / σ(ln ratio).

    x is in mm and the slope per mm. Each σ is the scatter between one trigger and the next, so that drifts drop out.
    """
    beam, scatter = (centre_and_width(np.diff(values))[1] / np.sqrt(2) for values in (x, log_ratio))
    is_wide = beam > WIDE_BEAM * bar.span
    correlation = WIDE_BEAM_CORRELATION if is_wide else min(abs(ratio_slope) * beam / max(scatter, 1e-9), 1)
    return float(correlation * np.sqrt(min(len(x), len(log_ratio))))


def _describe_slips(aligned: Alignment, offsets: Array, common: Array, numbers: Array) -> list[str]:
    unknown = int(np.count_nonzero(offsets == UNKNOWN))
    if unknown > (1 - LEAST_CONFIRMED) * len(offsets):
        raise DataError(
            f"the DAQ and the tracker are out of step, and {unknown:,} of {len(offsets):,} events fit no offset "
            f"within {LARGEST_OFFSET} triggers of the others'"
        )
    known = aligned.offsets != UNKNOWN
    starts, steps = aligned.starts[known], aligned.offsets[known]
    stretches = [
        f"{steps[k]:+} from " + (f"about trigger {numbers[common == starts[k]][0]}" if k else "the start")
        for k in np.flatnonzero(np.diff(steps, prepend=0))
    ]
    shown = ", ".join(stretches[:5]) + (", ..." if len(stretches) > 5 else "")
    notes = [f"the tracker's trigger numbers are out of step with the DAQ's, by {shown}; realigned"] if shown else []
    return notes + ([f"dropped {unknown:,} events where the two systems may be out of step"] if unknown else [])
