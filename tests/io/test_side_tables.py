import datetime

import openpyxl
import pyarrow as pa
import pytest

from rayrec.core.errors import InputError, JobError, LayoutError
from rayrec.core.inputs import ABSENT
from rayrec.core.settings.inputs import Input, SideTable
from rayrec.io.side_tables import read_side_table
from tests.io.reading import write

RUNS = {"run": pa.int64(), "x": pa.float64()}
CHANNELS = {"left": pa.float64(), "right": pa.float64()}


def read(path, **keys):
    return read_side_table(SideTable(path=str(path), **keys), RUNS, {"note": pa.string()}, lengths=["x"]).to_pydict()


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_only_the_columns_asked_for_are_read(tmp_path, monkeypatch):
    path = write(tmp_path / "a.csv", {"Run": [2, 1], "pos": [5, 6], "note": [" a ", "b"], "event": [0, 0]})
    assert read(path, columns={"x": "pos"}) == {"run": [2, 1], "x": [5, 6], "note": ["a", "b"]}
    monkeypatch.setattr("rayrec.io.side_tables.MOST_ROWS", 1)
    with pytest.raises(InputError, match="over 1 rows"):
        read(path, columns={"x": "pos"})


@pytest.mark.parametrize("run", ["Run #", "#Run #"])
def test_a_logbook_with_its_own_names_units_and_decimal_mark(tmp_path, run):
    (tmp_path / "a.csv").write_text("#Run #;particle;Xpos\n1;mu;1,250\n2;e;\n")
    found = read(tmp_path / "a.csv", columns={"run": run, "x": "Xpos"}, units={"x": "m"}, decimal=",")
    assert found == {"run": [1, 2], "x": [1250, None]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [({"columns": {"rum": "a"}}, "unknown key 'rum'.*did you mean 'run'"), ({"units": {"run": "m"}}, "not a length")],
)
def test_a_key_without_effect_is_a_mistake(keys, message):
    with pytest.raises(JobError, match=message):
        read("runs.csv", **keys)


def test_the_sheet_that_has_the_columns_is_read(tmp_path):
    log = [["Beam test, May"], [], [None, "Run", "day", "X"], [None, 1, datetime.date(2024, 5, 1), 1.125], [None, "2"]]
    path = workbook(tmp_path / "a.xlsx", shifts=[["who", "hours"], ["A", 8]], log=log)
    assert read(path) == {"run": [1, 2], "x": [1.125, None]}
    workbook(path, may=log, june=[["run", "x"], [3, 4], [4, "#DIV/0!"]])
    with pytest.raises(LayoutError, match="set `sheet` to one of: may, june"):
        read(path)
    assert read(path, sheet="May")["run"] == [1, 2]
    with pytest.raises(InputError, match="line 3: 'x' holds '#DIV/0!'"):
        read(path, sheet="june")


def test_a_workbook_that_will_not_do_is_named(tmp_path):
    with pytest.raises(LayoutError, match="sheet 'log': there is no column 'x'"):
        read(workbook(tmp_path / "a.xlsx", log=[["run", "Xpos"], [1, 2]]))
    (tmp_path / "a.xlsx").write_text("run,x\n")
    with pytest.raises(InputError, match="damaged, or no Excel workbook"):
        read(tmp_path / "a.xlsx")


def test_pedestals_as_the_daq_writes_them(tmp_path):
    path = write(tmp_path / "a.csv", {"run": [1, 1, 1, 1, 2], "ch": [5, 4, 9, 5, 4], "adc": [1, 2, 3, 4, 5]})
    daq = Input(path="daq.csv", channel="ch", columns={"event": "trigger", "left": "adc[4]", "right": "adc[5]"})
    found = read_side_table(daq, CHANNELS, {"run": pa.float64()}, url=str(path)).to_pydict()
    assert found == {"left": [2, ABSENT, 5], "right": [1, 4, ABSENT], "run": [1, 1, 2]}
