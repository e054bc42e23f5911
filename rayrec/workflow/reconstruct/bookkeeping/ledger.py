"""The bookkeeping of an output folder, under `_rayrec/`.

A finished input file has a record whose name holds hashes of the input, its run's conditions, the recipe and the
output files as they were written. One listing therefore tells what is done, and a record stops counting by itself
when any of those changes. Nothing is ever updated in place, so overlapping submissions need no lock.
"""

import os
import re
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from rayrec.core.arrays import Json
from rayrec.core.contract import Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.digest import digest
from rayrec.core.errors import JobError
from rayrec.core.redact import is_stored_form, redact
from rayrec.io.fingerprint import Fingerprint
from rayrec.io.storage.publish import Draft, check_format, read_json, write_json
from rayrec.io.storage.urls import Entry, ask, is_local, list_files

FORMAT_VERSION = 2
"""Format 1 has no fingerprints, and one unit for each name."""
FAILED = "failed"
_LISTS = ("examples", "notes", "stretches")
UNIT = r"\w+-[0-9a-f]{12}(?:-[0-9]+)?"
_OUTPUT = re.compile(rf"run=(-?[0-9]+)/({UNIT})\.parquet")
_RECORD = re.compile(rf"_rayrec/files/({UNIT})\.(\w+\.\w+\.\w+\.\w+)\.json")
_FINGERPRINT = re.compile(rf"_rayrec/fingerprints/(({UNIT})\.[\w-]+)\.bin")
_SKIPPED = re.compile(rf"_rayrec/skipped/({UNIT})\.([0-9]+)\.(withdrawn|unread)")
_CATALOGUE = re.compile(r"_rayrec/catalogues/(\w+)\.npy")


def unit_name(input_name: str) -> str:
    """The fixed name of an input file's outputs and records. When the file holds new data, `next_unit` follows."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", input_name.rpartition("/")[2].rpartition(".")[0]).strip("_")
    return f"{stem[-60:].lstrip('_') or 'input'}-{digest(input_name)}"


def generation(unit: str) -> tuple[str, int]:
    stem, name_hash, *later = unit.split("-")
    return f"{stem}-{name_hash}", int(later[0]) if later else 1


def next_unit(unit: str) -> str:
    first, number = generation(unit)
    return f"{first}-{number + 1}"


def unit_of(fingerprint_name: str) -> str:
    return fingerprint_name.partition(".")[0]


def outputs_digest(outputs: dict[int, Entry]) -> str:
    return digest(sorted((run, entry.stamp) for run, entry in outputs.items()))


@dataclass(frozen=True, slots=True)
class Mark:
    """The name of a record."""

    unit: str
    input: str
    conditions: str
    recipe: str
    outputs: str
    """`FAILED`, or the `outputs_digest`."""

    @property
    def name(self) -> str:
        return f"{self.unit}.{self.input}.{self.conditions}.{self.recipe}.{self.outputs}"

    @property
    def has_failed(self) -> bool:
        return self.outputs == FAILED


@dataclass(frozen=True, slots=True)
class Holding:
    """What an output folder has under one unit's name."""

    outputs: dict[int, Entry] = field(default_factory=dict)
    """By run."""
    records: list[Mark] = field(default_factory=list)
    fingerprints: list[str] = field(default_factory=list)
    withdrawn: dict[int, Entry] = field(default_factory=dict)
    """The outputs of skipped runs, which are not in the data set."""
    unread: set[int] = field(default_factory=set)
    """Runs of the input that were skipped when it was read."""

    @property
    def made(self) -> dict[int, Entry]:
        return self.withdrawn | self.outputs

    @property
    def recorded(self) -> Mark | None:
        """The record of these output files, as they are."""
        present = outputs_digest(self.made)
        return next((record for record in self.records if record.outputs == present), None)

    @property
    def finished(self) -> Mark | None:
        """The record of these output files or, where they were touched or some deleted, of what they were."""
        records = [record for record in self.records if not record.has_failed]
        return (len(records) > 1 and self.recorded) or next(iter(records), None)


@dataclass(frozen=True)
class Holdings:
    units: dict[str, Holding]
    catalogues: list[str]

    @cached_property
    def _latest(self) -> dict[str, str]:
        return {generation(unit)[0]: unit for unit in sorted(self.units, key=generation)}

    def of(self, unit: str) -> Holding:
        return self.units.get(unit) or Holding()

    def lacks_output_named_in(self, message: str) -> bool:
        return any(not self.of(unit).outputs for _, unit in _OUTPUT.findall(message))

    def unit_for(self, input_name: str) -> str:
        first = unit_name(input_name)
        return self._latest.get(first, first)

    @property
    def fingerprints(self) -> list[str]:
        return sorted(name for holding in self.units.values() if holding.outputs for name in holding.fingerprints)

    @property
    def is_checked(self) -> bool:
        """A catalogue is named after the fingerprints that were found to share no event."""
        return not self.fingerprints or digest(self.fingerprints) in self.catalogues


