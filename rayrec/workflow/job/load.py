"""A job: validated documents, in order."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from pydantic import ValidationError

from rayrec.core.arrays import Json
from rayrec.core.contract import AnyDetector
from rayrec.core.errors import JobError, suggest
from rayrec.core.settings import TaskSettings
from rayrec.detectors import detector_names, get_detector
from rayrec.io.storage.urls import filesystem, is_local
from rayrec.workflow.job.mistakes import explain
from rayrec.workflow.job.yaml_text import MOST_BYTES, Place, RawDocument, parse_documents

S = TypeVar("S", bound=TaskSettings, covariant=True)
JobLike = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""A job file, or a document as a dict, or a list of them."""

TASKS = ("simulate", "train", "reconstruct", "evaluate")


@dataclass(frozen=True)
class Document(Generic[S]):
    settings: S
    where: str
    """The file and line, for messages."""
    job_outputs: tuple[str, ...] = ()
    """The data sets that its job writes."""
    retrain: bool = False
    """Train even though some of the files that the model was trained on are gone."""
    force: bool = False
    """Do the work even where it is done."""
    retry: bool = True
    """Try again the files that have failed for good, and have not changed."""

    @property
    def detector(self) -> AnyDetector:
        return get_detector(self.settings.detector)


@dataclass(frozen=True)
class Job:
    documents: list[Document[Any]]

    @classmethod
    def of(cls, documents: list[Document[Any]]) -> "Job":
        outputs = tuple(each.settings.output for each in documents if each.settings.task == "reconstruct")
        return cls([replace(each, job_outputs=outputs) for each in documents])

    def retraining(self, retrain: bool) -> "Job":
        return Job([replace(each, retrain=retrain) for each in self.documents])

    def redoing(self, force: bool, retry: bool, reconstruction_only: bool) -> "Job":
        def is_forced(each: Document[Any]) -> bool:
            return force and (each.settings.task == "reconstruct" or not reconstruction_only)

        return Job([replace(each, force=is_forced(each), retry=retry) for each in self.documents])

    def to_json(self) -> list[Json]:
        """With variables and paths resolved, so that it means the same in another process."""
        return [
            {
                "where": each.where,
                "retrain": each.retrain,
                "force": each.force,
                "retry": each.retry,
                "settings": each.settings.model_dump(mode="json", exclude_unset=True, by_alias=True),
            }
            for each in self.documents
        ]

    @classmethod
    def from_json(cls, documents: list[Json]) -> "Job":
        def document(where: str, settings: Json, **options: Any) -> Document[Any]:
            return Document(validate(RawDocument(settings), where, "/"), where, **options)

        return cls.of([document(**each) for each in documents])


def settings_type(detector: AnyDetector, task: str) -> type[TaskSettings]:
    model: type[TaskSettings] = getattr(detector, f"{task}_settings")
    return model


def load_job(path: JobLike) -> Job:
    if not isinstance(path, str | os.PathLike):
        return _from_values([path] if isinstance(path, Mapping) else path)
    name = os.fspath(path)
    url = os.path.abspath(os.path.expanduser(name)) if is_local(name) else name
    try:
        fs, inner = filesystem(url)
        with fs.open(inner, "rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise JobError(f"{name}: a job file may have at most {MOST_BYTES // 2**20} MiB")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise JobError(f"{name}: cannot read the job file: {error.strerror or error}") from error
    except UnicodeDecodeError as error:
        raise JobError(f"{name}: a job file is UTF-8 text, and this is not") from error
    folder = os.path.dirname(url)
    documents = [
        Document(validate(raw, name, folder), f"{name}, line {raw.lines[()]}") for raw in parse_documents(text, name)
    ]
    if not documents:
        raise JobError(f"{name}: the job file is empty; `rayrec init` writes starter jobs")
    return Job.of(documents)


def _from_values(documents: Sequence[Mapping[str, Any]]) -> Job:
    """They pass through the same reader as a file, as JSON. Paths are relative to the working folder."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(key): plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return list(map(plain, value))
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        if value is None or isinstance(value, str | int | float | os.PathLike):
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        raise JobError(f"the job holds a {type(value).__name__}; `rayrec.train` takes tables in memory")

    found = []
    for number, document in enumerate(documents, 1):
        where = f"the job, document {number}"
        for raw in parse_documents(json.dumps(plain(document), ensure_ascii=False), where):
            found.append(Document(validate(RawDocument(raw.value), where, os.getcwd()), where))
    if not found:
        raise JobError("the job has no document")
    return Job.of(found)


def validate(raw: RawDocument, name: str, folder: str) -> Any:
    """The settings of one document, with paths made absolute from `folder`."""

    def mistake(place: Place, cause: str) -> JobError:
        line = next((raw.lines[place[:n]] for n in range(len(place), -1, -1) if place[:n] in raw.lines), None)
        return JobError(f"{name}, line {line}: {cause}" if line else f"{name}: {cause}")

    if not isinstance(raw.value, dict):
        raise mistake((), "a document is a block of keys, with a `task` and a `detector`")
    for key, choices in (("task", TASKS), ("detector", detector_names())):
        if key not in raw.value:
            if near := next((given for given in raw.value if suggest(given, [key]).startswith("did")), None):
                raise mistake((near,), f"unknown key '{near}'; did you mean '{key}'?")
            raise mistake((), f"the key '{key}' is missing; the choices are: {', '.join(choices)}")
        if raw.value[key] not in choices:
            raise mistake((key,), f"unknown {key} '{raw.value[key]}'; {suggest(str(raw.value[key]), choices)}")
    model = settings_type(get_detector(raw.value["detector"]), raw.value["task"])
    try:
        return model.model_validate(raw.value, context={"folder": folder})
    except ValidationError as error:
        raise mistake(*explain(error, model, raw.value)) from error
