"""Keeps a driver and its Ray in one session, and leaves nothing of them behind.

    python -m rayrec.engine.session FOLDER COMMAND...

It runs the command until that ends or standard input closes, as it does when the caller dies, even by SIGKILL. Then
it ends every process of the session and deletes the folder. It is a process of its own, since Ray ends a driver
whose node has gone. A byte on standard input first gives the command a moment to record that it was cancelled.
"""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

CANCEL_SECONDS = 5.0
_PR_SET_CHILD_SUBREAPER = 36


def end_session(leader: int) -> None:
    """Kills the processes of one session, by id, and waits for them to go. Their state is all disposable."""
    while members := [process for process in psutil.process_iter() if _is_member(process, leader)]:
        for process in members:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        time.sleep(0.02)


def _is_member(process: psutil.Process, leader: int) -> bool:
    try:
        in_session = process.pid != os.getpid() and os.getsid(process.pid) == leader
        return in_session and process.status() != psutil.STATUS_ZOMBIE
    except (OSError, psutil.Error):
        return False


def main(folder: str, command: list[str]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # A container's init may never reap Ray's workers.
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def follow_caller() -> None:
        if os.read(sys.stdin.fileno(), 1):
            child.terminate()
            time.sleep(CANCEL_SECONDS)
        child.kill()

    threading.Thread(target=follow_caller, daemon=True).start()
    child.wait()
    end_session(os.getpid())
    with suppress(ChildProcessError):
        while True:
            os.wait()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
