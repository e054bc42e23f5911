import pytest
from hypothesis import given
from hypothesis import strategies as st

from rayrec.core.errors import InputError, LayoutError
from rayrec.io.formats.text.table import TextFile
from tests.io.reading import rows

CLEAN = "event,left,right\n1,1234.5,-2.25\n2,3,4\n"
ROWS = [(0, 1, 1234.5, -2.25), (0, 2, 3, 4)]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
BODY = CLEAN.partition("\n")[2]

SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "tabs with decimal commas": GERMAN.replace(";", "\t"),
    "tabs that align": "event\tleft\t\tright\n1\t\t1234.5\t\t-2.25\n2\t\t3\t\t\t4\n",
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": 'event,left,right\n1,"1234,5","-2,25"\n2,3,4\n',
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": "  event    left  right\n      1  1234.5  -2.25 \n\n      2       3      4\n",
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line break": CLEAN.rstrip(),
    "title": "Beam test, October\n\n" + CLEAN,
    "padded title": "Beam test;;\n;;\n" + GERMAN,
    "title that names the columns": "Run 101 left and right by event\n" + CLEAN,
    "notes above": "run,101\nenergy,5.5\n" + CLEAN,
    "a small table above": "run,operator,voltage\n101,A,28\n\n" + CLEAN,
    "separator hint": "sep=;\n" + GERMAN,
    "comment that names the columns": "# event, right, left\n" + CLEAN,
    "header as a comment": "# saved by NumPy\n# event left right\n" + BODY.replace(",", " "),
    "units as a comment": "event,left,right\n# -,mV,mV\n" + BODY,
    "comments among the rows": CLEAN.replace("\n2", '\n# a 5" PMT\n#9,9,9\n2') + "// end\n",
    "blank rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "repeated header": CLEAN.replace("\n2", "\nevent,left,right\n2"),
    "case and spaces": " Event , LEFT,Right\xa0\n" + BODY.replace(",", " , "),
    "all quoted": '"event","left","right"\n"1","1234.5","-2.25"\n"2","3","4"\n',
    "separator ends every line": CLEAN.replace("\n", ",\n"),
    "separator ends the rows": "event,left,right\n" + BODY.replace("\n", ",\n"),
    "separator ends the header": "event,left,right,\n" + BODY,
    "unnamed index": ",event,left,right\n0,1,1234.5,-2.25\n1,2,3,4\n",
    "index named #": "#,event,left,right\n0,1,1234.5,-2.25\n1,2,3,4\n",
    "remarks": 'event,left,right,note\n1,1234.5,-2.25,"a, b\nc"\n2,3,4\n',
    "ids as floats": "event,left,right\n1.0,1.2345E+03,-2.25\n2e0,+3,4.\n",
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "minus sign": CLEAN.replace("-", "\u2212"),
}


def saved(folder, text):
    path = folder / "a.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("form", SAME)
