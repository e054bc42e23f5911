import errno
import subprocess
import sys
import threading
import time

import pytest

from rayrec.core.errors import InputError, StorageError
from rayrec.io.storage import lease as leases
from rayrec.io.storage import urls
from rayrec.io.storage.publish import Draft, process_name, sweep_drafts


def name_of_an_ended_process():
    code = "from rayrec.io.storage.publish import process_name; print(process_name())"
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_a_draft_that_is_not_published_changes_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(RuntimeError), Draft(str(tmp_path / "a")) as draft:
        (tmp_path / draft.path).write_text("half")
        raise RuntimeError
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def test_only_the_drafts_of_ended_processes_are_swept(tmp_path):
    kept = {f".rayrec-draft.{process_name()}.1", ".rayrec-draft.elsewhere-1.2", "notes.txt"}
    for name in [*kept, f".rayrec-draft.{name_of_an_ended_process()}.3"]:
        (tmp_path / name).touch()
    sweep_drafts(str(tmp_path))
    assert {path.name for path in tmp_path.iterdir()} == kept


@pytest.mark.parametrize(
    ("error", "tries", "raised"),
    [
        (ConnectionResetError(), 4, StorageError),
        (OSError(errno.ENOSPC, "full"), 1, StorageError),
        (InputError("a.csv", "empty"), 1, InputError),
        (FileNotFoundError(), 1, FileNotFoundError),
    ],
)
def test_only_passing_faults_are_retried_and_not_for_ever(error, tries, raised, monkeypatch):
    monkeypatch.setattr(urls, "RETRY_PAUSES", (0, 0, 0))
    calls = []

    def fail():
        calls.append(1)
        raise error

    with pytest.raises(raised):
        urls.with_retries(fail, "a.csv")
    assert len(calls) == tries


def test_a_lease_has_one_holder_at_a_time(tmp_path):
    inside, most = [], []

    def hold():
        with leases.lease(str(tmp_path)):
            inside.append(1)
            time.sleep(0.1)
            most.append(len(inside))
            inside.pop()

    threads = [threading.Thread(target=hold) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1, 1, 1]


def test_a_lease_passes_on_from_a_dead_or_silent_holder(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "SILENCE_SECONDS", 0.1)
    waits = []
    for holder, waited in ((name_of_an_ended_process(), False), ("elsewhere-1", True)):
        (tmp_path / f"{holder}.token").touch()
        with leases.lease(str(tmp_path), lambda: waits.append(1)):
            assert bool(waits) == waited
        assert not list(tmp_path.iterdir())
