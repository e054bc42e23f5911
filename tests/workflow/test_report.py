import csv
import io
import re

import matplotlib
import pyarrow as pa
import pyarrow.parquet as pq

from rayrec.api.terminal import printable
from rayrec.core.page import Download, Link, Paragraph, Plot, Section, Table
from rayrec.report.render import render
from rayrec.report.sections import folded

NAME = "=cmd|<script>alert(1)</script>$\\frac{$"


def rendered(data=None):
    def draw(figure):
        figure.add_subplot(title=NAME, yscale="log").plot([1e-6, 1e6])

    blocks = [Paragraph(NAME), Table("../" + NAME, NAME, [{NAME: NAME, "n": -1.5}]), Plot(NAME, NAME, draw)]
    return render(NAME, data, [Section(NAME, blocks)])


def test_names_stay_text_in_the_page_its_tables_and_its_figures():
    files = rendered()
    assert all(re.fullmatch(r"[\w-]+\.(html|csv|pdf)", name) for name in files)
    assert b"<script" not in files["index.html"]
    [table] = [content for name, content in files.items() if name.endswith(".csv")]
    assert list(csv.reader(io.StringIO(table.decode()))) == [[f"'{NAME}", "n"], [f"'{NAME}", "-1.5"]]
    assert [content[:4] for name, content in files.items() if name.endswith(".pdf")] == [b"%PDF"]


def test_the_page_needs_no_other_file_and_says_when_its_data_is_simulated():
    page = rendered("simulated")["index.html"].decode()
    assert set(re.findall(r'src="(\w+:)', page)) == {"data:"}
    assert "Simulated data" in page


def test_code_is_marked_up_but_stays_text_and_credentials_are_hidden():
    blocks = [Paragraph("`<b>` or ` at s3://me:secret@host/a"), Table("t", "", [{"file": "s3://me:secret@host/a"}])]
    page = render("Report", None, [Section("Notes", blocks)])["index.html"].decode()
    assert "<code>&lt;b&gt;</code> or ` at s3://***@host/a" in page
    assert "secret" not in page


def test_a_name_cannot_drive_the_terminal():
    assert "\x1b" not in printable("run\x1b[2J.csv")


def test_a_credential_in_a_heading_is_in_no_file():
    table = Table("files", "Files.", [{"https://user:hunter2@host/a": 1}])
    assert not [
        name for name, content in render("Report", None, [Section("A", [table])]).items() if b"hunter2" in content
    ]


def test_a_link_leads_to_a_page_of_its_own_whatever_that_is_called():
    events = pa.table({"x": [1.5]})
    first = Section("Bars", [Table("bars", "", [{"bar": Link(NAME, NAME)}, {"bar": Link("i", "Index")}])])
    pages = [Section("Own", [Download("events", "", events)], page) for page in (NAME, "Index")]
    files = render("Report", None, [first, *pages])
    links = re.findall(r'<td><a href="([\w-]+.html)"', files["index.html"].decode())
    assert len({*links, "index.html"}) == 3
    assert all(b"Parquet" in files[link] and b"<script" not in files[link] for link in links)
    assert pq.read_table(pa.BufferReader(files["events.parquet"])).equals(events)


def test_the_user_s_matplotlib_settings_stay():
    seen = {}
    with matplotlib.rc_context({"font.size": 14, "text.usetex": True}):
        render("Report", None, [Section("A", [Plot("p", "", lambda figure: seen.update(matplotlib.rcParams))])])
    assert (seen["font.size"], seen["xtick.direction"], seen["text.usetex"]) == (14, "in", False)


def test_warnings_that_differ_only_in_their_figures_are_folded():
    repeated = [f"run {run}: dropped {run * 1000:,} rows" for run in (1, 2, 3, 7)]
    distinct = [f"run {run}: channel ch{run} is dead" for run in (1, 2, 3)]
    assert folded(repeated + distinct) == ["run 1: dropped 1,000 rows (likewise runs 2-3,7)", *distinct]
