"""Real servers on loopback, for tests and benchmarks."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rayrec.engine.local import loopback_environment, private_folder
from rayrec.engine.session import end_session

USER, PASSWORD = "rayrec-test-user", "rayrec-test-password"
BUCKET = "bucket"


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def wait_until(condition, seconds=120, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


@dataclass
class Minio:
    """`s3://bucket` exists. `environment` points a process at it."""

    folder: Path
    port: int
    process: subprocess.Popen | None = None

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def filesystem(self):
        import s3fs

        return s3fs.S3FileSystem(key=USER, secret=PASSWORD, endpoint_url=self.endpoint, use_listings_cache=False)

    def start(self):
        quiet = {"MINIO_UPDATE": "off", "MINIO_CALLHOME_ENABLE": "off", "MINIO_BROWSER": "off"}
        self.process = subprocess.Popen(
            ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", str(self.folder)],
            env=os.environ | quiet | {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_until(self._is_ready, what="MinIO")

    def _is_ready(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return direct.open(f"{self.endpoint}/minio/health/cluster", timeout=2).status == 200
        except OSError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()


@contextmanager
def minio_server(folder):
    Path(folder).mkdir(parents=True, exist_ok=True)
    server = Minio(Path(folder), free_port())
    server.start()
    try:
        server.filesystem().makedirs(BUCKET, exist_ok=True)
        yield server
    finally:
        server.kill()


@dataclass
class Nodes:
    """A Ray head with its Jobs API, and a worker node of two CPUs."""

    process: subprocess.Popen
    address: str
    environment: dict
    gcs: str = ""

    def wait_for_worker(self):
        self.gcs = next(line for line in self.process.stdout if line.startswith("ready")).split()[1]

    def replace_worker(self):
        print("replace", file=self.process.stdin, flush=True)
        self.wait_for_worker()


@contextmanager
def two_nodes(extra_environment):
    """Off the network like a private Ray, but with nothing trimmed, as on a real cluster."""
    port = free_port()
    with private_folder() as folder:
        environment = loopback_environment(folder)
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("two_nodes.py"), str(port)],
            env=environment | extra_environment,
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        try:
            nodes = Nodes(process, f"http://127.0.0.1:{port}", environment | extra_environment)
            nodes.wait_for_worker()
            yield nodes
        finally:
            end_session(process.pid)
            process.wait()
