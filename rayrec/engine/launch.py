"""Runs the driver as a child, in a session of its own: Ray's settings, logs and processes all stay in there."""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from rayrec.core.arrays import Json
from rayrec.engine.local import QUIET, private_environment, private_folder
from rayrec.engine.session import end_session
from rayrec.workflow.events import Ended, Event, decode

PACKAGE = Path(__file__).parent.parent
DRIVER = "rayrec.engine.driver"


def launch(order: Json, emit: Callable[[Event], None], private: bool) -> Ended:
    """On a private Ray, or else on the cluster whose node this machine is."""
    with private_folder() as folder:
        order_path = Path(folder, "order.json")
        order_path.write_text(json.dumps(order))
        environment = private_environment(folder) if private else os.environ | QUIET
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
        driver_command = [sys.executable, "-m", DRIVER, "private" if private else "attached", str(order_path)]
        with subprocess.Popen(
            [sys.executable, "-m", "rayrec.engine.session", folder, *driver_command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            cwd=folder,
            text=True,
            errors="replace",
            start_new_session=True,
        ) as session:
            assert session.stdin is not None and session.stdout is not None
            try:
                return relay(session.stdout, emit)
            except KeyboardInterrupt:
                with suppress(BrokenPipeError):
                    os.write(session.stdin.fileno(), b"!")
                raise
            finally:
                try:
                    session.stdin.close()  # Its cue to end.
                    with suppress(subprocess.TimeoutExpired):
                        session.wait(timeout=10)
                finally:
                    end_session(session.pid)


def relay(lines: Iterable[str], emit: Callable[[Event], None]) -> Ended:
    """Passes on a driver's events. Ray's own lines are shown only if the driver dies."""
    log: deque[str] = deque(maxlen=15)
    for event in decode(lines):
        if isinstance(event, Ended):
            return event
        if isinstance(event, str):
            log.append(event.rstrip())
        else:
            emit(event)
    return Ended(1, "\n".join(["the job's driver died. What is finished is kept: submit again", *log]))
