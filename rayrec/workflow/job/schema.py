"""A JSON Schema of a job's documents, from the settings, so that editors complete and check them."""

from pydantic.json_schema import models_json_schema

from rayrec.core.arrays import Json
from rayrec.detectors import detector_names, get_detector
from rayrec.workflow.job.load import TASKS, settings_type


def job_schema() -> Json:
    models = {(name, task): settings_type(get_detector(name), task) for name in detector_names() for task in TASKS}
    references, schema = models_json_schema([(model, "validation") for model in models.values()])
    cases = []
    for (name, task), model in models.items():
        keys = {"detector": {"const": name}, "task": {"const": task}}
        cases.append({"if": {"properties": keys, "required": list(keys)}, "then": references[model, "validation"]})
    definitions = schema["$defs"]
    for name in {"Input", "SideTable"} & set(definitions):
        definitions[name] = {"anyOf": [{"type": "string"}, definitions[name]]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A document of a rayrec job",
        "type": "object",
        "required": ["task", "detector"],
        "properties": {"task": {"enum": list(TASKS)}, "detector": {"enum": detector_names()}},
        "allOf": cases,
        "$defs": definitions,
    }
