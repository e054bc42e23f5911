"""Turns pydantic's list of complaints into one sentence about one key."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rayrec.core.errors import suggest
from rayrec.workflow.job.yaml_text import Place


def explain(error: ValidationError, model: type[BaseModel], document: Any) -> tuple[Place, str]:
    """Where the first mistake stands, and what it is."""

    def telling(detail: ErrorDetails) -> tuple[bool, int, bool]:
        # A misspelt key also leaves the right one missing, and a union complains once for each of its members.
        return detail["type"] == "extra_forbidden", len(_place(detail, document)), detail["type"] == "value_error"

    detail = max(error.errors(), key=telling)
    place = _place(detail, document)
    if detail["type"] == "extra_forbidden":
        key = str(place[-1])
        return place, f"unknown key '{key}'{_within(place[:-1])}; {suggest(key, _keys(model, place[:-1]))}"
    if detail["type"] == "missing" and isinstance(detail["loc"][-1], str):
        return place, f"the key '{detail['loc'][-1]}' is missing{_within(place)}"
    cause = detail["msg"].removeprefix("Value error, ")
    if detail["type"] in ("model_type", "dict_type"):
        cause = "expected a block of keys"
    if detail["type"] != "value_error" and not isinstance(detail["input"], dict | list):
        cause = f"{cause[0].lower()}{cause[1:]}, but it is {detail['input']!r:.80}"
    return place, f"{_dotted(place)}: {cause}" if place else cause


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


def _within(place: Place) -> str:
    return f" in {_dotted(place)}" if place else ""


def _place(detail: ErrorDetails, value: Any) -> Place:
    """The part of pydantic's location that is in the document, without the names of union members."""
    place = []
    for step in detail["loc"]:
        if step in (value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()):
            place.append(step)
            value = value[step]
    return tuple(place)


def _keys(annotation: Any, place: Place) -> Iterator[str]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
        if not place:
            yield from fields
        elif field := fields.get(str(place[0])):
            yield from _keys(field.annotation, place[1:])
    else:
        below = place[1:] if get_origin(annotation) in (dict, list, tuple) else place
        for member in get_args(annotation):
            yield from _keys(member, below)
