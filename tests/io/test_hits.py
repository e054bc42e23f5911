import tempfile
from dataclasses import replace

import awkward as ak
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

from rayrec.core.errors import InputError, LayoutError
from rayrec.core.inputs import ABSENT, AS_STORED, InputKind
from rayrec.core.settings.inputs import Input
from rayrec.io.hits.by_time import opens_window
from rayrec.io.readers import probe, read_batches, split_entries, table_batches
from tests.io.reading import BAR, batches, rows, shrink_batches, write

KEYS = {"channel": "ch", "columns": {"left": "adc[4]", "right": "adc[5]"}}
HITS = {"event": [1, 1, 2, 2, 2, 3, 4], "ch": [4, 5, 5, 9, 4, 5, 9], "adc": [10, 20, 21, 99, 11, 22, 99]}
VECTORS = {"event": [1, 2, 3, 4], "ch": [[4, 5], [5, 9, 4], [5], []], "adc": [[10, 20], [21, 99, 11], [22], []]}
ROWS = [(0, 1, 10, 20), (0, 2, 11, 21), (0, 3, ABSENT, 22), (0, 4, ABSENT, ABSENT)]


def in_memory(table, kind=BAR, **keys):
    keys = KEYS | keys
    found = table_batches(pa.table(table), kind, keys.pop("columns"), **keys)
    return [(batch.run, *row.values()) for batch in found for row in batch.table.to_pylist()]


@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz", "root"])
def test_a_row_per_hit(tmp_path, ending):
    assert rows(write(tmp_path / f"a.{ending}", HITS), **KEYS) == ROWS


@pytest.mark.parametrize("form", ["parquet", "mktree", "mkrntuple", "pandas"])
def test_a_vector_element_per_hit(tmp_path, form):
    path = tmp_path / {"parquet": "a.parquet", "pandas": "a.csv"}.get(form, "a.root")
    if form == "parquet":
        write(path, VECTORS)
    elif form == "pandas":
        pa.table(VECTORS).to_pandas().assign(ch=VECTORS["ch"]).to_csv(path)
    else:
        with uproot.recreate(path) as file:
            getattr(file, form)("events", {name: ak.Array(values) for name, values in VECTORS.items()})
    assert rows(path, **KEYS) == ROWS
    with pytest.raises(LayoutError, match="'ch' seems to hold the channel of each element of 'adc'; set `channel: ch`"):
        rows(path, columns={"left": "adc[0]", "right": "adc[1]"})


def test_vectors_go_by_position_only_where_that_is_safe_or_said():
    by_place = {"channel": None, "columns": {"left": "adc[0]", "right": "adc[1]"}}
    swapped, growing = {"Channel_ID": [[4, 5], [5, 4]], "adc": [[1, 2], [3, 4]]}, {"adc": [[1, 2], [3, 4, 5]]}
    for columns, message in ((swapped, "set `channel: Channel_ID`"), (growing, "row 1: 'adc' has 3 elements, and 2")):
        with pytest.raises(LayoutError, match=message):
            in_memory(columns, **by_place)
        assert in_memory(columns, **by_place, by_position=True) == [(0, 0, 1, 2), (0, 1, 3, 4)]
    assert len(in_memory(swapped | {"Channel_ID": [[0, 1], [0, 1]]}, **by_place)) == 2
    assert in_memory({"adc": [None, [1, 2]]}, **by_place) == [(0, 0, None, None), (0, 1, 1, 2)]


@pytest.mark.parametrize("name", ["ch", "hit_channel", "globalChannelID", "CH_Id", "fChan", "copyNo", "SiPM_id", "idx"])
def test_a_channel_vector_goes_by_many_names(name):
    with pytest.raises(LayoutError, match=f"set `channel: {name}`"):
        in_memory({name: [[4, 5]], "adc": [[1, 2]]}, channel=None, columns={"left": "adc[0]", "right": "adc[1]"})


