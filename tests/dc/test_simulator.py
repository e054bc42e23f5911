import subprocess
import sys

import numpy as np
import pytest
from pydantic import ValidationError

from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.geometry import STRAIGHT_OFFSET, STRAIGHT_SLOPE
from rayrec.detectors.dc.inputs import kinds
from rayrec.detectors.dc.inputs.clusters import tidy
from rayrec.detectors.dc.settings import ChamberInputs
from tests.dc import chamber


def bend(wires):
    return wires[:, 4:].mean(axis=1) - STRAIGHT_SLOPE * wires[:, :2].mean(axis=1) - STRAIGHT_OFFSET


def test_the_seed_decides_and_runs_differ():
    settings = chamber.simulation(tracks=50, events=20)
    first, again, other_run = (DETECTOR.simulate(settings, group) for group in (2, 2, 3))
    assert first == again and first != other_run
    assert first != DETECTOR.simulate(chamber.simulation(tracks=50, events=20, seed=1), 2)
    assert [len(names) for names in DETECTOR.simulated_files(settings)] == [1, 1, 3, 3]


def test_the_field_bends_tracks():
    straight, half, full = (abs(bend(chamber.tracks(2000, field=field))).mean() for field in (0, -0.5, -1))
    assert straight < 0.3
    assert half / full == pytest.approx(0.5, abs=0.08)


def test_hits_are_whole_wires_that_average_to_the_clusters(run):
    assert run["hits"]["wire"].to_numpy().dtype.kind == "i"
    hits, clusters = (tidy(chamber.as_read(run[k], kinds.TRAINING[k]), k == "hits") for k in ("hits", "clusters"))
    for name in ("plane", "id", "wire", "slope", "labels"):
        np.testing.assert_equal(getattr(hits, name), getattr(clusters, name))


def test_dead_wires_give_no_hit(run):
    def hits_in(sector):
        hits = run["hits"].to_pandas()
        return len(hits[(hits.sector == sector) & (hits.superlayer == 3) & hits.wire.between(33, 48)])

    assert hits_in(2) == 0 and hits_in(1) > 100


def test_noise_has_the_stated_rate():
    quiet, noisy = (len(chamber.run_tables(events=300, noise=noise, dead=[])[1]) for noise in (0, 2))
    assert (noisy - quiet) / (300 * 36) == pytest.approx(2, rel=0.1)


def test_an_incomplete_track_lacks_one_wire(run):
    assert ((chamber.wires_in(run["tracks"]) == 0).sum(axis=1) == 1).all()


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ChamberInputs(), "exactly one"),
        (lambda: ChamberInputs(tracks="a", hits="b"), "exactly one"),
        (lambda: chamber.training(methods=["autoencodr"]), "did you mean 'autoencoder'"),
        (lambda: chamber.simulation(dead=[{"superlayer": 1, "wires": [9, 3]}]), "comes before"),
        (lambda: chamber.simulation(events=500_000, noise=10), "more runs of fewer events"),
    ],
)
def test_mistakes_in_settings_are_named(build, message):
    with pytest.raises(ValidationError, match=message):
        build()


def test_importing_the_detector_loads_nothing_heavy():
    code = "import sys, rayrec.detectors.dc; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "numpy" in loaded and not {"torch", "scipy", "numba", "pandas", "matplotlib"} & set(loaded)
