"""Faults that a user can act on. They print as one message; any other exception is a bug."""

from collections.abc import Iterable
from difflib import get_close_matches


class RayrecError(Exception):
    """The job broke: exit status 1."""


class JobError(RayrecError):
    """A mistake in the command or the job: exit status 2."""


class NoInputError(JobError):
    """No file is there yet. A watch goes on waiting for one."""


class StorageError(RayrecError):
    """Storage failed, through no fault of the file, so a later try may succeed."""


class InputError(RayrecError):
    """One input file is at fault. It fails alone."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(path, cause)
        self.path = path
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


class LayoutError(InputError):
    """A readable file lacks what the job asks of it, such as a column or a tree."""


class AccessError(InputError):
    """A file could not be reached. That may pass without any change to the file."""


class DataError(RayrecError):
    """Rows that cannot be right, found by code that does not know their file. The caller adds its name."""


def suggest(name: str, valid: Iterable[str], most: int = 20) -> str:
    """The end of a message about an unknown name: the nearest valid one, or else the choices."""
    choices = {choice.lower(): choice for choice in valid}
    if nearest := get_close_matches(name.lower(), choices, n=1):
        return f"did you mean '{choices[nearest[0]]}'?"
    shown = ", ".join(list(choices.values())[:most]) or "none"
    return f"the choices are: {shown}" + (", ..." if len(choices) > most else "")
