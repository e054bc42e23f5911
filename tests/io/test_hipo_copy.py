"""Copies are read back by oxihipo, and by the collaboration's C++ library."""

import awkward as ak
import hipopybind
import numpy as np
import oxihipo
import pytest

from rayrec.core.errors import InputError
from rayrec.io.formats.hipo_copy import NewBank, copy_with_bank

EVENTS = 200
ENTRY = np.array([0, 0, 3, 150, 150, 150, EVENTS - 1])
VALUES = {"id": np.arange(7, dtype=np.int8), "prob": np.linspace(0, 1, 7, dtype="f4"), "c1": -np.arange(7, dtype="i2")}
HITS = {"wire": "i2", "time": "f4"}
NEW = NewBank("ai::tracks", 4200, 3, ENTRY, VALUES)


def write(path, compression="lz4", earlier="ai::tracks", group=7, config=None):
    counts = np.arange(EVENTS) % 3
    with oxihipo.recreate(path, compression=compression, max_record_bytes=1500, config=config) as writer:
        writer.new_bank("RUN::config", {"event": "I"})
        writer.new_bank(earlier, {"old": "D"}, group=group, item=3)
        writer.new_bank("DC::hits", {"wire": "S", "time": "F"})
        hits = {name: ak.unflatten(np.arange(counts.sum(), dtype=kind), counts) for name, kind in HITS.items()}
        old = {"old": ak.unflatten(np.ones(counts.sum()), counts[::-1])}
        banks = {"RUN::config": {"event": np.arange(EVENTS, dtype=np.int32)}, earlier: old, "DC::hits": hits}
        writer.extend(banks, tags=np.arange(EVENTS) % 5)
    return str(path)


def contents(path, but="ai::tracks"):
    chain = oxihipo.open(path)
    read = chain.read_columns([(bank, []) for bank in chain.keys() if bank != but], 0, chain.num_entries, 1)  # noqa: SIM118
    banks = {bank: (ends.tolist(), {name: own.tobytes() for name, own, _ in columns}) for bank, ends, columns in read}
    return banks, chain.event_tags().tolist(), chain.config


def as_the_library_reads(path, name, getters, tag=None):
    """The rows of one bank in each event."""
    reader, dictionary, event, events = hipopybind.Reader(), hipopybind.Dictionary(), hipopybind.Event(), []
    if tag is not None:
        reader.setTags(tag)
    reader.open(str(path))
    reader.readDictionary(dictionary)
    bank = hipopybind.Bank(dictionary.getSchema(name))
    while reader.next():
        reader.read(event)
        event.getStructure(bank)
        events.append(
            [{key: getattr(bank, get)(key, n) for key, get in getters.items()} for n in range(bank.getRows())]
        )
    return events


@pytest.mark.parametrize("compression", ["lz4", "none", "lz4best", "zstd+percolumn"])
@pytest.mark.parametrize("earlier", ["ai::tracks", "nn::other"])
def test_only_the_bank_changes(tmp_path, compression, earlier):
    source, copy = write(tmp_path / "a.hipo", compression, earlier), str(tmp_path / "b.hipo")
    copy_with_bank(source, copy, NEW)
    assert contents(copy) == contents(source)
    events = as_the_library_reads(copy, "ai::tracks", {"id": "getByte", "prob": "getFloat", "c1": "getShort"})
    assert len(events) == EVENTS and [n for n, rows in enumerate(events) for _ in rows] == ENTRY.tolist()
    assert {key: [row[key] for rows in events for row in rows] for key in VALUES} == {
        key: own.tolist() for key, own in VALUES.items()
    }
    copy_with_bank(copy, str(tmp_path / "c.hipo"), NEW)
    assert (tmp_path / "c.hipo").read_bytes() == (tmp_path / "b.hipo").read_bytes()


def test_the_files_own_settings_stay(tmp_path):
    copy_with_bank(write(tmp_path / "a.hipo", config={"torus": "-1"}), str(tmp_path / "b.hipo"), NEW)
    assert oxihipo.open(tmp_path / "b.hipo").config == {"torus": "-1"}


def test_records_keep_their_tags(tmp_path):
    schema, writer = hipopybind.Schema("RUN::config", 10000, 11), hipopybind.Writer()
    schema.parse("event/I")
    dictionary = hipopybind.Dictionary()
    dictionary.addSchema(schema)
    writer.addDictionary(dictionary)
    writer.open(str(tmp_path / "a.hipo"))
    for number in range(6):
        bank, event = hipopybind.Bank(schema, 1), hipopybind.Event()
        bank.putInt("event", 0, number)
        event.addStructure(bank)
        event.setTag(number % 2)
        writer.addEvent(event)
    writer.close()
    nothing = NewBank("ai::tracks", 4200, 3, ENTRY[:0], {name: own[:0] for name, own in VALUES.items()})
    copy_with_bank(str(tmp_path / "a.hipo"), str(tmp_path / "b.hipo"), nothing)
    for tag in (0, 1):
        events = as_the_library_reads(tmp_path / "b.hipo", "RUN::config", {"event": "getInt"}, tag)
        assert events == [[{"event": number}] for number in range(tag, 6, 2)]


@pytest.mark.parametrize("name", ["cooked/cooked.hipo", "clas12/no_dc_rows.hipo"])
def test_a_real_file_keeps_every_other_bank(shared, tmp_path, name):
    bank = NewBank("ai::tracks", 4200, 3, ENTRY[:3], {name: own[:3] for name, own in VALUES.items()})
    copy_with_bank(str(shared / "data" / name), str(tmp_path / "b.hipo"), bank)
    assert contents(tmp_path / "b.hipo") == contents(shared / "data" / name)
    assert sum(map(len, as_the_library_reads(tmp_path / "b.hipo", "ai::tracks", {}))) == 3


def test_faults_name_the_file(tmp_path):
    source = write(tmp_path / "a.hipo", earlier="nn::other", group=4200)
    with pytest.raises(InputError, match=r"a\.hipo: its bank nn::other has the group and item of ai::tracks"):
        copy_with_bank(source, str(tmp_path / "b.hipo"), NEW)
    content = bytearray((tmp_path / write(tmp_path / "c.hipo", "none")).read_bytes())
    content[content.rindex(b"EVNT", 0, len(content) // 2) + 22] = 0x7F  # A bank's size.
    (tmp_path / "c.hipo").write_bytes(content)
    with pytest.raises(InputError, match=r"c\.hipo: .*a bank is longer than its event"):
        copy_with_bank(str(tmp_path / "c.hipo"), str(tmp_path / "b.hipo"), NEW)