@given(events=st.lists(st.none() | st.lists(st.sampled_from([4, 5, 9]), unique=True)), size=st.integers(1, 5))
def test_any_vectors_give_an_event_each(events, size):
    events = [*events, [4]]
    table = {"ch": events, "adc": [own and [10 * n + ch for ch in own] for n, own in enumerate(events)]}
    with pytest.MonkeyPatch.context() as patch:
        shrink_batches(patch, size)
        found = in_memory(table)
    assert found == [
        (0, n, *(10 * n + c if c in (own or []) else ABSENT for c in (4, 5))) for n, own in enumerate(events)
    ]


def test_a_track_that_an_event_lacks_is_null():
    kind = InputKind({"x0": pa.float32()}, gaps=("x0",), lengths=("x0",))
    tracks = {"x0": [[1.5], [], [2.0, 9.0], None], "id": [[7], [], [3, 1], None]}
    found = in_memory(tracks, kind, channel=None, columns={"x0": "x0[0]"}, units={"x0": "cm"})
    assert found == [(0, 0, 15), (0, 1, None), (0, 2, 20), (0, 3, None)]


@pytest.mark.parametrize("spelling", ["adc[{}][{}]", "adc[{}, {}]"])
def test_a_channel_may_take_several_columns(spelling):
    hits = {"event": [1] * 4, "Board": [0, 1, 0, 1], "ch": [4, 4, 5, 5], "adc": [1, 2, 3, 4]}
    columns = {"left": spelling.format(1, 4), "right": spelling.format(0, 5)}
    assert in_memory(hits, channel=["board", "ch"], columns=columns) == [(0, 1, 2, 3)]


def test_channels_may_be_words_or_large_numbers():
    hits = {"event": [1, 1, 1], "side": ["R", "L", "veto"], "ch": [-1, 10**9, 7], "adc": [1, 2, 3]}
    assert in_memory(hits, channel="side", columns={"left": "adc[L]", "right": "adc[R]"}) == [(0, 1, 2, 1)]
    assert in_memory(hits, columns={"left": "adc[1000000000]", "right": "adc[0]"}) == [(0, 1, 2, ABSENT)]
    assert in_memory(hits, columns={"left": "adc[7]", "right": "adc[0]"}) == [(0, 1, 3, ABSENT)]


def test_a_channel_with_two_hits_has_no_reading():
    assert in_memory(HITS | {"ch": [4, 5, 5, 4, 4, 5, 9]})[:2] == [(0, 1, 10, 20), (0, 2, None, 21)]


@pytest.mark.parametrize(
    ("columns", "keys", "message"),
    [
        ({"ch": [4], "adc": [1]}, {}, "nothing says which belong together"),
        (HITS, {"columns": {"left": "adc", "right": "adc"}}, "no column says whose hits it takes"),
        (HITS, {"columns": {"left": "adc[1]", "right": "adc[2]"}}, r"channels \(1, 2\); the first hits are in 4, 5, 9"),
        (HITS, {"channel": "chan"}, "no column 'chan'; did you mean 'ch'"),
        (HITS, {"channel": ["event", "ch"]}, "needs a number for each column of `channel`"),
        (HITS, {"channel": None}, "if each row is a hit, set `channel`"),
        (HITS | {"event": [1] * 7}, {}, "most events have several hits in one channel"),
        (HITS | {"event": [1, 1, 2, 2, 2, 1, 4]}, {}, "a trigger number comes back"),
        (HITS | {"Brd": [0, 0, 0, 0, 0, 1, 1]}, {}, r"channel 5 is on boards . and .; set `channel: \[Brd, ch\]`"),
        (VECTORS | {"adc": [[1, 2], [1], [1], []]}, {}, "row 1: 'adc' has 1 elements, but 'ch' has 3"),
        (VECTORS | {"adc": [1, 2, 3, 4]}, {}, "'adc' is not a vector"),
    ],
)
def test_doubtful_hits_are_refused(columns, keys, message):
    with pytest.raises(InputError, match=message):
        in_memory(columns, **keys)


