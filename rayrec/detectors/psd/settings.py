"""The keys of a scintillator bar's job documents. Lengths are in mm."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    Tag,
    field_validator,
    model_validator,
)

from rayrec.core.errors import suggest
from rayrec.core.settings import (
    EvaluateSettings,
    Inputs,
    ReconstructSettings,
    Settings,
    TrainSettings,
)
from rayrec.core.settings.inputs import Input, SideTable
from rayrec.networks.kan.grid import Grid
from rayrec.networks.kan.shape import Shape
from rayrec.networks.names import MOST_NETWORKS, Widths, check_methods, check_network_name, kind_of

METHODS = ("lightnet", "likelihood", "ratio", "mlp", "kan")
NETWORKS = {"lightnet": ("widths",), "mlp": ("widths", "head"), "kan": ("widths", "head", "grid", "order")}
"""The methods that are networks, and what a job can set for each."""
MOST_CHANNELS = 128
MOST_WEIGHTS = 5_000_000
HERD_CHANNELS = {"ch1": -150.0, "ch2": -120.0, "ch3": -90.0, "ch11": 150.0, "ch12": 120.0, "ch13": 90.0}


def check_channels(channels: dict[str, float]) -> dict[str, float]:
    if len(set(channels.values())) < 2:
        raise ValueError("a bar needs channels at two or more different positions")
    if len(channels) > MOST_CHANNELS:
        raise ValueError(f"a bar may have at most {MOST_CHANNELS} channels")
    # Readers match a column's name whatever its case, spaces and underscores.
    plain = {re.sub(r"[\s_]", "", name).casefold(): name for name in channels}
    if len(plain) < len(channels):
        raise ValueError("two channels have names that differ only in case, spaces or underscores")
    if taken := {"run", "event", "x", "y"} & set(plain):
        name = plain[min(taken)]
        raise ValueError(f"'{name}' cannot name a channel; choose another name, and map it under `columns`")
    return channels


Channels = Annotated[dict[str, float], AfterValidator(check_channels)]


def _is_a_file(value: Any) -> str:
    is_file = isinstance(value, str | SideTable) or (isinstance(value, dict) and isinstance(value.get("path"), str))
    return "[file]" if is_file else "[numbers]"


_File = Annotated[SideTable, Tag("[file]")]
ByChannel = Annotated[_File | Annotated[dict[str, float], Tag("[numbers]")], Discriminator(_is_a_file)]


def check_covers(key: str, values: object, channels: list[str], all_of_them: bool = True) -> None:
    """A setting that is given per channel must name no other."""
    if not isinstance(values, dict):
        return
    if unknown := [name for name in values if name not in channels]:
        raise ValueError(f"{key} names the unknown channel '{unknown[0]}'; {suggest(unknown[0], channels)}")
    if missing := [name for name in channels if name not in values and all_of_them]:
        raise ValueError(f"{key} has no value for the channel '{missing[0]}'")


class BarCalibration(Settings):
    """What may change between training and reconstruction."""

    pedestals: ByChannel | None = None
    """A pedestal run, a path with `{run}`, a table with a `run` column, or a number per channel."""
    gains: ByChannel | None = None
    """Known gains, as multiples of those in training, given as pedestals are. 0 leaves a channel out."""
    tracker_distance: float | None = None
    """From the plane of the tracks' `x0` and `y0` to the bar, in mm along the beam. Left out: as in training."""
    offset_x: float | None = None
    """Added to a track's x, in mm. Left out: as in training."""
    offset_y: float | None = None
    """Added to a track's y, in mm. Left out: as in training."""


class BarSettings(BarCalibration):
    """The bar or the plane of bars, and where it stands in the beam."""

    channels: Annotated[_File | Annotated[Channels, Tag("[numbers]")], Discriminator(_is_a_file)]
    """Each channel's name, and its position along the bar in mm; or a channel map, for a plane of bars."""
    times: dict[str, str] | None = None
    """For each channel that has one, the column with its time, in any unit."""
    low_gain: dict[str, str] | None = None
    """For each channel that has one, the column with its low-gain reading."""
    ends: tuple[float, float] | None = None
    """Where hits can lie, in mm along the bar. Left out: the span of the sensors and the scan."""
    saturation: float | dict[str, float] | None = None
    """The raw reading at which a channel saturates. Left out: found from the data."""
    tracker_distance: float = 0.0
    """From the plane of the tracks' `x0` and `y0` to the bar, in mm along the beam."""
    offset_x: float = 0.0
    """Added to a track's x, in mm, to give the position along the bar."""
    offset_y: float = 0.0
    """Added to a track's y, in mm, to give the distance from the bar's axis."""
    half_width: PositiveFloat | None = None
    """Train on events within this many mm of the bar's axis. Left out: on all, or as the channel map says."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if self.ends and self.ends[0] >= self.ends[1]:
            raise ValueError("ends: the first must be less than the second")
        if not isinstance(self.channels, dict):
            if self.times or self.low_gain:
                raise ValueError("with a channel map, `time` and `low_gain` are columns of that map")
            return self
        columns = list(self.channels)
        for key, named in (("times", self.times), ("low_gain", self.low_gain)):
            check_covers(key, named, list(self.channels), all_of_them=False)
            columns += (named or {}).values()
        if twice := [name for name in columns if columns.count(name) > 1]:
            raise ValueError(f"the column '{twice[0]}' is named twice")
        if self.times and len(self.times) < 2:
            raise ValueError("times: only differences count, so two or more channels need one")
        return self


class CutSettings(Settings):
    """The selection of training events. A limit that is left out is derived from the data."""

    threshold: float | dict[str, float] | None = None
    """The signal above its pedestal that every channel must exceed."""
    max_chi2: PositiveFloat | None = None
    """The largest track chi2."""
    max_slope: PositiveFloat | None = None
    """The largest difference between a track's slope and its run's median slope, in x and in y."""
    beam_spot_sigmas: PositiveFloat | None = 5.0
    """Keep tracks within this many widths of their run's beam spot; null keeps all."""
    ratio_sigmas: PositiveFloat | None = 2.0
    """For the paper's methods, keep left/right ratios within this many widths of their scan point's; null keeps all."""
    energy: tuple[NonNegativeFloat, PositiveFloat] | None = (0.5, 1.7)
    """For the paper's methods, keep each channel between these multiples of its scan point's median; null keeps all."""

    @field_validator("energy")
    @classmethod
    def _holds_the_median(cls, window: tuple[float, float] | None) -> tuple[float, float] | None:
        if window and not window[0] < 1 < window[1]:
            raise ValueError("the limits are multiples of the median signal, so 1 must lie between them")
        return window