@dataclass(frozen=True)
class OwnedFolder:
    """A folder that belongs to one job, and has its bookkeeping under `_rayrec/`."""

    output: str
    owner_file: ClassVar[str] = "job.json"

    @property
    def folder(self) -> str:
        return f"{self.output}/_rayrec"

    @property
    def drafts(self) -> str:
        return f"{self.folder}/drafts"

    def identity(self, detector: str, kind: str, pattern: str) -> Json:
        """Which job an output belongs to. The relative path lets a folder with inputs and outputs move as a whole."""
        relative = os.path.relpath(pattern, self.output) if is_local(pattern) and is_local(self.output) else None
        identity = {"detector": detector, "input": kind, "path": redact(pattern), "relative_path": relative}
        return {"format_version": FORMAT_VERSION} | identity

    def owner(self) -> Json | None:
        owner: Json | None = read_json(f"{self.folder}/{self.owner_file}")
        if owner:
            check_format(owner, FORMAT_VERSION, f"{self.output}: output format")
        return owner

    def check_owner(self, identity: Json) -> Json | None:
        """Refuses an output that belongs to a different job."""
        owner = self.owner()
        if owner is None:
            return None
        has_moved = identity["relative_path"] and owner["relative_path"] == identity["relative_path"]
        same_files = has_moved or is_stored_form(owner["path"], identity["path"])
        if not same_files or any(owner[key] != identity[key] for key in ("detector", "input")):
            raise JobError(
                f"{self.output} belongs to a different job ({owner['detector']} {owner['input']} from "
                f"{owner['path']}); choose another folder"
            )
        return owner

    def claim(self, identity: Json) -> None:
        if self.check_owner(identity) != identity:
            write_json(f"{self.folder}/{self.owner_file}", identity)


@dataclass(frozen=True)
class Ledger(OwnedFolder):
    def output_url(self, unit: str, run: int) -> str:
        return f"{self.output}/run={run}/{unit}.parquet"

    def record_url(self, mark: Mark) -> str:
        return f"{self.folder}/files/{mark.name}.json"

    def skipped_url(self, unit: str, run: int, state: Literal["withdrawn", "unread"]) -> str:
        return f"{self.folder}/skipped/{unit}.{run}.{state}"

    def recipe_url(self, recipe: str) -> str:
        return f"{self.folder}/recipes/{recipe}.json"

    def fingerprint_url(self, name: str) -> str:
        return f"{self.folder}/fingerprints/{name}.bin"

    def catalogue_url(self, name: str) -> str:
        return f"{self.folder}/catalogues/{name}.npy"

    def readers(self) -> ThreadPoolExecutor:
        """For many small files. Threads hide a server's delay, but on a disk they only hold each other up."""
        return ThreadPoolExecutor(2 if is_local(self.output) else 8)

    def holdings(self) -> Holdings:
        units: dict[str, Holding] = defaultdict(Holding)
        catalogues = []
        for name, entry in list_files(self.output, depth=3).items():
            if match := _OUTPUT.fullmatch(name):
                units[match[2]].outputs[int(match[1])] = entry
            elif not entry.size and not name.endswith(".unread"):
                continue  # Records and fingerprints are not synced, so a power cut may empty them. The file is redone.
            elif match := _RECORD.fullmatch(name):
                units[match[1]].records.append(Mark(match[1], *match[2].split(".")))
            elif match := _FINGERPRINT.fullmatch(name):
                units[match[2]].fingerprints.append(match[1])
            elif match := _CATALOGUE.fullmatch(name):
                catalogues.append(match[1])
            elif (match := _SKIPPED.fullmatch(name)) and match[3] == "unread":
                units[match[1]].unread.add(int(match[2]))
            elif match:
                units[match[1]].withdrawn[int(match[2])] = entry
        return Holdings(dict(units), catalogues)

    def set_aside(self, entry: Entry) -> str:
        """Copies an output file to where no reader of the data set looks, and gives that place."""
        name = entry.url.removeprefix(f"{self.output}/").removeprefix("_rayrec/")
        kept = f"{self.folder}/replaced/{name}.{digest(entry.stamp)}"
        with Draft(kept, self.drafts) as draft:
            ask(entry.url, lambda fs, path: fs.get_file(path, draft.path))
            draft.publish()
        return kept


def fingerprint_name(unit: str, fingerprint: Fingerprint) -> str:
    return f"{unit}.{'results' if fingerprint.of_results else 'events'}-{fingerprint.id}"


def is_of_results(fingerprint_name: str) -> bool:
    return ".results-" in fingerprint_name


def tally_to_json(tally: Tally) -> Json:
    cuts = [tally.cuts.events_in, tally.cuts.events_out, tally.cuts.rejected]
    return {"cuts": cuts} | {name: getattr(tally, name) for name in ("counts", *_LISTS)}


def tally_from_json(stored: Json) -> Tally:
    counts = {name: np.asarray(value) for name, value in stored["counts"].items()}
    return Tally(CutFlow(*stored["cuts"]), counts, *(tuple(stored.get(name, ())) for name in _LISTS))
