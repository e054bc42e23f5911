"""`rayrec inspect`: what a data file holds, and the `inputs` block that would read it."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any, get_args

import yaml

from rayrec.cli.guessing import (
    Guess,
    any_channel,
    for_readings,
    for_run_table,
    id_columns,
    is_bookkeeping,
    with_position,
)
from rayrec.core.errors import JobError
from rayrec.core.inputs import InputKind
from rayrec.core.settings import resolve_path
from rayrec.detectors import detector_names, get_detector
from rayrec.io.formats.contents import Contents, Listing, list_contents
from rayrec.io.formats.request import folded, stem
from rayrec.io.parquet_output import read_footer
from rayrec.io.storage.patterns import Pattern
from rayrec.io.storage.urls import is_local, list_files, stat
from rayrec.workflow.provenance import describe_provenance

_MOST_SHOWN = 200


@dataclass(frozen=True)
class _Candidate:
    detector: str
    name: str
    kind: InputKind
    meaning: str


@dataclass(frozen=True)
class _Suggestion:
    fits: list[_Candidate]
    keys: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    per_channel: bool = False
    rows: int = 0


def describe(url: str) -> str:
    """Plain text about a data file, an output or a model."""
    typed, url = url.removeprefix("file://"), resolve_path(url, os.getcwd())
    provenance = describe_provenance(url)
    lines = provenance.splitlines() if provenance else _describe_file(url, typed)
    if provenance and url.endswith(".parquet") and stat(url) and (read_footer(url) or {}).get("simulated"):
        lines += ["", *_describe_file(url, typed)]  # A simulator's file is an input too.
    return "\n".join(map(_printable, lines))


def _describe_file(url: str, typed: str) -> list[str]:
    if url.lower().endswith((".yaml", ".yml")):
        raise JobError(f"{typed} is a job, not data; `rayrec submit {typed} --dry-run` says what it would do")
    if stat(url) is None:
        if files := list_files(url, depth=3):
            raise JobError(f"{typed} is a folder, and no model or output; name one of its files, such as {min(files)}")
        if ("{run}" in url or "*" in url) and (matches := Pattern(url).matches()):
            raise JobError(f"{typed} is a pattern; name one of its files, such as {matches[0].entry.url}")
        raise JobError(f"{typed}: there is no such file")
    contents = list_contents(url)
    lines = [f"{typed}: {contents.summary}"]
    for listing in contents.listings:
        if listing.rows != 0 or contents.format != "hipo":
            lines += ["", *_listed(listing)]
    advice = _as_channel_map(typed, contents) or _as_run_table(url, typed, contents) or _advice(url, typed, contents)
    return [*lines, "", *advice]


def _printable(line: str) -> str:
    """Names come from the file, and must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in line)


def _listed(listing: Listing) -> list[str]:
    shown = listing.columns[:_MOST_SHOWN]
    width = min(40, max((len(column.name) for column in shown), default=0))
    more = len(listing.columns) - len(shown)
    return [
        f"{listing.title}: {listing.rows:,} {'row' if listing.rows == 1 else 'rows'}",
        *(f"  {column.name:{width}}  {column.type}" for column in shown),
        *([f"  and {more:,} more columns"] if more else []),
    ]


def _advice(url: str, path: str, contents: Contents) -> list[str]:
    is_hipo = contents.format == "hipo"
    suggestion = _for_banks(contents) if is_hipo else _for_tables(url, contents, _candidates(), contents.listings)
    if not suggestion.fits:
        return ["It looks like no detector's input.", *suggestion.notes]
    best, *others = suggestion.fits
    pattern = _pattern(any_channel(path) if suggestion.per_channel else path, suggestion.per_channel)
    inputs = {best.name: {"path": pattern, **contents.keys, **suggestion.keys}}
    notes = [
        f"{best.name}: {best.meaning}",
        *(f"Or `{other.name}` of `{other.detector}`: {other.meaning}" for other in others),
        *suggestion.notes,
    ]
    heading = f"It {'looks like' if best.kind.required else 'may be'} the `{best.name}` input of `{best.detector}`"
    if best.kind.required and (beside := _readings_beside(url, contents, suggestion)).fits:
        other = beside.fits[0]
        inputs = {other.name: {"path": pattern, **contents.keys, **beside.keys}} | inputs
        notes = list(dict.fromkeys([f"{other.name}: {other.meaning}", *beside.notes, *notes]))
        heading += f", and may hold `{other.name}` too"
    return _shown(f"{heading}:", {"detector": best.detector, "inputs": inputs}, [*notes, *_about(path)])


