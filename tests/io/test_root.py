import awkward as ak
import numpy as np
import pyarrow as pa
import pytest
import uproot

from rayrec.core.errors import InputError, LayoutError
from rayrec.io.formats.root import Tree
from tests.io.reading import batches, rows, shrink_batches

ELEMENTS = {"columns": {"left": "adc[1]", "right": "hits[0]"}, "by_position": True}


def readings(first, count):
    numbers = np.arange(first, first + count)
    hits = ak.Array([[-n] * (1 + n % 3) for n in numbers.tolist()])
    return {"adc": numbers[:, None] * np.arange(4), "hits": hits, "grid": numbers[:, None, None] * np.ones((2, 3))}


def add(file, name, columns, writer="mktree"):
    getattr(file, writer)(name, {key: ak.Array(values).type.content for key, values in columns.items()})
    file[name].extend(columns)


@pytest.mark.parametrize("writer", ["mktree", "mkrntuple"])
def test_array_elements_stream_across_baskets(tmp_path, monkeypatch, writer):
    shrink_batches(monkeypatch, 8)
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        add(file, "daq/events", readings(0, 21), writer)
        file["daq/events"].extend(readings(21, 30))
    assert rows(path, **ELEMENTS) == [(0, n, n, -n) for n in range(51)]
    assert rows(path, columns={"left": "grid[1][2]", "right": "adc[0]"}) == [(0, n, n, 0) for n in range(51)]
    assert max(batch.table.num_rows for batch in batches(path, **ELEMENTS)) < 16
    with pytest.raises(LayoutError, match=r"entry 0: 'adc' has 4 elements, numbered from 0, so there is no \[4\]"):
        rows(path, columns=ELEMENTS["columns"] | {"left": "adc[4]"}, by_position=True)


def test_the_last_cycle_is_read_unless_another_is_named(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        add(file, "t", readings(0, 2))
        add(file, "t", readings(0, 5))
        file["histogram"] = np.histogram([1, 2])
    assert len(rows(path, **ELEMENTS)) == 5
    assert len(rows(path, **ELEMENTS, tree="t;1")) == 2


def test_several_trees_need_a_choice(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        add(file, "beam", readings(0, 2))
        add(file, "cosmics", readings(0, 3), "mkrntuple")
    assert len(rows(path, **ELEMENTS, tree="Cosmics")) == 3
    with pytest.raises(LayoutError, match="set `tree` to one of: beam, cosmics"):
        rows(path)
    with pytest.raises(LayoutError, match="no tree 'bean'; did you mean 'beam'"):
        rows(path, tree="bean")


def test_a_file_without_a_tree_and_one_that_is_not_root(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file["histogram"] = np.histogram([1, 2])
    with pytest.raises(LayoutError, match="no TTree or RNTuple"):
        rows(path)
    path.write_text("event,left,right\n" * 100)
    with pytest.raises(InputError, match="not a ROOT file"):
        rows(path)


def test_a_measured_file_whole_and_cut_short(shared, tmp_path):
    path = shared / "data/easiroc/sci2004.root"
    columns = {"left": "VadcHigh[29]", "right": "VadcHigh[33]"}
    with uproot.open(path) as file:
        expected = file["tree;2"]["VadcHigh"].array(library="np")[:, [29, 33]]
    assert [list(row[2:]) for row in rows(path, columns=columns)] == expected.tolist()
    content = path.read_bytes()
    for size in (50, 5000, len(content) // 2, len(content) - 1):
        (tmp_path / "cut.root").write_bytes(content[:size])
        with pytest.raises(InputError, match="cut short"):
            rows(tmp_path / "cut.root", columns=columns)


def test_each_leaf_of_a_leaf_list_is_a_column(tmp_path):
    """uproot cannot write `a/I:b/I`, but a pair of integers has the same bytes, so the pair is given two leaves."""
    pairs = np.arange(6, dtype=np.int32).reshape(3, 2)
    with uproot.recreate(tmp_path / "a.root") as file:
        add(file, "t", {"adc": pairs, "a": pairs[:, 0] * 0, "b": pairs[:, 0] * 0})
    with uproot.open(tmp_path / "a.root") as file:
        stored = file["t"]
        stored["adc"].members["fLeaves"] = [stored[name].member("fLeaves")[0] for name in "ab"]
        tree = Tree("a.root", stored)
        assert tree.names == ["adc.a", "adc.b", "a", "b"]
        assert tree.arrow_type("adc.b") == pa.int32()
        (chunk,) = tree.chunks({"adc.b": pa.int32(), "adc.a": pa.int32()})
    assert chunk.table.to_pydict() == {"adc.b": [1, 3, 5], "adc.a": [0, 2, 4]}


@pytest.mark.parametrize("name", ["ch 1", "evt.adc", "a-b", "1", "a*"])
def test_a_branch_name_is_never_an_expression(tmp_path, name):
    with uproot.recreate(tmp_path / "a.root") as file:
        add(file, "t", {"a": np.array([9]), "b": np.array([8]), name: np.array([5]), "right": np.array([6])})
    assert rows(tmp_path / "a.root", columns={"left": name}) == [(0, 0, 5, 6)]


def test_an_array_named_with_its_length(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        add(file, "t", {"adc[3]": np.array([[4, 5, 6]])})
    with uproot.open(tmp_path / "a.root") as file:
        stored = file["t"]
        stored["adc[3]"].member("fLeaves")[0].bases[0].bases[0].members["fTitle"] = "adc[3]"  # As ROOT writes it.
        tree = Tree("a.root", stored)
        (chunk,) = tree.chunks({"adc": pa.int64()})
    assert chunk.table.to_pydict() == {"adc": [[4, 5, 6]]}


def test_members_of_two_objects_may_share_a_name(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        add(file, "t", {name: np.array([value]) for value, name in enumerate(["l", "r", "a", "b"])})
    with uproot.open(tmp_path / "a.root") as file:
        stored = file["t"]
        left, right, *members = stored.branches
        for parent, member in zip((left, right), members, strict=True):  # uproot cannot write split objects.
            member.bases[0].members["fName"] = "adc"
            parent.members["fBranches"] = [member]
            member._parent, member._index = parent, 0
        stored.members["fBranches"] = [left, right]
        (chunk,) = Tree("a.root", stored).chunks({"r/adc": pa.int64(), "l/adc": pa.int64()})
    assert chunk.table.to_pydict() == {"r/adc": [3], "l/adc": [2]}
