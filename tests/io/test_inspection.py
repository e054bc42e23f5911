import numpy as np
import oxihipo
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import uproot
import yaml

from rayrec.cli.inspection import describe
from rayrec.core.errors import InputError, JobError
from rayrec.core.settings import Input
from rayrec.detectors import get_detector
from rayrec.io.readers import read_batches
from rayrec.io.storage.patterns import Pattern


def suggested(path):
    """The detector, the input's name and its block, after checking that the block finds and reads the file."""
    text = describe(str(path))
    block = yaml.safe_load(text[text.index("\ndetector:") :])
    ((name, keys),) = block["inputs"].items()
    source = Input(**keys)
    (match,) = Pattern(source.path).matches()
    assert match.entry.url == str(path)
    kind = get_detector(block["detector"]).recognised_inputs()[name]
    assert list(read_batches(match.entry.url, source, kind, match.run))
    return block["detector"], name, keys


def test_a_daq_file(tmp_path):
    path = tmp_path / "run_0101.parquet"
    pq.write_table(pa.table({"trigger": [1, 2], "a": pa.array([5, 6], pa.uint16()), "b": [[1.0], [2.0]]}), path)
    assert "Table: 2 rows\n  trigger  int64\n  a        uint16\n  b        double[]" in describe(str(path))
    keys = {"path": f"{tmp_path}/run_{{run}}.parquet", "columns": {"event": "trigger"}}
    assert suggested(path) == ("psd", "daq", keys)


@pytest.mark.parametrize(
    ("header", "detector", "name"),
    [
        ("Event;X0;Y0;Slope X;Slope Y;Chi2", "psd", "tracker"),
        ("event;sector;superlayer;cluster;wire;true_track", "dc", "clusters"),
        (";".join(f"wire_{n}" for n in range(1, 7)), "dc", "tracks"),
    ],
)
def test_text_files_are_recognised_by_their_columns(tmp_path, header, detector, name):
    path = tmp_path / "a: #b.out"
    path.write_text(f"Saved by the DAQ\nrun;7\n\n{header}\n" + "1;2;3;4;5;6\n" * 3)
    assert "semicolons, with its header on line 4\n\nTable: 3 rows" in describe(str(path))
    assert suggested(path) == (detector, name, {"path": str(path), "format": "csv"})


def test_the_tree_that_fits_is_chosen(tmp_path):
    path = tmp_path / "a.root"
    with uproot.recreate(path) as file:
        file.mkrntuple("slow", {"t": np.zeros(9), "hv": np.zeros(9)})
        file.mktree("tracks", {"evt": np.int32, "wires": np.dtype((np.float32, 6))})
        file["tracks"].extend({"evt": np.arange(2), "wires": np.ones((2, 6))})
    text = describe(str(path))
    assert "RNTuple slow: 9 rows" in text and "TTree tracks: 2 rows\n  evt    int32\n  wires  float[6]" in text
    columns = {"event": "evt"} | {f"wire_{n + 1}": f"wires[{n}]" for n in range(6)}
    assert suggested(path) == ("dc", "tracks", {"path": str(path), "tree": "tracks", "columns": columns})


def test_banks_without_rows_are_only_counted(tmp_path):
    path = tmp_path / "a.hipo"
    with oxihipo.recreate(path, compression="lz4") as writer:
        writer.new_bank("A::full", {"x": "S"})
        writer.new_bank("A::empty", {"x": "S"})
        writer.extend({"A::full": {"x": np.arange(3, dtype=np.int16)}})
    text = describe(str(path))
    assert "3 events; 1 of its 2 banks have rows\n\nBank A::full: 3 rows\n  x  int16" in text
    assert "A::empty" not in text and "no detector's input" in text


def test_a_real_hipo_file_is_an_input_only_if_its_banks_have_rows(shared):
    assert suggested(shared / "data/cooked/cooked.hipo")[0] == "dc"
    assert "no detector's input" in describe(str(shared / "data/clas12/no_dc_rows.hipo"))


def test_names_stay_text(tmp_path):
    path = tmp_path / "a.parquet"
    name = "\x1b[2J: {a}\u200b\n- b.event"
    pq.write_table(pa.table({name: [1], "a": [1], "b": [2]}), path)
    assert all(line.isprintable() for line in describe(str(path)).split("\n"))
    assert suggested(path)[2]["columns"] == {"event": name}


def test_mistakes_are_named(tmp_path):
    with pytest.raises(JobError, match="no such file"):
        describe(str(tmp_path / "a.parquet"))
    (tmp_path / "a.parquet").write_text("not Parquet")
    with pytest.raises(InputError, match="not a Parquet file"):
        describe(str(tmp_path / "a.parquet"))
    with pytest.raises(JobError, match=r"is a folder.*such as a\.parquet"):
        describe(str(tmp_path))
