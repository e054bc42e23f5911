"""Puts one input file's finished outputs into the data set, and then records them. A kill at any step loses nothing."""

from dataclasses import asdict, dataclass, replace

import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.core.arrays import Array, Json
from rayrec.core.contract import Conditions, Tally
from rayrec.core.errors import DataError, RayrecError
from rayrec.core.redact import redact
from rayrec.core.runs import RunRanges
from rayrec.io.fingerprint import Fingerprint
from rayrec.io.parquet_output import read_footer
from rayrec.io.storage.publish import Draft, write_bytes, write_json
from rayrec.io.storage.urls import Entry, filesystem, is_local, remove, stat
from rayrec.workflow.reconstruct.bookkeeping.catalogue import Catalogue, card_of
from rayrec.workflow.reconstruct.bookkeeping.copies import refusal, why_a_copy
from rayrec.workflow.reconstruct.bookkeeping.earlier_version import Fates, fates
from rayrec.workflow.reconstruct.bookkeeping.ledger import (
    FORMAT_VERSION,
    Holding,
    Ledger,
    Mark,
    fingerprint_name,
    is_of_results,
    next_unit,
    outputs_digest,
    tally_to_json,
    unit_of,
)
from rayrec.workflow.reconstruct.file_work import FileWork


@dataclass(frozen=True)
class Drafted:
    """A file's outputs, complete but not yet in the data set."""

    drafts: dict[int, Draft]
    tallies: dict[int, Tally]
    fingerprints: list[Fingerprint]
    """Of its events and, where older outputs have only that kind, of its results."""
    unread: set[int]
    """Its runs that are skipped."""


@dataclass(frozen=True)
class Published:
    tallies: dict[int, Tally]
    fingerprint: str
    card: Array
    warnings: list[str]
    record: Mark | None

    @property
    def events(self) -> int:
        return sum(tally.cuts.events_in for tally in self.tallies.values())


