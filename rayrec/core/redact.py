"""Keeps credentials out of messages, provenance and reports."""

import os
import re
from typing import Any

_USER_INFO = re.compile(
    r"""(?<=://)(?:
        [^/\s:?\[]*:(?![0-9]+(?:[/\s:,?]|$))        # a user, and then not a port,
        (?:[^/\n]*@|[^\s@]*@)(?:[^\s?]*@)?          # but a password, which may hold @, / or spaces
        | (?<!abfs://)(?<!abfss://)(?<!wasb://)(?<!wasbs://)(?<!\baz://)  # On Azure, a container stands here.
        [^/\s?]+@                                   # a user or a token alone
    )""",
    re.VERBOSE,
)
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s\"]*[^\s'\":,]")
_SECRET_ENDINGS = ("SECRET", "TOKEN", "PASSWORD", "ACCESS_KEY_ID", "_KEY")
_SHORTEST_SECRET = 12  # A shorter value, such as "admin", is likely to be an innocent part of a path too.


def redact(text: str) -> str:
    """Hides the user, password and query of each URL, and the values of secret environment variables."""
    return _hidden(text, _secrets())


def without_controls(text: str) -> str:
    """A name could use them to drive a terminal. Tabs and line ends stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text)


def is_stored_form(stored: str, path: str) -> bool:
    """Whether a stored path is this one, though an earlier release may have hidden more or less of it."""
    return redact(stored) in (redact(path), redact(re.sub("://[^/]*@", "://***@", path)))


def redact_json(value: Any) -> Any:
    secrets = _secrets()

    def walk(part: Any) -> Any:
        if isinstance(part, dict):
            return {key: walk(item) for key, item in part.items()}
        if isinstance(part, list | tuple):
            return [walk(item) for item in part]
        return _hidden(part, secrets) if isinstance(part, str) else part

    return walk(value)


def _secrets() -> list[str]:
    values = (os.environ[name] for name in os.environ if name.endswith(_SECRET_ENDINGS))
    return [value for value in values if len(value) >= _SHORTEST_SECRET and not value.startswith("/")]


def _hidden(text: str, secrets: list[str]) -> str:
    text = _QUERY.sub(r"\1***", _USER_INFO.sub("***@", text))
    for secret in secrets:
        text = text.replace(secret, "***")
    return text
