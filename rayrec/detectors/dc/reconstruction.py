"""From a batch of input rows to output rows and their tally."""

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import column, run_starts
from rayrec.core.contract import Tally
from rayrec.core.cuts import CutFlow, Cuts
from rayrec.core.errors import DataError
from rayrec.core.inputs import event_identity
from rayrec.detectors.dc import output
from rayrec.detectors.dc.geometry import SECTORS
from rayrec.detectors.dc.inputs.clusters import REPEATED, STOOD_IN, tidy
from rayrec.detectors.dc.inputs.kinds import wire_rows
from rayrec.detectors.dc.methods.completion import Completer
from rayrec.detectors.dc.monitoring import examples
from rayrec.detectors.dc.monitoring.tally import count_closure, count_found, count_maps
from rayrec.detectors.dc.tracking.finding import Finder

MOST_REPEATED, FEW_EVENTS = 0.9, 20


def complete_tracks(completer: Completer, run: int, table: pa.Table) -> tuple[pa.Table, Tally]:
    event, done = column(table, "event"), completer(wire_rows(table))
    rows = output.tracks_table(event, column(table, "entry") if "entry" in table.column_names else None, done)
    counts = count_maps(done, np.zeros(len(table), dtype=np.int8), 1)
    counts |= count_closure(completer, done, event, one_in=8)
    events = len(run_starts(event_identity(table)))
    return rows, Tally(CutFlow(events, events), counts, examples.of_tracks(event, done))


def find_tracks(finder: Finder, completer: Completer, hits: bool, run: int, table: pa.Table) -> tuple[pa.Table, Tally]:
    clusters = tidy(table, hits)
    if not hits and np.count_nonzero(clusters.repeated) > max(MOST_REPEATED * len(clusters.events), FEW_EVENTS):
        raise DataError(f"in nearly every event {REPEATED}; if each row is a hit wire, name the input `hits`")
    found = finder(clusters)
    done = completer(clusters.wire[found.members] * (found.members >= 0))
    index, sector = np.divmod(found.sectors.repeat(found.tracks), SECTORS)
    rows = output.found_table(clusters, found, index, sector.astype(np.int8), done)

    has_track = clusters.events_with(found.sectors[found.tracks > 0])
    crowded = clusters.events_with(found.sectors[found.crowded])
    cuts = Cuts(len(clusters.events))
    cuts.require(REPEATED, ~clusters.repeated)
    cuts.require("a sector is too crowded, and no other has a track", has_track | ~crowded)
    cuts.require("no track was found", has_track)

    counts, notes = count_found(completer, clusters, found, done), (STOOD_IN,) * clusters.stand_in
    return rows, Tally(cuts.flow, counts, examples.of_sectors(clusters, found, done), notes)