@dataclass(frozen=True)
class Publisher:
    ledger: Ledger
    conditions: Conditions
    catalogue: Catalogue
    """What no file may repeat."""
    archived_by_stamp: dict[str, list[str]]
    """Outputs whose archived input left no fingerprint, by the digest of its size and time, which a renaming keeps."""

    def needs_results(self, work: FileWork) -> bool:
        has_own = work.may_have_changed and any(map(is_of_results, work.held.fingerprints))
        return has_own or self.catalogue.has_results

    def __call__(self, work: FileWork, drafted: Drafted) -> Published:
        self._refuse_foreign(work)
        _refuse_part_of_a_run(work)
        self._refuse_copy(work, drafted.fingerprints)
        ledger, held, paths = self.ledger, work.held, {run: draft.path for run, draft in drafted.drafts.items()}
        fate = fates(ledger, held, drafted.fingerprints, paths) if work.may_have_changed else Fates()
        warnings = _describe(work, fate, [ledger.set_aside(held.made[run]) for run in fate.set_aside])
        for run in (drafted.unread & held.made.keys()) - {*fate.archived, *fate.set_aside}:
            ledger.set_aside(held.made[run])  # Nothing replaces it.
        unit = next_unit(work.unit) if fate.archived else work.unit
        # What no new output overwrites goes first, or a kill could leave its events in the data set twice.
        for run in set(held.made) - set(fate.archived or paths):
            remove(held.made[run].url)

        own = drafted.fingerprints[0]
        if (name := fingerprint_name(unit, own)) not in held.fingerprints:
            write_bytes(ledger.fingerprint_url(name), own.to_bytes(), durably=False)
        for run in drafted.unread:
            write_bytes(ledger.skipped_url(unit, run, "unread"), b"")
        # A local file keeps its stamp when it takes its name.
        stamps = {entry.stamp for path in paths.values() if is_local(ledger.output) and (entry := stat(path))}
        for run, draft in drafted.drafts.items():
            draft.url = ledger.output_url(unit, run)
            draft.publish()
        return Published(
            drafted.tallies, name, card_of(name, own), warnings, self._record(work, unit, name, drafted, stamps)
        )

    def _refuse_foreign(self, work: FileWork) -> None:
        if outputs_digest(work.held.made) not in (record.outputs for record in work.held.records):
            for entry in filter(_is_foreign, work.held.made.values()):
                raise RayrecError(f"{entry.url} was not written by rayrec, and is in the way of this file's output")

    def _refuse_copy(self, work: FileWork, fingerprints: list[Fingerprint]) -> None:
        if fingerprint_name(work.unit, fingerprints[0]) in self.catalogue.places:
            return  # It has been checked before, and only its model or settings are new.
        if not work.held.made and (outputs := self.archived_by_stamp.get(work.own_mark.input)):
            raise DataError(refusal(outputs, 1, 1))
        for fingerprint in fingerprints:
            for card in card_of(work.unit, fingerprint):
                for other in (
                    self.catalogue.names[place] for place in self.catalogue.suspects(card, fingerprint.words)
                ):
                    if unit_of(other) != work.unit and (cause := why_a_copy(self.ledger, fingerprint, other)):
                        raise DataError(cause)

    def _record(self, work: FileWork, unit: str, fingerprint: str, drafted: Drafted, stamps: set[str]) -> Mark | None:
        outputs = {}
        for run, draft in drafted.drafts.items():
            # The stamp first and then the footer: an overlapping job's file is never recorded as this work.
            if not (entry := stat(draft.url)):
                return None
            if entry.stamp not in stamps and (read_footer(draft.url) or {}).get("work") != asdict(work.own_mark):
                return None
            outputs[run] = entry
        mark = replace(work.mark(outputs, self.conditions), unit=unit)
        record: Json = {"format_version": FORMAT_VERSION, "input": redact(work.match.name)}
        record["runs"] = {run: tally_to_json(tally) for run, tally in drafted.tallies.items()}
        write_json(self.ledger.record_url(mark), record, indent=None, durably=False)
        # Outputs that stay keep their record and fingerprint.
        stale = work.held if unit == work.unit else Holding(records=[m for m in work.held.records if m.has_failed])
        for other in set(stale.records) - {mark}:
            remove(self.ledger.record_url(other))
        for name in set(stale.fingerprints) - {fingerprint}:
            remove(self.ledger.fingerprint_url(name))
        for run in stale.unread - drafted.unread:
            remove(self.ledger.skipped_url(unit, run, "unread"))
        return mark


def _refuse_part_of_a_run(work: FileWork) -> None:
    """Events that are built across files would lose the hits of one that has been archived before the others."""
    for entry in list(work.held.made.values())[:1] if work.match.joined else ():
        earlier = (read_footer(entry.url) or {}).get("input", {}).get("files", [])
        if gone := set(earlier) - {redact(file.name) for file in work.match.joined}:
            fix = f"put it back or archive the others too; to do without it, delete {entry.url}"
            raise DataError(f"the run's events were built with {min(gone)}, which is gone; {fix}")


def _describe(work: FileWork, fate: Fates, kept: list[str]) -> list[str]:
    name, warnings = work.match.entry.url, []
    if fate.archived:
        runs, first = RunRanges.of(fate.archived), work.held.made[fate.archived[0]].url
        warnings.append(f"{name} holds new data, so its earlier output for run {runs} stays as archived: {first}")
    if kept:
        runs = RunRanges.of(fate.set_aside)
        warnings.append(f"{name} has lost or changed events of run {runs}; the replaced output is kept as {kept[0]}")
    return warnings


def _is_foreign(entry: Entry) -> bool:
    """A damaged file under rayrec's own name counts as rayrec's only if it at least starts as Parquet."""
    fs, path = filesystem(entry.url)
    try:
        return read_footer(entry.url) is None and bool(pq.read_metadata(path, filesystem=fs))
    except FileNotFoundError:
        return False
    except pa.ArrowInvalid:
        return bool(fs.cat_file(path, start=0, end=4) not in (b"", b"PAR1"))
