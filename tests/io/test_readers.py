import json
import subprocess
import sys
import tempfile

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from fsspec.spec import AbstractBufferedFile
from hypothesis import given
from hypothesis import strategies as st

from rayrec.core.errors import InputError, LayoutError
from rayrec.core.settings import Input
from rayrec.io.formats.parquet import open_parquet
from rayrec.io.readers import Probe, probe, table_batches
from tests.io.reading import BAR, CLUSTERS, batches, rows, shrink_batches, write

FORMATS = ["parquet", "csv", "csv.gz", "root"]
TABLE = {"event": [7, 9, 8], "left": [1.5, 2.5, 3.5], "right": [10, 20, 30]}
ROWS = [(0, 7, 1.5, 10), (0, 9, 2.5, 20), (0, 8, 3.5, 30)]


def probed(path, kind=BAR, **keys):
    return probe(str(path), Input(path=str(path), **keys), kind)


@pytest.mark.parametrize("ending", FORMATS)
class TestEveryFormat:
    def test_gives_typed_rows_in_file_order(self, tmp_path, ending):
        path = write(tmp_path / f"a.{ending}", {"unused": [0, 0, 0]} | TABLE)
        assert rows(path) == ROWS
        assert batches(path)[0].table.schema == pa.schema({"event": pa.int64(), **BAR.required})

    def test_a_name_is_never_a_pattern(self, tmp_path, ending):
        write(tmp_path / f"run 1x.{ending}", TABLE | {"left": [0.0] * 3})
        path = write(tmp_path / f"run [1]*.{ending}", TABLE)
        fsspec.filesystem("memory").pipe_file(str(path), path.read_bytes())
        assert rows(path) == rows(f"memory://{path}") == ROWS

    def test_run_comes_from_the_path_then_the_column(self, tmp_path, ending):
        path = write(tmp_path / f"a.{ending}", {"run": [5, 4, 5], "left": [1, 2, 3], "right": [0, 0, 0]})
        assert rows(path) == [(4, 1, 2, 0), (5, 0, 1, 0), (5, 2, 3, 0)]
        assert {row[0] for row in rows(path, run=0)} == {0}
        assert probed(path) == Probe(has_event=False, has_run=True, simulated=False)

    def test_no_rows_give_one_empty_batch(self, tmp_path, ending):
        (batch,) = batches(write(tmp_path / f"a.{ending}", pa.table(TABLE).slice(0, 0)), run=3)
        assert (batch.run, batch.table.num_rows, batch.table.column_names) == (3, 0, ["event", "left", "right"])

    def test_a_missing_column_is_named_with_the_nearest(self, tmp_path, ending):
        path = write(tmp_path / f"a.{ending}", {"event": [1], "left": [1], "rigth": [2]})
        with pytest.raises(LayoutError, match="no column 'right'; did you mean 'rigth'"):
            probed(path)

    def test_an_empty_or_absent_file_is_named(self, tmp_path, ending):
        path = tmp_path / f"a.{ending}"
        with pytest.raises(InputError, match=f"a.{ending}: there is no such file"):
            rows(path)
        path.touch()
        with pytest.raises(InputError, match=f"a.{ending}: the file is empty"):
            rows(path)

    def test_a_file_cut_short_fails(self, tmp_path, ending):
        path = write(tmp_path / f"a.{ending}", TABLE)
        path.write_bytes(path.read_bytes()[:-6])
        with pytest.raises(InputError, match="cut short"):
            rows(path)

    @pytest.mark.parametrize("value", [1.5, 1e19, 2.0**60])
    def test_an_inexact_event_number_is_refused(self, tmp_path, ending, value):
        path = write(tmp_path / f"a.{ending}", TABLE | {"event": [1.0, value, 3.0]})
        with pytest.raises(InputError, match=r"(entry 1|line 3): 'event' holds .* whole number"):
            rows(path)

    def test_a_storage_fault_passes_through_at_any_request(self, tmp_path, ending, monkeypatch):
        path = write(tmp_path / f"a.{ending}", {name: np.resize(values, 30_000) for name, values in TABLE.items()})
        monkeypatch.setattr("rayrec.io.formats.parquet._REMOTE_BUFFER", 100)
        fsspec.register_implementation("flaky", Flaky, clobber=True)
        monkeypatch.setattr(Flaky, "content", path.read_bytes())
        for allowed in range(200):
            monkeypatch.setattr(Flaky, "requests_left", allowed)
            try:
                assert sum(batch.table.num_rows for batch in batches(f"flaky://a.{ending}")) == 30_000
                break
            except ConnectionResetError:
                continue
        assert 0 < allowed < 199


