"""Each run's verdict. Verdicts are stored with a hash of the records behind them, so `status` seldom has to judge."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from rayrec.core.contract import Tally
from rayrec.core.digest import digest
from rayrec.core.errors import JobError
from rayrec.core.method import Model
from rayrec.core.settings import ReconstructSettings
from rayrec.core.verdicts.judging import Judged, judge
from rayrec.core.verdicts.measures import Verdict
from rayrec.io.storage.publish import read_json, write_json
from rayrec.version import __version__
from rayrec.workflow.job.load import Document
from rayrec.workflow.model_folder import read_manifest, read_model
from rayrec.workflow.reconstruct.bookkeeping.ledger import Holdings, Ledger
from rayrec.workflow.reconstruct.monitoring.totals import Records, RunTotal, records_of, run_totals, write_totals

FORMAT_VERSION = 1
Verdicts = dict[int, tuple[Verdict, list[str]]]


@dataclass(frozen=True)
class Judgement:
    totals: dict[int, RunTotal]
    model_of: Callable[[int], Model]
    runs: dict[int, Judged]

    @property
    def verdicts(self) -> Verdicts:
        return {run: (judged.verdict, judged.reasons) for run, judged in self.runs.items()}


def _url(ledger: Ledger) -> str:
    return f"{ledger.folder}/monitoring/verdicts.json"


def basis_of(records: Records) -> str:
    return digest([__version__, [(name, runs) for name, (_, runs) in records.items()]])


def stored_verdicts(ledger: Ledger) -> tuple[str, Verdicts]:
    """Also gives their `basis_of`."""
    with suppress(JobError):  # A damaged file is made again.
        if (stored := read_json(_url(ledger))) and stored["format_version"] == FORMAT_VERSION:
            return stored["basis"], {int(run): (verdict, why) for run, (verdict, why) in stored["runs"].items()}
    return "", {}


def store(ledger: Ledger, records: Records, judgement: Judgement) -> None:
    write_totals(ledger, judgement.totals)
    stored = {"format_version": FORMAT_VERSION, "basis": basis_of(records), "runs": judgement.verdicts}
    write_json(_url(ledger), stored, indent=None)


def current_verdicts(document: Document[ReconstructSettings], holdings: Holdings) -> Verdicts:
    """It writes nothing."""
    if not (records := records_of(holdings)):
        return {}
    basis, verdicts = stored_verdicts(Ledger(document.settings.output))
    return verdicts if basis == basis_of(records) else judge_output(document, records, {}).verdicts


def judge_output(
    document: Document[ReconstructSettings], records: Records, fresh: Mapping[str, dict[int, Tally]]
) -> Judgement:
    """Each run is held against the model that made it or, where that is gone, the one that the job gives it now."""
    totals, folders = run_totals(Ledger(document.settings.output), records, fresh), document.settings.models()
    in_data_set = {run for _, runs in records.values() for run in runs}

    @cache
    def find(identity: str | None, own_folder: str) -> Model | None:
        for place in (*(f"{folder}/versions/{identity}" for folder in folders.values()), own_folder):
            if manifest := read_manifest(place):
                return read_model(place, manifest)
        return None

    first = next(iter(folders.values()))
    found = {
        run: find(total.model, next((folder for runs, folder in folders.items() if run in runs), first))
        for run, total in totals.items()
    }
    models = {run: model for run, model in found.items() if model}
    tallies = {run: totals[run].tally for run in models if run in in_data_set}
    return Judgement(totals, models.__getitem__, judge(document.detector, tallies, models.__getitem__))
