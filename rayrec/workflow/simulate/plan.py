"""A simulation is redone when its settings change or one of its files is gone."""

from dataclasses import dataclass

from rayrec.core.arrays import Json
from rayrec.core.digest import differences
from rayrec.core.settings import SimulateSettings
from rayrec.io.storage.owned import OwnedFiles
from rayrec.workflow.job.load import Document
from rayrec.workflow.job.paths import physics_settings
from rayrec.workflow.status import Status


@dataclass(frozen=True)
class SimulatePlan:
    document: Document[SimulateSettings]
    status: Status
    recipe: Json
    groups: list[list[str]]
    owned: OwnedFiles

    @property
    def needs_ray(self) -> bool:
        return self.status.state != "done"


def plan_simulation(document: Document[SimulateSettings]) -> SimulatePlan:
    settings, detector = document.settings, document.detector
    recipe = {"detector": settings.detector, "algorithm": detector.algorithm} | physics_settings(settings)
    groups = detector.simulated_files(settings)
    owned = OwnedFiles(settings.output, "simulation")
    owned.check_free([name for group in groups for name in group])
    head = ("simulate", settings.detector, settings.output)
    if owned.is_current(recipe):
        status = Status(*head, "done")
    elif earlier := owned.record()["recipe"]:
        status = Status(*head, "outdated", "; ".join(differences(earlier, recipe)) or "a file is missing")
    else:
        status = Status(*head, "new")
    return SimulatePlan(document, status, recipe, groups, owned)
