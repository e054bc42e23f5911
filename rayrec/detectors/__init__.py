"""One folder per detector, found by name: adding a detector changes nothing outside its folder."""

import pkgutil
from functools import cache
from importlib import import_module

from rayrec.core.contract import AnyDetector
from rayrec.core.errors import JobError, suggest


def detector_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


@cache
def get_detector(name: str) -> AnyDetector:
    if name not in detector_names():
        raise JobError(f"unknown detector '{name}'; {suggest(name, detector_names())}")
    detector: AnyDetector = import_module(f"{__name__}.{name}").DETECTOR
    return detector
