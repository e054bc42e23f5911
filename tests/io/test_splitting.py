"""A file's ranges of entries give the batches of the whole file."""

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot

from rayrec.core.inputs import InputKind
from rayrec.core.settings import Input
from rayrec.io.readers import read_batches, split_entries
from tests.io import test_hipo
from tests.io.reading import BAR, CLUSTERS, shrink_batches

ROWS, PIECE = 2000, 130
TRACKS = InputKind({"wire": pa.float32()}, shares_events=True)


@pytest.fixture(autouse=True)
def small_sections(monkeypatch):
    shrink_batches(monkeypatch, 100)
    monkeypatch.setattr("rayrec.io.formats.datafile.SECTION_ROWS", 200)
    monkeypatch.setattr("rayrec.io.formats.hipo.CHUNK_EVENTS", 20)


def write(folder, form, **columns):
    if form == "parquet":
        pq.write_table(pa.table(columns), folder / "a.parquet", row_group_size=PIECE)
        return str(folder / "a.parquet")
    pieces = [{name: own[start : start + PIECE] for name, own in columns.items()} for start in range(0, ROWS, PIECE)]
    with uproot.recreate(folder / "a.root") as file:
        table = (file.mktree if form == "TTree" else file.mkrntuple)("t", {n: own.dtype for n, own in columns.items()})
        for piece in pieces:
            table.extend(piece)
    return str(folder / "a.root")


def whole_and_parts(url, kind, most=4):
    source = Input(path=url)
    parts = [list(read_batches(url, source, kind, None, own)) for own in split_entries(url, source, kind, None, most)]
    return list(read_batches(url, source, kind, None)), parts


def rows(batches):
    return [(batch.run, *row.values()) for batch in batches for row in batch.table.to_pylist()]


@pytest.mark.parametrize("form", ["parquet", "TTree", "RNTuple"])
@pytest.mark.parametrize("most", [2, 5, 1000])
def test_rows_that_stand_alone_keep_their_batches_and_their_numbers(tmp_path, form, most):
    values = np.arange(ROWS, dtype=np.float32)
    whole, parts = whole_and_parts(write(tmp_path, form, left=values, right=-values), BAR, most)
    assert len(parts) == min(most, 8)
    assert [batch for part in parts for batch in part] == whole
    assert rows(whole) == [(0, n, n, -n) for n in range(ROWS)]


@pytest.mark.parametrize("form", ["parquet", "TTree", "RNTuple"])
@pytest.mark.parametrize("kind", [CLUSTERS, TRACKS], ids=["grouped", "sharing"])
def test_no_event_is_cut_in_two(tmp_path, form, kind):
    number = np.arange(ROWS)
    url = write(tmp_path, form, run=1 + number // 700, event=number // 7 % 100, cluster=number, wire=1.0 * number)
    whole, parts = whole_and_parts(url, kind)
    assert len(parts) == 4 and len(rows(whole)) == ROWS
    assert [row for part in parts for row in rows(part)] == rows(whole)
    events = [{row[:2] for row in rows([batch])} for part in parts for batch in part]
    assert sum(map(len, events)) == len(set().union(*events))


@pytest.mark.parametrize(("kind", "event"), [(CLUSTERS, np.arange(ROWS)[::-1].copy()), (TRACKS, np.zeros(ROWS, int))])
def test_events_that_are_out_of_order_or_endless_leave_the_file_whole(tmp_path, kind, event):
    url = write(tmp_path, "parquet", event=event, cluster=np.arange(ROWS), wire=np.ones(ROWS))
    assert len(split_entries(url, Input(path=url), kind, None, 4)) < 2


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_hipo_file_is_split_between_records(tmp_path, is_remote):
    url = str(path := test_hipo.write(tmp_path / "a.hipo"))
    if is_remote:
        fsspec.filesystem("memory").pipe_file(url := f"memory://{path}", path.read_bytes())
    whole, parts = whole_and_parts(url, test_hipo.kind(), 3)
    assert len(parts) == 3
    assert [batch for part in parts for batch in part] == whole
    assert rows(whole) == test_hipo.EXPECTED


@pytest.mark.parametrize("form", ["parquet", "TTree"])
@pytest.mark.parametrize("most", [2, 1000])
def test_windows_depend_neither_on_how_a_file_is_stored_nor_on_how_it_is_split(tmp_path, form, most):
    values = np.arange(ROWS, dtype=np.float32)
    kind = InputKind(BAR.required, window=320)
    whole, parts = whole_and_parts(write(tmp_path, form, left=values, right=-values), kind, most)
    assert [len(batch.table) for batch in whole] == [320] * 5 + [400]
    assert len(parts) > 1
    assert [batch for part in parts for batch in part] == whole
