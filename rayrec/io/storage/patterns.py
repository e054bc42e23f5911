"""Path patterns: `{run}` is the run number, `*` is any part of a name, and `**/` is any depth of folders."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from operator import attrgetter

from rayrec.core.digest import digest
from rayrec.core.errors import JobError
from rayrec.io.storage.urls import OBJECT_STORES, Entry, is_local, list_files, stat, without_query

MOST_WILDCARDS = 8
_WILDCARD = re.compile(r"(\{run\}|\*\*/|\*+)")


@dataclass(frozen=True, slots=True)
class Match:
    entry: Entry
    run: int | None
    name: str
    """The path below the pattern's fixed folder."""
    joined: tuple["Match", ...] = ()
    """The files that it stands for, where a run's are read as one."""

    @property
    def files(self) -> tuple["Match", ...]:
        return self.joined or (self,)


@dataclass(frozen=True)
class Pattern:
    url: str

    @property
    def has_run(self) -> bool:
        return "{run}" in without_query(self.url)

    @cached_property
    def folder(self) -> str:
        """The deepest folder that holds every match."""
        return _WILDCARD.split(without_query(self.url))[0].rpartition("/")[0]

    @property
    def below_folder(self) -> str:
        return without_query(self.url)[len(self.folder) + 1 :]

    def covers(self, name: str) -> bool:
        """Whether a file of this name, below the folder, would match."""
        return bool(_compile(self.below_folder, lazy="?").fullmatch(name))

    def run_in(self, name: str) -> int | None:
        """The run of a file that once matched."""
        match = _compile(self.below_folder, lazy="?").fullmatch(name)
        return int(match["run"]) if match and self.has_run else None

    def joined_by_run(self, matches: Iterable[Match]) -> list[Match]:
        """One for each run. It keeps its name, and gets another stamp, when a file changes, comes or goes."""
        found = []
        for run, group in groupby(matches, attrgetter("run")):
            files = tuple(group)
            stamp = digest([(file.name, file.entry.stamp) for file in files])
            entry = Entry(files[0].entry.url, sum(file.entry.size for file in files), stamp)
            name = self.below_folder.replace("{run}", str(run)) if "*" in self.below_folder else files[0].name
            found.append(Match(entry, run, name, files))
        return found

    def matches(self) -> list[Match]:
        """The matching files in order of run and name."""
        rest = self.below_folder
        if not _WILDCARD.search(rest):
            entry = stat(self.url)
            return [Match(entry, None, rest.partition("?")[0])] if entry else []
        if without_query(self.url) != self.url:
            raise JobError(f"{self.url}: a URL with a query names one file, so it cannot have {{run}} or *")
        if len(_WILDCARD.findall(rest)) > MOST_WILDCARDS:
            raise JobError(f"{self.url}: a path may have at most {MOST_WILDCARDS} wildcards")
        depth = None if "**/" in rest else rest.count("/") + 1
        files = list_files(self.folder or "/", depth)
        first, last = _compile(rest, lazy="?"), _compile(rest, lazy="")
        found = []
        for name, entry in files.items():
            if match := first.fullmatch(name):
                run = int(match["run"]) if self.has_run else None
                if run is not None and (other := last.fullmatch(name)) and int(other["run"]) != run:
                    raise JobError(
                        f"{entry.url}: {{run}} could be {run} or {other['run']}; spell out more of the name in {rest}"
                    )
                found.append(Match(entry, run, name))
        if not is_local(self.url) and not self.url.startswith(OBJECT_STORES):
            # Other listings, such as a web server's, do not tell a file's versions apart.
            with ThreadPoolExecutor(8) as pool:
                entries = pool.map(stat, [match.entry.url for match in found])
                found = [
                    replace(match, entry=entry or match.entry) for match, entry in zip(found, entries, strict=True)
                ]
        return sorted(found, key=lambda match: (match.run or 0, match.name))


def _compile(pattern: str, lazy: str) -> re.Pattern[str]:
    parts = [part for part in _WILDCARD.split(pattern) if part]
    regex = ""
    for before, part, after in zip(["/", *parts], parts, [*parts[1:], ""], strict=False):
        if part == "{run}":
            # A wildcard beside the number never takes some of its digits.
            regex += "(?<![0-9])" if before.endswith("*") else ""
            regex += "0*(?P=run)" if "(?P<run>" in regex else "0*(?P<run>[0-9]{1,18})"
            regex += "(?![0-9])" if after.startswith("*") else ""
        elif part == "**/":
            regex += f"(?:[^/._][^/]*/)*{lazy}"
        elif part.startswith("*"):
            # Hidden files are the temporary copies of rsync, editors and macOS.
            regex += (r"(?!\.)" if before.endswith("/") else "") + f"[^/]*{lazy}"
        else:
            regex += re.escape(part)
    return re.compile(regex)
