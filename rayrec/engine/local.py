"""A private one-node Ray. It listens on loopback, contacts nobody, and neither joins nor stops another Ray."""

import logging
import os
import secrets
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import psutil

from rayrec.io.storage.temporary import check_room

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_DATA_LOG_LEVEL": "ERROR",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",  # Its workers hold their CPUs until it sees that they are done.
    # Or glibc gives each block's arrays back to the system, and faults them in again for the next.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(128 * 2**20),
}
"""Holds on a cluster too."""

_LEAST_ROOM = 10_000_000  # Without room for its logs, Ray only times out.
_LONGEST_TEMPORARY_FOLDER = 20  # Ray's sockets lie far below it, and a socket's path has at most 107 bytes.


def private_folder() -> tempfile.TemporaryDirectory[str]:
    short = len(tempfile.gettempdir()) <= _LONGEST_TEMPORARY_FOLDER
    parent = tempfile.gettempdir() if short else "/tmp"
    check_room(parent, _LEAST_ROOM)
    return tempfile.TemporaryDirectory(prefix="rayrec", dir=parent, ignore_cleanup_errors=True)


def private_environment(folder: str) -> dict[str, str]:
    """Keeps a Ray on loopback and apart from others. It must be in force before Ray is imported."""
    # Ray's head asks cloud metadata addresses where it is, unless it finds this file in its home folder.
    # The links keep the user's storage credentials and caches in reach.
    real_home, home = Path.home(), Path(folder, "home")
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for entry in real_home.glob(".*"):
        if entry.name != ".ray":
            (home / entry.name).symlink_to(entry)
    foreign = ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_", "RAY_REDIS_", "RAY_JOB_", "RAY_USE_TLS")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return {
        "XDG_CACHE_HOME": str(real_home / ".cache"),
        "OMP_NUM_THREADS": "1",  # Ray shares out the CPUs, and a fit should not depend on their number.
        **inherited,
        **QUIET,
        "HOME": str(home),
        "RAY_TMPDIR": folder,
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Or Ray swaps 127.0.0.1 for the outward address, on Linux too.
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "RAY_idle_worker_killing_time_threshold_ms": "120000",  # A new worker costs seconds of imports.
        "RAY_ENABLE_AUTO_CONNECT": "0",  # Or a late call would start a Ray that is not private.
        "RAY_enable_metrics_collection": "0",
        "RAY_TRAIN_METRICS_ENABLED": "0",
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_AUTH_MODE": "token",  # Loopback is open to every user of the machine.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }


def start_private_ray() -> None:
    """Under `private_environment`."""
    import ray

    # Ray's start is mostly a wait for its processes, in which Ray Data's slowest import can be done.
    (importing := threading.Thread(target=import_module, args=["pandas"])).start()
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    ray.init(
        address="local",
        num_cpus=allowed if allowed != psutil.cpu_count() else None,
        object_store_memory=int(os.environ.get("RAYREC_OBJECT_STORE_BYTES", 0)) or None,
        include_dashboard=False,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _node_ip_address="127.0.0.1",
    )
    importing.join()


@contextmanager
def private_ray() -> Iterator[None]:
    """A private Ray in this process, for pipelines of one's own. Nothing may have imported Ray yet."""
    if "ray" in sys.modules:
        raise RuntimeError("Ray has been imported already, with settings that are not private; import it later")
    before = dict(os.environ)
    with private_folder() as folder:
        environment = private_environment(folder)
        os.environ.clear()
        os.environ.update(environment)
        try:
            start_private_ray()
            yield
        finally:
            sys.modules["ray"].shutdown()
            os.environ.clear()
            os.environ.update(before)
