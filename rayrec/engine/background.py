"""A wait for Ray, beside which the driver goes on looking at the cluster."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def in_background(action: Callable[[], object]) -> Future[object]:
    """The future passes its error back. An executor's thread would keep the driver from ending."""
    future = Future[object]()

    def run() -> None:
        try:
            future.set_result(action())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
