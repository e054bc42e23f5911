import numpy as np
import pytest

from rayrec.detectors.psd.calibration.curves import interpolate, smooth
from rayrec.detectors.psd.calibration.spectrum import bright_limit
from rayrec.detectors.psd.drift.channel_faults import find_faults
from rayrec.detectors.psd.inputs.readout import signals_from
from rayrec.detectors.psd.statistics import Peak, fit_peak, gaussian_core


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_gaussian_core_ignores_outliers(random):
    values = np.r_[random.normal(3, 2, 20_000), random.uniform(20, 90, 1000)]
    assert gaussian_core(values) == pytest.approx((3, 2), rel=0.02)


def test_a_single_fit_gives_the_fwhm_and_its_error(random):
    peak = fit_peak(random.normal(0, 2, 20_000), 1)
    assert peak.fwhm == pytest.approx(2 * 2.3548, rel=0.02)
    assert peak.fwhm_error == pytest.approx(peak.fwhm / np.sqrt(2 * 20_000), rel=0.15)


def test_a_double_fit_finds_the_narrow_core(random):
    values = np.r_[random.normal(0, 1.5, 20_000), random.normal(0, 7, 20_000)]
    peak = fit_peak(values, 2)
    assert peak.fwhm == pytest.approx(Peak(0, np.ones(2), np.array([1.5, 7])).fwhm, abs=3 * peak.fwhm_error)
    assert fit_peak(values, 1).fwhm > 2 * peak.fwhm


def test_smoothing_keeps_a_peak_and_bridges_gaps(random):
    grid, x = np.linspace(0, 10, 160), random.uniform(0, 10, 20_000)
    x = x[abs(x - 7) > 0.7]

    def curves(at):
        return np.array([1 / (1 + (at - 3) ** 2), 0.1 * at])

    fitted = smooth(grid, x, random.normal(curves(x), 0.1))
    np.testing.assert_allclose(interpolate(fitted, grid, grid), curves(grid), atol=0.02)


def test_pile_up_in_training_does_not_raise_the_limit_on_light(random):
    single = 0.9 + random.exponential(0.1, 100_000)
    piled = single + np.roll(single, 1) * (random.random(len(single)) < 0.05)
    limit = np.exp(bright_limit(np.log(piled)))
    assert np.mean(single > limit) < 0.012
    assert limit < 1.8


def test_coarse_or_repeated_readings_are_not_stuck_or_clipped(random):
    for readings in (
        random.poisson(1.5, 50_000),
        np.tile(random.normal(size=100), 500),
        random.poisson(50, 99_999),
    ):
        signals, zero = signals_from([readings.astype(np.float32)], [0], 1), np.zeros(1, np.float32)
        assert find_faults(*signals, zero, zero, np.float32([[np.inf]])) is None
