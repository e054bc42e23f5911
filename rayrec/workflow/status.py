"""What the plans of all tasks share."""

from dataclasses import dataclass, field
from typing import Any, Literal

from rayrec.core.arrays import Json
from rayrec.core.verdicts.measures import Verdict
from rayrec.workflow.job.load import Document
from rayrec.workflow.job.paths import target

State = Literal["done", "new", "outdated", "failed", "stale", "skipped", "running", "waiting", "cancelled", "dead"]
"""`stale` is outdated work that no submission will redo, since its input is archived. The last four are new or outdated
work, named after the submission that took it on."""
FORCED = "`--force` asks for it"


@dataclass(frozen=True)
class RunStatus:
    run: int | None
    """None for files whose runs are in a column, until they have been read."""
    state: State
    why: str
    files: list[str]
    archived: bool = False
    """Some of its output has no input any more."""
    verdict: Verdict | None = None
    """None while it has no output."""
    reasons: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Status:
    """Where one document of a job stands."""

    task: str
    detector: str
    target: str
    state: State
    why: str = ""
    runs: list[RunStatus] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    """What a reconstruction's output holds, as `inspect` gives it."""


@dataclass
class Upstream:
    """What earlier documents of the job are about to write."""

    folders: list[str] = field(default_factory=list)
    """Simulated data."""
    exporting: list[Document[Any]] = field(default_factory=list)
    models: dict[str, Json] = field(default_factory=dict)
    """By folder, the `detector`, `layout` and `methods` that each model will have."""


@dataclass(frozen=True)
class Plan:
    """Each task adds what it needs. A bare plan is that of a document whose input an earlier one has yet to write."""

    status: Status
    needs_ray: bool = field(default=True, kw_only=True)

    @property
    def has_work(self) -> bool:
        return self.needs_ray


def status_of(document: Document[Any], state: State, *reasons: str) -> Status:
    return Status(document.settings.task, document.settings.detector, target(document), state, joined(*reasons))


def joined(*reasons: str) -> str:
    """Each reason once, and no empty one."""
    return "; ".join(filter(None, dict.fromkeys(reasons)))
