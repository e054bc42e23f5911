"""The keys that every detector's job documents share. A detector subclasses these to add its own."""

from itertools import combinations
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from rayrec.core.runs import RunRanges, WantedRuns
from rayrec.core.settings.block import Location as Location
from rayrec.core.settings.block import ResolvedPath as ResolvedPath
from rayrec.core.settings.block import Settings as Settings
from rayrec.core.settings.block import resolve_path as resolve_path
from rayrec.core.settings.inputs import Input as Input


def _run_ranges(given: str | int | list[str | int]) -> str:
    text = ",".join(map(str, given)) if isinstance(given, list) else str(given)
    return str(RunRanges.parse(text)) if text.strip() else ""


Runs = Annotated[str | int | list[str | int], AfterValidator(_run_ranges)]


class Inputs(Settings):
    """A detector subclasses this with a field per kind of input, the main one first."""

    def given(self) -> dict[str, Input]:
        return {name: source for name, source in self if source is not None}


class Training(Settings):
    """Overrides of each network's own recipe."""

    epochs: PositiveInt | None = None
    """Passes over the training set."""
    batch_size: PositiveInt | None = None
    """Examples per step, over all workers."""
    learning_rate: PositiveFloat | None = None
    """Adam's peak learning rate."""
    workers: PositiveInt = 1
    """Ray Train workers for each network. Different networks train side by side anyway."""
    gpus: Literal[0, 1] = 0
    """GPUs per worker."""
    seed: NonNegativeInt = 0
    """Seeds the first weights and the shuffling."""


class Export(Settings):
    """A detector subclasses this with a field for each of its `exporters`."""

    root: Location | None = None
    """The folder for a ROOT file of each input's rows, as the TTree `results`."""


class TaskSettings(Settings):
    task: str
    """`simulate`, `train`, `reconstruct` or `evaluate`."""
    detector: str
    """The detector's name."""
    runs: Runs | None = None
    """Take only these runs, as in `101-120,125`. Earlier outputs of other runs are withdrawn, as for `skip_runs`."""
    skip_runs: Runs | None = None
    """Leave out these runs. Their outputs are withdrawn from the data set until the runs are taken off this list."""

    @field_validator("runs")
    @classmethod
    def _takes_some_run(cls, runs: str | None) -> str | None:
        if runs == "":
            raise ValueError("it is empty; leave it out to take all runs")
        return runs

    @property
    def wanted_runs(self) -> WantedRuns:
        return WantedRuns(*(RunRanges.parse(str(text)) if text else None for text in (self.runs, self.skip_runs)))


class SimulateSettings(TaskSettings):
    output: Location
    """The folder for the simulated files."""
    seed: NonNegativeInt = 0
    """The same seed gives the same events."""


class TrainSettings(TaskSettings):
    inputs: Inputs
    model: Location
    """The folder for the model."""
    report: Location | None = None
    """The folder for the report."""
    methods: Annotated[list[str], Field(min_length=1)] | None = None
    """Methods to fit on one split and compare. Left out: the default method and the cheap baseline."""
    training: Training = Training()
    split: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (6.0, 2.0, 2.0)
    """Shares of the training, validation and test sets."""
    data: Literal["measured", "simulated"] | None = None
    """Labels the report and the model. Files from rayrec's simulators are labelled by themselves."""


class EvaluateSettings(TaskSettings):
    inputs: Inputs
    model: Location | Annotated[list[Location] | dict[str, Location], Field(min_length=1)]
    """A model folder, or several to compare with the first: a list, or named as in `{old: models/a, new: models/b}`."""
    methods: Annotated[list[str], Field(min_length=1)] | None = None
    """The methods of each model to score. Left out: the one that reconstruction would apply."""
    report: Location
    """The folder for the report, and for its figures as `evaluation.json`."""
    data: Literal["measured", "simulated"] | None = None
    """Labels the report. Files from rayrec's simulators are labelled by themselves."""
    workers: PositiveInt | None = None
    """The most Ray tasks at once. Left out: one per CPU."""
    gpus: Literal[0, 1] = 0
    """GPUs per worker."""


class ReconstructSettings(TaskSettings):
    inputs: Inputs
    model: Location | Annotated[dict[str, Location], Field(min_length=1)]
    """A model folder, or one per range of runs, as in `{101-120: models/a, 121-: models/b}`."""
    method: str | None = None
    """The method to apply. Left out: the default method, or else the first that was listed in training."""
    output: Location
    """The folder for the Parquet data set."""
    keep: list[Annotated[str, Field(min_length=1)]] | None = None
    """Columns of the input to carry into the output, unchanged. One that has a result's name gets `input_` in front."""
    export: Export | None = None
    """Further formats to write, each into a folder of its own."""
    report: Location | None = None
    """The folder for a monitoring report on every run in the output."""
    data: Literal["measured", "simulated"] | None = None
    """Labels the report. Files from rayrec's simulators are labelled by themselves."""
    allow_copies: bool = False
    """Reconstruct a file even if its events are already in the output, from another file."""
    workers: PositiveInt | None = None
    """The most Ray tasks at once. Left out: one per CPU."""
    gpus: Literal[0, 1] = 0
    """GPUs per worker."""

    @field_validator("model")
    @classmethod
    def _ranges_are_disjoint(cls, model: str | dict[str, str]) -> str | dict[str, str]:
        ranges = [] if isinstance(model, str) else [RunRanges.parse(text) for text in model]
        for first, second in combinations(ranges, 2):
            if first.overlaps(second):
                raise ValueError(f"the run ranges {first} and {second} overlap")
        return model

    def models(self) -> dict[RunRanges, str]:
        by_text = {"0-": self.model} if isinstance(self.model, str) else self.model
        return {RunRanges.parse(text): folder for text, folder in by_text.items()}
