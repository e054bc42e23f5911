import json
import signal
import subprocess
import sys

import pytest

from tests.lab import finish
from tests.servers import wait_until


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"ouptut": "x"}, "unknown key 'ouptut'; did you mean 'output'?"),
        ({"inputs": {"readings": {"path": "data/*", "columns": {"reading": "adc"}}}}, "adc"),
        ({"inputs": {"readings": "data/rn_{run}.parquet"}}, "no file matches"),
        ({"output": "job.yaml/out"}, "job.yaml is not a folder"),
    ],
)
def test_a_mistake_in_a_later_document_is_one_line_and_nothing_is_written(lab, command, keys, message):
    job = lab.job(lab.training(model="new", report="report"), lab.reconstruction(model="new", **keys))
    before = sorted(lab.folder.rglob("*"))
    status, text = command.run("submit", job)
    assert (status, text.count("\n")) == (2, 1)
    assert message in text
    assert sorted(lab.folder.rglob("*")) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--runs", "9-1"], "ends before it starts"),
        (["--watch", "10"], "with its unit"),
        (["--no-wait"], "needs the --address"),
        (["--address", "http://127.0.0.1:1"], "which the cluster cannot see"),
    ],
)
def test_a_mistake_in_the_command_has_exit_status_2(lab, command, options, message):
    status, text = command.run("submit", lab.job(), *options)
    assert status == 2
    assert message in text


def test_status_and_a_dry_run_say_why_and_write_nothing(lab, command):
    lab.submit(runs="1-2")
    job = lab.job(lab.reconstruction(offset=1))
    before = lab.files()
    for arguments in (["status", job], ["submit", job, "--dry-run"]):
        status, text = command.run(*arguments)
        assert status == 0
        assert "  runs 1-2: outdated (offset changed from 0.0 to 1.0)\n  run 3: new\n" in text
    [document] = json.loads(command.run("status", job, "--json")[1])["documents"]
    assert [(run["run"], run["state"]) for run in document["runs"]] == [(1, "outdated"), (2, "outdated"), (3, "new")]
    assert lab.files() == before


def test_inspect_shows_how_a_model_and_an_output_were_made(lab, command):
    lab.submit()
    model = json.loads(lab.get("model/model.json"))["id"]
    for path in ("model", "out", min(lab.outputs())):
        status, text = command.run("inspect", lab.folder / path)
        assert status == 0
        assert model in text
    assert command.run("inspect", lab.folder / "absent.csv")[0] == 2


def test_init_never_overwrites_an_edited_job(tmp_path, command):
    assert command.run("init", tmp_path)[0] == 0
    (tmp_path / "jobs" / "reprocess.yaml").write_text("mine")
    status, text = command.run("init", tmp_path)
    assert (status, (tmp_path / "jobs" / "reprocess.yaml").read_text()) == (2, "mine")
    assert "reprocess.yaml exists" in text


def test_the_shell_completes_commands(command):
    words = {"_RAYREC_COMPLETE": "complete_bash", "COMP_WORDS": "rayrec su", "COMP_CWORD": "1"}
    assert command.run(**words) == (0, "submit\n")


@pytest.mark.parametrize(
    ("code", "unused"),
    [
        ("import rayrec.cli.commands", "numpy pyarrow pydantic"),
        (
            "import rayrec.api.jobs, rayrec.workflow.runner, rayrec.workflow.job.schema as s; s.job_schema()",
            "ray torch scipy numba matplotlib pandas uproot",
        ),
    ],
)
def test_nothing_heavy_is_imported_until_it_is_needed(code, unused):
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], text=True)
    assert not set(unused.split()) & set(loaded.split())


@pytest.mark.slow
def test_a_watch_waits_for_the_first_file_and_takes_later_ones(lab, command):
    lab.fs.rm(f"{lab.base}/data", recursive=True)
    watch = command.start("submit", lab.job(), "--watch", "0.2s")
    assert "no file matches" in watch.stdout.readline()
    for run in (1, 2):
        lab.put_run(run)
        wait_until(lambda run=run: len(lab.outputs()) == run)
    watch.send_signal(signal.SIGTERM)
    assert finish(watch)[0] == 130
    assert len(lab.rows()) == 200
