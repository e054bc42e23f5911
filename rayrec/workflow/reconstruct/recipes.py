"""A recipe is all that decides a file's output, besides the file and its runs' conditions."""

from collections.abc import Iterable
from functools import cache

from rayrec.core.arrays import Json
from rayrec.core.contract import Conditions
from rayrec.core.digest import digest
from rayrec.core.runs import RunRanges
from rayrec.core.settings import ReconstructSettings
from rayrec.io.storage.publish import read_json
from rayrec.workflow.job.load import Document
from rayrec.workflow.recipe import changes, recipe_of
from rayrec.workflow.reconstruct.bookkeeping.ledger import Ledger
from rayrec.workflow.reconstruct.models import ModelChoice

SIDE_FILE_CHANGED = "the run's entry in a side file changed"


def conditions_digest(conditions: Conditions, runs: Iterable[int]) -> str:
    """For a file that says itself which runs it holds."""
    return digest({run: conditions.per_run[run] for run in runs if run in conditions.per_run})


class Recipes:
    def __init__(
        self, document: Document[ReconstructSettings], models: list[ModelChoice], conditions: Conditions | None
    ) -> None:
        """Without conditions, the side files are gone, and count as unchanged."""
        self._models, ledger = models, Ledger(document.settings.output)
        self._ignored = ["side files"] if conditions is None else []
        self._common = recipe_of(document, {"side files": conditions and digest(conditions.common)})
        self._common.pop("data", None)  # It only labels the report.
        self.used: dict[str, Json] = {}
        self._name, self.changes = cache(self._make), cache(self._changes)
        self._stored = cache(lambda name: self.used.get(name) or read_json(ledger.recipe_url(name)) or {})

    def name(self, run: int | None) -> str:
        """The recipe of one run or, for None, of a file that may hold any."""
        return self._name(tuple(i for i, model in enumerate(self._models) if run is None or run in model.runs))

    def _make(self, indices: tuple[int, ...]) -> str:
        chosen = [self._models[i] for i in indices]
        by_runs = {str(model.runs): {"model": model.manifest.get("id"), "method": model.method} for model in chosen}
        models = by_runs[str(chosen[0].runs)] if len(chosen) == 1 else {"model": by_runs, "method": None}
        recipe = self._common | models
        self.used[digest(recipe)] = recipe
        return digest(recipe)

    def _changes(self, old_name: str, run: int | None) -> str:
        """How the recipe of a run, or of any, differs from an earlier one."""
        if old_name == self.name(run):
            return ""
        old, new = self._stored(old_name), self.used[self.name(run)]
        if new["model"] is None:
            return "the model is about to be trained"
        if run is not None and isinstance(old.get("model"), dict):
            old = old | next((own for runs, own in old["model"].items() if run in RunRanges.parse(runs)), {})
        return changes(old, new, ignored=self._ignored)
