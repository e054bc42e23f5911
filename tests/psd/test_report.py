import numpy as np
import pytest
from matplotlib.figure import Figure

from rayrec.core.contract import Conditions
from rayrec.core.page import Paragraph, Plot, Table
from rayrec.detectors.psd import DETECTOR
from rayrec.detectors.psd.reconstruction import PlaneReconstructor
from tests.psd.bench import Bench, as_read


def drawn(sections):
    """The tables by name, the plots' names and the text, once every plot has drawn something."""
    blocks = [block for section in sections for block in section.blocks]
    for plot in (block for block in blocks if isinstance(block, Plot)):
        figure = Figure(plot.inches)
        plot.draw(figure)
        assert any(axes.has_data() for axes in figure.axes), plot.name
    tables = {block.name: block.rows for block in blocks if isinstance(block, Table)}
    plots = {block.name for block in blocks if isinstance(block, Plot)}
    return tables, plots, " ".join(block.text for block in blocks if isinstance(block, Paragraph))


def test_it_has_the_paper_s_tables_and_figures(herd, herd_record):
    tables, plots, text = drawn(DETECTOR.report(herd.settings(), herd_record))
    assert {int(name[7:9]) for name in plots if name.startswith("figure_")} == {4, 5, 9, 10, 11, 12, 13}
    assert [round(row["from (mm)"]) for row in tables["table_1_ratio_curves"]] == [-150, -75, 90]
    table_3 = {row["figure"]: row for row in tables["table_3_deviations"]}
    assert table_3["RMS (mm)"]["lightnet"] == pytest.approx(herd_record.model.metrics["lightnet"]["rms_paper_cuts_mm"])
    assert table_3["within ±5 mm (%)"]["lightnet"] > table_3["within ±5 mm (%)"]["ratio"] + 20
    assert table_3["FWHM, double Gaussian (mm)"]["lightnet"] < table_3["FWHM, single Gaussian (mm)"]["lightnet"]
    assert [row["match rate (%)"] for row in tables["runs"]] == pytest.approx([96] * 21, abs=2)
    assert [row["trained on"] for row in tables["held_out_points"]] == ["random split", "points held out"] * 2
    assert "say little" not in text


def test_limits_grow_with_a_long_bar(long_bar, long_record):
    tables, _, text = drawn(DETECTOR.report(long_bar.settings("run_table"), long_record))
    assert "within ±100 mm (%)" in [row["figure"] for row in tables["table_3_deviations"]]
    assert "beam's own width" in text


def test_it_says_when_the_amplitudes_say_little():
    bench = Bench(channels={"a": 0, "b": 700}, attenuation_length=1e5, direct_light=0, scan_points=3, events=150)
    record = bench.train("run_table", methods=["ratio"])
    assert (
        "These amplitudes say little about position" in drawn(DETECTOR.report(bench.settings("run_table"), record))[2]
    )


def test_monitoring_shows_a_drop_in_light(herd, model):
    run = PlaneReconstructor(model, "lightnet", Conditions())
    floods = {1: herd.flood(1000)[0], 2: herd.flood(1000, photoelectrons=336)[0], 3: herd.flood(1000)[0].slice(0, 0)}
    tallies = {number: run(number, as_read(model, daq))[1] for number, daq in floods.items()}
    first, second = drawn(DETECTOR.monitor(tallies, lambda run: model))[0]["gains"]
    np.testing.assert_allclose([first["ch1"], second["ch1"]], [1, 0.8], rtol=0.03)
    assert 0 < second["± ch1"] < 0.02