class BarNetwork(Settings):
    """The shape of one network. What is left out stays as the method has it."""

    widths: Widths | None = None
    """Up to 8 hidden layers of up to 512 units. `mlp` and `kan` take two for each residual block."""
    head: Widths | None = None
    """For `mlp` and `kan`, the dense layers after the blocks, within the same limits."""
    grid: Annotated[int, Field(ge=2, le=50)] | None = None
    """For `kan`, the intervals of its splines, from 2 to 50."""
    order: Annotated[int, Field(ge=1, le=5)] | None = None
    """For `kan`, the degree of its splines, from 1 to 5."""

    def shape(self, kind: str) -> Shape:
        """Of `mlp` or `kan`."""
        grid = Grid(self.grid or Grid.intervals, self.order or Grid.degree) if kind == "kan" else None
        return Shape(self.widths or Shape.widths, self.head or Shape.head, grid)

    def check(self, name: str) -> None:
        check_network_name(name, list(NETWORKS))
        kind = kind_of(name)
        if foreign := [key for key, value in self if value and key not in NETWORKS[kind]]:
            raise ValueError(f"{name} has no `{foreign[0]}`; it takes: {', '.join(NETWORKS[kind])}")
        if kind == "lightnet":
            return
        if len(self.widths or ()) % 2:
            raise ValueError(f"{name} takes two widths for each residual block; the paper's are {list(Shape.widths)}")
        if (weights := self.shape(kind).weights(inputs=1)) > MOST_WEIGHTS:
            raise ValueError(f"{name} would have over {weights:,} weights, and the limit is {MOST_WEIGHTS:,}")


class BarInputs(Inputs):
    daq: Input
    """Raw readings: `event` and a column per channel."""
    tracker: Input | None = None
    """A track per trigger: `event, x0, y0`, and any of `slope_x, slope_y, chi2`."""


class WithTruth(Settings):
    """True positions come from the tracker, or else the run table, or else an `x` column of the DAQ files."""

    inputs: BarInputs
    bar: BarCalibration = BarCalibration()
    """What has changed since training."""
    run_table: SideTable | None = None
    """A table of `run` and the beam's `x`; or, with a tracker, of `run`, `shift_x` and `shift_y`, added to tracks."""

    @property
    def truth(self) -> Literal["tracker", "run_table", "column"]:
        return "tracker" if self.inputs.tracker else "run_table" if self.run_table else "column"


class BarTrain(WithTruth, TrainSettings):
    """True positions come from the tracker, or else the run table, or else an `x` column of the DAQ files."""

    bar: BarSettings
    cuts: CutSettings = CutSettings()
    networks: Annotated[dict[str, BarNetwork], Field(min_length=1, max_length=MOST_NETWORKS)] | None = None
    """Up to 12 networks to train beside `methods`, each under its name, as in `{kan-fine: {grid: 10}}`."""
    held_out: Literal["quick", "all", "none"] = "quick"
    """Which methods are fitted again without some scan points, for the report: `quick` leaves out `mlp` and `kan`."""

    @property
    def default_method(self) -> str:
        """The network is quicker, but knows only one bar's signals, in one gain range."""
        is_plain = isinstance(self.bar.channels, dict) and not (self.bar.times or self.bar.low_gain)
        return "lightnet" if is_plain else "likelihood"

    @field_validator("networks")
    @classmethod
    def _can_be_built(cls, networks: dict[str, BarNetwork] | None) -> dict[str, BarNetwork] | None:
        for name, network in (networks or {}).items():
            network.check(name)
        return networks

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        check_methods(self.methods, METHODS, self.networks)
        if not isinstance(self.bar.channels, dict):  # A channel map is checked once it has been read.
            return self
        channels = list(self.bar.channels)
        check_covers("bar.pedestals", self.bar.pedestals, channels)
        check_covers("bar.saturation", self.bar.saturation, channels)
        check_covers("cuts.threshold", self.cuts.threshold, channels)
        return self


class BarReconstruct(WithTruth, ReconstructSettings):
    """A tracker is not needed. Where there is one, its tracks measure the gains."""

    run_table: SideTable | None = None
    """With a tracker, a table of `run`, `shift_x` and `shift_y`, added to tracks."""

    @model_validator(mode="after")
    def _shifts_have_tracks(self) -> Self:
        if self.truth == "run_table":
            raise ValueError("in reconstruction, `run_table` only shifts tracks, so it needs `inputs.tracker`")
        return self


class BarEvaluate(WithTruth, EvaluateSettings):
    """True positions come from the tracker, or else the run table, or else an `x` column of the DAQ files."""