@given(
    hits=st.lists(
        st.tuples(st.integers(0, 1), st.integers(0, 25), st.sampled_from([4, 5, 9])), max_size=90, unique=True
    ),
    ordered=st.booleans(),
    size=st.integers(1, 20),
    window=st.none() | st.integers(1, 8),
)
def test_any_order_and_batch_size_gives_the_same_events(tmp_path_factory, hits, ordered, size, window):
    hits = [(2, 0, 4), *hits] if not ordered else [*sorted(hits), (2, 0, 4)]
    columns = dict(zip(["run", "event", "ch"], zip(*hits, strict=True), strict=True)) | {"adc": range(len(hits))}
    folder = tmp_path_factory.mktemp("hits")
    path = write(folder / "a.parquet", columns)
    with pytest.MonkeyPatch.context() as patch:
        shrink_batches(patch, size)
        patch.setattr("rayrec.io.grouping._MOST_HELD_BYTES", 100)
        patch.setattr(tempfile, "tempdir", str(folder))
        found = rows(path, replace(BAR, window=window), **KEYS)
    adc = {hit: row for row, hit in enumerate(hits)}
    events = sorted({hit[:2] for hit in hits})
    assert found == [(*event, adc.get((*event, 4), ABSENT), adc.get((*event, 5), ABSENT)) for event in events]
    assert list(folder.iterdir()) == [path]


