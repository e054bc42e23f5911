"""Files appear whole or not at all: each is written aside, and then takes its name in one step."""

import json
import os
import socket
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from rayrec.core.arrays import Json
from rayrec.core.digest import digest
from rayrec.core.errors import JobError, StorageError
from rayrec.io.storage.temporary import raise_if_full
from rayrec.io.storage.urls import OBJECT_STORES, ask, filesystem, is_local, read_bytes, remove, with_retries

_DRAFT = ".rayrec-draft."
_ABANDONED_AFTER_SECONDS = 24 * 3600


def process_name() -> str:
    return f"{digest(socket.gethostname(), 8)}-{os.getpid()}"


def has_ended(name: str) -> bool:
    """Whether a `process_name` is known to have ended, which can only be seen on its own host."""
    import psutil

    host, _, pid = name.partition("-")
    if not process_name().startswith(f"{host}-") or not pid.isdigit():
        return False
    try:
        return bool(psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def is_abandoned(process: str, written_at: float) -> bool:
    return has_ended(process) or time.time() - written_at > _ABANDONED_AFTER_SECONDS


class Draft:
    """A local file that replaces `url` on `publish`. Its hidden name keeps it from readers of the data set."""

    def __init__(self, url: str, drafts_folder: str | None = None) -> None:
        self.url = url
        self._name = f"{_DRAFT}{process_name()}.{uuid.uuid4().hex}"
        folder = (drafts_folder or os.path.dirname(url)) if is_local(url) else tempfile.gettempdir()
        _make_folder(folder)
        self.path = os.path.join(folder, self._name)

    def publish(self, durably: bool = True) -> None:
        if is_local(self.url):
            if durably:  # Or a power cut could leave the new name on a partial file.
                with open(self.path, "rb", buffering=0) as file:
                    os.fsync(file.fileno())
            move(self.path, self.url)
        else:
            ask(self.url, self._upload)

    def _upload(self, fs: Any, target: str) -> None:
        if self.url.startswith(OBJECT_STORES):
            fs.put_file(self.path, target)
        else:
            folder = target.rpartition("/")[0]
            fs.makedirs(folder, exist_ok=True)
            fs.put_file(self.path, f"{folder}/{self._name}")
            fs.mv(f"{folder}/{self._name}", target)

    def __enter__(self) -> "Draft":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.path)
        raise_if_full(error, os.path.dirname(self.url) if is_local(self.url) else None)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):  # It nearly always is, and asking costs a tenth.
        os.makedirs(folder, exist_ok=True)


def move(url: str, target: str) -> None:
    """Within one file system. On an object store, a kill may leave the file under both names."""
    if is_local(url):
        _make_folder(os.path.dirname(target))
        os.replace(url, target)
    elif url.startswith(OBJECT_STORES):
        ask(url, lambda fs, path: fs.cp_file(path, filesystem(target)[1]))
        remove(url)
    else:
        ask(target, lambda fs, path: fs.makedirs(path.rpartition("/")[0], exist_ok=True))
        ask(url, lambda fs, path: fs.mv(path, filesystem(target)[1]))


def sweep_drafts(folder: str) -> None:
    """Deletes the drafts that killed processes left for a folder."""
    for draft in Path(folder if is_local(folder) else tempfile.gettempdir()).glob(f"{_DRAFT}*"):
        with suppress(FileNotFoundError, PermissionError):
            if is_abandoned(draft.name.split(".")[2], draft.stat().st_mtime):
                draft.unlink()


def write_bytes(url: str, content: bytes, durably: bool = True) -> None:
    def write() -> None:
        with Draft(url) as draft:
            with open(draft.path, "wb") as file:
                file.write(content)
            draft.publish(durably)

    with_retries(write, url)


def write_json(url: str, value: Any, indent: int | None = 1, durably: bool = True) -> None:
    write_bytes(url, json.dumps(value, indent=indent, default=lambda number: number.tolist()).encode(), durably)


def read_json(url: str) -> Any:
    """None where there is no such file."""
    try:
        return json.loads(read_bytes(url))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, RecursionError) as error:
        raise JobError(f"{url}: not valid JSON: {error}") from error


def check_format(record: Json, newest: int, subject: str) -> None:
    """Every stored format counts its versions from 1, and all earlier ones go on opening."""
    if (version := record.get("format_version")) not in range(1, newest + 1):
        raise JobError(f"{subject} {version} needs a newer rayrec")


def check_writable(folder: str) -> None:
    """Raises JobError unless files can be written under a folder. It leaves nothing behind."""
    try:
        if is_local(folder):
            existing = next(filter(os.path.lexists, [Path(folder), *Path(folder).parents]))
            if not os.path.isdir(existing):
                raise JobError(f"cannot write to {folder}: {existing} is not a folder")
            tempfile.TemporaryFile(dir=existing).close()
        else:
            trial = f"{folder}/_trial-{uuid.uuid4().hex}"
            write_bytes(trial, b"")
            remove(trial)
    except StorageError:
        raise
    except Exception as error:  # A file system that cannot write says so in its own way.
        raise JobError(f"cannot write to {folder}: {getattr(error, 'strerror', None) or error}") from error
