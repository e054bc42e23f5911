import numpy as np

from rayrec.networks.vector_math import exp, log


def applied(function, values):
    return np.array([function(value) for value in values.astype(np.float32)])


def test_exp_matches_numpy():
    x = np.linspace(-40, 40, 4001).astype(np.float32)
    # The argument's own rounding counts for more as it grows.
    assert (abs(applied(exp, x) / np.exp(x.astype(float)) - 1) < 3e-7 + 1e-7 * abs(x)).all()


def test_exp_levels_off():
    np.testing.assert_array_equal(
        applied(exp, np.array([-np.inf, -1e30, 1e30, np.inf])), 2.0 ** np.r_[-64, -64, 64, 64]
    )


def test_log_matches_numpy():
    x = np.r_[np.geomspace(1e-37, 3e38, 4001), np.linspace(0.5, 2, 1001)].astype(np.float32)
    np.testing.assert_allclose(applied(log, x), np.log(x.astype(float)), rtol=3e-7, atol=0)
