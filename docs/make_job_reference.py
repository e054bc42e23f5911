"""Prints docs/job-reference.md from the settings: python docs/make_job_reference.py > docs/job-reference.md"""

import json
import re

from rayrec.core.settings import EvaluateSettings, Input, ReconstructSettings, SimulateSettings, TrainSettings
from rayrec.detectors import detector_names, get_detector
from rayrec.workflow.job.load import TASKS, settings_type

COMMON = {
    "simulate": SimulateSettings,
    "train": TrainSettings,
    "reconstruct": ReconstructSettings,
    "evaluate": EvaluateSettings,
}
HEAD = """# Job reference

Every key, with its default. [Jobs](jobs.md) has the rules around them. `docs/make_job_reference.py` writes this page.
"""


def blocks(field, definitions):
    return [(name, definitions[name]) for name in re.findall(r'"#/\$defs/(\w+)"', json.dumps(field))]


def rows(block, definitions, prefix=""):
    for key, field in block.get("properties", {}).items():
        inner = [(name, inner) for name, inner in blocks(field, definitions) if name not in ("Input", "SideTable")]
        default = "required" if key in block.get("required", []) else field.get("default")
        if default != "required":
            default = "" if default is None or (inner and isinstance(default, dict)) else f"`{json.dumps(default)}`"
        choices = [value for option in [field, *field.get("anyOf", [])] for value in option.get("enum", [])]
        text = " ".join(field.get("description", "").split())
        text += f" One of: {', '.join(map(str, choices))}." if choices else ""
        if text:
            yield prefix + key, default, text.replace("|", "\\|")
        for _, each in inner:
            yield from rows(each, definitions, f"{prefix}{key}.")


def table(title, lines):
    body = [f"| `{key}` | {default} | {text} |" for key, default, text in lines]
    return ["", f"## {title}", "", "| Key | Default | Meaning |", "|---|---|---|", *body] if body else []


def keys_of(model):
    schema = model.model_json_schema()
    return list(dict.fromkeys(rows(schema, schema.get("$defs", {}))))


def page():
    lines = table("Each input", keys_of(Input))
    for task in TASKS:
        common = keys_of(COMMON[task])
        lines += table(f"`{task}`", common)
        for name in detector_names():
            own = [row for row in keys_of(settings_type(get_detector(name), task)) if row not in common]
            lines += table(f"`{task}` with `detector: {name}`", own)
    return HEAD + "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(page(), end="")
