"""Raw detector data to reconstructed physics, on a laptop or a Ray cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rayrec.core.errors import DataError, InputError, JobError, RayrecError
from rayrec.version import __version__

if TYPE_CHECKING:
    from rayrec.api.dataset import read
    from rayrec.api.jobs import Outcome, cancel, history, status, submit
    from rayrec.api.model import LoadedModel, load_model
    from rayrec.api.training import Trained, train
    from rayrec.engine.local import private_ray

__all__ = [
    "DataError",
    "InputError",
    "JobError",
    "LoadedModel",
    "Outcome",
    "RayrecError",
    "Trained",
    "__version__",
    "cancel",
    "history",
    "load_model",
    "private_ray",
    "read",
    "status",
    "submit",
    "train",
]
_HOMES = {
    **dict.fromkeys(["Outcome", "cancel", "history", "status", "submit"], "api.jobs"),
    **dict.fromkeys(["LoadedModel", "load_model"], "api.model"),
    **dict.fromkeys(["Trained", "train"], "api.training"),
    "read": "api.dataset",
    "private_ray": "engine.local",
}


def __getattr__(name: str) -> Any:
    """Loads the API on first use, so that `rayrec --help` and workers need not."""
    if name not in _HOMES:
        raise AttributeError(f"module 'rayrec' has no attribute '{name}'")
    return getattr(import_module(f"rayrec.{_HOMES[name]}"), name)
