import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from scipy.interpolate import BSpline
from scipy.special import expit

from rayrec.networks.kan import cpu as on_cpu
from rayrec.networks.kan.grid import BASE, SCALE, Grid
from rayrec.networks.kan.inference import predictor
from rayrec.networks.kan.layer import KANLayer
from rayrec.networks.kan.network import ResidualNetwork, through_kernels
from rayrec.networks.kan.shape import Shape

PAPER = Shape()
SHAPES = [PAPER, Shape(grid=None), Shape((7, 130), (9,), Grid(8, 2)), Shape((5, 6, 7, 8, 9, 10), (4, 3), None)]


def knots_of(grid, more=0):
    return -1 + 2 / grid.intervals * np.arange(-grid.degree - more, grid.intervals + grid.degree + more + 1)


def scipy_basis(x, grid, derivative=0):
    """(splines, *x.shape): each B-spline on its own knots, and zero beyond them."""
    knots = [knots_of(grid)[k : k + grid.degree + 2] for k in range(grid.intervals + grid.degree)]
    return np.nan_to_num([BSpline.basis_element(own, extrapolate=False)(x, nu=derivative) for own in knots])


def true_silu(x, derivative=0):
    return expit(x) * (1 + x * expit(-x)) if derivative else x * expit(x)


def layer_silu(x, grid, derivative=0):
    spline = BSpline(knots_of(grid, grid.degree), grid.silu, grid.degree)
    return np.where(abs(x) < knots_of(grid)[-1], spline(x, nu=derivative), true_silu(x, derivative))


def by_kernels(layer, x):
    return through_kernels(partial(on_cpu.kan, layer.grid), x, layer.edges)


def by_torch(layer, x):
    return layer(x)


def arrays(module):
    weights = {f"network.{name}": value.float().numpy().copy() for name, value in module.state_dict().items()}
    return weights | module.shape.state


def lively_network(inputs, shape=PAPER):
    """With large enough weights that every spline matters and some activations pass the knots."""
    torch.manual_seed(0)
    network = ResidualNetwork(inputs, shape)
    for name, value in network.state_dict().items():
        if name.endswith("edges"):
            value[:, :BASE] *= 50
        value *= 2
    return network


def assert_close(got, expected, tolerance):
    got, expected = (torch.as_tensor(value).detach().numpy() for value in (got, expected))
    assert got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0))


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs", "grid"),
    [
        (63, 5, 7, Grid()),
        (520, 12, 200, Grid()),
        (40, 1, 101, Grid()),
        (63, 6, 7, Grid(2, 1)),
        (63, 6, 7, Grid(8, 2)),
        (63, 6, 7, Grid(50, 5)),
    ],
)
@pytest.mark.parametrize(
    ("path", "dtype", "tolerance"),
    [(by_kernels, torch.float32, 2e-6), (by_torch, torch.float32, 2e-6), (by_torch, torch.float64, 1e-13)],
)
def test_values_and_gradients_match_scipy_inside_on_and_outside_the_knots(
    rows, inputs, outputs, grid, path, dtype, tolerance
):
    rng = np.random.default_rng(0)
    points = np.r_[knots_of(grid), -200, -8, 0, 8] + (grid != Grid()) * 1e-3  # Slopes of a low degree jump at knots.
    points, tolerance = np.r_[points, rng.uniform(-3, 3, rows * inputs - len(points))], tolerance * grid.spans / 11
    x = torch.tensor(rng.permutation(points).reshape(rows, inputs), dtype=dtype, requires_grad=True)
    layer = KANLayer(inputs, outputs, grid).to(dtype)
    layer.load_state_dict({"edges": torch.tensor(rng.normal(size=layer.edges.shape))})
    upstream = rng.normal(size=(rows, outputs))
    y = path(layer, x)
    y.backward(torch.tensor(upstream, dtype=dtype))

    at, edges = x.detach().double().numpy(), layer.edges.detach().double().numpy()
    spline, base, scale = edges[:, :BASE], edges[:, BASE], edges[:, SCALE]
    values, slopes, silu, silu_slope = (f(at, grid, order) for f in (scipy_basis, layer_silu) for order in (0, 1))
    for got, expected in [
        (y, silu @ base + np.einsum("kni,iko,io->no", values, spline, scale)),
        (x.grad, silu_slope * (upstream @ base.T) + np.einsum("kni,iko,io,no->ni", slopes, spline, scale, upstream)),
        (layer.edges.grad[:, BASE], silu.T @ upstream),
        (layer.edges.grad[:, SCALE], np.einsum("kni,iko,no->io", values, spline, upstream)),
        (layer.edges.grad[:, :BASE], np.einsum("kni,io,no->iko", values, scale, upstream)),
    ]:
        assert_close(got, expected, tolerance)


