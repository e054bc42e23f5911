"""Real servers on loopback, for tests and benchmarks."""

import io
import os
import select
import socket
import subprocess
import sys
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer

from rayrec.engine.local import private_environment, private_folder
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
    """A Ray head with its Jobs API, and its worker nodes."""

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
def two_nodes(extra_environment, workers=1, cpus=2):
    """Off the network like a private Ray, but with a dashboard, as a real cluster has."""
    port = free_port()
    with private_folder() as folder:
        environment = private_environment(folder)
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), environment["PATH"]])
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("two_nodes.py"), *map(str, (port, workers, cpus))],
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


@contextmanager
def web_server(folder):
    """A plain one, without ranges. Its `fault` may give a request's path a status to answer with, or "silence"."""
    closing = threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def send_head(self):
            fault = server.fault(self.path)
            if fault is None:
                return super().send_head()
            if fault == "silence":
                closing.wait()
                return None
            code = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}[fault]
            body = f"<Error><Code>{code}</Code><Message>{code} {fault}</Message></Error>".encode()
            self.send_response(fault)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            return io.BytesIO(body)

        def log_message(self, *message):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.fault, server.url = lambda path: None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            closing.set()
            server.shutdown()


@contextmanager
def cuttable_line(port):
    """Passes connections on to a port of this machine. `cut` breaks them, and while `is_down` it takes no new ones."""
    ends = []

    class Handler(BaseRequestHandler):
        def handle(self):
            if line.is_down:
                return
            with socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
                ends.append(self.request)
                other = {self.request: far, far: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    if ready is far and line.loses_answer(data):
                        return
                    other[ready].sendall(data)

    def cut():
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as line:
        line.daemon_threads, line.is_down, line.cut, line.loses_answer = True, False, cut, lambda data: False
        line.url = f"http://127.0.0.1:{line.server_address[1]}"
        threading.Thread(target=line.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield line
        finally:
            cut()
            line.shutdown()
