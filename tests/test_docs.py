"""The jobs, commands and Python of the manual run, beside the demo's folder. Ray is replaced by this process."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from rayrec.cli.commands import app
from rayrec.core.runs import RunRanges
from rayrec.workflow.context import Context
from rayrec.workflow.events import Ended
from rayrec.workflow.job.load import Job
from rayrec.workflow.planning import plan_job
from rayrec.workflow.runner import run_job
from tests.inprocess import InProcessEngine, submit_in_process

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
JOBS = sorted((ROOT / "jobs").glob("*.yaml"))


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.M | re.S)


def briefly(text):
    """One epoch shows that a job runs; how well its networks learn is tested with each detector."""
    documents = list(yaml.safe_load_all(text))
    for document in documents:
        if document["task"] == "train":
            document["training"] = document.get("training", {}) | {"epochs": 1}
    return yaml.safe_dump_all(documents, sort_keys=False)


@pytest.fixture
def checkout(demo, ruler, tmp_path, monkeypatch):
    def launch(order, emit, private):
        job, runs = Job.from_json(order["job"]), order["runs"] and RunRanges.parse(order["runs"])
        return Ended(run_job(job, plan_job(job, runs), runs, Context(InProcessEngine(), emit)))

    monkeypatch.setattr("rayrec.engine.launch.launch", launch)
    monkeypatch.chdir(shutil.copytree(demo, tmp_path / "checkout"))
    for path in Path("jobs").glob("*.yaml"):
        path.write_text(briefly(path.read_text()))


@pytest.mark.parametrize("job", JOBS, ids=lambda path: path.name)
def test_a_shipped_job_runs(job, checkout):
    assert {(result.state, result.exit_status) for result in submit_in_process(f"jobs/{job.name}")} == {("done", 0)}


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_a_pages_examples_run_and_its_links_lead_somewhere(page, checkout):
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    for language, text in blocks(page):
        if language == "yaml" and re.search("^task:", text, re.M):
            named = re.match(r"# (jobs/[\w-]+\.yaml)", text)
            path = Path(named[1] if named else "jobs/example.yaml")
            path.write_text(briefly(text))
            assert [result.failures for result in submit_in_process(path) if result.exit_status] == []
        elif language == "python" and "private_ray" in text:  # It needs a process that has not imported Ray.
            subprocess.run([sys.executable, "-c", text], check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
        elif language == "python":
            exec(text, {})
        elif language == "sh":
            # A line with JOB.yaml or a like stand-in needs a cluster or the reader's own files.
            for line in re.findall(r"^rayrec (?!.*\b[A-Z]{3,}\b)([^>#\n]*)", text, re.M):
                result = CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)
                assert result.exit_code == 0, f"{line}\n{result.output}"


def test_the_job_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "make_job_reference.py"))["page"]()
    assert (ROOT / "docs" / "job-reference.md").read_text() == page
