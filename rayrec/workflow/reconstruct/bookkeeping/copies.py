"""Keeps an event from being in an output twice, as it would be after a renaming, or with a skim beside its source.

A worker holds its file against the catalogue before it publishes. Files that are new together cannot see each other
there, so the driver compares those when they are done, withdraws the copies, and writes the next catalogue.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.core.arrays import Array
from rayrec.core.digest import digest
from rayrec.io.fingerprint import Fingerprint, Fingerprinter
from rayrec.io.formats.datafile import BATCH_ROWS, open_binary
from rayrec.io.overlap import overlap
from rayrec.io.parquet_output import read_footer
from rayrec.io.storage.publish import write_bytes
from rayrec.io.storage.urls import read_bytes, remove, stat
from rayrec.workflow.reconstruct.bookkeeping.catalogue import MOST_LARGER, Catalogue, card_of
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holding, Holdings, Ledger, fingerprint_name, unit_of
from rayrec.workflow.reconstruct.kept import without_kept

_DAMAGED = (FileNotFoundError, ValueError, EOFError)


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
                taker.add_results(run, without_kept(pa.Table.from_batches([batch])))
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
    how_many = "" if own_share == 1 else "a few of " if own_share < 0.01 else f"about {int(100 * own_share)}% of "
    cause = f"{how_many}its events are already in {named}, from {source}"
    return f"{cause}; {'; '.join(advice)}. `allow_copies: true` keeps both"


def with_new_cards(ledger: Ledger, holdings: Holdings, known: Catalogue, cards: Mapping[str, Array]) -> Catalogue:
    """Every fingerprint, in the order in which they keep their events: the known ones, and then the largest first."""

    names = [name for name in holdings.fingerprints if name not in known.places]
    unread = [name for name in names if name not in cards]  # Those of a killed or an overlapping submission.
    with ledger.readers() as pool:
        read = zip(unread, pool.map(partial(read_fingerprint, ledger), unread), strict=True)
        others = [card_of(name, fingerprint) for name, fingerprint in read if fingerprint]
    new = Catalogue([*(cards[name] for name in names if name in cards), *others]).cards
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

    def suspects(place: int) -> list[str]:
        name, words = names[place], cards["lowest_words"][place]
        found = catalogue.suspects(cards[place], words if catalogue.shares_a_word[place] else words[:0])
        earlier = (names[each] for each in found if each < place and unit_of(names[each]) != unit_of(name))
        return [other for other in earlier if not (name in from_workers and other in seen_by_workers)]

    def cause_of(pair: tuple[str, str]) -> str | None:
        return why_a_copy(ledger, read_fingerprint(ledger, pair[0]), pair[1])

    # Outputs from before fingerprints stay as they are.
    new = (place for place in range(first_new, len(names)) if not cards["of_results"][place])
    pairs = [(names[place], other) for place in new for other in suspects(place)]
    with ledger.readers() as pool:
        causes = list(pool.map(cause_of, pairs))
    copies = set[str]()
    for (name, other), cause in zip(pairs, causes, strict=True):
        if cause and copies.isdisjoint([unit_of(name), unit_of(other)]):
            copies.add(unit_of(name))
            yield unit_of(name), cause


def withdraw(ledger: Ledger, held: Holding) -> None:
    """The fingerprint goes last, so that a killed job's successor finds the copy again."""
    urls = [entry.url for entry in held.made.values()]
    for url in [*urls, *map(ledger.record_url, held.records), *map(ledger.fingerprint_url, held.fingerprints)]:
        remove(url)


def write_catalogue(ledger: Ledger, catalogue: Catalogue, fingerprints: list[str], earlier: list[str]) -> None:
    name = digest(fingerprints)
    write_bytes(ledger.catalogue_url(name), catalogue.only(fingerprints).to_bytes())
    for other in set(earlier) - {name}:
        remove(ledger.catalogue_url(other))