@pytest.mark.parametrize("path", [by_kernels, by_torch])
def test_an_edge_without_splines_is_the_silu_to_2e_5(path):
    layer, x = KANLayer(1, 1, Grid()).requires_grad_(False), torch.linspace(-6, 6, 5001)[:, None]
    layer.edges[:] = 0
    layer.edges[:, BASE] = 1
    np.testing.assert_allclose(path(layer, x), true_silu(x.double().numpy()), rtol=0, atol=2e-5)


def test_the_network_has_the_parameters_of_table_2():
    assert sum(p.numel() for p in ResidualNetwork(6, PAPER).parameters()) == 682_901


@pytest.mark.parametrize("shape", SHAPES)
def test_a_shape_counts_its_weights_and_is_read_from_them(shape):
    network = ResidualNetwork(6, shape)
    assert shape.weights(6) == sum(p.numel() for p in network.parameters())
    assert Shape.from_state(arrays(network)) == shape


@pytest.mark.parametrize(("degree", "limit"), [(1, 0.05), (2, 0.01), (3, 0.002), (4, 0.002), (5, 0.002)])
def test_the_silu_is_kept_on_every_grid(degree, limit):
    x = np.linspace(-7, 7, 2001)
    assert max(abs(layer_silu(x, Grid(count, degree)) - true_silu(x)).max() for count in range(2, 51)) < limit


@pytest.mark.parametrize(("rows", "shape"), [(1, PAPER), (64, PAPER), (520, PAPER), (64, SHAPES[2])])
def test_the_kernels_give_the_network_the_gradients_of_plain_torch(rows, shape):
    fast, plain = lively_network(6, shape), lively_network(6, shape).double()
    x = torch.randn(6, rows).T
    results = []
    for network, inputs in (fast, x.clone().requires_grad_()), (plain, x.double().requires_grad_()):
        y = network(inputs)
        y.square().mean().backward()
        results.append([y, inputs.grad, *(parameter.grad for parameter in network.parameters())])
    for got, expected in zip(*results, strict=True):
        assert_close(got, expected, 1e-4)


def test_weights_that_change_before_the_backward_pass_are_refused():
    layer = KANLayer(3, 100, Grid())
    y = by_kernels(layer, torch.ones(2, 3))
    layer.edges.detach().zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [0, 1, 700])
@pytest.mark.parametrize("device", ["cpu", "cpu:0"], ids=["kernels", "torch, as for a GPU"])
def test_the_predictor_matches_the_module(shape, rows, device):
    network = lively_network(4, shape)
    x = 2 * torch.randn(rows, 4)
    got = predictor(arrays(network), device)(x.numpy())
    assert got.dtype == np.float32
    assert_close(got, network.double()(x.double()), 1e-5)


def test_the_network_stays_on_the_device_that_it_was_moved_to():
    network = ResidualNetwork(6, PAPER).to("meta")
    y = network(torch.empty(5, 6, device="meta"))
    y.sum().backward()
    assert y.shape == (5,)
    assert all(parameter.grad.is_meta for parameter in network.parameters())


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e38, -1e38])
def test_a_wild_input_touches_no_other_row(bad):
    network = lively_network(6)
    predict, x = predictor(arrays(network)), torch.randn(9, 6).numpy()
    clean = predict(x)
    x[4, 5] = bad
    for got in predict(x), network(torch.tensor(x)).detach(), network.double()(torch.tensor(x).double()).detach():
        assert_close(np.delete(np.asarray(got), 4), np.delete(clean, 4), 1e-5)
        assert np.isfinite(bad) or not np.isfinite(float(got[4]))


def test_inputs_of_the_wrong_width_are_refused():
    network = ResidualNetwork(6, PAPER)
    with pytest.raises(ValueError, match="rows of 6 inputs"):
        predictor(arrays(network))(np.ones((3, 5)))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        network(torch.ones(3, 5))


def test_threads_can_share_a_predictor():
    predict = predictor(arrays(lively_network(6)))
    parts = list(torch.randn(8, 600, 6).numpy())
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(predict, parts)), [predict(part) for part in parts])


@pytest.mark.parametrize("cpu", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["this CPU", "no wide vectors"])
def test_inference_needs_no_torch_and_no_particular_cpu(tmp_path, cpu):
    network, x = lively_network(6), torch.randn(50, 6)
    np.savez(tmp_path / "state.npz", x=x.numpy(), **arrays(network))
    script = (
        "import sys, numpy; from rayrec.networks.kan.inference import predictor\n"
        "state = dict(numpy.load('state.npz')); numpy.save('y.npy', predictor(state)(state['x']))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | cpu, check=True)
    assert_close(np.load(tmp_path / "y.npy"), network.double()(x.double()), 1e-5)