class Flaky(MemoryFileSystem):
    """One object, in a store whose connection drops after some requests."""

    protocol = "flaky"
    content = b""
    requests_left = 0

    def cat_file(self, path, start=None, end=None, **_):
        Flaky.requests_left -= 1
        if Flaky.requests_left < 0:
            raise ConnectionResetError("the connection dropped")
        return self.content[start:end]

    def info(self, path, **_):
        return {"name": path, "size": len(self.content), "type": "file"}

    def _open(self, path, mode="rb", block_size=None, cache_type="readahead", **_):
        return AbstractBufferedFile(self, path, mode, block_size or "default", cache_type=cache_type)


@pytest.mark.parametrize(("unwanted", "requests"), [(0, 1 + 3), (8, 1 + 3 * 3)], ids=["together", "far apart"])
def test_a_remote_row_group_is_one_request_unless_most_of_it_is_unwanted(tmp_path, monkeypatch, unwanted, requests):
    random, count = np.random.default_rng(0), 300_000
    names = ["left", *(f"other{n}" for n in range(unwanted)), "right"]
    columns = {"event": np.arange(count)} | {name: random.random(count) for name in names}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet", row_group_size=count // 3)
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    monkeypatch.setattr(Flaky, "content", (tmp_path / "a.parquet").read_bytes())
    monkeypatch.setattr(Flaky, "requests_left", requests)
    remote, local = ([batch.table for batch in batches(url)] for url in ("flaky://a.parquet", tmp_path / "a.parquet"))
    assert remote == local
    assert Flaky.requests_left == 0


def test_columns_are_mapped_and_matched_loosely(tmp_path):
    path = write(tmp_path / "a.parquet", {" Trigger No": [4], "ADC": [[1, 2, 3]]})
    assert rows(path, columns={"event": "trigger_no", "left": "adc[2]", "right": "ADC[0]"}) == [(0, 4, 3, 1)]


@pytest.mark.parametrize(
    ("columns", "mapping", "message"),
    [
        ({"Left": [1], "LEFT": [2], "right": [3]}, {}, "'left' is ambiguous, as the file has both 'Left' and 'LEFT'"),
        (TABLE, {"event": "trigger"}, "no column 'trigger'"),
        ({"a": [[1, 2], [3]], "right": [1, 2]}, {"left": "a[1]"}, r"entry 1: 'a' has 1 elements"),
        ({"left": [[1]], "right": [1]}, {}, r"is an array; name one element in `columns`, as in 'left\[0\]'"),
        (TABLE, {"left": "left[0]"}, "not an array"),
        ({"ch1_1": [1], "right": [1]}, {"left": "ch11"}, "no column 'ch11'"),
        (TABLE | {"event": pa.array([1, 2, 3], pa.timestamp("s"))}, {}, "holds timestamp"),
    ],
)
def test_layout_faults(tmp_path, columns, mapping, message):
    with pytest.raises(LayoutError, match=message):
        rows(write(tmp_path / "a.parquet", columns), columns=mapping)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"event": [1, 2, None]}, "entry 2: 'event' is empty"),
        ({"event": pa.array([1, 2**63, 2], pa.uint64())}, "entry 1: 'event' holds 9223372036854775808"),
        ({"event": pa.array([1, 2, 2.0**25], pa.float32())}, "entry 2: 'event' holds 33554432"),
        ({"left": ["1", "x", "3"]}, "entry 1: 'left' holds 'x'"),
        ({"run": [1, -1, 1]}, "cannot be negative"),
    ],
)
def test_bad_values_are_placed(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        rows(write(tmp_path / "a.parquet", TABLE | change))


def test_other_types_and_null_readings_are_fine(tmp_path):
    columns = {"event": [7.0, 8.0], "left": pa.array([1, None], pa.uint16()), "right": pa.nulls(2)}
    assert rows(write(tmp_path / "a.parquet", columns)) == [(0, 7, 1, None), (0, 8, None, None)]


def test_damage_inside_a_parquet_file_names_the_entries(tmp_path):
    columns = {"left": np.arange(2000.0), "right": np.arange(2000.0)}
    path = write(tmp_path / "a.parquet", columns, row_group_size=1000, write_page_checksum=True, compression="none")
    content = bytearray(path.read_bytes())
    content[pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset + 500] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="entries 1000 to 1999 are damaged"):
        rows(path)


