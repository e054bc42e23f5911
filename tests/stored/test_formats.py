"""Models and outputs of every released format open, whole."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml
from safetensors.numpy import load_file

import rayrec
from rayrec.cli.inspection import describe
from rayrec.workflow.job.load import load_job
from rayrec.workflow.model_folder import read_model
from tests.inprocess import submit_in_process

MODELS = {
    "psd": ("3909a903dd0b", ["lightnet", "ratio", "mlp", "kan"]),
    "dc": ("373826cdaca4", ["surface", "linear", "autoencoder"]),
}
OUTPUT_ROWS = {
    **{f"psd-{method}": 576 for method in MODELS["psd"][1]},
    **{f"dc-{method}": 800 for method in MODELS["dc"][1]},
    **{"dc-clusters": 283, "dc-hits": 283, "psd-mixed": 473},
}


@pytest.mark.parametrize("detector", MODELS)
def test_a_model_keeps_its_id_methods_and_every_array(unpacked, detector):
    identity, methods = MODELS[detector]
    arrays = load_file(unpacked / f"models/{detector}/weights-{identity}.safetensors")
    for folder in (f"{unpacked}/models/{detector}", f"{unpacked}/models/{detector}/versions/{identity}"):
        loaded, fits = rayrec.load_model(folder), read_model(folder).fits
        assert (loaded.id, loaded.methods, list(loaded.metrics)) == (identity, methods, methods)
        assert identity in describe(folder)
        for key, array in arrays.items():
            fit, _, name = key.partition("/")
            np.testing.assert_array_equal(fits[fit].state[name], array)


@pytest.mark.parametrize(("detector", "method"), [(d, method) for d in MODELS for method in MODELS[d][1]])
def test_each_method_still_gives_its_answers(unpacked, detector, method):
    """A later algorithm may refine them, but by far less than their errors."""
    name, run, value, error = {
        "psd": ("psd/flood/daq/run_0108", 108, "x", "x_sigma"),
        "dc": ("dc/incomplete/run_0101", 101, "wire_3", "wire_sigma"),
    }[detector]
    then = pd.read_parquet(unpacked / f"outputs/{detector}-{method}/run={run}")
    model = rayrec.load_model(unpacked / "models" / detector)
    now = model.reconstruct(pd.read_parquet(unpacked / f"data/{name}.parquet"), method=method, run=run)
    assert ((now[value] - then[value]).abs() < then[error] / 2)[then.status == "ok"].mean() > 0.98


@pytest.mark.parametrize("output", OUTPUT_ROWS)
def test_an_output_opens_and_says_how_it_was_made(unpacked, output):
    folder = unpacked / "outputs" / output
    assert len(pd.read_parquet(folder)) == OUTPUT_ROWS[output]
    for path in (folder, next(folder.glob("run=*/*.parquet"))):
        assert MODELS[output.partition("-")[0]][0] in describe(str(path))


def test_the_bookkeeping_is_understood(stored):
    for document in rayrec.status(stored / "train.yaml") + rayrec.status(stored / "reconstruct.yaml"):
        for part in document.runs or [document]:
            if getattr(part, "files", []) == ["spoilt.parquet"]:
                assert part.state == "failed" or "algorithm" in document.runs[0].why
            else:
                assert part.state == "done" or part.why.startswith("algorithm changed from 1"), (document.target, part)


def test_a_job_goes_on_in_its_old_outputs(stored):
    (stored / "data/mixed/spoilt.parquet").unlink()
    for path in stored.glob("data/**/*.parquet"):
        path.touch()
    assert [result.failures for result in submit_in_process(stored / "reconstruct.yaml")] == [[]] * len(OUTPUT_ROWS)
    for document in load_job(stored / "reconstruct.yaml").documents:
        output = document.settings.output
        assert len(pq.read_table(output)) == pytest.approx(OUTPUT_ROWS[output.rpartition("/")[2]], rel=0.05)


def only(stored, output, **keys):
    """The job of one of the outputs."""
    documents = yaml.safe_load_all((stored / "reconstruct.yaml").read_text())
    [document] = [each for each in documents if each["output"] == f"outputs/{output}"]
    (stored / "one.yaml").write_text(yaml.safe_dump(document | keys))
    return stored / "one.yaml"


def test_with_every_input_and_side_file_archived_nothing_is_redone(stored):
    shutil.rmtree(stored / "data")
    for job in (stored / "train.yaml", stored / "reconstruct.yaml"):
        assert {(result.state, result.exit_status) for result in submit_in_process(job)} == {("up to date", 0)}
    assert all(run.archived for document in rayrec.status(job) for run in document.runs)


@pytest.mark.parametrize("change", ["renamed, with a new method", "skimmed"])
def test_an_output_without_a_fingerprint_is_not_doubled(stored, change):
    old, new = (stored / f"data/psd/flood/daq/run_{run}.parquet" for run in ("0108", "0999"))
    if change == "skimmed":
        pq.write_table(pq.read_table(old).slice(100, 50), new)
    else:
        old.rename(new)
    [result] = submit_in_process(only(stored, "psd-ratio", method="ratio" if change == "skimmed" else "mlp"))
    assert "run_0999.parquet: its events are already in" in result.failures[0]
    assert len(pq.read_table(stored / "outputs/psd-ratio")) == 576


def test_an_output_without_a_fingerprint_stays_when_its_inputs_name_is_used_again(stored):
    (stored / "data/mixed/spoilt.parquet").unlink()
    table = pq.read_table(stored / "data/psd/daq/run_0105.parquet")
    pq.write_table(table.append_column("run", [np.full(len(table), 3)]), stored / "data/mixed/today.parquet")
    assert submit_in_process(only(stored, "psd-mixed"))[0].exit_status == 0
    assert len(pq.read_table(stored / "outputs/psd-mixed")) == 473 + len(table)


def test_stored_fingerprints_still_know_their_events(stored):
    """today.parquet held the scan's runs 103 and then 104, as runs 1 and 2."""
    [document] = rayrec.status(stored / "nightly.yaml")
    assert [(run.run, run.archived) for run in document.runs] == [(1, True), (2, False)]
    pq.write_table(pq.read_table(stored / "data/psd/daq/run_0103.parquet")[::3], stored / "data/nightly/skim.parquet")
    [failure] = submit_in_process(stored / "nightly.yaml")[0].failures
    assert "skim.parquet: its events are already in" in failure and "run=1/today-" in failure
