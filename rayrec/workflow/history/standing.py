"""Where a document stands, with all that its plan does not need: verdicts, and the submission that is at work."""

from dataclasses import replace
from typing import TypeVar

from rayrec.workflow.history.records import History, Submission
from rayrec.workflow.provenance import output_counts
from rayrec.workflow.reconstruct.monitoring.verdicts import current_verdicts
from rayrec.workflow.reconstruct.plan import ReconstructPlan
from rayrec.workflow.status import Plan, RunStatus, Status, joined

S = TypeVar("S", Status, RunStatus)


def standing(plan: Plan, with_submissions: bool) -> Status:
    status = plan.status
    if isinstance(plan, ReconstructPlan):
        verdicts = current_verdicts(plan.document, plan.holdings)
        runs = [
            replace(run, verdict=own[0], reasons=own[1])
            if run.run is not None and (own := verdicts.get(run.run))
            else run
            for run in status.runs
        ]
        failed = sum(work.failed is not None for work in plan.inputs)
        status = replace(status, runs=runs, counts=output_counts(plan.holdings, failed))
    if not with_submissions:
        return status
    history = History(status.target)
    live = history.live()
    submissions = live + [last for last in history.last(1) if last.state in ("cancelled", "dead")]
    runs = [_taken_on(run, [each for each in submissions if run.run in each.taken_on]) for run in status.runs]
    if live:  # Whatever its runs say: it may be writing the report, or trying failed files again.
        return replace(_taken_on(replace(status, state="new", why=""), live), runs=runs)
    return replace(_taken_on(status, submissions), runs=runs)


def _taken_on(status: S, submissions: list[Submission]) -> S:
    if not submissions or status.state not in ("new", "outdated"):
        return status
    match (own := submissions[0]).state:
        case "running" | "waiting":
            return replace(
                status,
                state=own.state,
                why=joined(f"submitted {own.started} on {own.host}: {own.stage}", status.why),
            )
        case "cancelled":
            return replace(status, state="cancelled", why=joined(f"at {own.heard}; submit again", status.why))
        case _:
            why = f"its submission on {own.host} was last heard at {own.heard}; submit again"
            return replace(status, state="dead", why=joined(why, status.why))
