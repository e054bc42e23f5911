"""A simulation is redone when its settings change or one of its files is gone."""

import re
from dataclasses import dataclass

from rayrec.core.arrays import Json
from rayrec.core.settings import SimulateSettings
from rayrec.io.storage.owned import OwnedFiles
from rayrec.workflow.job.load import Document
from rayrec.workflow.recipe import changes, recipe_of
from rayrec.workflow.status import FORCED, Plan, status_of


@dataclass(frozen=True)
class SimulatePlan(Plan):
    document: Document[SimulateSettings]
    recipe: Json
    groups: dict[int, list[str]]
    owned: OwnedFiles


def plan_simulation(document: Document[SimulateSettings]) -> SimulatePlan:
    settings = document.settings
    recipe = {"detector": settings.detector} | recipe_of(document)
    every = enumerate(document.detector.simulated_files(settings))
    groups = {k: names for k, names in every if any(_run_in(name) in settings.wanted_runs for name in names)}
    owned = OwnedFiles(settings.output, "simulation")
    owned.check_free([name for group in groups.values() for name in group])
    if owned.is_current(recipe):
        status = status_of(document, "outdated", FORCED) if document.force else status_of(document, "done")
    elif earlier := owned.record()["recipe"]:
        status = status_of(document, "outdated", changes(earlier, recipe) or "a file is missing")
    else:
        status = status_of(document, "new")
    return SimulatePlan(status, document, recipe, groups, owned, needs_ray=status.state != "done")


def _run_in(name: str) -> int | None:
    match = re.search(r"run_([0-9]+)", name)
    return int(match[1]) if match else None
