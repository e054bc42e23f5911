"""The keys that say where files are, and how to read them."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, ValidationError, field_validator, model_validator

from rayrec.core.errors import JobError
from rayrec.core.settings.block import Location, Settings

MILLIMETRES = {"mm": 1.0, "cm": 10.0, "m": 1000.0, "um": 0.001, "µm": 0.001, "\u03bcm": 0.001, "in": 25.4}


class Source(Settings):
    """The keys that inputs and side tables share. One that is left out is None, so that it outdates no stored work."""

    path: Location
    """A path or fsspec URL. `{run}` matches the run number, and `*` matches anything."""
    columns: dict[str, str] = Field(default={})
    """Maps rayrec's column names to the file's. `name[3]` is an array element; a number counts text columns from 0."""
    channel: str | Annotated[list[str], Field(min_length=1)] | None = None
    """The column, or columns, that say whose hit a row or a vector element is. `adc[4]` is then channel 4's."""
    by_position: bool | None = None
    """`true` reads `adc[4]` as the fifth element even of vectors that look like lists of hits."""
    units: dict[str, str] | None = None
    """Lengths that are not in mm, as in `{x: cm}`: um, mm, cm, m or in."""
    format: Literal["parquet", "csv", "xlsx", "root", "hipo"] | None = None
    """The file format, where the name's ending does not tell."""
    tree: str | None = None
    """The TTree or RNTuple to read from a ROOT file that has several."""
    banks: dict[str, str] | list[str] | str | None = None
    """HIPO banks to read in place of the usual ones, such as `[TimeBasedTrkg::AITracks, TimeBasedTrkg::AIClusters]`."""
    sheet: str | None = None
    """The sheet to read from a workbook in which several have the columns."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a text file, where the file leaves it open."""

    @model_validator(mode="before")
    @classmethod
    def _from_bare_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    @field_validator("units")
    @classmethod
    def _units_are_known(cls, units: dict[str, str] | None) -> dict[str, str] | None:
        for name, unit in (units or {}).items():
            if unit not in MILLIMETRES:
                raise ValueError(f"'{name}' has the unknown unit '{unit}'; the choices are: um, mm, cm, m, in")
        return units

    @model_validator(mode="after")
    def _reads_vectors_one_way(self) -> Self:
        if self.channel and self.by_position:
            raise ValueError("vectors are read by `channel` or `by_position`, so give only one")
        return self

    @property
    def channel_columns(self) -> tuple[str, ...]:
        return (self.channel,) if isinstance(self.channel, str) else tuple(self.channel or ())


class SideTable(Source):
    """A run table, a pedestal file or a channel map. A bare path stands for `{path: ...}`."""


class Coincidence(Settings):
    time: str
    """The column with each hit's time."""
    window: NonNegativeFloat
    """An event is a hit and those that follow it by at most this much, in the column's unit."""


class Input(Source):
    """Files of one kind. A bare path stands for `{path: ...}`."""

    coincidence: Coincidence | None = None
    """Builds events by time, from the hits in all the files of a run."""

    @model_validator(mode="after")
    def _hits_have_channels(self) -> Self:
        if self.coincidence and not self.channel:
            raise ValueError("`coincidence` needs `channel`, the column that says whose hit a row is")
        return self


def checked_input(where: str, keys: dict[str, Any]) -> Input:
    """For keys that come from Python, and not from a job."""
    try:
        return Input.model_validate(keys)
    except ValidationError as error:
        first = error.errors()[0]
        raise JobError(": ".join([where, *map(str, first["loc"][:1]), first["msg"]])) from None