@pytest.mark.parametrize(
    ("footer", "simulated"), [(json.dumps({"simulated": True}), True), ('{"simulated": 1}', False), ("[", False)]
)
def test_the_footer_marks_simulated_data(tmp_path, footer, simulated):
    pq.write_table(pa.table(TABLE, metadata={"rayrec": footer}), tmp_path / "a.parquet")
    assert probed(tmp_path / "a.parquet").simulated is simulated


def test_format_is_needed_for_an_unknown_ending(tmp_path):
    path = write(tmp_path / "a.csv", TABLE).rename(tmp_path / "a.001")
    assert rows(path, format="csv") == ROWS
    with pytest.raises(LayoutError, match="set `format`"):
        rows(path)


def test_batches_are_bounded_and_events_number_on_across_them(tmp_path, monkeypatch):
    shrink_batches(monkeypatch, 100)
    for group in (7, 1000):
        path = write(tmp_path / "a.parquet", {"left": np.arange(1000), "right": np.arange(1000)}, row_group_size=group)
        assert all(75 <= batch.table.num_rows <= 175 for batch in batches(path)[:-1])
        assert rows(path) == [(0, n, n, n) for n in range(1000)]


@given(
    keys=st.lists(st.tuples(st.integers(0, 2), st.integers(-3, 12)), min_size=1, max_size=150),
    size=st.integers(1, 20),
    order=st.sampled_from(["any", "sorted", "nearly"]),
    ending=st.sampled_from(["parquet", "csv"]),
)
def test_batches_hold_whole_events_in_any_row_order(tmp_path_factory, keys, size, order, ending):
    keys = {"any": keys, "sorted": sorted(keys), "nearly": sorted(keys[:-1]) + keys[-1:]}[order]
    runs, events = zip(*keys, strict=True)
    columns = {"run": runs, "event": events, "cluster": range(len(keys)), "wire": [1.0] * len(keys)}
    folder = tmp_path_factory.mktemp("grouped")
    path = write(folder / f"a.{ending}", columns)
    with pytest.MonkeyPatch.context() as patch:
        shrink_batches(patch, size)
        patch.setattr("rayrec.io.formats.text.table.BLOCK_LENGTH", 40)
        patch.setattr(tempfile, "tempdir", str(folder))
        found = batches(path, CLUSTERS)
    seen = [(batch.run, event) for batch in found for event in sorted(set(batch.table["event"].to_pylist()))]
    assert seen == sorted(set(keys))
    read = [(batch.run, row["event"], row["cluster"]) for batch in found for row in batch.table.to_pylist()]
    assert sorted(read) == sorted((*key, row) for row, key in enumerate(keys))
    assert list(folder.iterdir()) == [path]


