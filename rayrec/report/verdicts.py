"""The runs that are not good, and an entry for every run, on pages of their own."""

from collections import Counter, defaultdict
from collections.abc import Mapping

from rayrec.core.arrays import Json
from rayrec.core.contract import Tally
from rayrec.core.page import Link, PageBlock, Paragraph, Section, Table
from rayrec.core.verdicts.judging import Judged
from rayrec.core.verdicts.measures import Measure
from rayrec.report.sections import statuses

RUNS_PER_PAGE = 100
MOST_PARTS_ACROSS = 8


def _pages(runs: Mapping[int, Judged]) -> dict[str, list[int]]:
    numbers = list(runs)
    shares = (numbers[first : first + RUNS_PER_PAGE] for first in range(0, len(numbers), RUNS_PER_PAGE))
    return {f"Runs {share[0]} to {share[-1]}": share for share in shares}


def _row(run: int, page: str, judged: Judged) -> Json:
    return {"run": Link(str(run), page, f"Run {run}"), "verdict": judged.verdict, "reasons": "; ".join(judged.reasons)}


def verdict_section(runs: Mapping[int, Judged]) -> Section:
    counts = Counter(judged.verdict for judged in runs.values())
    said = ", ".join(f"{counts[name]:,} {name}" for name in ("good", "suspect", "bad"))
    advice = " Do not use a bad run as it is, and look at a suspect one first." * (counts["good"] < len(runs))
    blocks: list[PageBlock] = [Paragraph(f"{said}.{advice}", warning=bool(advice))]
    rows = [_row(run, page, runs[run]) for page, own in _pages(runs).items() for run in own if runs[run].faults]
    if rows:
        rows.sort(key=lambda row: row["verdict"] != "bad")
        blocks.append(Table("verdicts", "The runs that are not good. A run's number leads to the evidence.", rows))
    return Section("Verdicts", blocks)


def run_sections(runs: Mapping[int, Judged], tallies: Mapping[int, Tally]) -> list[Section]:
    """A list of the pages, for the first page, and then the pages."""
    index, sections = [], []
    for page, own in _pages(runs).items():
        counts = Counter(runs[run].verdict for run in own)
        index.append({"runs": Link(page, page)} | {name: counts[name] for name in ("good", "suspect", "bad")})
        sections += [Section(f"Run {run}", _entry(runs[run], tallies[run]), page) for run in own]
    return [
        Section("All runs", [Table("", "Each run has an entry, with its verdict and its figures.", index)]),
        *sections,
    ]


def _entry(judged: Judged, tally: Tally) -> list[PageBlock]:
    facts = [f"{tally.cuts.events_in:,} events, with the model {judged.model}"]
    for label, counts in (("Rows", statuses(tally)), ("Events without a row", tally.cuts.rejected)):
        if listed := ", ".join(f"{name} {count:,}" for name, count in counts.items() if count):
            facts.append(f"{label}: {listed}")
    blocks: list[PageBlock] = [Paragraph(f"{judged.verdict.capitalize()}. {'. '.join(facts)}.")]
    for fault in judged.faults:
        blocks += [Paragraph(f"{fault.verdict.capitalize()}: {fault.reason}.", warning=True), *fault.evidence]
    blocks += [Paragraph(note) for note in tally.notes]
    alike = defaultdict(list)
    for measure in judged.measures:
        alike[tuple(measure.parts)].append(measure)
    return blocks + [Table("", "", _figures(parts, measures)) for parts, measures in alike.items()]


def _figures(parts: tuple[str, ...], measures: list[Measure]) -> list[Json]:
    values = {measure.name: measure.values.tolist() for measure in measures}
    if 1 < len(parts) <= MOST_PARTS_ACROSS:
        return [{"": name} | dict(zip(parts, own, strict=True)) for name, own in values.items()]
    return [({"": part} if part else {}) | {n: own[k] for n, own in values.items()} for k, part in enumerate(parts)]
