import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rayrec.core.contract import Conditions
from rayrec.core.errors import JobError
from tests.psd.bench import Bench, readings, run_of, select, with_column


@pytest.fixture(scope="module")
def bench():
    return Bench(scan_points=3, scan=(-60, 60), events=2500)


def with_first_run(bench, truth="tracker", conditions=None, bar=(), cuts=(), **tables):
    """Selects every run, the first with some of its tables replaced, and gives that run's result."""
    job = bench.settings(truth, bar, cuts=dict(cuts))
    units = bench.units(job)
    units[0] = run_of(job, units[0][0], **units[0][1] | tables)
    return select(job, conditions or bench.conditions(truth), units)[1][0]


def by_key(selected):
    return selected.table.sort_by("key")


def test_the_cuts_remove_what_they_name(bench):
    selected = with_first_run(bench)
    flow = selected.tally.cuts
    shares = {name: count / flow.events_in for name, count in flow.rejected.items()}
    expected = {"threshold": 0.037, "trigger_match": 0.038, "fiducial": 0.08, "beam_spot": 0.004}
    assert {name: shares[name] for name in expected} == pytest.approx(expected, rel=0.5)
    assert shares["track_chi2"] + shares["track_slope"] == pytest.approx(0.037, rel=0.3)
    assert abs(selected.table["y"].to_numpy()).max() <= 15
    assert np.std(selected.table["x"].to_numpy()) == pytest.approx(3, rel=0.1)
    ratio, energy = selected.tally.counts["paper_cuts"] / flow.events_out
    assert (ratio, energy) == pytest.approx((0.046, 0.045), rel=0.4)
    assert selected.tally.counts["correlation"][0] < -0.2


def test_limits_from_the_job_replace_the_derived_ones(bench):
    cuts = {"threshold": 700, "max_chi2": 1, "ratio_sigmas": None, "energy": None}
    selected = with_first_run(bench, cuts=cuts)
    assert selected.table["signal_3"].to_numpy().min() > 700
    assert selected.tally.cuts.rejected["track_chi2"] > 0.5 * selected.tally.cuts.events_out
    assert selected.table["paper_cuts"].to_numpy().all()


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), files=st.integers(1, 5), truth=st.sampled_from(["tracker", "run_table", "column"]))
def test_row_order_and_file_splitting_change_nothing(bench, seed, files, truth):
    random, tables = np.random.default_rng(seed), bench.units(bench.settings(truth))[0][1]
    tables["daq"] = with_column(tables["daq"], "event", np.maximum(tables["daq"]["event"].to_numpy(), 5))
    mixed = {
        kind: [table.take(rows) for rows in np.array_split(random.permutation(len(table)), files)]
        for kind, table in tables.items()
    }
    plain, shuffled = with_first_run(bench, truth, **tables), with_first_run(bench, truth, **mixed)
    assert by_key(plain).drop_columns("y") == by_key(shuffled).drop_columns("y")
    assert plain.tally.cuts == shuffled.tally.cuts


@pytest.mark.parametrize("truth", ["tracker", "run_table"])
def test_keys_are_unique_and_copies_count_once(bench, truth):
    daq, tracker = (with_column(t, "event", t["event"].to_numpy() % 1024) for t in bench.runs[0][:2])
    selected = with_first_run(bench, truth, daq=pa.concat_tables([daq, daq.slice(0, 100)]), tracker=tracker)
    assert len(np.unique(selected.table["key"])) == len(selected.table) == len(with_first_run(bench, truth).table)
    assert selected.tally.cuts.rejected["copied_row"] == 100


def test_offsets_and_platform_shifts_are_added_to_tracks(bench):
    tracker = bench.runs[0][1]
    moved = with_column(tracker, "x0", tracker["x0"].to_numpy() + 60 - 7)
    moved = with_column(moved, "y0", tracker["y0"].to_numpy() - 40)
    conditions = Conditions(bench.conditions().common, {0: {"shift_x": -60.0, "shift_y": 30.0}})
    shifted = with_first_run(bench, conditions=conditions, bar={"offset_x": 7, "offset_y": 10}, tracker=moved)
    np.testing.assert_allclose(by_key(shifted)["x"], by_key(with_first_run(bench))["x"], atol=1e-4)


def test_each_run_may_have_its_own_pedestals(bench):
    common, daq = bench.conditions().common["pedestals"], bench.runs[0][0]
    raised = common | {"level": [common["level"][0] + 64, *common["level"][1:]]}
    per_run = {0: {"pedestals": raised}, 1: {"pedestals": common}, 2: {"pedestals": common}}
    daq = with_column(daq, "ch1", daq["ch1"].to_numpy() + 64)
    selected = with_first_run(bench, conditions=Conditions({"pedestals_per_run": True}, per_run), daq=daq)
    np.testing.assert_allclose(by_key(selected)["signal_0"], by_key(with_first_run(bench))["signal_0"], atol=1e-3)


def test_a_ceiling_is_found_and_cut(bench):
    daq = bench.runs[0][0]
    selected = with_first_run(bench, daq=with_column(daq, "ch3", np.where(np.arange(len(daq)) % 50, daq["ch3"], 8191)))
    assert selected.tally.cuts.rejected["saturation"] == pytest.approx(len(daq) / 50, rel=0.2)


def test_an_unfit_run_is_refused_with_its_cause(bench):
    daq, pedestal = bench.runs[0][0], bench.beam.pedestals[1, 0]
    unlisted = bench.conditions("run_table")
    del unlisted.per_run[0]
    faults = {
        "channel ch2 is dead": {"daq": with_column(daq, "ch2", pedestal)},
        "channel ch2 is stuck": {"daq": with_column(daq, "ch2", 1000)},
        "it has no tracks": {"tracker": []},
        "it has no DAQ events": {"daq": []},
        "do not correlate": {"tracker": bench.runs[1][1]},
        "the run table has no row": {"truth": "run_table", "conditions": unlisted},
    }
    for cause, fault in faults.items():
        selected = with_first_run(bench, **fault)
        assert selected.table is None
        assert cause in selected.refusal


def test_a_run_with_beam_is_no_pedestal_run(bench):
    beam = readings(bench.beam.bar, bench.runs[1][0])
    raw = {"level": np.median(beam, axis=1).tolist(), "noise": (0.11 * np.median(beam, axis=1)).tolist()}
    with pytest.raises(JobError, match="not a pedestal run"):
        with_first_run(bench, conditions=Conditions({"pedestals": raw}), bar={"pedestals": "/beam.csv"})


def test_a_beam_that_moves_within_a_run_is_not_taken_for_a_slip():
    bench = Bench(events=1000)
    daq, tracker = (
        pa.concat_tables(
            with_column(t[k], "event", t[k]["event"].to_numpy() + 1000 * run) for run, t in bench.runs.items()
        )
        for k in (0, 1)
    )
    selected = with_first_run(bench, daq=daq, tracker=tracker)
    assert selected.tally.notes == ()
    assert selected.tally.counts["triggers"][1] > 0.95 * len(daq)


@pytest.mark.parametrize("events", [200, 500, 1000])
def test_short_sound_runs_are_not_refused(events):
    bench = Bench(events=events)
    job = bench.settings()
    assert [part.refusal for part in select(job, bench.conditions(), bench.units(job))[1]] == [None] * 21
