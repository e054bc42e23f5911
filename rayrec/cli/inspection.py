"""`rayrec inspect`: what a data file holds, and the `inputs` block that would read it."""

import json
import os
import re
from dataclasses import dataclass, field
from typing import Any, get_args

import yaml

from rayrec.core.errors import JobError
from rayrec.core.inputs import InputKind
from rayrec.core.settings import resolve_path
from rayrec.detectors import detector_names, get_detector
from rayrec.io.formats.columns import folded
from rayrec.io.formats.contents import Contents, Listing, list_contents
from rayrec.io.storage.urls import is_local, list_files, stat
from rayrec.workflow.provenance import describe_provenance

_MOST_SHOWN = 200
_ID_NAMES = {
    "event": re.compile(r"(?:event|evt|ev|trigger|trig|trg)(?:id|no|nr|num|number)?|i(?:event|evt|ev)"),
    "run": re.compile(r"run(?:id|no|nr|num|number)?|irun"),
}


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


def describe(url: str) -> str:
    """Plain text about a data file, an output or a model."""
    typed, url = url.removeprefix("file://"), resolve_path(url, os.getcwd())
    provenance = describe_provenance(url)
    return "\n".join(map(_printable, provenance.splitlines() if provenance else _describe_file(url, typed)))


def _describe_file(url: str, typed: str) -> list[str]:
    if stat(url) is None:
        if files := list_files(url, depth=3):
            raise JobError(f"{typed} is a folder, and no model or output; name one of its files, such as {min(files)}")
        raise JobError(f"{typed}: there is no such file")
    contents = list_contents(url)
    lines = [f"{typed}: {contents.summary}"]
    for listing in contents.listings:
        if listing.rows != 0 or contents.format != "hipo":
            lines += ["", *_listed(listing)]
    return [*lines, "", *_advice(typed, contents)]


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


def _advice(path: str, contents: Contents) -> list[str]:
    suggestion = _for_banks(contents) if contents.format == "hipo" else _for_tables(contents)
    if not suggestion.fits:
        return ["It looks like no detector's input.", *suggestion.notes]
    best, *others = suggestion.fits
    pattern = _pattern(path)
    block = {"detector": best.detector, "inputs": {best.name: {"path": pattern, **contents.keys, **suggestion.keys}}}
    notes = [
        f"{best.name}: {best.meaning}",
        *(f"Or `{other.name}` of `{other.detector}`: {other.meaning}" for other in others),
        *suggestion.notes,
        *(["The path is relative to the job file."] if is_local(path) and not path.startswith(("/", "~")) else []),
    ]
    return [
        f"It {'looks like' if best.kind.required else 'may be'} the `{best.name}` input of `{best.detector}`:",
        "",
        *_yaml(block).splitlines(),
        *(f"# {note}" for note in notes),
    ]


def _yaml(block: dict[str, Any]) -> str:
    legible = json.dumps(block, ensure_ascii=False).isprintable()
    return yaml.safe_dump(block, sort_keys=False, allow_unicode=legible, width=10_000)


def _pattern(path: str) -> str:
    """Puts `{run}` for a number that follows the word, or else for the only number in the file's name."""
    name_start = path.rfind("/") + 1
    labelled = list(re.finditer(r"(?<![a-z])run[-_ =]?([0-9]+)", path, re.IGNORECASE))
    numbers = labelled[-1:] or list(re.compile(r"([0-9]{3,})").finditer(path, name_start))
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


def _for_tables(contents: Contents) -> _Suggestion:
    candidates = _candidates()
    listings = sorted(contents.listings, key=lambda listing: -listing.rows)
    for candidate in candidates:
        for listing in listings:
            if (columns := _mapping(candidate.kind, listing)) is None:
                continue
            keys: dict[str, Any] = {"tree": listing.name} if len(listings) > 1 else {}
            alike = [other for other in candidates if other.kind.required == candidate.kind.required]
            fits = [candidate, *(other for other in alike if other is not candidate)]
            return _Suggestion(fits, keys | ({"columns": columns} if columns else {}), _notes(candidate, listing))
    return _Suggestion([])


def _mapping(kind: InputKind, listing: Listing) -> dict[str, str] | None:
    """The `columns` that make a table fit a kind of input, or None if none do."""
    plain = set(map(folded, listing.scalars))
    arrays = {folded(column.name): column.name for column in listing.columns if column.dimensions == 1}
    ids = _ids(listing)
    columns = {name: stored for name, stored in ids.items() if name not in plain}
    for name in kind.required:
        if folded(name) in plain:
            continue
        numbered = re.fullmatch(r"(.+?)_?([1-9][0-9]*)", name)
        array = numbered and (arrays.get(folded(numbered[1])) or arrays.get(folded(numbered[1]) + "s"))
        if not numbered or not array:
            return None
        columns[name] = f"{array}[{int(numbered[2]) - 1}]"
    if not kind.required:
        readings = [column for column in listing.columns if column.numeric and column.name not in ids.values()]
        return columns if len(readings) > 1 or any(column.dimensions for column in readings) else None
    return columns


def _ids(listing: Listing) -> dict[str, str]:
    """The columns that seem to hold the event and run numbers, where only one does."""
    found, scalars = {}, listing.scalars
    for name, pattern in _ID_NAMES.items():
        matches = [stored for stored in scalars if folded(stored) == name]
        matches = matches or [stored for stored in scalars if pattern.fullmatch(folded(stored.rpartition(".")[2]))]
        if len(matches) == 1:
            found[name] = matches[0]
    return found


def _notes(candidate: _Candidate, listing: Listing) -> list[str]:
    ids = _ids(listing)
    notes = [f"Check that '{stored}' is the {name} number." for name, stored in ids.items() if folded(stored) != name]
    if "event" not in ids:
        otherwise = "" if candidate.kind.grouped else ", or else the row number stands for it"
        notes.append(f"Name the column of event numbers under `columns`, as `event`{otherwise}.")
    array = next((column for column in listing.columns if column.numeric and column.dimensions), None)
    if array and not candidate.kind.required:
        example = _yaml({"NAME": array.name + "[0]" * array.dimensions}).strip()
        notes.append(f"Give each array element that you need a name under `columns`, as in {example}")
    return notes
