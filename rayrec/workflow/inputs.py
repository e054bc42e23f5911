"""Finds a document's input files, and probes the first readable one."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from rayrec.core.errors import InputError, JobError, LayoutError, NoInputError
from rayrec.core.inputs import InputKind
from rayrec.core.runs import named_runs
from rayrec.core.settings import Input
from rayrec.io.formats.request import check_keys
from rayrec.io.readers import Probe, probe
from rayrec.io.storage.patterns import Match, Pattern
from rayrec.io.storage.urls import WEB, is_local, list_files, with_retries
from rayrec.workflow.job.load import Document
from rayrec.workflow.job.paths import is_within, real_path

MOST_PROBES = 20


def check_column_names(name: str, source: Input, kind: InputKind) -> None:
    check_keys(f"inputs.{name}.", source, ["run", "event", *kind.required, *kind.optional], kind.lengths)


def find_files(source: Input, document: Document[Any]) -> list[Match]:
    """Without those whose names say that the document skips their runs."""
    wanted = document.settings.wanted_runs
    return [match for match in all_files(source, document) if match.run in wanted]


def all_files(source: Input, document: Document[Any]) -> list[Match]:
    """A result is no input: neither the document's own, nor another's of its job that a link leads to."""
    pattern = Pattern(source.path)
    own_output = getattr(document.settings, "output", None)
    real_folder = cache(real_path)
    outputs = {
        output: real_folder(output)
        for output in document.job_outputs
        if output == own_output or not is_within(real_folder(pattern.folder), real_folder(output))
    }

    def is_result(url: str) -> bool:
        folder, _, name = url.rpartition("/")
        real = real_path(url) if is_local(url) and os.path.islink(url) else f"{real_folder(folder)}/{name}"
        return any(
            is_within(real, outputs[each]) and (each == own_output or not is_within(url, each)) for each in outputs
        )

    matches = [match for match in pattern.matches() if not is_result(match.entry.url)]
    return pattern.joined_by_run(matches) if source.coincidence else matches


def no_input(name: str, source: Input) -> NoInputError:
    folder = (pattern := Pattern(source.path)).folder
    if pattern.has_run and (runs := {match.run or 0 for match in pattern.matches()}):
        return NoInputError(f"inputs.{name}: {source.path} has only {named_runs(runs)}, which the document skips")
    if not source.path.startswith(WEB) and list_files(source.path, depth=1):
        hint = "it is a folder, so add a name such as /run_{run}.parquet"
    elif nearby := sorted(list_files(folder, depth=1)):
        hint = f"that folder has {', '.join(nearby[:3])}{', ...' if len(nearby) > 3 else ''}"
    else:
        hint = f"there is no file in {folder}"
    return NoInputError(f"inputs.{name}: no file matches {source.path}; {hint}")


def shared_runs(matches: Sequence[Match]) -> set[int | None]:
    """The runs that have several files."""
    return {run for run, files in Counter(match.run for match in matches).items() if files > 1}


def probe_file(match: Match, source: Input, kind: InputKind, shares_run: bool) -> Probe:
    found = with_retries(lambda: probe(match.entry.url, source, kind), match.entry.url)
    if shares_run and not found.has_event and (match.run is not None or not found.has_run):
        raise LayoutError(
            match.entry.url,
            f"run {match.run or 0} has several files, so row numbers cannot stand for events; "
            "name the event column under `columns`, or tell the runs apart with {run} in the path",
        )
    return found


def probe_inputs(document: Document[Any], files: Mapping[str, list[Match]], kinds: Mapping[str, InputKind]) -> None:
    """For training and evaluation, which need files of every input, and may pair them run by run."""
    with_runs, without = [], []
    for name, source in document.settings.inputs.given().items():
        if not files[name]:
            raise no_input(name, source)
        found = probe_first(files[name], source, kinds[name])
        with_runs += [name] if all(match.run for match in files[name]) else []
        without += [name] if found and not found.has_run and files[name][0].run is None else []
    if document.detector.whole_runs and with_runs and without:
        fix = f"put {{run}} in its path, as for inputs.{with_runs[0]}"
        raise JobError(f"inputs.{without[0]}: neither its path nor a `run` column says which run a file is of; {fix}")


def probe_first(matches: Sequence[Match], source: Input, kind: InputKind) -> Probe | None:
    """It is the job's mistake if none of the first readable files suits it. Otherwise a bad file fails alone."""
    shared, faults = shared_runs(matches), []
    for match in matches[:MOST_PROBES]:
        try:
            return probe_file(match, source, kind, match.run in shared)
        except LayoutError as error:
            faults.append(error)
        except (InputError, FileNotFoundError, PermissionError):
            continue
    if faults:
        raise JobError(str(faults[0])) from faults[0]
    return None
