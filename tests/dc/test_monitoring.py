import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from rayrec.core.contract import Tally, TrainingRecord
from rayrec.core.judging import judge
from rayrec.core.page import Table
from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.monitoring.dead_wires import all_stretches
from rayrec.detectors.dc.monitoring.tally import Closure
from rayrec.detectors.dc.simulator import track_table
from rayrec.report.render import render
from tests.dc import chamber


def tally_of(model, kind="clusters", **keys):
    return chamber.reconstruct(model, chamber.run_tables(events=500, **keys)[kind == "clusters"], kind)[1]


def reasons(model, tally):
    return judge(DETECTOR, {1: tally}, lambda run: model)[1].reasons


def tables_in(sections):
    return {block.name: block.rows for section in sections for block in section.blocks if isinstance(block, Table)}


def test_dead_regions_are_found_and_no_others(model, run):
    counts = chamber.reconstruct(model, run["clusters"], "clusters")[1].counts
    first, second = sorted(all_stretches(counts), key=lambda stretch: stretch.sector)
    assert (first.sector, first.superlayer, second.sector, second.superlayer) == (2, 3, 5, 6)
    assert (*first.wires, *second.wires) == pytest.approx((33, 48, 17, 32), abs=2)
    healthy = tally_of(model, dead=[]).counts
    assert not all_stretches(healthy)


def test_closure_measures_a_share_of_complete_tracks(model):
    wires = chamber.tracks(8000, seed=5)
    closure = Closure.of(chamber.reconstruct(model, track_table(wires))[1].counts)
    assert closure.tracks == pytest.approx(1000, rel=0.05)
    assert closure.rms == pytest.approx(0.175, abs=0.02) and closure.within_1_sigma == pytest.approx(0.68, abs=0.05)
    wires[:, 2] += 0.3
    assert Closure.of(chamber.reconstruct(model, track_table(wires))[1].counts, 2).mean == pytest.approx(-0.3, abs=0.05)


@pytest.mark.parametrize("kind", ["tracks", "clusters"])
@pytest.mark.parametrize("keys", [{}, {"noise": 1}, {"noise": 3}, {"field": 1, "solenoid": 1}, {"tracks": 3}])
def test_a_model_that_fits_raises_no_alarm(model, kind, keys):
    assert reasons(model, tally_of(model, kind, **keys)) == []


@pytest.mark.parametrize("kind", ["tracks", "clusters"])
@pytest.mark.parametrize("keys", [{"field": 1}, {"field": -0.5}, {"field": 0}, {"field": -2}, {"solenoid": 1}])
def test_another_field_setting_is_reported(model, kind, keys):
    (warning,) = reasons(model, tally_of(model, kind, **keys))
    assert "does not fit this run" in warning


def test_a_misfit_shows_when_hardly_a_track_is_found(model, run):
    table = run["clusters"]
    moved = np.minimum(table["wire"].to_numpy() + 15 * (table["superlayer"].to_numpy() % 3 == 0), 112)
    rows, tally = chamber.reconstruct(model, table.set_column(4, "wire", pa.array(moved)), "clusters")
    assert len(rows) < 200 and "lone clusters gave no track" in reasons(model, tally)[0]


def test_a_run_of_mostly_fakes_is_reported(model):
    clusters = chamber.run_tables(events=30, noise=10)[1]
    assert "likely fakes" in reasons(model, chamber.reconstruct(model, clusters, "clusters")[1])[0]


def test_a_run_that_cannot_give_a_track_is_reported(model, run):
    table = run["clusters"].filter(run["clusters"]["superlayer"].to_numpy() > 2)
    assert "dead region 1 of sectors 1-6" in reasons(model, chamber.reconstruct(model, table, "clusters")[1])[0]


@pytest.mark.parametrize("kind", ["tracks", "clusters"])
def test_the_monitor_takes_many_runs_and_empty_ones(model, run, kind):
    tally, empty = (chamber.reconstruct(model, table, kind)[1] for table in (run[kind], run[kind].slice(0, 0)))
    assert sum(counts.size for counts in tally.counts.values()) < 7000
    stored = replace(tally, examples=tuple(json.loads(json.dumps(tally.examples, allow_nan=False))))
    sections = DETECTOR.monitor(
        dict.fromkeys(range(1, 301 if kind == "tracks" else 4), stored) | {400: empty, 401: Tally()}, lambda run: model
    )
    assert len(tables_in(sections)["closure"]) == (301 if kind == "tracks" else 4)
    files = render("Monitor", "simulated", sections)
    assert {"dead_regions.pdf", "dead_regions_by_run.pdf", "closure.pdf", "figure_1_events.pdf"} <= set(files)


def test_the_report_compares_every_fit_on_the_same_tracks(model, known_tracks):
    sample = chamber.sample_of(known_tracks)
    sections = DETECTOR.report(chamber.training(), TrainingRecord(model, sample, {}, {}))
    rows = tables_in(sections)["methods"]
    names = ["surface", "linear", "autoencoder, six copies", "autoencoder, one random wire"]
    assert [(row["method"], row["tracks"]) for row in rows] == [(name, len(sample.test)) for name in names]
    assert min(rows, key=lambda row: row["RMS, wires"])["method"] == "surface"
    assert {"figure_3_residuals.pdf", "figure_4_superlayers.pdf"} <= set(render("Report", "simulated", sections))
