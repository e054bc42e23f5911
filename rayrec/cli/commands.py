"""The command line: it parses, calls and prints, and imports nothing heavy until a command needs it."""

import json
import re
import signal
import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import rayrec
from rayrec.api.terminal import history_lines, say, status_lines
from rayrec.core.errors import InputError, JobError, NoInputError, RayrecError
from rayrec.core.redact import redact_json

app = typer.Typer(
    help="Raw detector data to reconstructed physics, on a laptop or a Ray cluster.",
    epilog="Exit status: 0 when all is done, 1 when some input failed or the job broke, 2 for a mistake in the job.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

JobFile = Annotated[str, typer.Argument(metavar="JOB.yaml", help="The job file: a path or an fsspec URL.")]
Runs = Annotated[str | None, typer.Option(help="Reconstruct only these runs, such as 101-120,125.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"rayrec {rayrec.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None: ...


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path("demo")) -> None:
    """Simulate each detector, train, reconstruct and write reports."""
    from rayrec.cli.starters import write_demo

    job = write_demo(folder)
    exit_status = rayrec.submit(job).exit_status
    if exit_status == 0:
        say(f"Open the reports under {folder / 'reports'} in a browser. The jobs to start from are in {job.parent}.")
    raise typer.Exit(exit_status)


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write commented starter jobs into DIR/jobs."""
    from rayrec.cli.starters import starter_jobs, write_jobs

    paths = write_jobs(folder, starter_jobs())
    say("\n".join(["They run as they are, in this order. Point their paths at your own files:", *map(str, paths)]))


@app.command()
def inspect(path: Annotated[str, typer.Argument(help="A data file, an output or a model.")]) -> None:
    """Show what a data file holds, or how an output or a model was made."""
    from rayrec.cli.inspection import describe

    try:
        say(describe(path))
    except (InputError, FileNotFoundError, PermissionError) as error:
        raise JobError(str(error)) from error


@app.command()
def submit(
    job: JobFile,
    runs: Runs = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be done, and why.")] = False,
    retrain: Annotated[
        bool, typer.Option("--retrain", help="Train on the files that are left, though others are archived.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Do again what is done: with --runs those runs, or else the whole job.")
    ] = False,
    watch: Annotated[str | None, typer.Option(help="Submit again at this interval, such as 30s, 10m or 2h.")] = None,
    address: Annotated[
        str | None,
        typer.Option(help="A cluster's Jobs API, such as http://head:8265; or auto, on one of its nodes."),
    ] = None,
    wait: Annotated[bool, typer.Option(help="With --no-wait, leave the job running on the cluster.")] = True,
    shared_filesystem: Annotated[
        bool, typer.Option("--shared-filesystem", help="Every node of the cluster sees the job's local paths.")
    ] = False,
) -> None:
    """Run what is new or outdated in a job, on a private local Ray or on a cluster."""
    from rayrec.api import jobs
    from rayrec.workflow.events import CANCELLED

    def once(is_first: bool) -> int:
        outcome = rayrec.submit(
            job,
            runs=runs,
            retrain=retrain and is_first,
            force=force and is_first,
            retry=watch is None,
            address=address,
            wait=wait,
            shared_filesystem=shared_filesystem,
        )
        if outcome.exit_status == CANCELLED:
            say("Cancelled. What is finished is kept.", error=True)
            raise typer.Exit(CANCELLED)
        if not wait:
            say(f"Submitted as {outcome.cluster_job}. `rayrec status {job}` shows how far it has come.")
        return outcome.exit_status

    pause = None if watch is None else _seconds(watch)
    if dry_run:
        statuses, faults = jobs.dry_run(job, runs, retrain, force)
        refusals = [f"It would refuse {fault}" for fault in faults]
        say("\n".join([*status_lines(statuses), *refusals, "A dry run: nothing was written."]))
        raise typer.Exit(int(bool(faults)))
    if pause is None:
        raise typer.Exit(once(is_first=True))
    if not wait:
        raise JobError("--watch waits for each submission, so it cannot go with --no-wait")
    has_started = False
    while True:
        try:
            once(is_first=not has_started)
            has_started = True
        except RayrecError as error:
            # A watch outlives an outage or an edit in progress, but does not start on a job that is wrong.
            if isinstance(error, JobError) and not (has_started or isinstance(error, NoInputError)):
                raise
            say(f"error: {error}", error=True)
        say(f"{time.strftime('%Y-%m-%d %H:%M:%S')}: looking again in {watch}")
        time.sleep(pause)


def _seconds(interval: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?([smhd])", interval.strip().lower())
    if not match or not float(match[1]):
        raise JobError(f"--watch {interval}: give an interval with its unit, such as 30s, 10m or 2h")
    return float(match[1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


@app.command()
def status(
    job: JobFile,
    runs: Runs = None,
    as_json: AsJson = False,
) -> None:
    """Show, per run, what is done, running, left to do or failed, and each verdict."""
    statuses = rayrec.status(job, runs=runs)
    if as_json:
        print(json.dumps({"documents": redact_json([asdict(each) for each in statuses])}, indent=1))
    else:
        say("\n".join(status_lines(statuses)))


@app.command()
def history(
    job: JobFile,
    last: Annotated[int, typer.Option(min=1, help="How many submissions of each document to show.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show what each submission did: when, where, how fast, and what failed."""
    submissions = rayrec.history(job, last=last)
    if as_json:
        print(json.dumps({"submissions": redact_json([asdict(each) for each in submissions])}, indent=1))
    else:
        say("\n".join(history_lines(submissions)) or "No submission of this job has had work yet.")


@app.command()
def cancel(job: JobFile) -> None:
    """Stop the job's submissions, here or on a cluster. What is finished is kept."""
    say("\n".join(history_lines(rayrec.cancel(job))) or "No submission of this job is running.")


@app.command()
def export(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="The folder of a bar's or a plane's model.")],
    file: Annotated[str, typer.Argument(metavar="FILE.onnx", help="The file to write: a path or an fsspec URL.")],
    method: Annotated[str | None, typer.Option(help="The network. Left out: the model's default method.")] = None,
    bar: Annotated[str | None, typer.Option(help="In a plane, the name of the bar.")] = None,
) -> None:
    """Write a bar's network as an ONNX file: signals in, x and x_sigma out."""
    loaded = rayrec.load_model(model)
    loaded.export(file, method, bar)
    say(f"Wrote {method or loaded.methods[0]} of model {loaded.id} to {file}. Its metadata describe its input.")
    say("It gives no status, and does not track gains, leave out faulty channels or use times.")


@app.command()
def schema() -> None:
    """Print the JSON Schema of job files, for editors."""
    from rayrec.workflow.job.schema import job_schema

    print(json.dumps(job_schema(), indent=1))


def main() -> None:
    # A scheduler's SIGTERM ends the job as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="rayrec")
    except RayrecError as error:
        say(f"error: {error}", error=True)
        sys.exit(2 if isinstance(error, JobError) else 1)
