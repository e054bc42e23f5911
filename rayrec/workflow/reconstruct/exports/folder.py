"""An export folder. Its records, under `_rayrec/`, tell which files are rayrec's and what they were made from.

A record is written before its file, and renamed after the file's stamp once that is in place. So a listing tells what
is current, and a killed job's file is still known as rayrec's.
"""

import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, field

from rayrec.core.digest import digest
from rayrec.io.storage.publish import read_json
from rayrec.io.storage.urls import Entry, ask, list_files
from rayrec.workflow.reconstruct.bookkeeping.ledger import UNIT, OwnedFolder

FORMAT_VERSION = 1
HEAD_BYTES = 256
"""A file's header, which says how long it is and, in ROOT, has an id of its own."""
BEGUN, FAILED = "begun", "failed"
_RECORD = re.compile(rf"exports/({UNIT})\.(\w+)\.(\w+)\.([\w-]+)\.json")
_WITHDRAWN = re.compile(rf"withdrawn/({UNIT})\.(\w+)\.(\w+)/(.+)\.withdrawn")


@dataclass(frozen=True)
class Record:
    """The name of a record."""

    unit: str
    source: str
    """A hash of the results that the file holds."""
    state: str
    """A hash of the file's stamp. Or it starts with `BEGUN` or `FAILED`."""


@dataclass(frozen=True)
class Exported:
    """What the folder has of one unit, in one format."""

    records: list[Record] = field(default_factory=list)
    withdrawn: dict[str, str] = field(default_factory=dict)
    """By source, the name that a withdrawn file had."""


@dataclass(frozen=True)
class ExportFolder(OwnedFolder):
    format: str
    owner_file = "exports.json"

    def record_url(self, record: Record) -> str:
        return f"{self.folder}/exports/{record.unit}.{self.format}.{record.source}.{record.state}.json"

    def withdrawn_url(self, unit: str, source: str, name: str) -> str:
        return f"{self.folder}/withdrawn/{unit}.{self.format}.{source}/{name}.withdrawn"

    def exported(self) -> dict[str, Exported]:
        units: dict[str, Exported] = defaultdict(Exported)
        for name in list_files(self.folder):
            if (match := _RECORD.fullmatch(name)) and match[2] == self.format:
                units[match[1]].records.append(Record(match[1], match[3], match[4]))
            elif (match := _WITHDRAWN.fullmatch(name)) and match[2] == self.format:
                units[match[1]].withdrawn[match[3]] = match[4]
        return dict(units)

    def is_own(self, entry: Entry, record: Record) -> bool:
        """Whether a file is the one of this record, though perhaps touched or cut short. An edited one is not."""
        if record.state == digest(entry.stamp):
            return True
        written = None if record.state.startswith(FAILED) else read_json(self.record_url(record))
        if not written or entry.size > written["bytes"]:
            return False
        if entry.size == written["bytes"]:
            return bool(checksum_of(entry.url) == written["crc32"])
        return bytes.fromhex(written["head"]).startswith(head_of(entry.url) if entry.size else b"")


def head_of(url: str) -> bytes:
    return bytes(ask(url, lambda fs, path: fs.cat_file(path, start=0, end=HEAD_BYTES)))


def checksum_of(url: str) -> int:
    checksum = 0
    with ask(url, lambda fs, path: fs.open(path, "rb")) as file:
        while piece := file.read(1 << 20):
            checksum = zlib.crc32(piece, checksum)
    return checksum
