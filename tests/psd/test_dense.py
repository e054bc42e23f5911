import numpy as np
import pytest
import torch

from rayrec.networks.dense import dense, fold_scaling, layers_of
from rayrec.networks.mlp import MLP


def trained(widths):
    torch.manual_seed(0)
    module = MLP(widths)
    return module, layers_of({f"network.{name}": value.numpy() for name, value in module.state_dict().items()})


@pytest.mark.parametrize("device", [None, "cpu"])
@pytest.mark.parametrize("widths", [(7, 16, 16, 16, 2), (3, 5), (40, 9, 33, 1)])
@pytest.mark.parametrize("events", [0, 1, 257])
def test_it_gives_what_the_torch_module_gives(device, widths, events):
    module, layers = trained(widths)
    inputs = np.random.default_rng(0).normal(size=(widths[0], events)).astype(np.float32)
    expected = module(torch.from_numpy(inputs.T)).detach().numpy().T
    np.testing.assert_allclose(dense(layers, device)(inputs), expected, atol=1e-5)


def test_an_event_s_result_depends_on_no_other():
    run = dense(trained((4, 8, 2))[1])
    inputs = np.random.default_rng(0).normal(size=(4, 250)).astype(np.float32)
    alone = run(inputs[:, 201:])
    inputs[:, :201] = np.nan
    assert np.array_equal(run(inputs)[:, 201:], alone)


def test_scaling_folds_into_the_layers():
    random, layers = np.random.default_rng(0), trained((3, 8, 2))[1]
    before, after = ((random.normal(size=(n, n)), random.normal(size=n)) for n in (3, 2))
    inputs = random.normal(size=(3, 20))
    expected = after[0] @ dense(layers)(before[0] @ inputs + before[1][:, None]) + after[1][:, None]
    np.testing.assert_allclose(dense(fold_scaling(layers, before, after))(inputs), expected, atol=1e-5)