def test_a_saved_form_reads_like_the_clean_file(tmp_path, form):
    assert rows(saved(tmp_path, SAME[form])) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n \n", "empty: it has no header line"),
        (BODY, "no header line"),
        ("A title\n" + BODY, "no header line"),
        ("# note\n" * 1100 + CLEAN, "no header line with the names of its columns in its first 1,000 lines"),
        ("x" * 2_500_000, "a line of over"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (("µ\n" + CLEAN).encode("latin-1"), "not UTF-8"),
        ("event;left;right\n1;1,234;5\n", r"line 2: 'left' holds '1,234'.*`decimal: \",\"`"),
        ("event;left;right\n1;5;1.234\n", "line 2: 'right' holds '1.234'.*decimal"),
        ("event\tleft\tright\n1\t987\t5\n2\t1.234\t5\n", "line 3: 'left' holds '1.234'.*decimal"),
        ('event,left,right\n1,"1,234",5\n', "line 2: 'left' holds '1,234'.*decimal"),
        ("event;left;right\n1;2,5;43.125\n", "line 2: 'right' holds '43.125'.*decimal"),
        ("event;left;right\n1;2,5;3.5\n", "line 2: 'right' holds '3.5', but other values have ','"),
        ("event,left,right\n1,2,5,3,5\n", "line 2: the header on line 1 has 3 columns, but this row has 5"),
        ("event,left,right,time\n1,2,3,4\n2,3,4\n", "line 3: the header on line 1 has 4 columns"),
        (CLEAN + "3,4", "line 4: .* cut short"),
        ("event,left,right\n,mV,mV\n" + BODY, "line 2: .*row of units"),
        (CLEAN + "\n3,#DIV/0!,4\n", "line 5: 'left' holds '#DIV/0!', which is not a number"),
        (CLEAN + "\n,3,4\n", "line 5: 'event' is empty"),
        (CLEAN + "#N/A,3,4\n", "line 4: 'event' is empty"),
        ("tag,left,right\na,1,2\n#7,3,4\n", "line 3: '#7' may start a comment or a row"),
        ("tag,left,right\na,1,2\nTotal,1,2\n", "row of totals"),
        ('event,left,right,note\n1,2,3,"open\n2,3,4,b\n', "line 2: a quotation mark"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        rows(saved(tmp_path, text))


@pytest.mark.parametrize(
    ("text", "decimal", "left"),
    [
        ("left;right\n1,125;5\n", ",", 1.125),
        ("left;right\n1,125;5\n", ".", 1125),
        ("left;right\n1.125;5\n", ",", 1125),
        ("left,right\n1.125,5\n", ",", 1125),
        ("left;right\n1,125;0,125\n", None, 1.125),
        ("left;right\n1.125;1.125,5\n", None, 1125),
        ("left\tright\n1.125\t5\n", None, 1.125),
    ],
)
def test_the_option_or_another_value_settles_the_mark(tmp_path, text, decimal, left):
    assert rows(saved(tmp_path, text), decimal=decimal)[0][2] == left


def test_a_repeated_name_is_ambiguous(tmp_path):
    with pytest.raises(LayoutError, match="'left' is ambiguous"):
        rows(saved(tmp_path, "left,left,right\n1,2,3\n"))


def test_a_missing_column_is_reported_below_a_title(tmp_path):
    with pytest.raises(LayoutError, match="did you mean 'rigth'"):
        rows(saved(tmp_path, "the right side\nevent;lef;rigth;left\n1;2;3;4\n"))


def test_columns_may_be_named_by_number(tmp_path):
    path = saved(tmp_path, "0,1\n1,0\n5,6\n")
    assert rows(path, columns={"left": "0", "right": "1"}) == [(0, 0, 1, 0), (0, 1, 5, 6)]


def test_blank_rows_take_no_event_number_and_large_ids_stay_exact(tmp_path):
    assert rows(saved(tmp_path, "left,right,n\n1,NA,0\n,,\n,,7\n")) == [(0, 0, 1, None), (0, 1, None, None)]
    assert rows(saved(tmp_path, f"event,left,right\n,,\n{2**62 + 1},1,2\n"))[0][1] == 2**62 + 1


@pytest.mark.parametrize("form", ["tabs", "decimal commas", "CRLF", "aligned with spaces", "all quoted", "title"])
def test_common_forms_stay_with_arrow(tmp_path, monkeypatch, form):
    monkeypatch.delattr(TextFile, "_parse_cells")
    assert rows(saved(tmp_path, SAME[form])) == ROWS


@given(
    values=st.lists(st.tuples(*[st.none() | st.integers(-(10**6), 10**6).map(lambda n: n / 4)] * 2), max_size=30),
    dialect=st.sampled_from([",.", ";,", ";.", "\t.", "\t,", "|.", " ."]),
    ending=st.sampled_from(["\n", "\r\n"]),
    above=st.lists(st.sampled_from(["", "# left right", "Run 7, left side", "gain;2,5"]), max_size=3),
    extras=st.dictionaries(st.integers(0, 30), st.sampled_from(["", "# paused", "  "]), max_size=4),
    block=st.integers(90, 400),
)
def test_any_mix_of_forms_gives_the_same_rows(tmp_path_factory, values, dialect, ending, above, extras, block):
    separator, mark = dialect
    lines = [*above, separator.join(["event", "left", "right"])]
    for event, pair in enumerate(values):
        cells = ["NaN" if value is None else f"{value:.2f}".removesuffix(".00").replace(".", mark) for value in pair]
        lines += [separator.join([str(event), *cells]), *([extras[event]] if event in extras else [])]
    path = saved(tmp_path_factory.mktemp("text"), ending.join(lines))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rayrec.io.formats.text.table.BLOCK_LENGTH", block)
        assert rows(path) == [(0, event, *pair) for event, pair in enumerate(values)]


@given(text=st.text('01,.;\t "#\n-ex', max_size=40))
def test_no_text_makes_the_reader_crash(tmp_path_factory, text):
    path = saved(tmp_path_factory.mktemp("text"), "left,right\n1,2\n" + text)
    try:
        assert rows(path)[0] == (0, 0, 1, 2)
    except InputError as error:
        assert "line" in error.cause


def test_line_numbers_hold_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr("rayrec.io.formats.text.table.BLOCK_LENGTH", 64)
    with pytest.raises(InputError, match=r"line 203: 'event' holds 1\.5"):
        rows(saved(tmp_path, "title\nevent,left,right\n" + "1.0,2,3\n\n" * 100 + "1.5,2,3\n"))
