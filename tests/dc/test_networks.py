"""Autoencoders of other widths than the paper's."""

import pytest
import yaml
from pydantic import ValidationError

from rayrec.networks.dense import layers_of
from rayrec.workflow.model_folder import read_model
from tests.dc import chamber
from tests.inprocess import submit_in_process

WIDTHS = {"autoencoder": [12, 6, 12], "autoencoder-wide": [32, 16, 32], "autoencoder-narrow": [12, 3, 6]}


def test_a_job_compares_several_and_applies_one_by_name(tmp_path):
    simulate = {"task": "simulate", "output": "data", "track_runs": 1, "event_runs": 1, "events": 10}
    train = {"task": "train", "inputs": {"tracks": "data/tracks/run_{run}.parquet"}, "model": "model", "report": "page"}
    train["networks"] = {name: {"widths": widths} for name, widths in WIDTHS.items()}
    apply = {"task": "reconstruct", "inputs": {"tracks": "data/incomplete/run_{run}.parquet"}, "model": "model"}
    apply |= {"output": "wires", "method": "autoencoder-wide"}
    documents = [document | {"detector": "dc"} for document in (simulate, train, apply)]
    (tmp_path / "job.yaml").write_text(yaml.safe_dump_all(documents, sort_keys=False))
    assert [result.exit_status for result in submit_in_process(tmp_path / "job.yaml")] == [0, 0, 0]

    model, table = read_model(str(tmp_path / "model")), (tmp_path / "page/methods.csv").read_text()
    assert model.methods == ["surface", "linear", *WIDTHS]
    for name, widths in WIDTHS.items():
        assert [len(bias) for _, bias in layers_of(model.fits[name].state, "dense.")] == [*widths, 6]
        assert f"{name}, six copies" in table
    rms = {name: figures["rms_wires"] for name, figures in model.metrics.items()}
    assert max(rms["autoencoder"], rms["autoencoder-wide"]) < 0.8 * rms["linear"]
    assert rms["autoencoder-narrow"] < 2 * rms["linear"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"networks": {"autoencoder": {"widths": [11, 6, 12]}}}, "greater than or equal to 12"),
        ({"networks": {"autoencoder": {"widths": [12, 6, 513]}}}, "less than or equal to 512"),
        ({"networks": {"autoencoder_all": {}}}, "cannot name a network"),
        ({"methods": ["autoencoder-wide"]}, "describe it under `networks`"),
    ],
)
def test_what_cannot_be_built_is_refused(keys, cause):
    with pytest.raises(ValidationError, match=cause):
        chamber.training(**keys)
