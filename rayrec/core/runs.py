"""Sets of runs as operators write them: `101-120,125`, or `130-` for all later runs."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import groupby

LAST_RUN = 2**63 - 1


@dataclass(frozen=True)
class RunRanges:
    spans: tuple[tuple[int, int], ...]

    @classmethod
    def parse(cls, text: str) -> "RunRanges":
        spans = []
        for part in text.split(","):
            match = re.fullmatch(r"\s*([0-9]{1,18})\s*(?:([-\u2013])\s*([0-9]{1,18})?\s*)?", part)
            if not match:
                raise ValueError(f"'{part.strip()}' is not a run or a range of runs, such as 101-120,125")
            first = int(match[1])
            last = int(match[3] or LAST_RUN) if match[2] else first
            if last < first:
                raise ValueError(f"the range '{part.strip()}' ends before it starts")
            spans.append((first, last))
        return cls(tuple(spans))

    @classmethod
    def of(cls, runs: Iterable[int]) -> "RunRanges":
        stretches = groupby(enumerate(sorted(set(runs))), key=lambda pair: pair[1] - pair[0])
        members = ([run for _, run in stretch] for _, stretch in stretches)
        return cls(tuple((stretch[0], stretch[-1]) for stretch in members))

    def __contains__(self, run: int) -> bool:
        return any(first <= run <= last for first, last in self.spans)

    def overlaps(self, other: "RunRanges") -> bool:
        return any(a <= d and c <= b for a, b in self.spans for c, d in other.spans)

    def __str__(self) -> str:
        return ",".join(
            str(first) if first == last else f"{first}-{'' if last == LAST_RUN else last}" for first, last in self.spans
        )


def named_runs(runs: Collection[int]) -> str:
    return f"run{'s' * (len(runs) != 1)} {RunRanges.of(runs)}"


@dataclass(frozen=True)
class WantedRuns:
    """What a document's `runs` and `skip_runs` leave. None, for a run that is not known yet, is always wanted."""

    only: RunRanges | None = None
    skipped: RunRanges | None = None

    def __contains__(self, run: int | None) -> bool:
        return run is None or ((not self.only or run in self.only) and not (self.skipped and run in self.skipped))
