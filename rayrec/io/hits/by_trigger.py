"""Events from hits that share a trigger number, or a row."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import pyarrow as pa

from rayrec.core.errors import InputError, LayoutError
from rayrec.io.formats.columns import Column
from rayrec.io.formats.datafile import DataFile
from rayrec.io.formats.request import Request
from rayrec.io.grouping import after_the_last, in_key_order, in_order, look_ahead, opens_event
from rayrec.io.hits.channels import Hits


class _OutOfOrder(Exception):
    pass


def check_layout(file: DataFile, request: Request, columns: Mapping[str, Column]) -> bool:
    """Whether each row is an event, with vectors of hits. Otherwise each is a hit."""
    are_vectors = Hits(request, columns).are_vectors(file)
    if not are_vectors and "event" not in columns:
        fix = "name the trigger number under `columns`, as `event`, or build events by time with `coincidence`"
        raise LayoutError(file.url, f"each row is a hit, and nothing says which belong together; {fix}")
    return are_vectors


def events_by_trigger(
    file: DataFile, request: Request, columns: Mapping[str, Column], trusts_order: bool
) -> Iterator[pa.Table]:
    """A file in order of run and event is read once. Any other is read again, and sorted.

    The events wait on disk until their order is certain, unless the caller `trusts_order`. It must then discard them
    after any failure, and read the file again without that trust.
    """
    hits, has_given = Hits(request, columns), False
    if check_layout(file, request, columns):
        yield from hits.events_of_vectors(file)
    else:
        try:
            events = _ordered(_events(file.url, hits, hits.rows(file)))
            for table in chain(*look_ahead(events)) if trusts_order else after_the_last(events):
                has_given = True
                yield table
        except _OutOfOrder:
            if has_given:
                raise InputError(file.url, "its hits turned out not to be in the order of their events") from None
            hits = Hits(request, columns)
            yield from _events(file.url, hits, in_key_order(hits.rows(file)))
            if hits.repeats:
                cause = "a trigger number comes back, with a channel that it had before"
                fix = "if the counter wrapped, build events by time with `coincidence`; if not, sort the file by event"
                raise InputError(file.url, f"{cause}; {fix}") from None
    hits.check(file.url)


def _events(url: str, hits: Hits, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    return hits.events_of_rows(url, tables, opens_event, "is the `event` column really the trigger number?")


def _ordered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    last: list[pa.Table] = []
    for table in tables:
        if not in_order([*last, table]):
            raise _OutOfOrder
        last = [table[-1:]]
        yield table
