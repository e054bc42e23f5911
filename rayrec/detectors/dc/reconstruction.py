"""From a batch of input rows to output rows and their tally."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from rayrec.core.arrays import column, run_starts
from rayrec.core.contract import Tally
from rayrec.core.cuts import CutFlow, Cuts
from rayrec.core.inputs import event_identity
from rayrec.detectors.dc import output
from rayrec.detectors.dc.geometry import SECTORS
from rayrec.detectors.dc.inputs.clusters import REPEATED, tidy
from rayrec.detectors.dc.methods.completion import Completer, refuse_scaled, wire_rows
from rayrec.detectors.dc.monitoring import examples
from rayrec.detectors.dc.monitoring.tally import WEAK_SCORE, count_closure, count_maps
from rayrec.detectors.dc.tracking.finding import Finder


@dataclass(frozen=True)
class CompleteTracks:
    completer: Completer

    def __call__(self, run: int, table: pa.Table) -> tuple[pa.Table, Tally]:
        event, wires = column(table, "event"), wire_rows(table)
        refuse_scaled(wires)
        done = self.completer(wires)
        counts = count_maps(done, np.zeros(len(table), dtype=np.int8), 1)
        counts |= count_closure(self.completer, done, event, one_in=8)
        rows, events = output.tracks_table(event, done), len(run_starts(event_identity(table)))
        if "entry" in table.column_names:
            rows = output.with_entries(rows, column(table, "entry"))
        return rows, Tally(CutFlow(events, events), counts, examples.of_tracks(event, done))


@dataclass(frozen=True)
class FindTracks:
    finder: Finder
    completer: Completer
    hits: bool

    def __call__(self, run: int, table: pa.Table) -> tuple[pa.Table, Tally]:
        clusters = tidy(table, self.hits)
        found = self.finder(clusters)
        present = found.members >= 0
        done = self.completer(clusters.wire[found.members] * present)
        index, sector = np.divmod(found.sectors.repeat(found.tracks), SECTORS)
        event, sector = clusters.events[index], sector.astype(np.int8)
        rows = output.found_table(event, sector + 1, done, clusters.id[found.members], present, found.score)
        if clusters.entries is not None:
            rows = output.with_entries(rows, clusters.entries[index])

        has_track = np.bincount(index, minlength=len(clusters.events)) > 0
        crowded = np.bincount(found.sectors[found.crowded] // SECTORS, minlength=len(clusters.events)) > 0
        cuts = Cuts(len(clusters.events))
        cuts.require(REPEATED, ~clusters.repeated)
        cuts.require("a sector is too crowded, and no other has a track", has_track | ~crowded)
        cuts.require("no track was found", has_track)

        clean = (np.diff(found.bounds) <= 1).all(axis=1)
        counts = count_maps(done, sector, SECTORS) | count_closure(self.completer, done, event, one_in=1)
        counts |= {
            "tracks": np.array([len(found.score), np.count_nonzero(found.score < WEAK_SCORE)]),
            "crowded_sectors": np.array([np.count_nonzero(found.crowded)]),
            "bad_wires": np.array([clusters.bad_wires]),
            "clean_sectors": np.array([np.count_nonzero(clean), np.count_nonzero(found.tracks[clean])]),
        }
        return rows, Tally(cuts.flow, counts, examples.of_sectors(clusters, found, done))
