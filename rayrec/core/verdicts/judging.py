"""Gives each run its verdict, from its detector's measures and faults."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from rayrec.core.contract import AnyDetector, Tally
from rayrec.core.method import Model
from rayrec.core.verdicts.measures import Fault, Measure, Verdict, departures, neighbourhood

FEWEST_EVENTS_FOR_NO_ROWS = 100


@dataclass(frozen=True)
class Judged:
    model: str
    """The id of the model that it was held against."""
    measures: list[Measure]
    faults: list[Fault]
    """The worst first, once it is judged."""

    @property
    def verdict(self) -> Verdict:
        return self.faults[0].verdict if self.faults else "good"

    @property
    def reasons(self) -> list[str]:
        return [fault.reason for fault in self.faults]


def judge(detector: AnyDetector, runs: Mapping[int, Tally], model_of: Callable[[int], Model]) -> dict[int, Judged]:
    by_model = defaultdict(list)
    for run in sorted(runs):
        by_model[model_of(run).id].append(run)
    judged: dict[int, Judged] = {}
    for alike in by_model.values():
        judged.update(zip(alike, _judge_alike(detector, model_of(alike[0]), [runs[run] for run in alike]), strict=True))
    return dict(sorted(judged.items()))


def _judge_alike(detector: AnyDetector, model: Model, tallies: list[Tally]) -> list[Judged]:
    """Runs of one model, in order."""
    runs, series = [], defaultdict(list)
    for place, tally in enumerate(tallies):
        near = neighbourhood(place, len(tallies))
        faults = detector.faults(model, tally, tallies[near.start : place] + tallies[place + 1 : near.stop])
        runs.append(Judged(model.id, detector.measures(model, tally), [*(faults or _emptiness(tally))]))
        for measure in runs[-1].measures:
            series[measure.name, tuple(measure.parts)].append((runs[-1], measure))
    for (name, _), own in series.items():
        for place, fault in departures([measure for _, measure in own]):
            faults = own[place][0].faults
            if not any(name in other.explains for other in faults):
                faults.append(fault)
    for run in runs:
        run.faults.sort(key=lambda fault: fault.verdict != "bad")
    return runs


def _emptiness(tally: Tally) -> list[Fault]:
    if not (events := tally.cuts.events_in):
        return [Fault("suspect", "it has no events")]
    if events >= FEWEST_EVENTS_FOR_NO_ROWS and not tally.cuts.events_out:
        commonest = max(tally.cuts.rejected, key=tally.cuts.rejected.__getitem__)
        return [Fault("bad", f"none of its {events:,} events gave a row; the commonest cause: {commonest}")]
    return []
