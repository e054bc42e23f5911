"""A card for each fingerprint of an output, in one file. It tells which few are worth comparing with a new one."""

import io
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np

from rayrec.core.arrays import Array
from rayrec.io.fingerprint import NUMBER_BITS, Fingerprint

CARD_WORDS = 64
"""A file that holds a quarter of another's events lacks all of these once in 10⁸ times."""
MUCH_LARGER = 4
MOST_SHARING, MOST_LARGER, MOST_OF_THE_RUN, NEIGHBOURHOOD = 4, 32, 2, 256

CARD = np.dtype(
    [
        ("name", "S112"),
        ("of_results", "?"),
        *((name, "<i8") for name in ("run", "events", "first_event", "last_event")),
        ("lowest_words", "<u8", CARD_WORDS),
    ]
)


def card_of(name: str, fingerprint: Fingerprint) -> Array:
    """One card, or none for a file without events."""
    if not len(fingerprint.words):
        return np.empty(0, CARD)
    runs, lowest = fingerprint.runs, fingerprint.words.take(np.arange(CARD_WORDS), mode="clip")
    facts = runs[0, 0], fingerprint.events, runs[:, 2].min(), runs[:, 3].max()
    return np.array([(name, fingerprint.of_results, *facts, lowest)], CARD)


class Catalogue:
    def __init__(self, cards: Iterable[Array] = ()) -> None:
        self.cards = np.concatenate([np.empty(0, CARD), *cards])

    @cached_property
    def names(self) -> list[str]:
        return list(self.cards["name"].astype(str).tolist())

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.names)}

    @cached_property
    def has_results(self) -> bool:
        return bool(self.cards["of_results"].any())

    def only(self, names: Iterable[str]) -> "Catalogue":
        return Catalogue([self.cards[sorted({self.places[name] for name in names if name in self.places})]])

    def to_bytes(self) -> bytes:
        np.save(buffer := io.BytesIO(), self.cards)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Catalogue":
        return cls([np.load(io.BytesIO(content))])

    def suspects(self, card: Array, words: Array) -> list[int]:
        """The places of a bounded number of cards. `words` are the fingerprint's, or else just the card's."""
        if not len(self.cards):
            return []
        found = dict.fromkeys([*self._sharing(words), *self._neighbours(card)])
        return [place for place in found if self.cards["of_results"][place] == card["of_results"]]

    @cached_property
    def _indices(self) -> list[tuple[np.uint64, Array, Array]]:
        """With event numbers and without: the bits to ignore, all cards' words in order, and their places."""
        indices = []
        for ignored in (np.uint64(0), NUMBER_BITS):
            words = self.cards["lowest_words"] | ignored
            is_new = np.diff(words, prepend=~words[:, :1]) != 0
            order = np.argsort(words[is_new], kind="stable")
            indices.append((ignored, words[is_new][order], np.nonzero(is_new)[0][order]))
        return indices

    @cached_property
    def shares_a_word(self) -> Array:
        """Per card: whether another has one of its readings."""
        _, readings, places = self._indices[-1]
        same = np.flatnonzero(readings[1:] == readings[:-1])
        return np.bincount(places[np.append(same, same + 1)], minlength=len(self.cards)) > 0

    def _sharing(self, words: Array) -> Iterator[int]:
        """Copies, merges and large skims. A word that many cards have counts only for the first of them."""
        for ignored, known, places in self._indices if len(words) else ():
            wanted = words | ignored
            wanted = np.unique(wanted[known.take(known.searchsorted(wanted), mode="clip") == wanted])
            rows = np.minimum(known.searchsorted(wanted)[:, None] + np.arange(MOST_SHARING), len(known) - 1)
            holders, votes = np.unique(places[rows[known[rows] == wanted[:, None]]], return_counts=True)
            yield from holders[np.argsort(-votes, kind="stable")[:MOST_SHARING]].tolist()

    @cached_property
    def _by_run_and_name(self) -> Array:
        return np.lexsort((self.cards["name"], self.cards["run"]))

    def _neighbours(self, card: Array) -> list[int]:
        """A small skim, or a short overlap, may lack its source's lowest words. That is sought among nearby files."""
        cards, order = self.cards, self._by_run_and_name
        own = bisect_left(
            order, (card["run"], card["name"]), key=lambda place: (cards["run"][place], cards["name"][place])
        )
        near = np.arange(max(own - NEIGHBOURHOOD, 0), min(own + NEIGHBOURHOOD, len(order)))
        near = order[near[np.argsort(abs(near - own + 0.5), kind="stable")]]
        is_larger = cards["events"][near] > MUCH_LARGER * card["events"]
        overlaps = (cards["first_event"][near] <= card["last_event"]) & (
            cards["last_event"][near] >= card["first_event"]
        )
        in_run = near[overlaps & (cards["run"][near] == card["run"])]
        # The card itself may be among them.
        return [*near[is_larger][:MOST_LARGER].tolist(), *in_run[: MOST_OF_THE_RUN + 1].tolist()]
