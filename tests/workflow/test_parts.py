"""A file that is split over workers gives what it would give whole."""

import json
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from rayrec.core.errors import StorageError
from rayrec.io.storage.publish import process_name
from rayrec.workflow.model_folder import read_model
from tests.dc import chamber
from tests.dc import test_banks as hipo
from tests.inprocess import InProcessEngine, submit_in_process
from tests.io.reading import shrink_batches

EVENTS = 6000


class Watched(InProcessEngine):
    """It notes each pipeline's units, and calls `before` with its name."""

    def __init__(self, workers=3, before=lambda name: None):
        super().__init__(workers)
        self.units, self.before = {}, before

    def run(self, pipeline, emit):
        self.units[pipeline.name] = max(len(pipeline.units), self.units.get(pipeline.name, 0))
        self.before(pipeline.name)
        return super().run(pipeline, emit)


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    shrink_batches(monkeypatch, 200)
    monkeypatch.setattr("rayrec.io.formats.datafile.SECTION_ROWS", 400)
    monkeypatch.setattr("rayrec.io.formats.hipo.CHUNK_EVENTS", 5)
    monkeypatch.setattr("rayrec.io.fingerprint.MOST_WORDS", 300)
    monkeypatch.setattr("rayrec.workflow.reconstruct.files.LEAST_PART_BYTES", 100)