def test_an_ordered_file_needs_no_temporary_files(tmp_path, monkeypatch):
    shrink_batches(monkeypatch, 4)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    path = write(tmp_path / "a.parquet", {"event": np.arange(50) // 3, "cluster": range(50), "wire": np.ones(50)})
    assert [row[2] for row in rows(path, CLUSTERS)] == list(range(50))


def test_grouped_input_needs_real_event_numbers(tmp_path, monkeypatch):
    columns = {"cluster": range(50), "wire": np.ones(50)}
    with pytest.raises(LayoutError, match="no column 'event'"):
        probed(write(tmp_path / "a.parquet", columns), CLUSTERS)
    shrink_batches(monkeypatch, 4)
    monkeypatch.setattr("rayrec.io.grouping.MOST_EVENT_ROWS", 20)
    with pytest.raises(InputError, match="event 1 has over 20 rows"):
        rows(write(tmp_path / "a.parquet", columns | {"event": [1] * 50}), CLUSTERS)


def test_a_table_in_memory_reads_like_a_file(tmp_path):
    table = pa.table({"run": [2, 1, 2], "Event": [5, 5, 4], "id": [1, 2, 3], "wire": [1, None, 3], "label": [0, 0, 1]})
    expected = batches(write(tmp_path / "a.parquet", table), CLUSTERS, columns={"cluster": "id"})
    assert list(table_batches(table, CLUSTERS, {"cluster": "id"})) == expected
    assert [batch.table["cluster"].to_pylist() for batch in expected] == [[2], [3, 1]]


def test_reading_loads_no_library_that_it_does_not_need(tmp_path):
    columns = {"run": [2, 1], "event": [2, 1], "cluster": [1, 2], "wire": [1.5, 2], "left": [[1], [2]], "right": [1, 2]}
    parquet, text = write(tmp_path / "a.parquet", columns), write(tmp_path / "a.csv", TABLE)
    script = f"""
import sys
from tests.io.reading import CLUSTERS, rows
assert rows({str(parquet)!r}, CLUSTERS) and rows({str(parquet)!r}, columns={{"left": "left[0]"}})
assert rows({str(text)!r})
print(*sorted({{"pandas", "uproot", "awkward", "oxihipo"}} & set(sys.modules)), end="")
"""
    root = __file__.rpartition("/tests/")[0]
    assert subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, check=True).stdout == b""


def test_a_wide_array_is_decoded_a_few_rows_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.parquet._MOST_VALUES", 10_000)
    adc = pa.FixedSizeListArray.from_arrays(np.arange(200_000, dtype=np.int32), 1000)
    path = write(tmp_path / "a.parquet", {"adc.raw": adc, "other": np.zeros(200)})
    with open_parquet(str(path)) as file:
        assert {len(chunk.table) for chunk in file.chunks({"adc.raw": pa.float32()})} == {10}
        assert {len(chunk.table) for chunk in file.chunks({"other": pa.float32()})} == {200}
    columns = {"left": "adc.raw[1]", "right": "adc.raw[999]"}
    assert rows(path, columns=columns) == [(0, n, 1000 * n + 1, 1000 * n + 999) for n in range(200)]


def test_a_full_temporary_folder_is_named(tmp_path, mounts):
    count = 600_000
    path = write(
        tmp_path / "a.parquet", {"event": -np.arange(count), "cluster": np.ones(count), "wire": np.ones(count)}
    )
    code = f"from tests.io.reading import CLUSTERS, batches; batches({str(path)!r}, CLUSTERS)"
    script = 'mkdir "$0" && mount -t tmpfs -o size=100k tmpfs "$0" && TMPDIR="$0" exec "$@"'
    command = [*mounts, "sh", "-c", script, tmp_path / "small", sys.executable, "-c", code]
    ran = subprocess.run(command, cwd=__file__.rpartition("/tests/")[0], capture_output=True, text=True)
    assert (
        f"StorageError: storage failed: No space left on device, in the temporary folder {tmp_path}/small" in ran.stderr
    )
