"""Results change only together with `algorithm`, or users' outputs would stay "done" while they are stale."""

import numpy as np
import pytest

from rayrec.detectors import detector_names
from tests.stored.algorithms import departures, result, result_path


@pytest.mark.parametrize("detector", detector_names())
def test_a_detector_gives_the_result_stored_for_its_algorithm(detector, stored):
    assert result_path(detector).exists(), "store this algorithm's result: python -m tests.stored.algorithms"
    changed = departures(dict(np.load(result_path(detector))), result(detector, stored))
    assert not changed, f"these results have changed, so raise the `algorithm` of {detector}: {changed}"
