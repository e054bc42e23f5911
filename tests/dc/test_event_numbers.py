"""In a table, only its number tells an event from the others."""

import numpy as np
import pyarrow as pa
import pytest

from rayrec.core.errors import InputError
from rayrec.detectors.dc.inputs import kinds
from rayrec.io.readers import table_batches
from tests.dc import chamber
from tests.io.reading import shrink_batches


@pytest.fixture(params=["in memory", "on disk"])
def read(request, monkeypatch):
    if request.param == "on disk":
        shrink_batches(monkeypatch, 1000)

    def read(table, kind="clusters"):
        whole = pa.concat_tables(batch.table for batch in table_batches(table, kinds.RECONSTRUCTION[kind], {}))
        return whole.sort_by([(name, "ascending") for name in whole.column_names])

    return read


def first_events(table, count):
    return table.filter(table["event"].to_numpy() < table["event"][0].as_py() + count)


def renumbered(table, numbers):
    return table.set_column(table.column_names.index("event"), "event", [numbers])


@pytest.mark.parametrize("kind", ["clusters", "hits"])
@pytest.mark.parametrize("period", [2, 64, 97])
def test_a_counter_that_wraps_is_refused(run, read, kind, period):
    table = first_events(run[kind], 100)
    with pytest.raises(InputError, match="comes back after other events"):
        read(renumbered(table, table["event"].to_numpy() % period), kind)


def test_a_wrap_is_seen_where_the_events_lie_in_other_sectors_or_the_file_goes_by_sector(run, read, track):
    rows = [
        row for event, sector in ((1, 2), (2, 5), (1, 1), (2, 2)) for row in chamber.track_rows(track, event, sector)
    ]
    by_sector = first_events(run["clusters"], 100).sort_by("sector")
    for table in (chamber.cluster_table(rows), renumbered(by_sector, by_sector["event"].to_numpy() % 64)):
        with pytest.raises(InputError, match="comes back after other events"):
            read(table)


def test_another_run_may_use_the_numbers_again(run, read):
    table = first_events(run["clusters"], 100)
    event = table["event"].to_numpy()
    assert len(read(renumbered(table, event % 64).append_column("run", [9 - event // 64]))) == len(table)


@pytest.mark.parametrize("kind", ["clusters", "hits"])
@pytest.mark.parametrize("order", ["sector", "superlayer", "cluster", "wire", "backwards", "events", "one late row"])
def test_a_sound_file_may_be_in_any_order(run, read, kind, order):
    table = first_events(run[kind], 100)
    rows, event = np.arange(len(table)), table["event"].to_numpy()
    keys = {"backwards": -rows, "events": event * 37 % 101, "one late row": rows == 3}
    key = keys[order] if order in keys else table[order].to_numpy()
    assert read(table.take(np.argsort(key, kind="stable")), kind) == read(table, kind)


@pytest.mark.parametrize("events", [1, 2, 4, 30])
def test_shuffled_rows_are_not_taken_for_a_wrap(run, read, events):
    table = first_events(run["clusters"], events)
    for seed in range(30):
        assert read(table.take(np.random.default_rng(seed).permutation(len(table)))) == read(table)


def test_neighbouring_tracks_of_one_event_count_once_wherever_a_batch_ends(model, known_tracks, monkeypatch):
    shrink_batches(monkeypatch, 100)
    table = renumbered(chamber.simulator.track_table(known_tracks), np.arange(1000) // 7)
    tallies = [
        chamber.reconstruct(model, batch.table)[1] for batch in table_batches(table, kinds.RECONSTRUCTION["tracks"], {})
    ]
    assert len(tallies) > 5 and sum(tally.cuts.events_in for tally in tallies) == 143
