"""YAML text to plain values that remember their lines. It builds no objects, and so runs no code."""

import os
import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from rayrec.core.errors import JobError

MOST_BYTES = 2**20
MOST_DEPTH = 32
MOST_VALUES = 100_000

Place = tuple[str | int, ...]
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "seq", "map")}


@dataclass
class RawDocument:
    value: Any = None
    lines: dict[Place, int] = field(default_factory=dict)


def parse_documents(text: str, name: str) -> list[RawDocument]:
    try:
        _check_depth(text, name)
        builder = _Builder(name)
        documents = [builder.document(node) for node in yaml.compose_all(text, Loader=yaml.BaseLoader)]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        braces = re.search(r"\{run\}|\$\{", "".join(text.splitlines()[line : line + 1]))
        hint = "; put quotes around a path that has {run} or ${NAME}" if braces else ""
        raise JobError(f"{name}, line {line + 1}: not valid YAML: {error.problem}{hint}") from error
    except yaml.YAMLError as error:
        raise JobError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from error
    return [document for document in documents if document.value is not None]


def _check_depth(text: str, name: str) -> None:
    """Reads events, which unlike nodes need no recursion."""
    depth = 0
    for event in yaml.parse(text, Loader=yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > MOST_DEPTH:
            raise JobError(f"{name}: nested more than {MOST_DEPTH} levels deep")


class _Builder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.values = 0

    def document(self, node: yaml.Node) -> RawDocument:
        self.lines: dict[Place, int] = {(): node.start_mark.line + 1}
        return RawDocument(self._build(node, (), 0), self.lines)

    def _fault(self, node: yaml.Node, cause: str) -> JobError:
        return JobError(f"{self.name}, line {node.start_mark.line + 1}: {cause}")

    def _build(self, node: yaml.Node, place: Place, depth: int) -> Any:
        self.values += 1
        if self.values > MOST_VALUES or depth > MOST_DEPTH:
            limits = f"{MOST_VALUES:,} values or {MOST_DEPTH} levels"
            raise self._fault(node, f"with its aliases expanded, the job has more than {limits}")
        if node.tag not in _PLAIN_TAGS:
            raise self._fault(node, f"YAML tags are not allowed: {node.tag}")
        if isinstance(node, yaml.ScalarNode):
            return self._scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [self._build(item, (*place, index), depth + 1) for index, item in enumerate(node.value)]
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._fault(key, "a key must be a name")
            if key.value in own:
                raise self._fault(key, f"the key '{key.value}' is given twice; is a `---` missing between documents?")
            if key.value != "<<":
                self.lines[(*place, key.value)] = key.start_mark.line + 1
                own[key.value] = self._build(value, (*place, key.value), depth + 1)
                continue
            for block in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(block, yaml.MappingNode):
                    raise self._fault(key, "`<<` merges blocks of keys")
                merged = self._build(block, place, depth + 1) | merged
        return merged | own

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        """YAML 1.2's types, without 1.1's traps: `0101` is not octal, and `no` is a name."""

        def variable(match: re.Match[str]) -> str:
            if not os.environ.get(match[1]):
                raise self._fault(node, f"the environment variable {match[1]} is not set")
            return os.environ[match[1]]

        text = _VARIABLE.sub(variable, node.value)
        if node.style:
            return text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if re.fullmatch(r"[-+]?(0|[1-9][0-9]{0,30})", text):
            return int(text)
        if re.fullmatch(r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?", text):
            return float(text)
        return text