def _readings_beside(url: str, contents: Contents, found: _Suggestion) -> _Suggestion:
    """One file often has a tree for the tracker and one for the DAQ. A tree of settings is far shorter."""
    taken, detector = found.keys.get("tree", found.keys.get("sheet")), found.fits[0].detector
    others = [each for each in contents.listings if taken not in (None, each.name) and 2 * each.rows >= found.rows]
    candidates = [each for each in _candidates() if each.detector == detector and not each.kind.required]
    return _for_tables(url, contents, candidates, others)


def _yaml(block: dict[str, Any]) -> str:
    legible = json.dumps(block, ensure_ascii=False).isprintable()
    return yaml.safe_dump(block, sort_keys=False, allow_unicode=legible, width=10_000)


def _pattern(path: str, labelled_only: bool) -> str:
    """Puts `{run}` for a number that follows the word, or else for the only number in the file's name."""
    name_start = path.rfind("/") + 1
    labelled = list(re.finditer(r"(?<![a-z])run[-_ =]?([0-9]+)", path, re.IGNORECASE))
    numbers = (
        labelled[-1:] if labelled or labelled_only else list(re.compile(r"([0-9]{3,})").finditer(path, name_start))
    )
    if len(numbers) != 1:
        return path
    return f"{path[: numbers[0].start(1)]}{{run}}{path[numbers[0].end(1) :]}"


def _candidates() -> list[_Candidate]:
    """Every detector's inputs, the most particular first."""
    found = []
    for name in detector_names():
        detector = get_detector(name)
        annotation = detector.train_settings.model_fields["inputs"].annotation
        fields = (get_args(annotation) or [annotation])[0].model_fields
        for key, kind in detector.recognised_inputs().items():
            found.append(_Candidate(name, key, kind, fields[key].description or ""))
    return sorted(found, key=lambda candidate: -len(candidate.kind.required))


def _for_banks(contents: Contents) -> _Suggestion:
    """A bank counts only if it has rows: a dictionary lists those that cooking has dropped too."""
    filled = {listing.name for listing in contents.listings if listing.rows}
    suggestion = _Suggestion([])
    for candidate in _candidates():
        if banks := candidate.kind.banks:
            if cause := banks.lacking(filled):
                suggestion.notes.append(f"Not `{candidate.name}` of `{candidate.detector}`: {cause}.")
            else:
                suggestion.fits.append(candidate)
    return suggestion


def _for_tables(url: str, contents: Contents, candidates: list[_Candidate], listings: list[Listing]) -> _Suggestion:
    listings = sorted(listings, key=lambda listing: -listing.rows)
    for candidate in candidates:
        for listing in listings:
            if (columns := _mapping(candidate.kind, listing)) is None:
                continue
            keys = _table_keys(contents, listing)
            found = Guess({"columns": columns} if columns else {}, _id_notes(candidate, listing))
            if not candidate.kind.required:
                found = for_readings(url, contents.keys | keys, listing, found)
            elif any("[" in name for name in columns.values()) and not candidate.kind.gaps:
                found = with_position(url, contents.keys | keys, candidate.kind, found)
            alike = [other for other in candidates if other.kind.required == candidate.kind.required]
            fits = sorted(alike, key=lambda other: -_optional_columns(other.kind, listing))
            return _Suggestion(fits, keys | found.keys, found.notes, found.per_channel, listing.rows)
    return _Suggestion([])


