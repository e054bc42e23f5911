"""The `simulate` task."""

import json
from functools import partial

import pyarrow.parquet as pq

from rayrec.io.parquet_output import FOOTER_KEY
from rayrec.io.storage.publish import Draft
from rayrec.workflow.context import Context
from rayrec.workflow.events import Result
from rayrec.workflow.pipeline import each
from rayrec.workflow.provenance import stamp
from rayrec.workflow.simulate.plan import SimulatePlan


def simulate(plan: SimulatePlan, context: Context) -> Result:
    settings = plan.document.settings
    head = ("simulate", settings.detector, settings.output)
    if not plan.needs_ray:
        return Result(*head, "up to date")
    names = [name for group in plan.groups.values() for name in group]
    plan.owned.begin(names)
    groups = list(plan.groups)
    rows = context.run_all(each("Simulating", partial(_write_group, plan), groups, [0] * len(groups)))
    plan.owned.complete(names, plan.recipe)
    return Result(*head, "done", [f"{sum(rows):,} simulated rows in {len(names):,} files"], files=len(names))


def _write_group(plan: SimulatePlan, group: int) -> int:
    settings = plan.document.settings
    tables = plan.document.detector.simulate(settings, group)
    footer = {FOOTER_KEY: json.dumps({"simulated": True} | stamp(settings))}
    for name, table in zip(plan.groups[group], tables, strict=True):
        with Draft(f"{settings.output}/{name}") as draft:
            pq.write_table(table.replace_schema_metadata(footer), draft.path)
            draft.publish()
    return sum(map(len, tables))
