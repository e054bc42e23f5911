import csv
import io
import re

from rayrec.api.terminal import printable
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.report.render import render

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
