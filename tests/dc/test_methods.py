import numpy as np
import pytest

from rayrec.core.errors import DataError
from rayrec.core.statistics import fit_gaussian
from rayrec.detectors.dc import DETECTOR
from rayrec.detectors.dc.methods import held_out
from rayrec.detectors.dc.methods.completion import Completer
from rayrec.detectors.dc.methods.fits import Linear, Surface, corrupt
from rayrec.detectors.dc.methods.held_out import HeldOut, hidden_of, six_copies
from rayrec.detectors.dc.methods.surface import fit_surface
from rayrec.networks.dense import layers_of
from tests.dc import chamber


@pytest.fixture(scope="module")
def unseen():
    return chamber.tracks(10_000, seed=1)


def surface_rms(wires, unseen):
    done = Completer(fit_surface(wires) | {"sigma_scale": np.ones(6)})(six_copies(unseen))
    assert (done.missing > 0).mean() > 0.995
    return np.sqrt(np.nanmean((hidden_of(done.wires) - unseen) ** 2))


@pytest.mark.parametrize(("method", "most"), [("surface", 0.19), ("autoencoder", 0.27), ("linear", 0.4)])
def test_the_stated_figures_hold_on_new_tracks(model, unseen, method, most):
    stated, seen = HeldOut.of(model.fits[method].state).figures(), chamber.completion(model, method, unseen).figures()
    assert seen["rms_wires"] < most and seen["answered"] > 0.995
    assert seen["half_width_68_wires"] == pytest.approx(stated["half_width_68_wires"], rel=0.1)
    assert 0.63 < seen["within_1_sigma"] < 0.73


def test_the_surface_gains_from_more_tracks(unseen, monkeypatch):
    monkeypatch.setattr(
        "rayrec.detectors.dc.methods.surface.TUNING_TRACKS", 500
    )  # So the gain is from the streamed refit.
    wires = chamber.tracks(20_000, seed=2)
    assert surface_rms(wires, unseen) < 0.985 * surface_rms(wires[:500], unseen)


def test_wrong_training_tracks_do_little_harm(known_tracks, unseen):
    rng, spoilt = np.random.default_rng(0), known_tracks.copy()
    spoilt[np.arange(40), rng.integers(0, 6, 40)] = rng.uniform(1, 112, 40)
    assert surface_rms(spoilt, unseen) < 1.06 * surface_rms(known_tracks, unseen)
    assert 30 <= fit_surface(spoilt)["left_out"][0] <= 42


@pytest.mark.parametrize("most", [10_000, 100])
def test_no_track_is_scored_by_a_fit_that_saw_it(known_tracks, monkeypatch, most):
    monkeypatch.setattr(held_out, "MOST_TRACKS", most)

    def predictor(state):
        def predict(tracks):
            assert not state["seen"] & set(map(tuple, tracks))
            return tracks + 1, np.ones(tracks.shape)

        return predict

    sample = chamber.sample_of(np.tile(known_tracks, (2, 1)))
    state = held_out.cross_validate(sample, lambda wires: {"seen": set(map(tuple, wires))}, predictor)
    assert len(state["held_out.error"]) == min(most, 2000) and len(state["seen"]) == 1000


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda wires: np.tile(wires[:60], (5, 1)), "60 different complete tracks"),
        (lambda wires: wires[:, [0, 1, 2, 3, 4, 4]], "repeats another"),
        (lambda wires: np.random.default_rng(0).permuted(wires, axis=0), "do not line up"),
    ],
)
def test_rows_that_allow_no_fit_are_named(known_tracks, spoil, message):
    with pytest.raises(DataError, match=message):
        Surface().prepare(chamber.sample_of(spoil(known_tracks)))


def test_the_linear_fit_is_least_squares(known_tracks):
    ((weight, bias),) = layers_of(Linear().prepare(chamber.sample_of(known_tracks)), "dense.")
    expected = np.linalg.lstsq(np.column_stack([known_tracks[:, 1:], np.ones(1000)]), known_tracks[:, 0])[0]
    np.testing.assert_allclose([*weight[0], bias[0]], [0, *expected], atol=1e-4)


def test_the_autoencoder_is_the_papers(model):
    shapes = [weight.shape for weight, _ in layers_of(model.fits["autoencoder"].state, "dense.")]
    assert shapes == [(12, 6), (6, 12), (12, 6), (6, 12)]


@pytest.mark.parametrize(("corruption", "copies"), [("all", 6), ("random", 1)])
def test_corruption_hides_one_wire_of_each_copy(known_tracks, corruption, copies):
    table = chamber.sample_of(known_tracks).train
    examples = corrupt(table, corruption)
    hidden = examples["inputs"] == 0
    assert len(hidden) == copies * len(table) and (hidden.sum(axis=1) == 1).all()
    assert hidden.mean(axis=0) == pytest.approx(1 / 6, abs=0.05)
    np.testing.assert_array_equal(examples["inputs"][~hidden], examples["targets"][~hidden])


def test_the_setting_picks_the_autoencoder_that_ships(known_tracks):
    settings = chamber.training(methods=["autoencoder"], corruption="random")
    fits = DETECTOR.fits(settings, {}, chamber.sample_of(known_tracks))
    assert DETECTOR.method_names(settings) == ["autoencoder"] and "surface" in fits
    assert (fits["autoencoder"].corruption, fits["autoencoder_all"].corruption) == ("random", "all")


def test_the_gaussian_fit_ignores_far_tails():
    rng = np.random.default_rng(0)
    fit = fit_gaussian(np.concatenate([rng.normal(0.1, 0.2, 20_000), rng.uniform(-50, 50, 2000), [np.nan]]))
    assert (fit.mean, fit.sigma, fit.entries / 20_000) == pytest.approx((0.1, 0.2, 1), abs=0.006)
