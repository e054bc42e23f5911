"""Submits a job, with rayrec's own code, through a cluster's Jobs API."""

import asyncio
import json
import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import ClientError

from rayrec.core.arrays import Json
from rayrec.core.errors import JobError, RayrecError
from rayrec.core.redact import redact
from rayrec.engine.launch import DRIVER, PACKAGE, relay
from rayrec.engine.local import QUIET
from rayrec.io.storage.temporary import temporary_folder
from rayrec.io.storage.urls import is_local
from rayrec.workflow.events import Ended, Event, Progress, decode
from rayrec.workflow.job.load import Job
from rayrec.workflow.job.paths import paths_in

T = TypeVar("T")

RECONNECT_SECONDS = 300.0
START_SECONDS = 30.0
SILENCE_SECONDS = 60.0
"""A connection can die without a sign, so a log that is quiet for so long is opened anew."""
_BROKEN = (OSError, ClientError, RuntimeError)


def check_shippable(job: Job, shared_filesystem: bool) -> None:
    for document in job.documents:
        for path in paths_in(document.settings):
            if is_local(path) and not shared_filesystem:
                raise JobError(
                    f"{document.where}: {path} is a path of this machine, which the cluster cannot see; "
                    "use a URL such as s3://..., or add --shared-filesystem if every node mounts it"
                )
            if redact(path) != path:
                raise JobError(
                    f"{document.where}: {redact(path)} holds a credential, which any user of the cluster could read; "
                    "put it in the cluster's environment instead"
                )


def submit_to_cluster(
    order: Json, title: str, address: str, wait: bool, emit: Callable[[Event], None]
) -> tuple[str, Ended]:
    """Gives the job's id on the cluster, and how it ended. `title` is the name of its file."""
    address = address if "://" in address else f"http://{address}"
    if not address.startswith(("http://", "https://")):
        raise JobError(f"--address {address}: give the Jobs API, such as http://head:8265")
    emit(Progress("Submitting"))
    stem = re.sub(r"[^A-Za-z0-9]+", "_", redact(title).rsplit(".", 1)[0])[:60]
    name = f"rayrec-{stem}_{uuid.uuid4().hex[:12]}"
    with _quiet_client_settings(), _cluster_faults(address), temporary_folder("rayrec-order-") as folder:
        from ray.job_submission import JobSubmissionClient

        client = JobSubmissionClient(address)
        Path(folder, "order.json").write_text(json.dumps(order | {"cluster_job": name}))
        runtime = {"working_dir": folder, "py_modules": [str(PACKAGE)], "env_vars": QUIET}
        try:
            _through_breaks(partial(_submit, client, name, redact(title), runtime))
            return name, relay(_log_lines(client, name), emit) if wait else _await_start(client, name)
        except KeyboardInterrupt:
            try:
                client.stop_job(name)
            except _BROKEN as error:
                raise RayrecError(_lost(address, name, error)) from error
            raise
        except _BROKEN as error:
            raise RayrecError(_lost(address, name, error)) from error


def _lost(address: str, name: str, error: BaseException) -> str:
    return (
        f"{address}: lost touch with the cluster, where the job {name} may still be running ({error}). "
        "`rayrec status` shows how far it has come, and `rayrec cancel` ends it"
    )


def _through_breaks(request: Callable[[], T]) -> T:
    """Repeats a request for as long as the cluster may take to come back."""
    deadline = time.monotonic() + RECONNECT_SECONDS
    while True:
        try:
            return request()
        except _BROKEN:
            if time.monotonic() > deadline:
                raise
            time.sleep(1)


def _submit(client: Any, name: str, title: str, runtime: Json) -> None:
    try:
        command = f"python -m {DRIVER} cluster order.json"
        client.submit_job(entrypoint=command, submission_id=name, runtime_env=runtime, metadata={"job_name": title})
    except RuntimeError as error:
        if f"{name} already exists" in str(error):
            return  # An earlier try arrived, and only its answer was lost.
        if re.search("status code 50[234]", str(error)):  # From a proxy on the way.
            raise
        raise RayrecError(f"the cluster refused the job: {error}") from error


def _await_start(client: Any, name: str) -> Ended:
    """Until the job has planned its work and begun its record, `status` and `cancel` could not see it."""
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        events = [event for event in decode(client.get_job_logs(name).split("\n")) if not isinstance(event, str)]
        if events:
            return events[-1] if isinstance(events[-1], Ended) and events[-1].fault else Ended(0)
        time.sleep(0.3)
    return Ended(0)


def _log_lines(client: Any, name: str) -> Iterator[str]:
    """The driver's lines as they come, through broken connections, and then the cluster's word on the job."""
    seen = 0
    while True:
        job = _through_breaks(partial(client.get_job_info, name))
        ended = job.status.is_terminal()
        rest, number = "", 0
        for text in [_through_breaks(partial(client.get_job_logs, name))] if ended else _tail(client, name):
            *lines, rest = (rest + text).split("\n")
            yield from lines[max(seen - number, 0) :]
            number += len(lines)
            seen = max(seen, number)
        if ended:
            yield (job.message or "").partition(", last available logs")[0]
            return


def _tail(client: Any, name: str) -> Iterator[str]:
    """The log from its start, until the job ends or the connection breaks or falls silent."""
    stream = client.tail_job_logs(name)

    async def next_text() -> str | None:
        return await asyncio.wait_for(anext(stream, None), SILENCE_SECONDS)

    with asyncio.Runner() as runner:
        try:
            while (text := runner.run(next_text())) is not None:
                yield text
        except _BROKEN:
            time.sleep(1)


@contextmanager
def _quiet_client_settings() -> Iterator[None]:
    """Ray lets these variables override the address that it is given."""
    hidden = {name: os.environ.pop(name) for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS") if name in os.environ}
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)
        os.environ.update(hidden)


@contextmanager
def _cluster_faults(address: str) -> Iterator[None]:
    from ray.exceptions import AuthenticationError

    try:
        yield
    except AuthenticationError as error:
        raise JobError(f"{address} refused the token; set RAY_AUTH_TOKEN to the cluster's") from error
    except _BROKEN as error:
        raise RayrecError(f"{address}: cannot reach the cluster's Jobs API: {error}") from error
