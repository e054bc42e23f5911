"""`rayrec.read`, and a loaded model in the user's own `map_batches`."""

import numpy as np
import pyarrow as pa
import pytest

import rayrec
from tests.inprocess import submit_in_process


def table_of(dataset):
    return pa.concat_tables(dataset.iter_batches(batch_size=None, batch_format="pyarrow"))


def test_without_a_model_every_column_of_numbers_is_read(engine, lab):
    lab.put("more/run_7.csv", b"Title\nEvent;left;note\n5;1,5;a\n6;2,25;b\n")
    assert rayrec.read(f"{lab.root}/more/run_{{run}}.csv").take_all() == [
        {"run": 7, "event": 5, "left": 1.5},
        {"run": 7, "event": 6, "left": 2.25},
    ]
    rows = table_of(rayrec.read(f"{lab.root}/data/run_{{run}}.parquet", columns={"r": "reading"}))
    assert (rows.column_names, len(rows)) == (["run", "event", "r"], 300)


@pytest.mark.parametrize("batch_format", ["numpy", "pandas", "pyarrow"])
def test_a_model_in_map_batches_gives_the_rows_of_a_job(engine, lab, batch_format):
    lab.submit(offset=2.0)
    model = rayrec.load_model(f"{lab.root}/model")
    model.reconstruct({"reading": np.ones(3)})
    events = rayrec.read(f"{lab.root}/data/run_{{run}}.parquet", model=model)
    rows = events.map_batches(model, batch_format=batch_format, fn_kwargs={"offset": 2.0}).take_all()
    assert sorted(rows, key=lambda row: (row["run"], row["event"])) == lab.rows()


def test_events_of_a_hipo_file_that_share_a_number_stay_apart(engine, demo, shared, lab):
    [path] = (shared / "data" / "inputs" / "hipo-merged-mc").glob("*.hipo")
    model = demo / "demo" / "models" / "dc"
    job = {"task": "reconstruct", "detector": "dc", "inputs": {"clusters": str(path)}, "model": str(model)}
    submit_in_process(lab.job(job | {"output": "out"}))
    loaded = rayrec.load_model(model)
    found = rayrec.read(path, model=loaded, kind="clusters").map_batches(loaded, batch_format="pyarrow").take_all()
    assert len({row["entry"] for row in found}) > len({row["event"] for row in found})
    assert sorted(found, key=lambda row: row["entry"]) == sorted(lab.rows(), key=lambda row: row["entry"])


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("none.parquet", {}, "no file matches"),
        ("data/*.parquet", {"colums": {}}, "colums"),
        ("data/*.parquet", {"detector": "dc"}, "say with `kind`"),
        ("data/*.parquet", {"detector": "dc", "kind": "cluster"}, "did you mean 'clusters'"),
    ],
)
def test_a_mistake_is_named(lab, name, keys, message):
    with pytest.raises(rayrec.JobError, match=message):
        rayrec.read(f"{lab.root}/{name}", **keys)