def _optional_columns(kind: InputKind, listing: Listing) -> int:
    """They tell apart inputs that need the same columns: hits have a `layer`, and clusters a `slope`."""
    return sum(_spelling(name, kind, listing) is not None for name in kind.optional)


def _table_keys(contents: Contents, listing: Listing) -> dict[str, Any]:
    return {"sheet" if contents.format == "xlsx" else "tree": listing.name} if len(contents.listings) > 1 else {}


def _mapping(kind: InputKind, listing: Listing) -> dict[str, str] | None:
    """The `columns` that make a table fit a kind of input, or None if none do."""
    ids = id_columns(listing)
    columns = {name: stored for name, stored in ids.items() if folded(stored) != name}
    readings = [column for column in listing.columns if column.numeric and column.name not in ids.values()]
    if not kind.required:
        return columns if len(readings) > 1 or any(column.dimensions for column in readings) else None
    found = {name: _spelling(name, kind, listing) for name in [*kind.required, *kind.optional]}
    if not all(found[name] for name in kind.required):
        return None
    # A DAQ's file may have the true x too, but then it has readings as well.
    used = {stem(spelling) for spelling in found.values() if spelling}
    is_loose = any(folded(stem(found[name] or "")) + "0" == name for name in kind.required)
    if is_loose and sum(column.name not in used and not is_bookkeeping(column.name) for column in readings) > 1:
        return None
    return columns | {name: stored for name, stored in found.items() if stored and folded(stored) != folded(name)}


def _spelling(name: str, kind: InputKind, listing: Listing) -> str | None:
    """A column of that name; `x` for `x0`; the first of a vector of tracks; or `wires[0]` for `wire_1`."""
    by_name = {folded(column.name): column for column in listing.columns if column.numeric and column.dimensions < 2}
    column = by_name.get(folded(name)) or by_name.get(folded(name.removesuffix("0")))
    if column and (name in kind.gaps or not column.dimensions):
        return column.name + "[0]" * column.dimensions
    if numbered := re.fullmatch(r"(.+?)_?([1-9][0-9]*)", name):
        column = by_name.get(folded(numbered[1])) or by_name.get(folded(numbered[1]) + "s")
        return f"{column.name}[{int(numbered[2]) - 1}]" if column and column.dimensions else None
    return None


def _id_notes(candidate: _Candidate, listing: Listing) -> list[str]:
    ids = id_columns(listing)
    notes = [f"Check that '{stored}' is the {name} number." for name, stored in ids.items() if folded(stored) != name]
    if "event" not in ids:
        otherwise = "" if candidate.kind.grouped else ", or else the row number stands for it"
        notes.append(f"Name the column of event numbers under `columns`, as `event`{otherwise}.")
    return notes


def _takers(key: str) -> list[str]:
    return [name for name in detector_names() if key in get_detector(name).train_settings.model_fields]


def _as_channel_map(path: str, contents: Contents) -> list[str]:
    for listing in contents.listings:
        if {"bar", "position", "signal"} <= {folded(column.name) for column in listing.columns}:
            keys = contents.keys | _table_keys(contents, listing)
            block = {"detector": _takers("bar")[0], "bar": {"channels": {"path": path, **keys} if keys else path}}
            return _shown("It looks like a plane's channel map, for training:", block, _about(path))
    return []


def _as_run_table(url: str, path: str, contents: Contents) -> list[str]:
    takers = _takers("run_table")
    for listing in contents.listings if takers and contents.format != "hipo" else ():
        keys = contents.keys | _table_keys(contents, listing)
        if (found := for_run_table(url, keys, listing)) is not None:
            block = {"detector": takers[0], "run_table": {"path": path, **keys, **found.keys}}
            return _shown("It looks like a run table, for training:", block, [*found.notes, *_about(path)])
    return []


def _about(path: str) -> list[str]:
    return ["The path is relative to the job file."] if is_local(path) and not path.startswith(("/", "~")) else []


def _shown(heading: str, block: dict[str, Any], notes: list[str]) -> list[str]:
    return [heading, "", *_yaml(block).splitlines(), *(f"# {note}" for note in notes)]
