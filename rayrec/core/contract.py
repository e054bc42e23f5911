"""What a detector gives the rest of rayrec. Each folder of `rayrec.detectors` exports one as `DETECTOR`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import pyarrow as pa

from rayrec.core.arrays import Arrays, Json
from rayrec.core.cuts import CutFlow
from rayrec.core.errors import JobError
from rayrec.core.export import Exporter
from rayrec.core.inputs import InputKind
from rayrec.core.method import Method, Model
from rayrec.core.page import Section
from rayrec.core.settings import EvaluateSettings, ReconstructSettings, SimulateSettings, TrainSettings
from rayrec.core.split import Sample
from rayrec.core.verdicts.measures import Fault, Measure

S = TypeVar("S", bound=SimulateSettings)
T = TypeVar("T", bound=TrainSettings)
R = TypeVar("R", bound=ReconstructSettings)

Tables = Mapping[str, pa.Table]
"""Rows of one run, by kind of input. A kind is absent if the run has no such file."""

MOST_EXAMPLES = 4


@dataclass(frozen=True)
class Conditions:
    """What side files such as run tables say, as JSON values. A change here outdates the work that it touches."""

    common: Json = field(default_factory=dict)
    per_run: dict[int, Json] = field(default_factory=dict)


@dataclass(frozen=True)
class Tally:
    """What happened to the events of one run. Tallies of batches and files add up."""

    cuts: CutFlow = field(default_factory=CutFlow)
    counts: Arrays = field(default_factory=dict)
    """Small histograms and sums, each of a fixed shape."""
    examples: tuple[Json, ...] = ()
    """A few events to display; the first are kept."""
    notes: tuple[str, ...] = ()
    """What the user should hear about this run. The terminal puts the run's number in front."""
    stretches: tuple[Json, ...] = ()
    """What held for some stretch of the run's events, such as its gains. All are kept, in no fixed order."""

    def __add__(self, other: "Tally") -> "Tally":
        counts = self.counts | {name: self.counts.get(name, 0) + value for name, value in other.counts.items()}
        examples = (self.examples + other.examples)[:MOST_EXAMPLES]
        notes = tuple(dict.fromkeys(self.notes + other.notes))
        return Tally(self.cuts + other.cuts, counts, examples, notes, self.stretches + other.stretches)


@dataclass(frozen=True)
class Selected:
    """Training rows, or scored rows, of one run or of a part of it."""

    table: pa.Table | None
    """Flat numeric columns, the same for every run, with `key` from `identity_key`. None: nothing passed."""
    tally: Tally
    refusal: str | None = None
    """Why the run is unfit to train on, or to score. It is named in the terminal and sets exit status 1."""


@dataclass(frozen=True)
class Review:
    """What the selected rows of all runs show, once they are seen together."""

    calibration: Json
    """It takes the place of the earlier one, and tells the methods which rows to leave out."""
    refused: dict[int, str] = field(default_factory=dict)
    """By run, as in `Selected`."""
    failures: list[str] = field(default_factory=list)
    """Parts of the detector that cannot be trained. They too set exit status 1."""
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class TrainingRecord:
    """All that a training report may draw on."""

    model: Model
    sample: Sample
    runs: dict[int, Tally]
    refused: dict[int, str]


@dataclass(frozen=True)
class Contender:
    """One method of one model in an evaluation, with the side files as that model reads them."""

    model: Model
    method: str
    conditions: Conditions


@dataclass(frozen=True)
class EvaluationRecord:
    """All that an evaluation's report may draw on."""

    contenders: dict[str, Contender]
    """By name. The others are compared with the first."""
    runs: dict[int, Tally]
    rows: pa.Table | None
    """The scorer's rows, ordered by `key`: all of them, or the two million with the lowest keys."""


@dataclass(frozen=True)
class Scorecard:
    figures: Json
    """For `evaluation.json`: under `models`, each contender's by its name. Arrays and NaN are allowed."""
    summary: list[str]
    """A few lines for the terminal."""
    sections: list[Section]
    warnings: list[str] = field(default_factory=list)


Scorer = Callable[[int, Tables], Selected]
"""Applies every contender to the same events, which come as they do to `select`. Threads may call it at once."""

Reconstructor = Callable[[int, pa.Table], tuple[pa.Table, Tally]]
"""Takes a run's number and some of its rows, perhaps none, and gives output rows without `run`.

The output has `event` and a dictionary-encoded `status`, and its schema never varies. No row may depend on where a
batch ends, unless the kind of input has a `window`. Threads may call it at once. It raises DataError for input that
cannot be right.
"""
SOURCE_ROW = "source_row"
"""Where output rows are not the batch's own, one for one, this column gives a row of the batch for each. It is not
written."""


