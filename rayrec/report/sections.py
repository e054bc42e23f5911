"""The sections that every detector's reports have."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from rayrec.core.arrays import Json
from rayrec.core.contract import Tally
from rayrec.core.cuts import CutFlow
from rayrec.core.method import Model
from rayrec.core.page import Paragraph, Plot, Section, Table
from rayrec.core.redact import redact
from rayrec.core.runs import RunRanges

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STATUS_PREFIX = "status "
MOST_WARNINGS_SHOWN = 20


def statuses(tally: Tally) -> dict[str, int]:
    """Output rows by `status`."""
    named = ((name, count) for name, count in tally.counts.items() if name.startswith(STATUS_PREFIX))
    return {name.removeprefix(STATUS_PREFIX): int(count) for name, count in named if count}


def folded(warnings: list[str], fewest: int = 3) -> list[str]:
    """Warnings of several runs that differ only in their figures become one, which names the other runs."""
    alike: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for text in warnings:
        found = re.match(r"run ([0-9]+): (.*)", text, re.DOTALL)
        kind = re.sub(r"(?<![\w\[])[-+]?[0-9][0-9.,]*", "#", found[2]) if found else text
        alike[kind].append((int(found[1]) if found else 0, text))
    lines: list[str] = []
    for own in alike.values():
        runs, texts = zip(*own, strict=True)
        lines += texts if len(set(runs)) < fewest else [f"{texts[0]} (likewise runs {RunRanges.of(runs[1:])})"]
    return lines


def warnings_section(warnings: list[str]) -> list[Section]:
    warnings = [redact(text) for text in warnings]
    shown = folded(warnings)[:MOST_WARNINGS_SHOWN]
    blocks: list[Paragraph | Table] = [Paragraph(text, warning=True) for text in shown]
    if len(shown) < len(warnings):
        blocks.append(Table("warnings", "All warnings.", [{"warning": text} for text in warnings]))
    return [Section("Warnings", blocks)] if warnings else []


def cut_flow_section(runs: Mapping[int, Tally]) -> Section:
    total = sum((tally.cuts for tally in runs.values()), CutFlow())
    left = total.events_in
    steps: list[Json] = [{"cut": "all events", "rejected": 0, "left": left, "left, %": 100.0}]
    for name, rejected in total.rejected.items():
        left -= rejected
        steps.append({"cut": name, "rejected": rejected, "left": left, "left, %": 100 * left / max(total.events_in, 1)})
    per_run = [
        {"run": run, "events in": tally.cuts.events_in}
        | {name: tally.cuts.rejected.get(name, 0) for name in total.rejected}
        | {"events out": tally.cuts.events_out}
        for run, tally in runs.items()
    ]
    caption = "The cuts in the order applied. An event counts against the first cut that it fails."
    by_run = Table("cut_flow_by_run", "Events rejected by each cut, per run.", per_run)
    return Section("Cut flow", [Table("cut_flow", caption, steps), by_run])


def status_section(runs: Mapping[int, Tally]) -> Section:
    names = list(dict.fromkeys(name for tally in runs.values() for name in statuses(tally)))
    rows = [{"run": run} | dict.fromkeys(names, 0) | statuses(tally) for run, tally in runs.items()]
    return Section("Statuses", [Table("statuses", "Output rows by status, per run.", rows)])


def training_section(model: Model) -> list[Section]:
    networks = {name: fitted.training for name, fitted in model.fits.items() if fitted.training}
    if not networks:
        return []
    rows = [
        {
            "fit": name,
            "epochs": len(record["train_loss"]),
            "best epoch": record["best_epoch"],
            "validation loss": min(record["validation_loss"]),
            "workers": record["workers"],
            "CPU seconds": record["cpu_seconds"],
        }
        for name, record in networks.items()
    ]
    caption = "Loss during training, each in its network's own scale. The dot marks the epoch that was kept."
    inches = (min(3.4 * len(networks), 8.5) + 0.8, 2.9 * -(-len(networks) // 3))
    plot = Plot("loss", caption, partial(_draw_losses, networks), inches)
    return [Section("Training", [plot, Table("training", "The networks that were trained.", rows)])]


def _draw_losses(networks: dict[str, Json], figure: "Figure") -> None:
    for place, (name, record) in enumerate(networks.items(), 1):
        axes = figure.add_subplot(-(-len(networks) // 3), min(len(networks), 3), place)
        epochs, best = range(1, len(record["train_loss"]) + 1), record["best_epoch"]
        axes.plot(epochs, record["train_loss"], label="training")
        axes.plot(epochs, record["validation_loss"], label="validation")
        axes.plot(best, record["validation_loss"][best - 1], "ko", markersize=4)
        losses = record["train_loss"] + record["validation_loss"]
        scale = "log" if 0 < 10 * min(losses) < max(losses) else "linear"
        axes.set(title=name, xlabel="Epoch", ylabel="Loss", yscale=scale)
        axes.locator_params(axis="x", integer=True, nbins=6)
        axes.legend()


def provenance_section(model: Model) -> Section:
    provenance = model.provenance
    facts = {"model": model.id, "rayrec": provenance["rayrec"], "trained": provenance["created"]}
    rows = [{"item": item, "value": value} for item, value in (facts | flatten(provenance["settings"])).items()]
    inputs = [{"input": file["input"], "file": file["path"], "bytes": file["bytes"]} for file in provenance["inputs"]]
    made = Table("provenance", "How the model was made, with the defaults that applied.", rows)
    return Section("Provenance", [made, Table("inputs", "The files that were read.", inputs)])


def flatten(value: Any, path: str = "") -> dict[str, str]:
    """Nested settings as dotted names and text."""
    if isinstance(value, dict):
        parts = (flatten(item, f"{path}.{key}".lstrip(".")) for key, item in value.items() if item is not None)
        return {name: text for part in parts for name, text in part.items()}
    return {path: value if isinstance(value, str) else json.dumps(value)}
