"""A folder in which rayrec keeps a set of files up to date, and touches no other."""

from collections.abc import Collection
from dataclasses import dataclass

from rayrec.core.arrays import Json
from rayrec.core.errors import JobError
from rayrec.io.storage.publish import check_format, read_json, write_json
from rayrec.io.storage.urls import list_files, remove

FORMAT_VERSION = 1


@dataclass(frozen=True)
class OwnedFiles:
    folder: str
    purpose: str

    @property
    def _url(self) -> str:
        return f"{self.folder}/_rayrec-{self.purpose}.json"

    def record(self) -> Json:
        """The `files` that are rayrec's and, once they are complete, the `recipe` that made them."""
        record: Json = read_json(self._url) or {"format_version": FORMAT_VERSION, "files": [], "recipe": None}
        check_format(record, FORMAT_VERSION, f"{self._url}: format")
        return record

    def _present(self, names: Collection[str]) -> set[str]:
        depth = 1 + max((name.count("/") for name in names), default=0)
        return set(names) & set(list_files(self.folder, depth))

    def is_current(self, recipe: Json) -> bool:
        record = self.record()
        return bool(record["recipe"] == recipe and self._present(record["files"]) == set(record["files"]))

    def check_free(self, names: Collection[str]) -> None:
        if foreign := self._present(names) - set(self.record()["files"]):
            raise JobError(f"{self.folder}/{min(foreign)} was not written by rayrec; move it, or choose another folder")

    def begin(self, names: Collection[str]) -> None:
        """Claims the names before they are written, so that a killed job's files are known as rayrec's."""
        self.check_free(names)
        self._write({*self.record()["files"], *names}, None)

    def complete(self, names: Collection[str], recipe: Json) -> None:
        for name in self._present(set(self.record()["files"]) - set(names)):
            if ".." not in name.split("/"):
                remove(f"{self.folder}/{name}")
        self._write(names, recipe)

    def _write(self, names: Collection[str], recipe: Json | None) -> None:
        write_json(self._url, {"format_version": FORMAT_VERSION, "files": sorted(names), "recipe": recipe})
