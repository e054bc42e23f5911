"""Paths and fsspec URLs: listing, telling versions of a file apart, and telling storage faults from bad files."""

import errno
import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISREG
from typing import Any, TypeVar

import fsspec

from rayrec.core.errors import JobError, RayrecError, StorageError

T = TypeVar("T")

RETRY_PAUSES = (0.5, 2.0, 5.0, 8.0)
RETRY_SECONDS = 20.0
"""No try starts later than this after the first has failed, so that a server's silence does not add up."""
SILENCE_SECONDS = 15.0
"""A server that sends nothing for so long has failed."""
OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://", "memory://")
"""A file appears there in one step, and a listing is flat and tells its versions apart."""
WEB = ("http://", "https://")
READ_ONLY = (*WEB, "root://", "roots://")
_VERSION_KEYS = ("ETag", "etag", "mtime", "modify", "created", "Last-Modified")
_PASSING_ERRNOS = {errno.EIO, errno.EBUSY, errno.ESTALE, errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH}
_LASTING_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS}
_NETWORK_LIBRARIES = ("aiobotocore", "aiohttp", "botocore")


@dataclass(frozen=True, slots=True)
class Entry:
    url: str
    size: int
    stamp: str
    """Differs whenever the content may."""


def is_local(url: str) -> bool:
    return "://" not in url


def without_query(url: str) -> str:
    return url.partition("?")[0] if url.startswith(WEB) else url


def filesystem(url: str) -> tuple[Any, str]:
    """The fsspec file system of a URL, and the path on it."""
    if is_local(url):
        return fsspec.filesystem("file"), url
    options: dict[str, Any] = {"use_listings_cache": False}
    if is_s3 := url.startswith(("s3://", "s3a://")):
        # botocore, s3fs and `with_retries` would multiply their tries into minutes.
        own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {"retries": {"total_max_attempts": 1}, "read_timeout": SILENCE_SECONDS} | own
    elif url.startswith(WEB):
        from aiohttp import ClientTimeout

        own = fsspec.config.conf.get(url.partition(":")[0], {}).get("client_kwargs", {})
        timeout = ClientTimeout(sock_connect=SILENCE_SECONDS, sock_read=SILENCE_SECONDS)
        options["client_kwargs"] = {"timeout": timeout} | own
    try:
        fs, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        raise JobError(f"{url}: {error}") from error
    if is_s3:
        fs.retries = 2
    return fs, path


def ask(url: str, request: Callable[[Any, str], T]) -> T:
    """Makes a request of a URL's file system and path. A refusal or an outage never passes for a missing file."""
    fs, path = filesystem(url)
    try:
        return with_retries(lambda: request(fs, path), url)
    except Exception as error:
        if isinstance(error, PermissionError) or _web_status(error) in (401, 403):
            raise PermissionError(f"{url}: access was denied ({_causes(error)[-1]})") from error
        if "NoSuchBucket" in str(error.__cause__):
            raise JobError(f"{url}: there is no such bucket") from error
        raise


def _entry(url: str, info: dict[str, Any]) -> Entry:
    version = next((info[key] for key in _VERSION_KEYS if info.get(key)), "")
    return Entry(url, info["size"] or 0, f"{info['size']}:{version}")


def stat(url: str) -> Entry | None:
    """The file at a URL, or None where there is no such file."""
    with suppress(OSError):  # A plain local file needs none of the rest.
        if is_local(url) and S_ISREG((status := os.stat(url)).st_mode):
            return _entry(url, {"size": status.st_size, "mtime": status.st_mtime})
    try:
        info = ask(url, lambda fs, path: fs.info(path))
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if info["type"] == "directory" else _entry(url, info)


