"""Withdraws the outputs of skipped runs from the data set, and puts them back once the runs are wanted again."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace

from rayrec.core.runs import WantedRuns
from rayrec.io.storage.publish import move
from rayrec.io.storage.urls import is_local, stat
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holding, Holdings, Ledger, outputs_digest


@dataclass(frozen=True)
class Moves:
    """Those of one unit's output files."""

    before: Holding
    after: Holding

    @property
    def withdrawn(self) -> set[int]:
        return self.before.outputs.keys() - self.after.outputs.keys()

    @property
    def restored(self) -> set[int]:
        return self.after.outputs.keys() - self.before.outputs.keys()


def as_wanted(ledger: Ledger, holdings: Holdings, wanted: WantedRuns) -> tuple[Holdings, list[Moves]]:
    """What the folder will hold once the moves are made."""
    units, moves = dict(holdings.units), []
    for unit, held in holdings.units.items():
        if all((run in wanted) == (run in held.outputs) for run in held.made):
            continue
        units[unit] = after = replace(held, outputs={}, withdrawn={})
        for run, entry in held.made.items():
            if run in wanted:
                after.outputs[run] = replace(entry, url=ledger.output_url(unit, run))
            else:
                after.withdrawn[run] = replace(entry, url=ledger.skipped_url(unit, run, "withdrawn"))
        moves.append(Moves(held, after))
    return Holdings(units, holdings.catalogues), moves


def make_moves(ledger: Ledger, moves: Moves) -> None:
    before, now = moves.before, dict(moves.after.made)
    for run in moves.withdrawn | moves.restored:
        with suppress(FileNotFoundError):  # An overlapping submission was first.
            move(before.made[run].url, now[run].url)
        now[run] = stat(now[run].url) or now[run]
        if is_local(ledger.output) and run in moves.withdrawn:
            with suppress(OSError):
                os.rmdir(os.path.dirname(before.made[run].url))
    # On an object store, a move may change a file's stamp.
    if (mark := before.recorded) and mark.outputs != outputs_digest(now):
        with suppress(FileNotFoundError):
            move(ledger.record_url(mark), ledger.record_url(replace(mark, outputs=outputs_digest(now))))
