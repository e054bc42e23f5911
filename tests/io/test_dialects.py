import struct

import pytest

from rayrec.core.errors import InputError, LayoutError
from rayrec.core.inputs import ABSENT
from tests.io.reading import rows

JANUS = {"channel": "Ch", "columns": {"event": "TrgID", "left": "LG[4]", "right": "LG[5]"}}
STARS = "//****************\n// File Format Version 3.3\n// Janus Release 4\n//****************\n"
LISTS = {
    "time in front": """
   Tstamp_us  TrgID  Brd  Ch    LG    HG
       0.250      7   00  04   100     -
                      00  05   200     -
    1000.250      8   00  05   201     -
                      00  09   999     -
""",
    "time behind": """
Brd  Ch    LG    HG   Tstamp_us   Tstamp2_us  TrgID\t\tNHits
  0  04   100    10       0.250        0.000      7\t\t2
  0  05   200    20\x20
  0  05   201    20    1000.250        0.000      8\t\t2
  0  09   999    90
""",
    "a dash for the ToT that it does not name": """
Brd  Ch    LG    HG  ToA_ns   Tstamp_us  TrgID\t\t\tNHits
  0  04   100    10     1.5     -     0.250      7\t\t2
  0  05   200    20       -     -
  0  05   201    20       -     -  1000.250      8\t\t2
  0  09   999    90     2.5     -
""",
    "through a spreadsheet": "Tstamp_us;TrgID;Brd;Ch;LG\n0,25;7;0;4;100\n;;0;5;200\n1000,25;8;0;5;201\n;;0;9;999\n",
}
GEANT4 = "#class tools::wcsv::ntuple\n#title Bar, long\n#separator 44\n#vector_separator 59\n"


