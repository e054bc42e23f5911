"""Every detector goes through simulate, train, reconstruct and report, by its own starter jobs."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import rayrec
from rayrec.detectors import detector_names
from rayrec.io.storage.patterns import Pattern
from rayrec.workflow.job.load import load_job


@pytest.fixture(params=[*detector_names(), "ruler"])
def documents(request, demo, ruler):
    job = load_job(demo / "demo" / "jobs" / "demo.yaml")
    return [document.settings for document in job.documents if document.settings.detector == request.param]


def test_the_model_and_its_report_are_labelled_as_simulated(documents):
    models = [rayrec.load_model(settings.model) for settings in documents if settings.task == "train"]
    assert {model.provenance["data"] for model in models} == {"simulated"}
    assert all(set(model.metrics) >= set(model.methods) for model in models)
    for report in filter(None, (getattr(settings, "report", None) for settings in documents)):
        names = [match.name for match in Pattern(f"{report}/*").matches()]
        assert {"index.html", "cut_flow.csv"} <= set(names)
        with open(f"{report}/index.html") as page:
            assert "Simulated data" in page.read()


def test_the_python_api_warns_as_a_job_does(demo):
    events = pq.read_table(demo / "demo/data/psd/daq/run_0111.parquet").to_pandas().assign(ch2=0)
    with pytest.warns(UserWarning, match="channel ch2 is dead"):
        rayrec.load_model(demo / "demo/models/psd").reconstruct(events)


def test_outputs_are_described_counted_and_equal_to_the_python_api(documents):
    reconstructions = [settings for settings in documents if settings.task == "reconstruct"]
    assert reconstructions
    for settings in reconstructions:
        [(kind, source)] = settings.inputs.given().items()
        first = Pattern(source.path).matches()[0]
        dataset = ds.dataset(settings.output, partitioning="hive")
        schema = pq.read_schema(next(path for path in dataset.files if f"run={first.run}/" in path))
        assert "run" not in schema.names
        assert (schema.field("event").type, schema.field("status").type) == (pa.int64(), pa.string())
        assert all(field.metadata[b"description"] and field.type != pa.float64() for field in schema)

        events = pq.read_table(first.entry.url)
        written = dataset.to_table(filter=ds.field("run") == first.run).drop_columns("run")
        cuts = json.loads(schema.metadata[b"rayrec"])["cuts"]
        assert cuts["events_in"] in (len(events), len(events["event"].unique()))
        assert cuts["events_out"] in (len(written), len(written["event"].unique()))
        assert written["status"].to_pylist().count("ok") > len(written) / 2

        model = rayrec.load_model(settings.model)
        assert model.reconstruct(events, kind=kind, run=first.run).drop_columns("run").equals(written)


@pytest.mark.parametrize(
    ("detector", "file", "answer"), [("psd", "psd/daq/run_0111", "x"), ("dc", "dc/incomplete/run_0101", "wire_3")]
)
@pytest.mark.parametrize("index", [[], ["event"], ["run", "event"]])
def test_a_dataframes_rows_get_their_own_answers(demo, detector, file, answer, index):
    model = rayrec.load_model(demo / "demo/models" / detector)
    frame = pq.read_table(demo / f"demo/data/{file}.parquet").to_pandas()
    frame["expected"] = model.reconstruct(frame)[answer]
    frame = frame.assign(run=frame.event % 3).sample(frac=0.5, random_state=0)
    frame = frame.set_index(index) if index else frame
    found = model.reconstruct(frame)
    frame["found"] = found[answer]
    np.testing.assert_allclose(frame.found, frame.expected, atol=0.01)
    assert found.index.equals(frame.index) and len(found.groupby("run")) == 3