def list_files(folder: str, depth: int | None = None) -> dict[str, Entry]:
    """Every file under a folder, by its relative path, from listings alone. A missing folder is empty."""
    try:
        return ask(
            folder, lambda fs, root: _list_local(root, depth) if is_local(folder) else _list(fs, root, folder, depth)
        )
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _list(fs: Any, root: str, folder: str, depth: int | None) -> dict[str, Entry]:
    """fsspec's own walk would take a folder that cannot be listed for an empty one."""
    # One flat listing costs a request per thousand objects; a walk costs one per folder.
    is_flat = depth != 1 and folder.startswith(OBJECT_STORES)
    prefix, files = root.rstrip("/") + "/", {}
    for info in fs.find(root, detail=True).values() if is_flat else fs.ls(root, detail=True):
        name = without_query(info["name"]).removeprefix(prefix)
        if not info["name"].startswith(prefix) or not name.strip("./"):
            continue
        if info["type"] != "directory" and not name.endswith("/"):
            files[name] = _entry(f"{folder}/{name}", info)
        elif depth != 1 and not is_flat:
            below = list_files(f"{folder}/{name.rstrip('/')}", depth and depth - 1)
            files.update({f"{name.rstrip('/')}/{inner}": entry for inner, entry in below.items()})
    return files


def _list_local(folder: str, depth: int | None) -> dict[str, Entry]:
    try:
        children = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return {}
    files = {}
    for child in children:
        if not child.is_dir():
            try:
                status = child.stat()
            except FileNotFoundError:
                if not child.is_symlink():
                    continue
                status = child.stat(follow_symlinks=False)  # A broken link is an input that fails by name.
            files[child.name] = _entry(child.path, {"size": status.st_size, "mtime": status.st_mtime})
        elif depth != 1 and not (child.is_symlink() and Path(folder).resolve().is_relative_to(Path(child).resolve())):
            below = _list_local(child.path, depth and depth - 1)
            files.update({f"{child.name}/{name}": entry for name, entry in below.items()})
    return files


def read_bytes(url: str) -> bytes:
    return bytes(ask(url, lambda fs, path: fs.cat_file(path)))


def remove(url: str, recursive: bool = False) -> None:
    """Deletes a file, or a folder of rayrec's own, if it is there. The name is never taken as a pattern."""
    with suppress(FileNotFoundError):
        if not recursive:
            ask(url, lambda fs, path: fs.rm_file(path))
        elif is_local(url):
            ask(url, lambda fs, path: shutil.rmtree(path))
        else:
            for entry in list_files(url).values():
                remove(entry.url)


def _causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_causes(error.__cause__ or error.__context__)]


def _web_status(error: BaseException) -> int | None:
    """A web server's answer, or 0 for none. fsspec reports either as a missing file. None for any other error."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
    is_web = type(cause).__module__.startswith("aiohttp") or isinstance(cause, TimeoutError)
    return getattr(cause, "status", 0) if is_web else None


def _is_passing(error: BaseException) -> bool:
    if (status := _web_status(error)) is not None:
        return not 400 <= status < 500 or status in (408, 429)
    if isinstance(error, FileNotFoundError | PermissionError | RayrecError):
        return False
    return any(
        isinstance(cause, ConnectionError | TimeoutError)
        or type(cause).__module__.startswith(_NETWORK_LIBRARIES)
        or getattr(cause, "errno", None) in _PASSING_ERRNOS
        for cause in _causes(error)
    )


def is_storage_fault(error: BaseException) -> bool:
    """Whether the network or the disk failed, rather than the content of a file. Readers let these pass through."""
    return isinstance(error, StorageError) or _is_passing(error) or getattr(error, "errno", None) in _LASTING_ERRNOS


def with_retries(action: Callable[[], T], subject: str) -> T:
    """Repeats an action through passing storage faults, a limited number of times."""
    pauses, deadline = iter(RETRY_PAUSES), None
    while True:
        try:
            return action()
        except StorageError:
            raise
        except Exception as error:
            if not is_storage_fault(error):
                raise
            pause = next(pauses, None) if _is_passing(error) and "Credential" not in type(error).__name__ else None
            deadline = deadline or time.monotonic() + RETRY_SECONDS
            if pause is None or time.monotonic() + pause > deadline:
                cause = error.__cause__ if isinstance(error, FileNotFoundError) else error
                raise StorageError(f"{subject}: storage failed: {str(cause) or 'the server is silent'}") from error
            time.sleep(pause)