def test_windows_count_events_and_only_vectors_are_split(tmp_path, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.datafile.SECTION_ROWS", 10)
    kind, source = replace(BAR, window=30), Input(path="a.parquet", **KEYS)
    hits = {"event": np.arange(200) // 2, "ch": [4, 5] * 100, "adc": range(200)}
    vectors = {"ch": [[4, 5]] * 100, "adc": np.arange(200).reshape(-1, 2).tolist()}
    flat, nested = (write(tmp_path / f"{n}.parquet", own, row_group_size=7) for n, own in enumerate([hits, vectors]))
    whole = batches(flat, kind, **KEYS)
    assert [len(batch.table) for batch in whole] == [30, 30, 40]
    assert split_entries(str(flat), source, kind, None, 3) == []
    parts = split_entries(str(nested), source, kind, None, 3)
    assert len(parts) == 3
    assert [batch for part in parts for batch in read_batches(str(nested), source, kind, None, part)] == whole


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_times_and_kept_columns_lose_nothing(tmp_path, ending):
    clock = 2**62 + np.arange(7)
    more = {"t": clock, "mask": pa.array([2**64 - 1] * 7, pa.uint64()), "tag": list("abcdefg"), "f": np.arange(7) / 2}
    kind = InputKind(BAR.required | {"t_left": AS_STORED, "f_left": AS_STORED}, kept=("mask", "tag", "t", "left"))
    keys = KEYS | {"columns": KEYS["columns"] | {"t_left": "t[4]", "f_left": "f[4]"}}
    (batch,) = batches(write(tmp_path / f"a.{ending}", HITS | more), kind, **keys)
    assert batch.table.drop_columns(["event", "left", "right"]).to_pydict() == {
        "t_left": [clock[0], clock[4], None, None],
        "f_left": [0, 2, None, None],
        "kept:mask": [2**64 - 1] * 4,
        "kept:tag": list("acfg"),
        "kept:t": clock[[0, 2, 5, 6]].tolist(),
        "kept:left": [10, 11, None, None],
    }
    assert batch.table["f_left"].type == pa.float64()


def test_kept_columns_have_their_stored_types_even_without_rows(tmp_path):
    kept = {"when": pa.array([1], pa.timestamp("ns", "UTC")), "good": [True], "wave": [[1, 2]], "who": ["a"]}
    table = pa.table({"left": [1], "right": [2], **kept})
    for own in (table, table[:0]):
        pq.write_table(own.set_column(5, "who", own["who"].dictionary_encode()), tmp_path / "a.parquet")
        (batch,) = batches(tmp_path / "a.parquet", replace(BAR, kept=tuple(kept)))
        assert batch.table.columns[3:] == own.columns[2:]


def test_a_text_column_has_one_type_though_its_fractions_come_late(tmp_path, monkeypatch):
    shrink_batches(monkeypatch, 16)
    monkeypatch.setattr("rayrec.io.formats.text.table.BLOCK_LENGTH", 64)
    (tmp_path / "a.csv").write_text("t,n,word\n" + "0,1,2\n" * 200 + "0.5,,x\n")
    found = batches(tmp_path / "a.csv", InputKind({"t": AS_STORED, "n": AS_STORED}, kept=("word",)))
    assert len(found) > 1
    assert {tuple(batch.table.schema.types[1:]) for batch in found} == {(pa.float64(), pa.int64(), pa.string())}
    assert found[-1].table.to_pylist()[-1] == {"event": 200, "t": 0.5, "n": None, "kept:word": "x"}


BY_TIME = KEYS | {"coincidence": {"time": "t", "window": 10}}


def by_time(paths, kind=BAR):
    first, *more = map(str, paths)
    found = read_batches(first, Input(path=first, **BY_TIME), kind, 1, more=more)
    return [tuple(row.values()) for batch in found for row in batch.table.to_pylist()]


def channel_file(path, channel, times, values=None):
    return write(path, {"ch": [channel] * len(times), "t": times, "adc": values or range(len(times))})


@pytest.mark.parametrize("ending", ["csv", "parquet", "root"])
def test_coincidences_across_files(tmp_path, ending):
    start = 2**62
    times = {4: [0, 100, 200, 305], 5: [10, 111, 300], 9: [295]}
    paths = [channel_file(tmp_path / f"{ch}.{ending}", ch, [start + t for t in own]) for ch, own in times.items()]
    assert by_time(paths, replace(BAR, kept=("t",))) == [
        (0, 0, 0, start),
        (1, 1, ABSENT, start + 100),
        (2, ABSENT, 1, start + 111),
        (3, 2, ABSENT, start + 200),
        (4, 3, 2, start + 300),
    ]
    assert not probe(str(paths[0]), Input(path="a", **BY_TIME), BAR).has_event


def test_a_later_file_of_a_channel_needs_no_header_and_a_silent_channel_no_rows(tmp_path):
    texts = {
        "4.csv": "ch;t;adc\n4;0.5;1\n",
        "4_1.csv": "4;100;2\n",
        "5.csv": "ch;t;adc\n5;101;3\n",
        "6.csv": "ch;t;adc",
    }
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    assert by_time(tmp_path / name for name in texts) == [(0, 1, ABSENT), (1, 2, 3)]


@given(times=st.lists(st.integers(0, 200), min_size=1), window=st.integers(0, 30))
def test_a_window_opens_at_the_first_hit_outside_the_last(times, window):
    times, starts = sorted(times), [0]
    for row, time in enumerate(times):
        starts += [row] if time > times[starts[-1]] + window else []
    assert np.flatnonzero(opens_window(np.array(times), window)).tolist() == starts


@pytest.mark.parametrize("shuffled", [False, True])
def test_coincidences_do_not_depend_on_the_batches(tmp_path, monkeypatch, shuffled):
    shrink_batches(monkeypatch, 16)
    order = np.random.default_rng(0).permutation(300) if shuffled else np.arange(300)
    paths = [channel_file(tmp_path / f"{ch}.parquet", ch, 100 * order + ch, order.tolist()) for ch in (4, 5)]
    assert by_time(paths) == [(n, n, n) for n in range(300)]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([[100 * n for n in range(60)] * 2], "the time of channel 4 falls from 5900 to 0, so its clock wrapped"),
        ([[0, 100, 200], [50, 150]], r"1.csv has hits of channel 4 over the same times; tell runs apart with \{run\}"),
        ([[0, 1, 2, 100, 101]], "is `window` in the unit of the time column"),
        ([[0, None]], "a hit has no time in 't'"),
    ],
)
def test_doubtful_clocks_are_refused(tmp_path, times, message):
    with pytest.raises(InputError, match=message):
        by_time([channel_file(tmp_path / f"{n}.csv", 4, own) for n, own in enumerate(times)])


def test_coincidences_in_vectors_and_with_a_trigger_number():
    frames = {"ch": [[4, 5, 4], [5]], "t": [[0, 3, 95], [101]], "adc": [[1, 2, 3], [4]], "frame": [7, 8]}
    keys = BY_TIME | {"columns": KEYS["columns"] | {"event": "frame"}}
    assert in_memory(frames, **keys) == [(0, 7, 1, 2), (0, 7, 3, 4)]
