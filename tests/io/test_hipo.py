import re
import tempfile
from dataclasses import replace

import awkward as ak
import fsspec
import numpy as np
import oxihipo
import pyarrow as pa
import pytest

from rayrec.core.errors import InputError, JobError, LayoutError
from rayrec.core.inputs import Bank, Banks, Batch, InputKind
from rayrec.core.settings import Input
from rayrec.io.readers import Probe, probe, read_batches, split_entries
from tests.io.reading import BAR, batches, rows

EVENTS = 300
EXPECTED = [(7, 1000 + n, n, n) for n in range(EVENTS) for _ in range((n + 1) % 3 if n < EVENTS - 1 else 1)]


def decode(parts, events, tables):
    config, hits = tables["config"], tables["hits"]
    assert config["entry"].to_pylist() == list(range(events))
    yield Batch(
        7, pa.table({"event": config["event"].take(hits["entry"]), "wire": hits["wire"], "entry": hits["entry"]})
    )


def kind(wire="wire"):
    columns = {"config": Bank(("RUN::config",), ("event",)), "hits": Bank(("DC::hits",), (wire,))}
    return InputKind({"wire": pa.float32()}, grouped=True, banks=Banks(columns, decode))


def write(path, events=EVENTS):
    with oxihipo.recreate(path, compression="lz4", max_record_bytes=2000) as writer:
        writer.new_bank("RUN::config", {"event": "I"})
        writer.new_bank("DC::hits", {"wire": "S"})
        if events:
            wires = np.array([row[2] for row in EXPECTED], np.int16)
            hits = {"wire": ak.unflatten(wires, np.bincount(wires))}
            writer.extend({"RUN::config": {"event": np.arange(1000, 1000 + events, dtype=np.int32)}, "DC::hits": hits})
    return path


def test_every_event_is_read_once_under_the_decoders_run(tmp_path, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.hipo.CHUNK_EVENTS", 64)
    path = write(tmp_path / "a.hipo").rename(tmp_path / "run [1]*.hipo")
    assert rows(path, kind(), run=1) == EXPECTED
    assert len(batches(path, kind())) > 2


def test_a_remote_file_leaves_no_copy_behind(tmp_path, monkeypatch):
    url = f"memory://{tmp_path}/a.hipo"
    fsspec.filesystem("memory").pipe_file(url, write(tmp_path / "a.hipo").read_bytes())
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert rows(url, kind()) == EXPECTED
    assert probe(url, Input(path=url), kind()) == Probe(has_event=True, has_run=True, simulated=False)
    assert [path.name for path in tmp_path.iterdir()] == ["a.hipo"]


def test_no_events_give_one_empty_batch(tmp_path):
    (batch,) = batches(write(tmp_path / "a.hipo", events=0), kind(), run=4)
    assert (batch.run, batch.table.num_rows, batch.table.column_names) == (4, 0, ["event", "wire", "entry"])


def test_a_cut_anywhere_is_an_error(tmp_path):
    path = write(tmp_path / "a.hipo")
    content = path.read_bytes()
    edges = [match.start() - 28 for match in re.finditer(b"\x00\x01\xda\xc0", content)][1:]  # Each record's mark.
    assert len(edges) > 4
    for size in [4, *edges, *(edge + 60 for edge in edges), len(content) - 1]:
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match="cut short"):
            rows(path, kind())


def test_a_file_whose_writer_has_not_finished(tmp_path):
    path = write(tmp_path / "a.hipo")
    content = path.read_bytes()
    path.write_bytes(content[:40] + bytes(8) + content[48:])
    with pytest.raises(InputError, match="its writer has not finished"):
        rows(path, kind())


def test_layout_faults(tmp_path):
    path = str(write(tmp_path / "a.hipo"))
    with pytest.raises(LayoutError, match="bank DC::hits has no column 'wires'; did you mean 'wire'"):
        probe(path, Input(path=path), kind("wires"))
    with pytest.raises(LayoutError, match="cannot be read from a HIPO file"):
        rows(path, BAR)
    with pytest.raises(LayoutError, match="`columns` does not apply"):
        rows(path, kind(), columns={"wire": "w"})


def test_a_real_file(shared):
    banks = Banks({"config": Bank(("RUN::config",), ("event",))}, lambda *given: iter([Batch(0, given[2]["config"])]))
    assert len(rows(shared / "data/clas12/no_dc_rows.hipo", InputKind({}, banks=banks))) == 101


def test_the_old_magic_word_is_read_whole_and_in_parts(tmp_path, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.hipo.CHUNK_EVENTS", 64)
    path = write(tmp_path / "a.hipo")
    path.write_bytes(b"HREC" + path.read_bytes()[4:])
    assert rows(path, kind()) == EXPECTED
    source = Input(path=str(path))
    parts = split_entries(str(path), source, kind(), None, 3)
    tables = [batch.table for part in parts for batch in read_batches(str(path), source, kind(), None, part)]
    assert len(parts) > 1 and pa.concat_tables(tables)["wire"].to_pylist() == [row[2] for row in EXPECTED]


@pytest.mark.parametrize("banks", ["DC::hits", ["DC::hits"], {"hits": "DC::hits"}])
def test_a_job_picks_another_bank(tmp_path, banks):
    usual = kind().banks
    other = replace(kind(), banks=usual.picking({"hits": "DC::raw"}))
    assert rows(write(tmp_path / "a.hipo"), other, banks=banks) == EXPECTED
    with pytest.raises(JobError, match="reads no 'DC::tdc'; it takes a bank for each of: config, hits"):
        usual.picking("DC::tdc")
