import numpy as np
import pyarrow as pa
import pytest

from rayrec.io import fingerprint
from rayrec.io.fingerprint import Fingerprint, Fingerprinter
from rayrec.io.overlap import overlap


def taken(table, run=1, batch_rows=10**9, grouped=False):
    taker = Fingerprinter(of_results=False)
    for start in range(0, len(table), batch_rows):
        part = table.slice(start, batch_rows)
        taker.add(run, part, ["left", "right"], part["event"].to_numpy() if grouped else None)
    return taker.finish()


def bar(seed, events, width=30.0, empty=0.0):
    """Two channels of whole counts, whose readings repeat by chance."""
    random = np.random.default_rng(seed)
    counts = np.rint(random.normal(500, width, (2, events))) * (random.random(events) >= empty)
    return pa.table({"event": np.arange(events), "left": np.float32(counts[0]), "right": np.float32(counts[1])})


def test_it_is_bounded_and_does_not_depend_on_batches(monkeypatch):
    monkeypatch.setattr(fingerprint, "MOST_WORDS", 500)
    table = bar(0, 20_000)
    whole = taken(table)
    assert (len(whole.words), whole.events) == (500, 20_000)
    assert {taken(table, batch_rows=rows).id for rows in (77, 6000)} == {Fingerprint.from_bytes(whole.to_bytes()).id}


def test_an_events_rows_may_come_in_any_order_but_not_in_another_event():
    table = bar(0, 3000).set_column(0, "event", [np.arange(3000) // 6])
    assert taken(table[::-1], grouped=True).id == taken(table, grouped=True).id
    regrouped = table.set_column(0, "event", [(np.arange(3000) + 1) // 6])
    assert not overlap(taken(regrouped, grouped=True), taken(table, grouped=True)).is_real


@pytest.mark.parametrize("width", [0.5, 3, 30, 300])
@pytest.mark.parametrize("empty", [0, 0.95])
def test_readings_that_repeat_by_chance_make_no_copy(width, empty):
    sizes = [3, 30, 300, 300, 3000, 3000, 100_000, 100_000]
    files = [taken(bar(seed, size, width * (1 + seed % 2), empty)) for seed, size in enumerate(sizes)]
    assert not any(overlap(one, other).is_real for one in files for other in files if one is not other)


@pytest.mark.parametrize("width", [3, 30, 300])
@pytest.mark.parametrize("empty", [0, 0.5])
def test_a_skim_of_such_readings_is_still_found(width, empty):
    source = bar(0, 200_000, width, empty)
    found = overlap(taken(source.take(np.arange(0, 200_000, 100)), run=2), taken(source))
    assert found.is_real and found.shares[0] == 1 and found.shares[1] < 0.9


def test_files_of_empty_events_are_not_copies_of_each_other():
    assert not overlap(taken(bar(0, 500, empty=1)), taken(bar(1, 500, empty=1))).is_real


def test_a_test_pattern_that_opens_every_run_makes_no_copy():
    one, other = (pa.concat_tables([bar(9, 20, 300), bar(seed, 5000, 300).slice(20)]) for seed in (1, 2))
    assert not overlap(taken(one, run=1), taken(other, run=2)).is_real
