import numpy as np
import pytest

from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.methods.ratio import Segment, fit_segments, inverter
from rayrec.detectors.psd.settings import HERD_CHANNELS

TABLE_1 = [
    Segment("left", -150, -90, np.array([-3.703705e-06, -0.001019, -0.106071, -2.395717])),
    Segment("middle", -75, 75, np.array([1.15, 169.28, -0.10])),
    Segment("right", 90, 150, np.array([-1.234567e-06, 0.000403, -0.050151, 2.896284])),
]


def table_1_ratios(x):
    """Table 1 has no outer ratio for the middle of the bar, so that is bridged by a straight line."""
    left, middle, right = TABLE_1
    bridge = np.interp(x, [-90, 90], [left.ratio(-90), right.ratio(90)])
    outer = np.where(x <= -90, left.ratio(x), np.where(x >= 90, right.ratio(x), bridge))
    return np.array([outer, np.ones(len(x)), np.where(abs(x) < 90, middle.ratio(x), 1)])


def test_points_on_the_paper_s_curves_give_its_parameters_back():
    x = np.linspace(-150, 150, 21)
    for fitted, published in zip(fit_segments(Bar.of(HERD_CHANNELS), x, table_1_ratios(x)), TABLE_1, strict=True):
        assert (fitted.start, fitted.end, fitted.origin) == (published.start, published.end, 0)
        np.testing.assert_allclose(fitted.parameters, published.parameters, rtol=1e-5)


def test_ratios_alone_choose_the_segment_and_give_the_position():
    x = np.arange(-150, 150.1, 2.5)
    np.testing.assert_allclose(inverter(TABLE_1)(table_1_ratios(x)), x, atol=0.01)


@pytest.mark.parametrize(("points", "origin", "sense"), [(2, 0, 1), (9, 0, 1), (9, 1e6, 1), (9, 0, -1)])
def test_two_channels_have_one_exponential(points, origin, sense):
    x, between = origin + np.linspace(100, 1900, points), origin + np.linspace(100, 1900, 50)
    segments = fit_segments(Bar(("a", "b"), (origin, origin + 2000)), x, np.exp(sense * (origin - x) / 700)[None])
    assert [segment.place for segment in segments] == ["middle"]
    np.testing.assert_allclose(inverter(segments)(np.exp(sense * (origin - between) / 700)[None]), between, atol=0.05)


def test_uneven_sides_are_paired_from_the_outside_in():
    bar = Bar(("a", "b", "c"), (120, 0, 900))
    assert bar.pairs == [(1, 2), (0, 2)]
    assert bar.mirror == [0, 2, 1]
