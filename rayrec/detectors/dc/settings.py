"""The keys of drift-chamber jobs."""

from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from rayrec.core.settings import (
    EvaluateSettings,
    Export,
    Input,
    Inputs,
    Location,
    ReconstructSettings,
    Settings,
    SimulateSettings,
    TrainSettings,
)
from rayrec.networks.names import MOST_NETWORKS, Width, check_methods, check_network_name

METHODS = ("surface", "linear", "autoencoder")
PAPER_WIDTHS = (12, 6, 12)
MOST_CLUSTERS_PER_RUN = 15_000_000
Corruption = Literal["all", "random"]
OneToSix = Annotated[int, Field(ge=1, le=6)]
Wire = Annotated[int, Field(ge=1, le=112)]


class DeadRegion(Settings):
    """Wires that give no hit."""

    superlayer: OneToSix
    """The superlayer."""
    wires: tuple[Wire, Wire]
    """The first and the last dead wire."""
    sector: OneToSix | None = None
    """The sector. Left out: all six."""

    @field_validator("wires")
    @classmethod
    def _in_order(cls, wires: tuple[int, int]) -> tuple[int, int]:
        if wires[0] > wires[1]:
            raise ValueError("the last dead wire comes before the first")
        return wires


class ChamberSimulation(SimulateSettings):
    track_runs: Annotated[int, Field(ge=0, le=100)] = 2
    """Runs of complete tracks to train on, in `tracks/`, numbered from 1."""
    tracks: Annotated[int, Field(ge=1, le=2_000_000)] = 2500
    """Tracks in each file of `tracks/` and of `incomplete/`."""
    event_runs: Annotated[int, Field(ge=0, le=9000)] = 2
    """Runs to reconstruct, in `incomplete/`, `clusters/` and `hits/`, numbered from 101."""
    events: Annotated[int, Field(ge=1, le=500_000)] = 5000
    """Events in each file of `clusters/` and of `hits/`."""
    particles: Annotated[float, Field(ge=1, le=50)] = 2.5
    """The mean number of charged particles in an event."""
    field: Annotated[float, Field(ge=-2, le=2)] = -1.0
    """The torus setting, as a share of full current. Below 0 it bends electrons toward the beam."""
    solenoid: Annotated[float, Field(ge=-2, le=2)] = -1.0
    """The solenoid setting, as a share of full current."""
    noise: Annotated[float, Field(ge=0, le=50)] = 0.3
    """The mean number of noise clusters in each superlayer of a sector."""
    hit_efficiency: Annotated[float, Field(ge=0.5, le=1)] = 0.96
    """The chance that a live wire gives a hit."""
    dead: tuple[DeadRegion, ...] = (
        DeadRegion(sector=2, superlayer=3, wires=(33, 48)),
        DeadRegion(sector=5, superlayer=6, wires=(17, 32)),
    )
    """Dead regions in the runs to reconstruct."""

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.events * (6 * self.particles + 36 * self.noise) > MOST_CLUSTERS_PER_RUN:
            raise ValueError(f"a run would hold over {MOST_CLUSTERS_PER_RUN:,} clusters; use more runs of fewer events")
        return self


class TrainingInputs(Inputs):
    tracks: Input | None = None
    """A row per track: `wire_1` to `wire_6`, with 0 or nothing for a missing wire."""
    clusters: Input | None = None
    """A row per cluster: `event`, `sector`, `superlayer`, `cluster`, `wire`, and perhaps `slope` and `true_track`."""
    hits: Input | None = None
    """As `clusters`, with a row per hit wire, and `layer` in place of `slope`."""

    @model_validator(mode="after")
    def _enough(self) -> Self:
        if not self.given():
            raise ValueError("give one or more of tracks, clusters and hits")
        return self


class ChamberInputs(TrainingInputs):
    @model_validator(mode="after")
    def _enough(self) -> Self:
        if len(self.given()) != 1:
            raise ValueError("give exactly one of tracks, clusters and hits")
        return self

    @property
    def kind(self) -> str:
        return next(iter(self.given()))


class ChamberNetwork(Settings):
    """The shape of one autoencoder."""

    widths: tuple[Annotated[Width, Field(ge=12)], Annotated[Width, Field(ge=3)], Annotated[Width, Field(ge=6)]] = (
        PAPER_WIDTHS
    )
    """Its three hidden layers: at least 12, 3 and 6 units, and at most 512."""


class ChamberTraining(TrainSettings):
    inputs: TrainingInputs
    """The tracks to learn from. Whole events also teach slopes and noise, and need no labels."""
    corruption: Corruption = "all"
    """How the `autoencoder` that ships is trained: on six copies of each track, or with one `random` wire hidden."""
    networks: Annotated[dict[str, ChamberNetwork], Field(min_length=1, max_length=MOST_NETWORKS)] | None = None
    """Up to 12 autoencoders to train beside `methods`, each under its name, as in `{autoencoder-wide: {...}}`."""

    @field_validator("networks")
    @classmethod
    def _well_named(cls, networks: dict[str, ChamberNetwork] | None) -> dict[str, ChamberNetwork] | None:
        for name in networks or ():
            check_network_name(name, ["autoencoder"])
        return networks

    @model_validator(mode="after")
    def _methods_are_known(self) -> Self:
        check_methods(self.methods, METHODS, self.networks)
        return self


class Finding(Settings):
    """How tracks are found among clusters."""

    min_score: Annotated[float, Field(ge=-30)] = -1.0
    """The lowest `score` of a track. Raise it for fewer fakes; lower it for more tracks."""
    missing_share: Annotated[float, Field(gt=0, lt=1)] = 0.35
    """The prior share of tracks that lack a cluster. The lower, the more readily a sixth cluster joins a track."""
    most_combinations: Annotated[int, Field(ge=1, le=10**12)] = 20_000_000
    """A sector whose pruned search tries more combinations than this gives no track, and is counted and reported."""


class ChamberExport(Export):
    hipo: Location | None = None
    """The folder for a copy of each HIPO input, with the tracks that were found as its bank `ai::tracks`."""


class ChamberEvaluation(EvaluateSettings):
    inputs: ChamberInputs
    """Complete tracks whose wires to infer, or clusters or hits with `true_track`."""
    finding: Finding = Finding()
    """How tracks are found among clusters."""
    luminosities: tuple[Annotated[int, Field(ge=1, le=20)], ...] = (1, 2, 3, 4, 6)
    """For each point of the luminosity scan, how many events are laid over each other."""


class ChamberReconstruction(ReconstructSettings):
    inputs: ChamberInputs
    """The tracks to complete, or the clusters or hits to find tracks in."""
    finding: Finding = Finding()
    """How tracks are found among clusters."""
    export: ChamberExport | None = None
    """Further formats to write, each into a folder of its own."""
