"""`task: evaluate` for the chambers."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from rayrec.detectors.dc.evaluation import mixing
from rayrec.detectors.dc.inputs.clusters import Clusters
from rayrec.detectors.dc.simulator import track_table
from tests.dc import chamber
from tests.inprocess import submit_in_process


@pytest.fixture
def evaluate(tmp_path, model, sloped_model, monkeypatch):
    """The figures of both models on a table."""
    monkeypatch.setattr(mixing, "MOST_CLUSTERS_USED", 40_000)
    chamber.store(model, tmp_path / "plain")
    chamber.store(sloped_model, tmp_path / "sloped")

    def evaluate(table, kind="clusters", **keys):
        pq.write_table(table, tmp_path / "in.parquet")
        job = {"task": "evaluate", "detector": "dc", "inputs": {kind: "in.parquet"}, "report": "report"}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | {"model": ["plain", "sloped"]} | keys))
        [result] = submit_in_process(tmp_path / "job.yaml")
        assert not result.failures
        return json.loads((tmp_path / "report/evaluation.json").read_text())

    return evaluate


def test_the_figures_are_those_of_reconstruction(evaluate, model, sloped_model, tmp_path):
    table = chamber.run_tables(events=200, tracks=1, noise=2)[1]
    figures, true = evaluate(table, luminosities=[1, 3]), chamber.true_in(table)
    plain, sloped = figures["models"]["plain"], figures["models"]["sloped"]
    for own, each in ((plain, model), (sloped, sloped_model)):
        found = chamber.found_in(chamber.reconstruct(each, table, "clusters")[0])
        assert (own["labelled"], own["found"], own["exact"]) == (len(true), len(found), len(found & true))
        for axis in ("sector", "angle", "bend", "occupancy"):
            assert sum(part["exact"] for part in own[f"by_{axis}"]) == own["exact"]
            assert sum(part["fakes_per_event"] for part in own[f"by_{axis}"]) == pytest.approx(own["fakes_per_event"])
        once, thrice = own["luminosity_scan"]
        assert once["efficiency"] == pytest.approx(own["efficiency"]) and once["efficiency"] > thrice["efficiency"]
        assert once["fakes_per_sector"] < thrice["fakes_per_sector"]
    assert (plain["uses_slopes"], sloped["uses_slopes"]) == (False, True)
    assert sloped["against_first"]["won"] - sloped["against_first"]["lost"] == sloped["contained"] - plain["contained"]
    # Every track has a label here, so those that are gained are the fakes, which mixing bounds from above.
    assert 1 < plain["fakes_per_event"] / (plain["gained"] / 200) < 4
    assert "ai::tracks" not in figures and (tmp_path / "report/luminosity.pdf").exists()


def test_another_finders_tracks_and_gains_over_the_labels(evaluate, run):
    table = run["clusters"].filter(run["clusters"]["event"].to_numpy() <= 100)
    label, event = table["true_track"].to_numpy(), table["event"].to_numpy()
    table = table.drop_columns("true_track").append_column("true_track", [np.where(event <= 60, label, 0)])
    table = table.append_column("ai_track", [np.where(event > 30, label, 0)])
    tracks = np.array([number for number, _ in chamber.true_in(run["clusters"]) if number <= 100])
    figures = evaluate(table, model="plain", luminosities=[])
    other, ours = figures["ai::tracks"], figures["models"]["plain"]
    assert (other["contained"], other["gained"]) == (np.sum((tracks > 30) & (tracks <= 60)), np.sum(tracks > 60))
    assert ours["gained"] == pytest.approx(np.sum(tracks > 60), abs=3)

    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    assert evaluate(shuffled, model="plain", luminosities=[])["models"] == figures["models"]


def test_one_event_without_labels_gives_no_made_up_figure(evaluate, track):
    figures = evaluate(chamber.cluster_table(chamber.track_rows(track)), model="plain")
    own = figures["models"]["plain"]
    assert (own["found"], own["efficiency"], own["fakes_per_event"], own["luminosity_scan"]) == (1, None, None, [])
    assert len(figures["warnings"]) == 2


@pytest.mark.parametrize("layers", [1, 3])
def test_no_mixed_sector_has_two_regions_of_one_event(layers):
    plane = (np.arange(30)[:, None] * 36 + np.arange(12)).ravel()
    origin = (plane // 36 + 1).astype(np.float32)  # The wire says which event a cluster is from.
    events = Clusters.of(np.arange(30), plane, origin, origin, np.ones(len(plane), int))
    mixed = mixing.mixed(events, layers)
    sources = mixed.wire.reshape(len(mixed.events), 6, layers)
    assert all(len(set(own[::2].ravel())) == 3 * layers and (own[::2] == own[1::2]).all() for own in sources)
    overlaid = mixing.overlaid(events, layers)
    assert all(len(set(own)) == layers for own in overlaid.wire.reshape(-1, layers))
    assert overlaid.labelled_tracks("true_track").shape[1] == len(overlaid.events)


def test_complete_tracks_score_the_inferred_wires(evaluate, model):
    unseen = chamber.tracks(500, seed=1)
    figures = evaluate(track_table(unseen), "tracks", model="plain", methods=["surface", "linear"])["models"]
    for method, own in figures.items():
        assert own["rms_wires"] == pytest.approx(chamber.completion(model, method, unseen).figures()["rms_wires"], 1e-3)
    assert list(figures) == ["surface", "linear"] and len(figures["surface"]["by_superlayer"]) == 6
    wrong = evaluate(track_table(np.tile([5.0, 100.0], (20, 3))), "tracks", model="plain")
    assert wrong["models"]["plain"] == {"answered": 0} and "does not fit" in wrong["warnings"][0]