class Detector(ABC, Generic[S, T, R]):
    """Stateless. Importing it stays quick: torch, scipy, numba and matplotlib load inside the calls that use them."""

    title: ClassVar[str]
    algorithm: ClassVar[int]
    """Raise it when the same input and settings would give another result: earlier work then counts as outdated."""
    whole_runs: ClassVar[bool]
    """`survey`, `select` and the scorer get a run's tables whole. Otherwise, a batch of whole events at a time."""
    side_inputs: ClassVar[tuple[str, ...]] = ()
    """Inputs that a `reconstruct` document may give beside the main one, and that the reconstructor reads itself."""
    simulate_settings: type[S]
    train_settings: type[T]
    reconstruct_settings: type[R]
    evaluate_settings: type[EvaluateSettings] = EvaluateSettings

    @abstractmethod
    def simulated_files(self, settings: S) -> list[list[str]]:
        """The Parquet files to write, relative to the output, in groups that are made together, such as a run's."""

    @abstractmethod
    def simulate(self, settings: S, group: int) -> list[pa.Table]:
        """A table for each file of one group of `simulated_files`."""

    def layout(self, settings: T) -> Json:
        """The part of the training settings that decides which columns a model reads. It is stored in the model."""
        return {}

    @abstractmethod
    def training_inputs(self, settings: T) -> Mapping[str, InputKind]:
        """The columns of each input that `settings` gives."""

    @abstractmethod
    def reconstruction_inputs(self, layout: Json) -> Mapping[str, InputKind]:
        """The columns of each kind of input that a model can reconstruct. A job gives exactly one."""

    def recognised_inputs(self) -> Mapping[str, InputKind]:
        """The inputs that `rayrec inspect` may suggest. One with no required column stands for any table of numbers."""
        return {}

    def conditions(self, settings: Any, layout: Json) -> Conditions:
        """Reads the side files, before Ray starts. Raises JobError or InputError, and NoInputError if none is there."""
        return Conditions()

    def check_run(self, conditions: Conditions, run: int) -> None:
        """Raises DataError if the side files do not allow a run to be reconstructed, so that a dry run can tell."""
        return

    @property
    def surveys(self) -> bool:
        return type(self).survey is not Detector.survey

    def survey(self, settings: T, conditions: Conditions, run: int, tables: Tables) -> Any:
        """An optional first pass over what `select` will get. It gives a small summary, for `calibrate`."""
        return None

    def calibrate(self, settings: T, conditions: Conditions, surveys: Sequence[Any]) -> Json:
        """Derives what selection needs from all the data, such as thresholds. It is stored in the model."""
        return {}

    @abstractmethod
    def select(self, settings: T, conditions: Conditions, calibration: Json, run: int, tables: Tables) -> Selected:
        """Applies the cuts, and builds the features."""

    def review(
        self, settings: T, conditions: Conditions, calibration: Json, sample: Sample, runs: Mapping[int, Tally]
    ) -> Review:
        """Holds the runs against each other before anything is fitted. Raises DataError if nothing can be."""
        return Review(calibration)

    @abstractmethod
    def method_names(self, settings: T) -> list[str]:
        """The methods that `settings` asks for, the one to use by default first."""

    @abstractmethod
    def fits(self, settings: T, calibration: Json, sample: Sample) -> dict[str, Method]:
        """Each of `method_names`, and any further fits that the report compares, such as held-out studies."""

    @abstractmethod
    def evaluate(self, settings: T, model: Model, sample: Sample) -> dict[str, dict[str, float]]:
        """A few headline figures per method, on rows that it was not fitted to. They are stored and printed.

        Those under any other name, such as a fit's, are only stored.
        """

    def test_events(self, model: Model, sample: Sample) -> pa.Table:
        """The test set for the user's own figures, if possible with each method's answers."""
        return sample.test.drop_columns("key")

    def model_summary(self, model: Model) -> list[str]:
        """Lines for the terminal after training, such as the thresholds that were derived."""
        return []

    def model_warnings(self, model: Model) -> list[str]:
        """What looks wrong in a trained model, for the terminal."""
        return []

    @abstractmethod
    def report(self, settings: T, record: TrainingRecord) -> list[Section]:
        """The detector's part of the training report. The cut flow, loss curves and provenance are added to it."""

    @abstractmethod
    def reconstructor(self, settings: R, conditions: Conditions, model: Model, method: str) -> Reconstructor:
        """Gets ready to reconstruct the one input that `settings` gives. It is built once per worker."""

    def exporters(self, settings: R) -> Mapping[str, Exporter]:
        """Writers for the keys that the detector adds to `export`. Raises JobError if one does not suit the input."""
        return {}

    def onnx_file(self, model: Model, method: str, part: str | None) -> bytes:
        """One method of a model, or of a named part such as a bar, for other programs. Raises JobError if it cannot."""
        raise JobError(f"a model of the detector {model.detector} has no network that can be exported")

    def run_warnings(self, model: Model, tally: Tally) -> list[str]:
        """What the user should hear of a reconstructed run, though it has no bearing on the verdict."""
        return []

    def measures(self, model: Model, tally: Tally) -> list[Measure]:
        """A reconstructed run's figures, for its verdict and the timelines. The tally may be an older version's."""
        return []

    def faults(self, model: Model, tally: Tally, neighbours: Sequence[Tally]) -> list[Fault]:
        """What is wrong with a run beyond its measures. The neighbours, perhaps none, have the same model."""
        return []

    def monitor(self, runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> list[Section]:
        """The detector's part of the monitoring report. Verdicts, timelines, cut flows and statuses are added to it."""
        return []

    def evaluation_inputs(self, settings: Any, layout: Json) -> Mapping[str, InputKind]:
        """The columns, with the truth, of each input that `settings` gives. Several models' columns are merged."""
        raise JobError(f"the detector {settings.detector} has no `evaluate` task")

    def scorer(self, settings: Any, contenders: Mapping[str, Contender]) -> Scorer:
        """Gets ready to score. It is built once per worker."""
        raise NotImplementedError

    def scorecard(self, settings: Any, record: EvaluationRecord) -> Scorecard:
        """An evaluation's figures. The cut flow, warnings and provenance are added to its sections."""
        raise NotImplementedError


AnyDetector = Detector[Any, Any, Any]
