import json
from dataclasses import replace
from itertools import cycle

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv

from rayrec.core.contract import Tally, TrainingRecord
from rayrec.core.page import Table
from rayrec.core.verdicts.judging import judge
from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.monitoring.dead_wires import all_stretches
from rayrec.detectors.dc.monitoring.tally import Closure
from rayrec.detectors.dc.simulator import track_table
from rayrec.report.render import render
from tests.dc import chamber, night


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


def judged_night(model, pool, runs, seed):
    """Every fifth run has a fault. Gives the healthy runs that are named, and the faults that are not."""
    rng, faults, tallies, causes = np.random.default_rng(seed), cycle(night.CAUSES), {}, {}
    for run in range(runs):
        table = night.draw_run(pool, rng)
        if run % 5 == 2:
            table, causes[run] = night.faulty_run(pool, rng, next(faults), first_wire=rng.integers(15, 45))
        tallies[run] = chamber.reconstruct(model, table, "clusters")[1]
    judged = judge(DETECTOR, tallies, lambda run: model)
    missed = [cause for run, cause in causes.items() if not any(cause in reason for reason in judged[run].reasons)]
    return [own.reasons for run, own in judged.items() if own.faults and run not in causes], missed


def test_every_fault_of_a_night_is_named_with_its_cause_and_no_healthy_run_is(model):
    assert judged_night(model, chamber.run_tables(events=1000, dead=[])[1], 25, seed=0) == ([], [])


def test_a_narrow_hole_counts_against_a_run_only_where_it_is_new(model):
    holes = [[], [{"sector": 2, "superlayer": 3, "wires": (33, 48)}]]
    healthy, holed = ([tally_of(model, dead=dead, seed=seed) for seed in range(3)] for dead in holes)
    assert not any(own.faults for own in judge(DETECTOR, dict(enumerate(holed)), lambda run: model).values())
    [reason] = judge(DETECTOR, dict(enumerate([holed[0], *healthy[1:]])), lambda run: model)[0].reasons
    assert reason.startswith("dead wires 3") and "superlayer 3 of sector 2" in reason


def test_a_wide_hole_needs_no_neighbours_even_in_tracks(model):
    for kind in ("tracks", "clusters"):
        [reason] = reasons(model, tally_of(model, kind, dead=[{"superlayer": 4, "wires": (21, 50)}]))[:1]
        assert reason.startswith("dead wires") and "superlayer 4" in reason


@pytest.fixture(scope="module")
def real(shared):
    tracks, events = (csv.read_csv(shared / f"data/clas12/{name}.csv") for name in ("tracks", "events"))
    return chamber.model_of(chamber.wires_in(tracks)), events


def test_a_night_of_real_clusters(shared, real):
    named, missed = judged_night(*real, 200, seed=17)
    assert len(named) <= 1 and not missed


@pytest.mark.parametrize("overlaid", [1, 2, 3, 4, 8])
def test_a_luminosity_scan_raises_no_misfit(shared, real, overlaid):
    table = night.draw_run(real[1], np.random.default_rng(overlaid), 4000 // overlaid, overlaid)
    assert not [text for text in reasons(real[0], chamber.reconstruct(real[0], table, "clusters")[1]) if "fit" in text]
