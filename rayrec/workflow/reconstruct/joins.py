"""Has the parts of split files joined, and clears them away.

One file on a shared disk is joined by the driver, while its later parts are still being made. Otherwise the driver
would be the bottleneck, so workers join the files at the end, side by side.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

from rayrec.core.errors import StorageError
from rayrec.io.storage.publish import is_abandoned
from rayrec.io.storage.urls import is_local, list_files, remove
from rayrec.workflow.context import Context
from rayrec.workflow.pipeline import attempt, each
from rayrec.workflow.reconstruct.outputs import Outcome, Outputs, Results
from rayrec.workflow.reconstruct.stages import Unit


class Joins:
    def __init__(self, outputs: Outputs, units: list[Unit]) -> None:
        self._outputs, self._thread = outputs, ThreadPoolExecutor(1)
        self._firsts: dict[str, Unit] = {}
        self._parts: dict[str, dict[range | None, Future[Outcome | Results]]] = defaultdict(dict)
        for unit in (unit for unit in units if unit.part.entries is not None):
            self._firsts.setdefault(unit.work.unit, unit)
            self._parts[unit.work.unit][unit.part.entries] = Future()
        self.is_here = len(self._firsts) == 1 and is_local(outputs.parts_prefix)

    def __enter__(self) -> None:
        self._here = [
            (unit, self._thread.submit(attempt, self._outputs.join, (unit.work, self._as_they_come(name))))
            for name, unit in self._firsts.items()
            if self.is_here
        ]

    def take(self, unit: Unit, outcome: Outcome | Results) -> None:
        self._parts[unit.work.unit][unit.part.entries].set_result(outcome)

    def finish(self, context: Context) -> Iterator[tuple[Unit, Outcome | Results]]:
        """Once all parts are taken: each file's first, and what `Outputs.join` gave."""
        if self.is_here:
            return ((unit, joined.result()) for unit, joined in self._here)
        files = [(self._firsts[name].work, [p.result() for p in own.values()]) for name, own in self._parts.items()]
        joining = each("Joining parts", self._outputs.join, files, [work.match.entry.size for work, _ in files])
        return ((self._firsts[work.unit], outcome) for (work, _), outcome in context.run(joining))

    def _as_they_come(self, name: str) -> Iterator[Outcome | Results]:
        """Each is deleted when the next is asked for."""
        for part in self._parts[name].values():
            yield (outcome := part.result())
            for url in outcome.waiting.values() if isinstance(outcome, Results) else ():
                remove(url)

    def __exit__(self, *error: object) -> None:
        for part in (part for own in self._parts.values() for part in own.values()):
            part.cancel()
        self._thread.shutdown()
        with suppress(StorageError):
            _sweep_parts(self._outputs.parts_prefix)


def _sweep_parts(own: str) -> None:
    """This submission's, and those that killed ones left."""
    for name, entry in list_files(own.rpartition("/")[0]).items():
        left = re.match(r"([\w-]+)\.([0-9]+)\.", name)
        if entry.url.startswith(own) or (left and is_abandoned(left[1], int(left[2]) / 1e9)):
            remove(entry.url)
