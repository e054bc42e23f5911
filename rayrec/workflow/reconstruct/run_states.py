"""Where each run of a reconstruction stands, from its files, its skipping and its exports."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from rayrec.core.runs import WantedRuns
from rayrec.io.storage.patterns import Match
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holdings
from rayrec.workflow.reconstruct.bookkeeping.skipping import Moves
from rayrec.workflow.reconstruct.exports.plan import ExportPlan
from rayrec.workflow.reconstruct.file_work import FileWork
from rayrec.workflow.status import RunStatus, State, joined

_WORST_FIRST: tuple[State, ...] = ("failed", "outdated", "new", "stale", "done", "skipped")


def worst(states: Iterable[State]) -> State:
    return min(states, key=_WORST_FIRST.index, default="done")


@dataclass
class _Run:
    files: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    findings: list[tuple[State, str]] = field(default_factory=list)

    def status(self, run: int | None, is_archived: bool) -> RunStatus:
        if 0 < len(self.new) < len(self.findings):
            self.findings.append(("outdated", f"new file: {', '.join(self.new)}"))
        states, whys = zip(*self.findings, strict=True)
        return RunStatus(run, worst(states), joined(*whys), self.files, is_archived)


def run_statuses(
    files: list[FileWork],
    skipped: list[Match],
    holdings: Holdings,
    wanted: WantedRuns,
    archived: dict[int, str],
    moves: list[Moves],
    exports: ExportPlan,
) -> list[RunStatus]:
    """Files whose runs are not known yet come last, together where they stand alike."""
    runs, unknown = defaultdict[int, _Run](_Run), defaultdict[State, _Run](_Run)
    for work in files:
        known: list[int | None] = [*work.held.made.keys() | work.held.unread]
        if not any(run in wanted for run in known) and not (known and work.state == "done"):
            known.append(work.match.run)
        for run in known:
            own = unknown[work.state] if run is None else runs[run]
            own.files.append(work.match.name)
            if run in wanted:
                own.findings.append((work.state, work.why))
                own.new += [work.match.name] * (work.state == "new")
    for run, why in archived.items():
        since = f", and since then {why}" if why else ""
        runs[run].findings.append(("stale" if why else "done", f"{'partly ' * bool(runs[run].files)}archived{since}"))
    for match in skipped:
        runs[match.run or 0].files.append(match.name)
    for run in (*runs, *(run for held in holdings.units.values() for run in held.withdrawn)):
        runs[run].findings = runs[run].findings or [("skipped", "")]

    for move in moves:
        for run in move.withdrawn:
            runs[run].findings.append(("outdated", "it is skipped, and its output has yet to be withdrawn"))
        for run in move.restored:
            runs[run].findings.append(("outdated", "it is no longer skipped, and its output has yet to be put back"))
    for export in exports.to_write:
        for run in export.outputs:
            if export.failed:
                runs[run].findings.append(("failed", f"{export.url}: {export.failed.cause}"))
            elif all(state in ("done", "stale") for state, _ in runs[run].findings):
                runs[run].findings.append(("outdated", f"its {export.folder.format} export is missing or outdated"))
    known_runs = [runs[run].status(run, run in archived) for run in sorted(runs) if runs[run].findings]
    return known_runs + [own.status(None, False) for own in unknown.values()]
