"""Starter jobs, put together from the documents in each detector's `jobs` folder."""

from importlib.resources import files
from pathlib import Path

from rayrec.core.errors import JobError
from rayrec.detectors import detector_names

_TASKS = ("simulate", "train", "reconstruct")


def starter_jobs() -> dict[str, str]:
    """By file name, in the order in which they run."""

    def document(detector: str, task: str) -> str:
        return files(f"rayrec.detectors.{detector}").joinpath("jobs", f"{task}.yaml").read_text(encoding="utf-8")

    def joined(task: str) -> str:
        return "---\n".join(document(detector, task) for detector in detector_names())

    training = {f"train-{detector}.yaml": document(detector, "train") for detector in detector_names()}
    jobs = {"simulate.yaml": joined("simulate"), **training, "reprocess.yaml": joined("reconstruct")}
    for detector in detector_names():  # Any other file is a whole job of its own.
        names = {
            file.name.removesuffix(".yaml") for file in files(f"rayrec.detectors.{detector}").joinpath("jobs").iterdir()
        }
        jobs |= {f"{name}.yaml": document(detector, name) for name in sorted(names - set(_TASKS))}
    return jobs


def write_jobs(folder: Path, jobs: dict[str, str]) -> list[Path]:
    """Writes them into `folder/jobs`, and never over a file that says something else."""
    paths = {folder / "jobs" / name: text.encode() for name, text in jobs.items()}
    try:
        for path, content in paths.items():
            if path.exists() and path.read_bytes() != content:
                raise JobError(f"{path} exists, and differs from the starter job; choose another folder")
        (folder / "jobs").mkdir(parents=True, exist_ok=True)
        for path, content in paths.items():
            path.write_bytes(content)
    except OSError as error:
        raise JobError(f"cannot write to {folder}: {error.strerror}") from error
    return list(paths)


def write_demo(folder: Path) -> Path:
    """The starter jobs, and all of them as one job, for which Ray starts once."""
    jobs = starter_jobs()
    return write_jobs(folder, {"demo.yaml": "---\n".join(jobs.values())} | jobs)[0]
