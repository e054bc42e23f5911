"""rayrec as users install it, away from the checkout. The dependencies come from this environment."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pyarrow.dataset as ds
import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent.parent


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run([*map(str, command)], env=environment, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def installed(requirement, folder):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    packages = Path(sysconfig.get_path("purelib", vars={"base": str(folder)}))
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install"]
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    run(*pip, "--no-deps", "--no-build-isolation", "--ignore-installed", requirement)
    return packages / "rayrec"


def contents(package):
    return {str(p.relative_to(package)): p.read_bytes() for p in package.rglob("*.*") if "__pycache__" not in p.parts}


def test_the_demo_runs_from_a_wheel_and_git_installs_the_same_files(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "rayrec", source / "rayrec")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "test"]):
        run("git", *arguments, cwd=source)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source)
    from_wheel = installed(next(tmp_path.glob("*.whl")), tmp_path / "wheel")
    from_git = installed(f"git+file://{source}", tmp_path / "git")
    assert contents(from_wheel) == contents(from_git) == contents(ROOT / "rayrec")

    work = tmp_path / "work"
    shutil.copytree(ROOT / "jobs", work / "jobs")
    rayrec = tmp_path / "wheel" / "bin" / "rayrec"
    assert "Open the reports" in run(rayrec, "demo", cwd=work)
    assert ds.dataset(work / "demo" / "output" / "positions").count_rows() > 10_000
    assert run(rayrec, "submit", "jobs/reprocess.yaml", cwd=work).count(": done") == 2
    assert run(rayrec, "submit", "jobs/reprocess.yaml", cwd=work).count(": up to date") == 2


def test_a_whole_job_runs_on_the_oldest_ray_that_is_accepted(lab, command, tmp_path):
    """`.ci/run` installs that Ray into a folder of its own."""
    if not (folder := os.environ.get("RAYREC_TEST_OLDEST_RAY")):
        pytest.skip("RAYREC_TEST_OLDEST_RAY names no folder")
    path = os.pathsep.join([command.environment["PYTHONPATH"], folder])
    show = [sys.executable, "-c", "import ray; print(ray.__version__)"]
    version = subprocess.check_output(show, env=os.environ | {"PYTHONPATH": path}, text=True)
    assert f"train]>={version.rpartition('.')[0]}," in (ROOT / "pyproject.toml").read_text()

    simulation = {"task": "simulate", "detector": "ruler", "output": "simulated"}
    training = lab.training(methods=["line"], training={"workers": 2}, report="report")
    status, text = command.run("submit", lab.job(simulation, training, lab.reconstruction()), PYTHONPATH=path)
    assert (status, len(lab.rows())) == (0, 300), text
