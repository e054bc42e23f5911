"""What a detector asks of the readers, and what they hand back."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from rayrec.core.arrays import Array, column
from rayrec.core.errors import JobError

AS_STORED = pa.null()
"""As a column's type: whole numbers stay whole, as int64, so that a 64-bit clock loses no digit. Gaps are null."""
ABSENT = float("-inf")
"""In a column of floats, the reading of a channel that a zero-suppressed event does not list."""
KEPT = "kept:"
"""In a batch, what stands before the name of each of `InputKind.kept`."""


@dataclass(frozen=True)
class Batch:
    """Rows of one run: `event` (int64), then the kind's columns in the kind's types.

    From a file of banks it also has `entry`, the event's place in the file, since event numbers may repeat there.
    """

    run: int
    table: pa.Table
    skipped: dict[str, int] = field(default_factory=dict)
    """Events that the reader could not turn into rows, by cause."""


@dataclass(frozen=True)
class Bank:
    """One table that a kind of input is made from."""

    names: tuple[str, ...]
    """Each event gives the rows of the first of these that it has."""
    columns: tuple[str, ...]
    optional: tuple[str, ...] = ()
    """Read as float32, and NaN where the bank lacks them."""
    needed: bool = True


@dataclass(frozen=True)
class Banks:
    """How a kind of input is stored in a file of event banks."""

    parts: Mapping[str, Bank]
    """By their role, such as `clusters`."""
    decode: Callable[[Mapping[str, Bank], int, Mapping[str, pa.Table]], Iterator[Batch]]
    """Takes `parts`, a count of whole events and a table per role, whose `entry` column numbers those events from 0.

    Its batches keep that column. In each table, `choice` says which of the bank's names a row is from.
    """
    kept_by: Mapping[str, str] = field(default_factory=dict)
    """By bank, the processing whose files have it."""

    def picking(self, wanted: str | Sequence[str] | Mapping[str, str]) -> "Banks":
        """With the banks that a job names, which must then be there. A bare name takes the role that it ends in."""
        if not isinstance(wanted, Mapping):
            names = [wanted] if isinstance(wanted, str) else wanted
            wanted = {next((role for role in self.parts if n.lower().endswith(role)), n): n for n in names}
            if len(wanted) < len(names):
                raise JobError(f"banks: two of {', '.join(names)} are of one kind")
        parts = dict(self.parts)
        for role, name in wanted.items():
            if role not in parts:
                raise JobError(f"banks: this input reads no '{role}'; it takes a bank for each of: {', '.join(parts)}")
            parts[role] = replace(parts[role], names=(name,), needed=True)
        return replace(self, parts=parts)

    def lacking(self, present: Container[str]) -> str | None:
        """What to say of a file that has only those banks, unless they suffice."""
        parts = [part for part in self.parts.values() if part.needed]
        absent = [bank for part in parts if not any(name in present for name in part.names) for bank in part.names]
        advice = [f"{bank} is kept by {self.kept_by[bank]}" for bank in absent if bank in self.kept_by]
        return ". ".join([f"no event has the bank {' or '.join(absent)}", *advice]) if absent else None


@dataclass(frozen=True)
class EventShape:
    """How the rows of a whole event look, so that two events with one number are noticed."""

    section: str
    """The column of the detector's independent parts."""
    layer: str
    """The column of the layers that a particle crosses."""


@dataclass(frozen=True)
class InputKind:
    """The columns of one kind of input, besides `run` and `event`."""

    required: Mapping[str, pa.DataType]
    optional: Mapping[str, pa.DataType] = field(default_factory=dict)
    """Read where the file has them."""
    grouped: bool = False
    """An event has many rows, so the file needs an `event` column, and no batch may cut an event in two."""
    shape: EventShape | None = None
    """For a grouped kind."""
    shares_events: bool = False
    """Each row stands alone, but neighbours with one number are one event, and no batch parts them."""
    banks: Banks | None = None
    window: int | None = None
    """A batch is this many entries of the file, however that is stored or split, so that rows may depend on their
    neighbours. A rest of under half as many goes with the last, and a window with several runs gives a batch each."""
    lengths: tuple[str, ...] = ()
    """The columns of floats that are lengths. They come in mm, whatever the input's `units`."""
    gaps: tuple[str, ...] = ()
    """The columns that are null, and no error, where a vector is too short to have their element."""
    kept: tuple[str, ...] = ()
    """Further columns, by the job's name or the file's, that come last and in their stored type. Of an event's
    several hits, the first gives the value."""


def event_identity(table: pa.Table) -> Array:
    """Per row of a batch, a number that the rows of one event share."""
    return column(table, "entry" if "entry" in table.column_names else "event")
