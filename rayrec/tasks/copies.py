"""Keeps an event from being in an output twice, as it would be after a renaming, or with a skim beside its source.

A worker holds its file against the catalogue before it publishes. Files that are new together cannot see each other
there, so the driver compares those when they are done, withdraws the copies, and writes the next catalogue.
"""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.core.arrays import Array
from rayrec.core.digest import digest
from rayrec.io.datafile import BATCH_ROWS, open_binary
from rayrec.io.fingerprint import Fingerprint, Fingerprinter
from rayrec.io.overlap import overlap
from rayrec.io.parquet_output import read_footer
from rayrec.io.publish import write_bytes
from rayrec.io.storage import read_bytes, remove, stat
from rayrec.plan.catalogue import MOST_LARGER, Catalogue, card_of
from rayrec.plan.ledger import Holding, Holdings, Ledger, fingerprint_name, unit_of

_DAMAGED = (FileNotFoundError, BadZipFile, ValueError, EOFError)


def read_fingerprint(ledger: Ledger, name: str) -> Fingerprint | None:
    """None if another submission has replaced it, or it is damaged."""
    with suppress(*_DAMAGED):
        return _read_fingerprint(ledger.fingerprint_url(name))
    return None


@lru_cache(2 * MOST_LARGER)
def _read_fingerprint(url: str) -> Fingerprint:
    return Fingerprint.from_bytes(read_bytes(url))


def read_catalogue(ledger: Ledger, holdings: Holdings) -> Catalogue:
    """Of overlapping submissions' catalogues any one will do: what it lacks is checked again."""
    for name in holdings.catalogues:
        with suppress(*_DAMAGED):
            return Catalogue.from_bytes(read_bytes(ledger.catalogue_url(name))).only(holdings.fingerprints)
    return Catalogue()


def fingerprint_results(ledger: Ledger, unit: tuple[str, Holding]) -> tuple[str, Array]:
    """For an output that has no fingerprint, as in format 1. Gives its name and its card."""
    taker = Fingerprinter(of_results=True)
    for run, entry in unit[1].outputs.items():
        with open_binary(entry.url) as file:
            for batch in pq.ParquetFile(file).iter_batches(BATCH_ROWS, use_threads=False):
                taker.add_results(run, pa.Table.from_batches([batch]))
    name = fingerprint_name(unit[0], fingerprint := taker.finish())
    write_bytes(ledger.fingerprint_url(name), fingerprint.to_bytes())
    return name, card_of(name, fingerprint)


def why_a_copy(ledger: Ledger, own: Fingerprint | None, other_name: str) -> str | None:
    """None unless the other fingerprint's outputs, as far as they still exist, have some of these events."""
    other = read_fingerprint(ledger, other_name)
    if own is None or other is None or not (shared := overlap(own, other)).is_real:
        return None
    urls = {run: ledger.output_url(unit_of(other_name), run) for run in shared.runs}
    urls = {run: url for run, url in urls.items() if stat(url)}
    shared = overlap(own, other.only(urls))
    return refusal(list(urls.values()), *shared.shares) if shared.is_real else None


def refusal(outputs: list[str], own_share: float, their_share: float) -> str:
    """It advises deleting an output only if this file would give all of it again."""
    source = (read_footer(outputs[0]) or {}).get("input", {}).get("path", "another file")
    named = ", ".join(outputs[:3]) + (f" and {len(outputs) - 3:,} more" if len(outputs) > 3 else "")
    advice = [
        *(["if it is a copy or a skim, move it out of the inputs"] if own_share == 1 else []),
        *(["if it replaces that input, remove that input and delete that output"] if their_share == 1 else []),
    ] or ["take the shared events out of one of the files"]
    how_many = "" if own_share == 1 else f"about {min(max(own_share, 0.01), 0.99):.0%} of "
    cause = f"{how_many}its events are already in {named}, from {source}"
    return f"{cause}; {'; '.join(advice)}. `allow_copies: true` keeps both"


def with_new_cards(ledger: Ledger, holdings: Holdings, known: Catalogue, cards: Mapping[str, Array]) -> Catalogue:
    """Every fingerprint, in the order in which they keep their events: the known ones, and then the largest first."""

    def card(name: str) -> list[Array]:
        if name in cards:
            return [cards[name]]
        fingerprint = read_fingerprint(ledger, name)
        return [card_of(name, fingerprint)] if fingerprint else []

    with ThreadPoolExecutor(8) as pool:
        found = pool.map(card, [name for name in holdings.fingerprints if name not in known.places])
        new = Catalogue(each for some in found for each in some).cards
    # A copy tends to have the longer name.
    return Catalogue([known.cards, new[np.lexsort((new["run"], np.char.str_len(new["name"]), -new["events"]))]])


def find_copies(
    ledger: Ledger,
    catalogue: Catalogue,
    first_new: int,
    seen_by_workers: Collection[str],
    from_workers: Collection[str],
) -> Iterator[tuple[str, str]]:
    """The units that repeat events of an earlier card, each with the cause. What workers have compared is skipped."""
    names, cards = catalogue.names, catalogue.cards

    def causes(place: int) -> list[tuple[str, str]]:
        name, found = names[place], []
        for other in (
            names[each] for each in catalogue.suspects(cards[place], cards[place]["lowest_words"]) if each < place
        ):
            is_compared = unit_of(other) == unit_of(name) or (name in from_workers and other in seen_by_workers)
            if not is_compared and (cause := why_a_copy(ledger, read_fingerprint(ledger, name), other)):
                found.append((unit_of(other), cause))
        return found

    # Outputs from before fingerprints stay as they are.
    places = [place for place in range(first_new, len(names)) if not cards["of_results"][place]]
    with ThreadPoolExecutor(8) as pool:
        findings = list(pool.map(causes, places))
    copies = set()
    for place, found in zip(places, findings, strict=True):
        unit, cause = unit_of(names[place]), next((cause for source, cause in found if source not in copies), None)
        if cause and unit not in copies:
            copies.add(unit)
            yield unit, cause


def withdraw(ledger: Ledger, held: Holding) -> None:
    """The fingerprint goes last, so that a killed job's successor finds the copy again."""
    urls = [entry.url for entry in held.outputs.values()]
    for url in [*urls, *map(ledger.record_url, held.records), *map(ledger.fingerprint_url, held.fingerprints)]:
        remove(url)


def write_catalogue(ledger: Ledger, catalogue: Catalogue, fingerprints: list[str], earlier: list[str]) -> None:
    name = digest(fingerprints)
    write_bytes(ledger.catalogue_url(name), catalogue.only(fingerprints).to_bytes())
    for other in set(earlier) - {name}:
        remove(ledger.catalogue_url(other))
