"""How a model or an output was made: the stamp that both carry, and its description for `rayrec inspect`."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from rayrec.core.arrays import Json
from rayrec.core.redact import redact_json
from rayrec.core.runs import RunRanges
from rayrec.core.settings import TaskSettings
from rayrec.io.parquet_output import read_footer
from rayrec.io.storage.patterns import Match
from rayrec.io.storage.publish import read_json
from rayrec.io.storage.urls import Entry, list_files, stat
from rayrec.report.sections import flatten
from rayrec.version import __version__
from rayrec.workflow.failures import still_stands
from rayrec.workflow.model_folder import read_manifest
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holdings, Ledger


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def stamp(settings: TaskSettings) -> Json:
    return {
        "rayrec": __version__,
        "created": now(),
        "settings": redact_json(settings.model_dump(mode="json", by_alias=True)),
    }


def file_facts(entry: Entry) -> Json:
    return dict(redact_json({"path": entry.url, "bytes": entry.size, "stamp": entry.stamp}))


def input_facts(files: Mapping[str, list[Match]]) -> list[Json]:
    """Of each file, by kind of input."""
    return [{"input": kind} | file_facts(file.entry) for kind in files for match in files[kind] for file in match.files]


def describe_provenance(url: str) -> str | None:
    """None where the URL is neither a model, an output folder nor a file that rayrec wrote."""
    url = url.removesuffix("/model.json")
    if entry := stat(url):
        footer = read_footer(url) if entry.size and url.endswith(".parquet") else None
        return _lines("Written by rayrec", footer) if footer else None
    if manifest := read_manifest(url):
        provenance = manifest["provenance"]
        facts = {key: manifest[key] for key in ("format_version", "id", "detector", "methods", "metrics", "layout")}
        facts |= {key: provenance[key] for key in ("rayrec", "created", "data", "events", "settings", "failures")}
        facts["inputs"] = {kind: f"{n} files" for kind, n in Counter(f["input"] for f in provenance["inputs"]).items()}
        facts["versions"] = sorted({name.partition("/")[0] for name in list_files(f"{url}/versions")})
        return _lines("A rayrec model", facts)
    ledger = Ledger(url)
    if owner := ledger.owner():
        return _describe_output(ledger, owner)
    return None


def output_counts(holdings: Holdings, failed_files: int) -> dict[str, int]:
    """What `status` and `inspect` both say of an output."""
    units = holdings.units.values()
    return {
        "runs with output": len({run for held in units for run in held.outputs}),
        "finished files": sum(bool(held.outputs) for held in units),
        "failed files": failed_files,
        "withdrawn runs": len({run for held in units for run in held.withdrawn}),
    }


def _describe_output(ledger: Ledger, owner: Json) -> str:
    units = (holdings := ledger.holdings()).units
    facts = {key: owner[key] for key in ("format_version", "detector", "input", "path")}
    facts["runs"] = str(RunRanges.of(run for held in units.values() for run in held.outputs))
    current = [mark for held in units.values() if held.outputs and (mark := held.finished)]
    failures = ([ledger.record_url(mark) for mark in held.records if mark.has_failed] for held in units.values())
    facts |= output_counts(holdings, sum(any(map(still_stands, urls)) for urls in failures))
    for recipe, files in Counter(mark.recipe for mark in current).most_common():
        example = next(iter(units[next(mark.unit for mark in current if mark.recipe == recipe)].outputs.values()))
        made = {key: value for key, value in (read_footer(example.url) or {}).items() if key in ("rayrec", "model")}
        facts[f"recipe {recipe}"] = {"input files": files} | (read_json(ledger.recipe_url(recipe)) or {}) | made
    return _lines("A rayrec output", facts) + "\nEach file's footer has its own input, model, settings and cut flow."


def _lines(title: str, facts: Json) -> str:
    return "\n".join([title, *(f"  {name}: {text}" for name, text in flatten(facts).items())])
