import os
import shutil
import subprocess
import uuid
from pathlib import Path

import fsspec
import pytest
from hypothesis import settings

import rayrec.detectors
from rayrec.cli.starters import write_demo
from tests.inprocess import submit_in_process
from tests.lab import Command, Lab
from tests.servers import BUCKET, minio_server

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the reference data in ../shared is absent")
    return SHARED


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where the reference data is present, a test of it may not skip."""
    report = yield
    if report.skipped and "shared" in item.fixturenames and SHARED.is_dir():
        report.outcome, report.longrepr = "failed", f"it skipped, though {SHARED} is there: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def package_with_ruler(tmp_path_factory):
    parent = tmp_path_factory.mktemp("package")
    shutil.copytree(ROOT / "rayrec", parent / "rayrec")
    shutil.copytree(ROOT / "tests" / "ruler", parent / "rayrec" / "detectors" / "ruler")
    return parent


def add_ruler(patch, package_with_ruler):
    folders = [*rayrec.detectors.__path__, str(package_with_ruler / "rayrec" / "detectors")]
    patch.setattr(rayrec.detectors, "__path__", folders)


@pytest.fixture
def ruler(package_with_ruler, monkeypatch):
    """Adds the third detector to this process."""
    add_ruler(monkeypatch, package_with_ruler)


@pytest.fixture
def lab(ruler, tmp_path):
    """A trained ruler, and runs 1 to 3 to reconstruct."""
    return stocked(Lab(tmp_path))


def stocked(lab):
    lab.train()
    for run in (1, 2, 3):
        lab.put_run(run)
    return lab


@pytest.fixture
def command(package_with_ruler, tmp_path_factory):
    command = Command(package_with_ruler, tmp_path_factory.mktemp("gate"))
    yield command
    for process in command.started:
        process.kill()
        process.wait()


@pytest.fixture(scope="session")
def mounts():
    """The start of a command that may mount file systems, which only it sees."""
    prefix = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs mount namespaces")
    return prefix


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    if not shutil.which("minio"):
        (pytest.fail if os.environ.get("RAYREC_TEST_REQUIRE_MINIO") else pytest.skip)("S3 tests need `minio` on PATH")
    with minio_server(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def s3_lab(ruler, minio, tmp_path, monkeypatch):
    for name, value in minio.environment.items():
        monkeypatch.setenv(name, value)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    return stocked(Lab(tmp_path, f"s3://{BUCKET}/{uuid.uuid4().hex}"))


@pytest.fixture(scope="session")
def demo(tmp_path_factory, package_with_ruler):
    """A checkout's `jobs` beside the folder that `rayrec demo` leaves, made without Ray and with the ruler too."""
    folder = tmp_path_factory.mktemp("checkout")
    shutil.copytree(ROOT / "jobs", folder / "jobs")
    with pytest.MonkeyPatch.context() as patch:
        add_ruler(patch, package_with_ruler)
        results = submit_in_process(write_demo(folder / "demo"))
    assert [result.failures for result in results if result.exit_status] == []
    return folder
