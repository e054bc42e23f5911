"""Which of the files that a model was trained on are still there."""

import os
from dataclasses import dataclass, field

from rayrec.core.arrays import Json
from rayrec.core.redact import is_stored_form, redact_json
from rayrec.core.settings import TrainSettings
from rayrec.io.storage.patterns import Match, Pattern
from rayrec.io.storage.urls import is_local, without_query


@dataclass
class TrainedOn:
    files: int = 0
    archived: int = 0
    """Files that went into the model, and are gone."""
    has_changed: bool = False
    """A file is new, or not as it was."""
    failures: list[str] = field(default_factory=list)
    """Those of the model's that concern what is still there."""

    def __str__(self) -> str:
        verb = "is" if self.archived == 1 else "are"
        return f"{self.archived:,} of the model's {self.files:,} training files {verb} archived"


def trained_on(provenance: Json, settings: TrainSettings, files: dict[str, list[Match]]) -> TrainedOn:
    """No file counts as archived if the job has been pointed at other files."""
    then = provenance["settings"]
    found = TrainedOn(len(provenance["inputs"]), failures=provenance["failures"])
    for kind, source in settings.inputs.given().items():
        earlier = then["inputs"].get(kind)
        if not earlier or not _is_same_pattern(earlier["path"], then["model"], source.path, settings.model):
            return TrainedOn(failures=provenance["failures"])
        pattern = Pattern(earlier["path"])
        present = (file for match in files[kind] for file in match.files if _is_there(file))
        stamps = dict(redact_json([(file.name, file.entry.stamp) for file in present]))
        for file in (file for file in provenance["inputs"] if file["input"] == kind):
            name = without_query(file["path"]).removeprefix(f"{pattern.folder}/")
            if pattern.run_in(name) not in settings.wanted_runs:
                continue
            if name in stamps:
                found.has_changed |= stamps.pop(name) != file["stamp"]
                continue
            refusal = f"run {pattern.run_in(name)}: "
            own = [cause for cause in provenance["failures"] if file["path"] in cause or cause.startswith(refusal)]
            found.archived += not own
            found.failures = [cause for cause in found.failures if cause not in own]
        found.has_changed |= bool(stamps)
    return found


def _is_there(match: Match) -> bool:
    """A link may outlive its file."""
    return not is_local(match.entry.url) or os.path.exists(match.entry.url)


def _is_same_pattern(earlier: str, earlier_model: str, path: str, model: str) -> bool:
    """A folder with the inputs and the model may have moved as a whole."""
    if all(map(is_local, (earlier, earlier_model, path, model))):
        return earlier == path or os.path.relpath(earlier, earlier_model) == os.path.relpath(path, model)
    return is_stored_form(earlier, path)