def put_large(lab, name="large.parquet", **columns):
    event, buffer = np.arange(EVENTS), pa.BufferOutputStream()
    reading = np.random.default_rng(1).normal(1, 0.5, EVENTS)
    columns = {"run": 1 + event // 1000 % 4, "event": event, "reading": reading, "length": 3 * reading} | columns
    pq.write_table(pa.table(columns), buffer, row_group_size=250)
    lab.put(name, buffer.getvalue().to_pybytes())


def submit(lab, engine, output="out"):
    job = lab.reconstruction(inputs={"readings": f"{lab.root}/large.parquet"}, output=f"{lab.root}/{output}")
    return submit_in_process(lab.job(job), engine=engine)[0]


def holdings(lab, output):
    """Each output's rows, schema and footer, and each fingerprint and record."""
    held = {}
    for name in lab.files(output):
        content, inner = lab.get(name), name.removeprefix(output)
        if name.endswith(".parquet"):
            table = pq.read_table(pa.BufferReader(content))
            footer = json.loads(table.schema.metadata[b"rayrec"]) | {"created": None, "settings": None}
            held[inner] = table.to_pylist(), [(field, field.metadata) for field in table.schema], footer
        elif "/files/" in name or "/fingerprints/" in name or "/parts/" in name:
            held[inner.partition(".")[0]] = content
    return held


@pytest.mark.parametrize(("place", "by_workers"), [("lab", {}), ("s3_lab", {"Joining parts": 1})])
def test_its_outputs_footers_record_and_fingerprint_are_the_same(request, place, by_workers):
    lab, engine = request.getfixturevalue(place), Watched()
    put_large(lab)
    whole, split = submit(lab, InProcessEngine(), "whole"), submit(lab, engine)
    assert engine.units == {"Reconstructing": 12, **by_workers}
    assert (split.summary, split.exit_status) == (whole.summary, 0)
    assert len(holdings(lab, "out")) == 6
    assert holdings(lab, "out") == holdings(lab, "whole")
    assert submit(lab, engine).state == "up to date"


def test_one_bad_part_fails_the_file_in_the_same_words_and_leaves_its_earlier_output(lab):
    put_large(lab)
    submit(lab, Watched())
    before = lab.outputs()
    put_large(lab, reading=["1"] * 5000 + ["broken"] + ["1"] * (EVENTS - 5001))
    whole, split = submit(lab, InProcessEngine(), "whole"), submit(lab, Watched())
    assert split.failures == whole.failures and "entry 5000" in split.failures[0]
    assert lab.outputs() == before and not lab.files("out/_rayrec/parts")


def test_a_file_that_changes_between_its_parts_and_their_joining_is_not_published(lab):
    class Changing(Watched):
        def run(self, pipeline, emit):
            done = list(super().run(pipeline, emit))
            put_large(lab, length=np.ones(EVENTS))
            return iter(done)

    put_large(lab)
    assert "is still being written" in submit(lab, Changing()).warnings[0] and not lab.outputs()


def test_parts_that_end_in_reverse_order_are_joined_in_that_of_the_file(lab):
    class Backwards(Watched):
        def run(self, pipeline, emit):
            return reversed(list(super().run(pipeline, emit)))

    put_large(lab)
    assert not submit(lab, InProcessEngine(), "whole").failures + submit(lab, Backwards()).failures
    assert holdings(lab, "out") == holdings(lab, "whole")


def test_a_job_that_breaks_off_between_two_parts_leaves_neither_output_nor_scraps(lab):
    class Breaking(Watched):
        def run(self, pipeline, emit):
            yield from islice(super().run(pipeline, emit), 5)
            raise StorageError("the disk went away")

    put_large(lab)
    assert submit(lab, Breaking()).failures == ["the disk went away"]
    assert not lab.outputs() and not lab.files("out/_rayrec/parts") and not lab.files("out/_rayrec/drafts")


def test_two_split_files_are_joined_by_workers(lab):
    put_large(lab, "a.large.parquet")
    put_large(lab, "b.large.parquet", run=np.full(EVENTS, 7), reading=np.linspace(1, 2, EVENTS))
    for output, engine in ("whole", InProcessEngine()), ("out", watched := Watched()):
        job = lab.reconstruction(inputs={"readings": f"{lab.root}/*.large.parquet"}, output=f"{lab.root}/{output}")
        assert not submit_in_process(lab.job(job), engine=engine)[0].failures
    assert watched.units["Joining parts"] == 2
    assert holdings(lab, "out") == holdings(lab, "whole")


def test_the_parts_of_a_killed_submission_are_cleared_away_and_those_of_a_running_one_stay(lab):
    put_large(lab)
    running, killed = f"{process_name()}.{2 * 10**18}.a", f"{process_name()}99999.{2 * 10**18}.a"
    for name in running, killed:
        lab.put(f"out/_rayrec/parts/{name}", b"rows")
    submit(lab, Watched())
    assert list(lab.files("out/_rayrec/parts")) == [f"out/_rayrec/parts/{running}"]


def test_a_split_hipo_file_without_the_bank_still_fails(demo, lab):
    events = [hipo.event_of(5, number, chamber.tracks(1, seed=number)[0]) for number in range(60)]
    for event in events:
        event[hipo.banks.ALL_CLUSTERS] = []
    path = hipo.write(lab.folder / "a.hipo", events, max_record_bytes=2000)
    job = {"task": "reconstruct", "detector": "dc", "inputs": {"clusters": path}, "output": "out"}
    engine = Watched()
    [result] = submit_in_process(lab.job(job | {"model": str(demo / "demo/models/dc")}), engine=engine)
    assert engine.units["Reconstructing"] > 1
    assert f"no event has the bank {hipo.banks.ALL_CLUSTERS}" in result.failures[0]


def test_training_on_parts_gives_the_same_model_and_a_bad_part_leaves_out_its_whole_file(lab, monkeypatch):
    put_large(lab, "scan/run_2.parquet")
    keys = {"methods": ["line"], "training": {"epochs": 2}}
    submit_in_process(lab.job(lab.training(**keys, model="whole")))
    monkeypatch.setattr("rayrec.workflow.train.units.PART_BYTES", 20_000)
    put_large(lab, "scan/run_3.parquet", reading=["1"] * 5000 + ["broken"] + ["1"] * (EVENTS - 5001))
    [result] = submit_in_process(lab.job(lab.training(**keys, model="split")), engine=(engine := Watched()))
    assert engine.units["Selecting"] > 10
    assert len(result.failures) == 1 and "run_3.parquet: entry 5000" in result.failures[0]
    assert read_model(f"{lab.root}/split").id == read_model(f"{lab.root}/whole").id


def test_a_bars_runs_are_selected_apart_without_a_run_in_the_path(demo, lab):
    documents = yaml.safe_load_all((demo / "demo/jobs/demo.yaml").read_text().replace("../", f"{demo}/demo/"))
    job = next(document for document in documents if (document["task"], document["detector"]) == ("train", "psd"))
    job |= {"methods": ["ratio"], "report": None, "held_out": "none"}
    inputs = {}
    for kind in ("daq", "tracker"):
        files = {run: demo / f"demo/data/psd/{kind}/run_{run:04}.parquet" for run in range(101, 122)}
        tables = [pq.read_table(path) for path in files.values()]
        joined = pa.concat_tables(
            t.append_column("run", [np.full(len(t), r)]) for r, t in zip(files, tables, strict=True)
        )
        inputs[kind] = str(lab.folder / f"{kind}.parquet")
        pq.write_table(joined, inputs[kind])
    (lab.folder / "job.yaml").write_text(
        yaml.safe_dump_all([job | {"inputs": inputs, "model": "joined"}], sort_keys=False)
    )
    results = submit_in_process(lab.folder / "job.yaml", engine=(engine := Watched()))
    assert [result.failures for result in results] == [[]]
    assert engine.units["Selecting"] == 21
    (lab.folder / "job.yaml").write_text(yaml.safe_dump(job | {"model": "named"}, sort_keys=False))
    submit_in_process(lab.folder / "job.yaml")
    assert read_model(f"{lab.root}/joined").id == read_model(f"{lab.root}/named").id


@pytest.mark.parametrize("is_late", [False, True])
def test_hits_are_streamed_and_their_file_is_read_again_if_one_comes_late(lab, monkeypatch, is_late):
    monkeypatch.setattr("rayrec.io.grouping._MOST_HELD_BYTES", 100)
    reading = np.random.default_rng(1).normal(1, 0.1, EVENTS)
    put_large(lab, run=np.ones(EVENTS, int), reading=reading)
    rows = np.r_[0:10, 11:EVENTS, 10] if is_late else np.arange(EVENTS)
    hits = pa.table({"run": np.ones(EVENTS, int), "event": rows, "ch": 0 * rows, "adc": reading[rows]})
    pq.write_table(hits, lab.folder / "hits.parquet")
    source = {"path": f"{lab.root}/hits.parquet", "channel": "ch", "columns": {"reading": "adc[0]"}}
    job, pipelines = lab.reconstruction(inputs={"readings": source}, output=f"{lab.root}/out"), []
    assert not submit_in_process(lab.job(job), engine=Watched(1, pipelines.append))[0].failures
    assert pipelines == ["Reconstructing"] * (1 + is_late)
    submit(lab, InProcessEngine(), "whole")
    from_hits, from_events = (pq.read_table(lab.folder / name / "run=1").to_pylist() for name in ("out", "whole"))
    assert from_hits == from_events and len(from_hits) == EVENTS
