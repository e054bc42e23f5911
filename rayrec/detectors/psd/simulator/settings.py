"""The keys of a `simulate` document for bars. Lengths are in mm."""

from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from rayrec.core.settings import SimulateSettings
from rayrec.detectors.psd.bar import Bar
from rayrec.detectors.psd.plane import Plane
from rayrec.detectors.psd.settings import HERD_CHANNELS, Channels, check_covers

Share = Annotated[float, Field(ge=0, le=1)]
Count = Annotated[int, Field(ge=0, le=500)]


class BarSimulate(SimulateSettings):
    """A position scan, a pedestal run and an evenly lit run. The defaults resemble the HERD prototype."""

    channels: Channels = HERD_CHANNELS
    """Each channel's name, and its position along the bar in mm."""
    bars: tuple[Count, Count] | None = None
    """Makes a plane, with so many bars along x and along y, and a channel map. Each run lights a strip along each."""
    scan: tuple[float, float] | None = None
    """The first and last beam position, in mm. Left out: from the first channel to the last."""
    scan_points: Annotated[int, Field(ge=2, le=10_000)] = 21
    """Evenly spaced beam positions, a run each."""
    first_run: NonNegativeInt = 101
    """The number of the scan's first run. The evenly lit run follows the last."""
    events: PositiveInt = 1500
    """Triggers per scan point."""
    flood_events: PositiveInt = 20_000
    """Triggers in the evenly lit run."""
    beam_width: tuple[NonNegativeFloat, NonNegativeFloat] = (3.0, 9.0)
    """The beam spot's σ along and across the bar, in mm."""
    half_widths: tuple[PositiveFloat, PositiveFloat] = (15.0, 25.0)
    """Half the width of the trapezoid's top and bottom, in mm."""
    attenuation_length: PositiveFloat = 370.0
    """The distance over which light falls by a factor e, in mm."""
    direct_light: NonNegativeFloat = 0.6
    """Extra light from a hit under a sensor, as a share of the guided light."""
    direct_light_range: PositiveFloat = 16.0
    """The distance in mm at which direct light has halved."""
    photoelectrons: PositiveFloat = 420.0
    """Guided photoelectrons from a minimum-ionising particle next to a sensor."""
    charge: PositiveInt | Annotated[dict[PositiveInt, PositiveFloat], Field(min_length=1)] = 1
    """The particles' charge, or each charge's share of the beam. Light grows as its square."""
    birks: NonNegativeFloat | None = None
    """Birks' saturation: light grows as Z² / (1 + birks · (Z² − 1)). Left out: none."""
    gains: PositiveFloat | dict[str, PositiveFloat] = 2.5
    """ADC counts per photoelectron: per channel, or one value that the channels scatter about."""
    pedestal: NonNegativeFloat = 210.0
    """The value that the channels' pedestals scatter about, in ADC counts."""
    noise: NonNegativeFloat = 6.0
    """Electronic noise, in ADC counts."""
    adc_max: Annotated[int, Field(gt=0, lt=2**31)] = 8191
    """The ADC's highest reading."""
    low_gain_ratio: Annotated[float, Field(gt=1)] | None = None
    """Adds a reading `<channel>_low` whose gain is so many times lower."""
    time_resolution: PositiveFloat | None = None
    """Adds a time `<channel>_time` in ns, with this σ at 100 photoelectrons, a cable delay and a time walk."""
    signal_speed: PositiveFloat | None = None
    """Of the light along the bar, in mm/ns. Left out: 150."""
    tracker_distance: float = 400.0
    """From the tracker to the bar, in mm."""
    lost_triggers: Share = 0.04
    """The share of triggers that each system misses."""
    noise_triggers: Share = 0.03
    """The share of triggers with no particle in the bar."""
    pile_up: Share = 0.03
    """The share of triggers with a second particle."""
    bad_fits: Share = 0.04
    """The share of tracks that are fitted badly, with a high chi2."""
    wrong_tracks: Share = 0.01
    """The share of tracks that belong to another particle."""
    gain_drift: dict[str, NonNegativeFloat] | None = None
    """By channel, the factor that its gain has slowly reached at the end of the evenly lit run."""
    gain_steps: dict[str, NonNegativeFloat] | None = None
    """By channel, the factor by which its gain steps in the evenly lit run."""
    dead_channels: list[str] | None = None
    """The channels that die in the evenly lit run."""
    faults_from: Share | None = None
    """The share of that run after which gains step and channels die. Left out: half."""

    @property
    def plane(self) -> Plane:
        """The bars of a layer lie side by side, about the middle of the other layer's."""
        bar, width = Bar.of(self.channels), 2 * max(self.half_widths)
        middle, bars = min(bar.positions) + bar.span / 2, list[Bar]()
        for axis, count in zip("xy", self.bars or (0, 0), strict=True):
            for place in range(count):
                names, centre = (
                    (f"{axis}{place}_{name}" for name in bar.names),
                    middle + width * (place - (count - 1) / 2),
                )
                bars.append(Bar(tuple(names), bar.positions, name=f"{axis}{place}", index=len(bars), axis=axis))
                bars[-1] = replace(bars[-1], centre=centre, half_width=min(self.half_widths))
        return Plane(tuple(self._with_columns(own) for own in bars or [bar]))

    def _with_columns(self, bar: Bar) -> Bar:
        times = {name: f"{name}_time" for name in bar.names if self.time_resolution}
        return replace(bar, times=times, low_gain={name: f"{name}_low" for name in bar.names if self.low_gain_ratio})

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        check_covers("gains", self.gains, list(self.channels))
        if self.bars == (0, 0):
            raise ValueError("bars: a plane needs at least one")
        faults = {"gain_drift": self.gain_drift, "gain_steps": self.gain_steps}
        for key, named in (faults | {"dead_channels": dict.fromkeys(self.dead_channels or (), 0.0)}).items():
            check_covers(key, named, self.plane.channels, all_of_them=False)
        return self