def saved(folder, content, name="a.txt"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize("form", LISTS)
def test_janus_lists(tmp_path, form):
    assert rows(saved(tmp_path, STARS + LISTS[form]), **JANUS) == [(0, 7, 100, 200), (0, 8, ABSENT, 201)]


def test_a_janus_event_may_span_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.text.table.BLOCK_LENGTH", 70)
    events = "".join(f"0 04 {n} {n}.5 {n} 12\n" + "0 09 1\n" * (n % 20) + f"0 05 {-n}\n" for n in range(50))
    path = saved(tmp_path, "Brd Ch LG Tstamp_us TrgID NHits\n" + events)
    assert rows(path, **JANUS) == [(0, n, n, -n) for n in range(50)]


def test_a_janus_list_without_trigger_numbers(tmp_path):
    text = "Brd Ch ToA_ns ToT_ns Tstamp_us NHits\n0 04 1.5 10.5 0.250 2\n0 05 2.0 20.0\n0 05 1.0 - 7.250 1\n"
    keys = {"columns": {"left": "ToT_ns[4]", "right": "ToT_ns[5]"}, "coincidence": {"time": "Tstamp_us", "window": 0}}
    assert rows(saved(tmp_path, text), **JANUS | keys) == [(0, 0, 10.5, 20), (0, 1, ABSENT, None)]


def test_janus_writes_minus_one_for_no_value(tmp_path):
    text = STARS + "TStamp_us,Trg_Id,Board_Id,Num_Hits,Ch_Id,PHA_LG\n0.25,7,0,2,4,-1\n0.25,7,0,2,5,3\n"
    columns = {"event": "Trg_Id", "left": "PHA_LG[4]", "right": "PHA_LG[5]"}
    assert rows(saved(tmp_path, text), channel="Ch_Id", columns=columns) == [(0, 7, None, 3)]


@pytest.mark.parametrize("separator", [",", "\t", ";"])
def test_geant4_names_its_columns_line_by_line(tmp_path, separator):
    text = GEANT4 + "#column int event\n#column string who\n#column double left\n#column double right\n3,e-,1.5,2\n"
    assert rows(saved(tmp_path, text.replace(",", separator))) == [(0, 3, 1.5, 2)]
    assert rows(saved(tmp_path, text.rpartition("3,")[0])) == []


@pytest.mark.parametrize("vector", ["vector<{}>", "{}[]"])
def test_geant4_vectors(tmp_path, vector):
    head = f"{GEANT4}#column {vector.format('int')} copyNo\n#column {vector.format('double')} Edep\n"
    keys = {"channel": "copyNo", "columns": {"left": "Edep[4]", "right": "Edep[5]"}}
    found = rows(saved(tmp_path, head + "4,1e-1\n,\n5;4,2.5;1\n"), **keys)
    assert found == [(0, 0, pytest.approx(0.1), ABSENT), (0, 1, ABSENT, ABSENT), (0, 2, 1, 2.5)]
    with pytest.raises(InputError, match="line 8: 'Edep' holds 'x'"):
        rows(saved(tmp_path, head + "4,1\n4;5,1;x\n"), **keys)


@pytest.mark.parametrize(
    "text",
    [
        "1 0\n5 6\n",
        "1,0\n5,6\n",
        "1;0,0\n5;6\n",
        "1,0 0\n5,0 6\n",
        "1\t0\t\n5\t6\t\n",
        "1, 0, mu\n5, 6, e\n",
        "Beam test\n1 0\n5 6\n",
        "Run 7 of the long bar\n\n1 0\n5 6\n",
        "# 2 channels\n1.0e+00 0.0e+00\n5 6\n",
        "a,b\n1,0\n5,6\n",
    ],
)
def test_columns_by_number(tmp_path, text):
    assert rows(saved(tmp_path, text), columns={"left": 0, "right": 1}) == [(0, 0, 1, 0), (0, 1, 5, 6)]


def test_a_row_is_never_the_header(tmp_path):
    path = saved(tmp_path, "0 1\n\n# again\n0 1\n2 3\n")
    assert [row[2:] for row in rows(path, columns={"left": 0, "right": 1})] == [(0, 1), (0, 1), (2, 3)]
    path = saved(tmp_path, "0,2046,779\n0,1,2\n2,5,6\n")
    assert len(rows(path, columns={"event": 0, "left": 1, "right": 2})) == 3
    with pytest.raises(LayoutError, match=r"no header line.*as in `columns: \{left: 0\}`"):
        rows(path)
    with pytest.raises(LayoutError, match="no column '7'; it has 3, numbered from 0"):
        rows(saved(tmp_path, "a,b,c\n1,2,3\n"), columns={"left": 0, "right": 7})


@pytest.mark.parametrize("header", ["event,29,33", "7,29,33"])
def test_channel_numbers_may_be_the_names(tmp_path, header):
    assert rows(saved(tmp_path, f"{header}\n0,1,2\n"), columns={"left": 29, "right": 33}) == [(0, 0, 1, 2)]


def test_a_last_column_runs_on(tmp_path):
    path = saved(tmp_path, "BOARD;left;right;FLAGS;SAMPLES\n0;1;2;0x4000;80;70\n0;3;4;0x4000;81;71\n")
    assert rows(path) == [(0, 0, 1, 2), (0, 1, 3, 4)]
    assert rows(path, columns={"left": "SAMPLES[1]"}) == [(0, 0, 70, 2), (0, 1, 71, 4)]
    assert rows(saved(tmp_path, "left\tright\tadc\n1\t2\t7\t8\t9\n")) == [(0, 0, 1, 2)]
    assert rows(saved(tmp_path, "left,right,Notes\n1,2,good, stable\n3,4,\n")) == [(0, 0, 1, 2), (0, 1, 3, 4)]
    assert rows(saved(tmp_path, "left right comment\n1 2 a good run\n3 4 bad\n")) == [(0, 0, 1, 2), (0, 1, 3, 4)]


@pytest.mark.parametrize(
    "text", ["left,right,t\n1,5,2,5,7\n", "left,right,note\n1,5,2,good\n", "left;right;t\n0;1;2;3\n"]
)
def test_decimal_commas_and_an_index_do_not_pass_for_running_on(tmp_path, text):
    with pytest.raises(InputError, match="but this row has"):
        rows(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("wave0.txt", "Record Length: 2\r\nBoardID: 31\r\nChannel: 0\r\n8000\r\n", "WaveDump.*integrate the pulses"),
        ("wave0.txt", "8000\n7990\n7200\n", "how waveforms are saved"),
        ("wave0.dat", struct.pack("<6I2H", 28, 0, 0, 0, 0, 0, 8000, 7990), "binary data, such as a digitiser's wave"),
        ("run.dat", b"DRS2TIMEB#\1\0C001", "DRS4"),
        ("run.BIN", b"\xed\xca\0\0\1\0", "CoMPASS's binary list"),
        ("Run1_list.dat", struct.pack("<5B2H", 3, 3, 4, 2, 0, 5202, 1), "Janus's binary list"),
        ("run.dat", b"\x68\x73\xff\xff\1\0\0\0", "EASIROC"),
        ("tek.csv", "Model,MSO54\nSample Interval,1e-9\nRecord Length,2\nTIME,left,right\n0,1,2\n", "Tektronix"),
        ("run.dat", b"root\0\0\xf0\x14", "set `format: root`"),
    ],
)
def test_waveforms_and_binary_files_are_refused_as_such(tmp_path, name, content, message):
    with pytest.raises(LayoutError, match=message):
        rows(saved(tmp_path, content, name))


@pytest.mark.parametrize("text", ["1,#DIV/0!\n2,3\n4,5\n", "about 1,2\n2,3\n4,5\n", "1 x\n2 3\n4 5\n"])
def test_a_bad_first_row_is_not_taken_for_a_title(tmp_path, text):
    with pytest.raises(InputError, match=r"line 1: .* not a number"):
        rows(saved(tmp_path, text), columns={"left": 0, "right": 1})


def test_a_remark_among_the_rows_is_no_event(tmp_path):
    with pytest.raises(InputError, match="line 3: 'beam off' is no row"):
        rows(saved(tmp_path, "board;left;right\n0;1;2\nbeam off;;\n"))
