"""A scan that steps over the sensors leaves gaps, in which `x_sigma` must stay honest."""

import numpy as np
import onnxruntime
import pytest

from rayrec.detectors.psd.methods.fitting import locator
from rayrec.detectors.psd.methods.gaps import GapErrors
from rayrec.detectors.psd.methods.onnx_file import onnx_file
from tests.psd.bench import Bench, readings, reconstruct


@pytest.fixture(scope="module")
def coarse():
    bench = Bench(scan_points=7, photoelectrons=2000, gains=0.5)
    return bench, bench.train(methods=["lightnet", "likelihood"]).model, *bench.flood()


@pytest.mark.parametrize("method", ["lightnet", "likelihood"])
def test_hits_between_the_points_of_a_coarse_scan_have_an_honest_error(coarse, method):
    _, model, daq, true_x = coarse
    found = reconstruct(model, daq, method)
    assert found.ok.mean() > 0.85 and found.confidently_wrong(true_x) < 0.005
    assert 0.64 < found.within_sigma(true_x) < 0.78


def test_the_onnx_file_has_the_same_error(coarse):
    bench, model, daq, _ = coarse
    found, session = reconstruct(model, daq), onnxruntime.InferenceSession(onnx_file(model, "lightnet", None))
    signals = (readings(bench.beam.bar, daq) - bench.beam.pedestals).T.astype(np.float32)
    whole = found.ok & (found.left_out == "")
    assert abs(session.run(["x_sigma"], {"signals": signals})[0] - found.sigma)[whole].max() < 0.01


def test_a_fine_scan_has_no_such_error():
    model = Bench(events=500).train(methods=["likelihood"]).model
    assert not GapErrors(locator(model, "likelihood", None).posterior).is_coarse
