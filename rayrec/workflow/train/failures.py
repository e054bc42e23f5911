"""The record of a training that gave no model, which tells a watch whether another try is of any use."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rayrec.core.arrays import Json
from rayrec.core.digest import digest
from rayrec.core.errors import DataError, JobError, StorageError
from rayrec.core.settings import TrainSettings
from rayrec.io.storage.lease import LeaseLost
from rayrec.io.storage.urls import is_storage_fault, remove
from rayrec.workflow.failures import PastFailure, read_failure, write_failure
from rayrec.workflow.pipeline import Failure


def _folder(settings: TrainSettings) -> str:
    return f"{settings.model}/_rayrec/failed"


def _record(settings: TrainSettings, recipe: Json) -> str:
    return f"{_folder(settings)}/{digest(recipe)}.json"


def past_failure(settings: TrainSettings, recipe: Json) -> PastFailure | None:
    return read_failure(_record(settings, recipe), settings)


@contextmanager
def failure_recorded(settings: TrainSettings, recipe: Json) -> Iterator[None]:
    try:
        yield
    except LeaseLost:
        raise
    except Exception as error:
        if not is_storage_fault(error):
            with suppress(StorageError, OSError):
                earlier = past_failure(settings, recipe)
                remove(_folder(settings), recursive=True)
                failure = Failure(str(error), lasting=isinstance(error, DataError | JobError))
                write_failure(_record(settings, recipe), settings, failure, earlier)
        raise
    remove(_folder(settings), recursive=True)
