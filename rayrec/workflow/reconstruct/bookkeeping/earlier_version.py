"""What becomes of a changed file's outputs: the file may be corrected, or hold new data under an old name."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa

from rayrec.io.fingerprint import Fingerprint
from rayrec.io.overlap import overlap
from rayrec.io.parquet_output import event_range
from rayrec.workflow.reconstruct.bookkeeping.copies import read_fingerprint
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holding, Ledger


@dataclass
class Fates:
    """Runs of the earlier outputs. Any other is simply replaced."""

    archived: list[int] = field(default_factory=list)
    """The file now holds other data, so they stay in the data set."""
    set_aside: list[int] = field(default_factory=list)
    """They are replaced, but the file does not hold all their events as they were."""


def fates(ledger: Ledger, held: Holding, now: list[Fingerprint], drafts: Mapping[int, str]) -> Fates:
    """Other readings under the same run and event numbers are a correction, such as a new decoding."""
    earlier = filter(None, (read_fingerprint(ledger, name) for name in held.fingerprints))
    pairs = [(old, new) for old in earlier for new in now if old.of_results == new.of_results]
    found = Fates()
    for run, entry in held.made.items():
        overlaps = [overlap(old.only({run}), new) for old, new in pairs]
        still_there = max((each.shares[0] for each in overlaps), default=0.0)
        if still_there == 1 or not (old_range := _event_range(entry.url)):
            continue
        new_range = event_range(drafts[run]) if run in drafts else None
        same_numbers = new_range and new_range[0] <= old_range[1] and old_range[0] <= new_range[1]
        is_corrected = same_numbers or still_there > 0.5 or any(each.is_real for each in overlaps)
        (found.set_aside if is_corrected else found.archived).append(run)
    return found


def _event_range(url: str) -> tuple[int, int] | None:
    """None where there is nothing to keep."""
    try:
        return event_range(url)
    except (FileNotFoundError, pa.ArrowInvalid):
        return None
