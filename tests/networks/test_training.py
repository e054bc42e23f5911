import copy

import numpy as np
import pyarrow as pa
import pytest

from rayrec.core.errors import DataError
from rayrec.core.settings import Training
from rayrec.networks.training import Rows, train_network
from tests.ruler import Line


def table(gain, rows=300):
    reading = np.random.default_rng(0).random(rows, dtype=np.float32)
    return pa.table({"reading": reading, "length": np.float32(gain) * reading})


def rows(gain=3, validation_gain=3):
    return Rows(lambda: [table(gain)], 300, table(validation_gain))


def test_the_best_epoch_on_validation_is_kept():
    """On its way to a gain of 6, the network passes the gain of the validation rows."""
    fitted = train_network(Line(), {}, rows(6, validation_gain=3), Training(epochs=40))
    losses, best = fitted.training["validation_loss"], fitted.training["best_epoch"]
    assert losses[best - 1] == min(losses) < losses[-1] / 10
    assert fitted.state["network.weight"].item() == pytest.approx(3, abs=0.3)


def test_a_resumed_run_ends_as_an_undisturbed_one():
    checkpoints = []
    whole = train_network(
        Line(), {}, rows(), Training(epochs=8), after_epoch=lambda c: checkpoints.append(copy.deepcopy(c))
    )
    epochs = []
    resumed = train_network(Line(), {}, rows(), Training(epochs=8), resume=checkpoints[2], after_epoch=epochs.append)
    assert len(epochs) == 5
    assert resumed.training["train_loss"] == whole.training["train_loss"]
    assert resumed.state["network.weight"] == whole.state["network.weight"]


def test_streamed_chunks_are_read_again_in_every_epoch():
    passes = []

    def chunks():
        passes.append(1)
        return [table(3, 200), table(3, 100)]

    fitted = train_network(Line(), {}, Rows(chunks, 300, table(3), fits_in_memory=False), Training(epochs=30))
    assert len(passes) == 30
    assert fitted.state["network.weight"].item() == pytest.approx(3, abs=0.05)


def test_divergence_is_an_error_and_not_a_model():
    with pytest.raises(DataError, match="diverged"):
        train_network(Line(), {}, rows(np.inf), Training())
