import jsonschema
import pytest

from rayrec.cli.starters import starter_jobs
from rayrec.core.errors import JobError
from rayrec.workflow.job.load import Job, load_job
from rayrec.workflow.job.schema import job_schema
from rayrec.workflow.job.yaml_text import parse_documents

GOOD = """\
task: train
detector: ruler
inputs:
  readings:
    path: data/run_{run}.csv
model: model
"""
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(25))


@pytest.fixture
def load(ruler, tmp_path):
    def load(text):
        (tmp_path / "job.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_job(tmp_path / "job.yaml")

    return load


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD.replace("model:", "modle:"), "line 6: unknown key 'modle'; did you mean 'model'"),
        (GOOD.replace("path", "pth"), "line 5: unknown key 'pth' in inputs.readings; did you mean 'path'"),
        (GOOD + "training: {epoch: 3}", "line 7: unknown key 'epoch' in training; did you mean 'epochs'"),
        (GOOD.replace("task", "tasks"), "line 1: unknown key 'tasks'; did you mean 'task'"),
        (GOOD.replace("train", "trian"), "unknown task 'trian'; did you mean 'train'"),
        (GOOD.replace("ruler", "PSD"), "line 2: unknown detector 'PSD'; did you mean 'psd'"),
        (GOOD.replace("model: model", ""), "the key 'model' is missing"),
        (GOOD + "training: {epochs: many}", "line 7: training.epochs: .*integer.*'many'"),
        (GOOD + "training: {workers: 0}", "training.workers: .*greater than 0"),
        (GOOD + "---\n" + GOOD + "reprot: r", "line 14: unknown key 'reprot'"),
        (GOOD + GOOD, "line 7: the key 'task' is given twice"),
        (GOOD + "report: ${NOT_SET_ANYWHERE}/r", "line 7: the environment variable NOT_SET_ANYWHERE is not set"),
        (GOOD + "report: {run}.csv", "line 7: not valid YAML.*put quotes"),
        (GOOD + "report: !!python/object/apply:os.getcwd []", "tags are not allowed"),
        ("# nothing\n", "empty"),
        ("- a\n", "block of keys"),
        (GOOD.encode("utf-16"), "UTF-8"),
        pytest.param("#" * 2**20 + "\n" + GOOD, "at most 1 MiB", id="too long"),
        pytest.param("[" * 50_000, "levels deep", id="too deep"),
        pytest.param(LAUGHS, "aliases", id="too many aliases"),
        ("a: &a [*a]", "aliases"),
    ],
)
def test_a_mistake_is_named_with_its_place(load, text, message):
    with pytest.raises(JobError, match=message):
        load(text)


def test_paths_are_relative_to_the_job_and_take_variables(load, tmp_path, monkeypatch):
    monkeypatch.setenv("BUCKET", "s3://bucket")
    monkeypatch.setenv("WORKERS", "2")
    text = (
        "\ufeff---\n"
        + GOOD
        + "report: ${BUCKET}/report/\ntraining:\n  workers: ${WORKERS}\n  learning_rate: 1e-3\n---\n"
    )
    job = load(text.replace("\n", "\r\n"))
    [settings] = [document.settings for document in job.documents]
    assert settings.inputs.readings.path == f"{tmp_path}/data/run_{{run}}.csv"
    assert (settings.report, settings.training.workers) == ("s3://bucket/report", 2)
    assert settings.training.learning_rate == 0.001
    assert Job.from_json(job.to_json()) == job


def test_yaml_has_no_octal_numbers_or_boolean_names_and_merges_blocks():
    [document] = parse_documents("a: &a {no: on, 0101: 0101, b: 1}\nc: {<<: *a, b: 2}", "job")
    assert document.value["c"] == {"no": "on", "0101": "0101", "b": 2}


def test_ranges_of_runs_may_not_overlap(load):
    text = "task: reconstruct\ndetector: ruler\ninputs: {readings: a.csv}\noutput: o\nmodel: {1-5: a, 5-: b}"
    with pytest.raises(JobError, match="1-5 and 5- overlap"):
        load(text)


def test_the_schema_accepts_the_starter_jobs_and_refuses_a_misspelt_key():
    validator = jsonschema.Draft202012Validator(job_schema())
    documents = [each.value for name, text in starter_jobs().items() for each in parse_documents(text, name)]
    assert len(documents) >= 6
    for document in documents:
        validator.validate(document)
        assert not validator.is_valid(document | {"reprot": "x"})
