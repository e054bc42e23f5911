"""What a running job tells its user. Events cross processes and clusters as lines of JSON."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from rayrec.core.redact import redact_json

PREFIX = "rayrec-event "


@dataclass(frozen=True)
class Progress:
    stage: str
    done: int = 0
    total: int | None = None
    is_delay: bool = False
    """It says what the job waits for, which belongs in a log too."""


@dataclass(frozen=True)
class Result:
    """How one document of a job ended."""

    task: str
    detector: str
    target: str
    state: Literal["done", "up to date", "failed", "skipped", "refused"]
    """`done` allows for `failures` of single inputs. `refused` is a mistake in the job."""
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return 2 if self.state == "refused" else int(bool(self.failures))


@dataclass(frozen=True)
class Ended:
    """The last event of a job."""

    exit_status: int
    fault: str | None = None
    """Why the job as a whole could not start or go on."""


Event = Progress | Result | Ended
_TYPES: dict[str, type[Event]] = {kind.__name__: kind for kind in (Progress, Result, Ended)}


def encode(event: Event) -> str:
    return PREFIX + json.dumps([type(event).__name__, redact_json(asdict(event))])


def decode(line: str) -> Event | None:
    """None for a line of Ray's own."""
    if PREFIX not in line:
        return None
    (kind, values), _ = json.JSONDecoder().raw_decode(line.partition(PREFIX)[2])
    return _TYPES[kind](**values)
