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
from tests.io.reading import rows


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


def block_of(path):
    text = describe(str(path))
    return yaml.safe_load(text[text.index("\ndetector:") :])


@pytest.mark.parametrize(
    "text",
    [
        "TStamp,Trg_Id,Board_Id,Num_hits,CH_Id,PHA_LG,PHA_HG\n"
        ".5,0,0,2,4,-1,1\n.5,0,0,2,5,-1,2\n9,1,0,2,5,-1,4\n9,1,0,2,4,-1,3",
        "Brd Ch LG Tstamp_us TrgID NHits\n0 04 1 0.5 0 1\n1 04 2 0.5 0 2\n1 07 9\n0 04 3 9.5 1 1\n1 04 4 9.5 1 1\n",
        "#class a\n#column vector<int> copyNo\n#column vector<double> Edep\n4;5,1;2\n5;4,4;3\n",
        "CHANNEL;TIMETAG;ENERGY\n0;1000000;1\n1;1000020;2\n1;2000000;4\n0;2000010;3\n",
        "0 7 1 2\n1 7 3 4\n2 7 0 0\n",
    ],
    ids=["Janus CSV", "Janus list of two boards", "Geant4 vectors", "hits with times", "no header"],
)
def test_the_block_for_a_daqs_own_shape_gives_its_events(tmp_path, text):
    (tmp_path / "a.txt").write_text(text)
    keys = block_of(tmp_path / "a.txt")["inputs"]["daq"]
    assert rows(keys.pop("path"), **keys)[:2] == [(0, 0, 1, 2), (0, 1, 3, 4)]


def test_a_file_per_channel_is_seen_with_its_siblings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for channel in (0, 1):
        hits = "".join(f"{channel};{10**9 * n + 1500 * channel};5\n" for n in range(5))
        (tmp_path / f"Data_CH{channel}@DT5730_run_7.CSV").write_text("CHANNEL;TIMETAG;ENERGY\n" + hits)
    assert "relative to the job file" in describe("Data_CH1@DT5730_run_7.CSV")
    assert block_of("Data_CH1@DT5730_run_7.CSV")["inputs"]["daq"] == {
        "path": "Data_CH*@DT5730_run_{run}.CSV",
        "channel": "CHANNEL",
        "coincidence": {"time": "TIMETAG", "window": 10_000},
        "columns": {"left": "ENERGY[0]", "right": "ENERGY[1]"},
    }


def test_a_logbook_is_a_run_table(tmp_path):
    (tmp_path / "log.csv").write_text("#Run no.,particle,X pos (cm),Ypos\n1,mu,5,0\n2,mu,15,0\n")
    keys = {"columns": {"run": "Run no.", "x": "X pos (cm)"}, "units": {"x": "cm"}}
    assert block_of(tmp_path / "log.csv")["run_table"] == {"path": str(tmp_path / "log.csv")} | keys
