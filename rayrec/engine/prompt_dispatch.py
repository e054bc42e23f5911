"""Makes Ray Data hand a CPU its next task as soon as the last one ends.

Its loop waits until all running tasks have news, or else for 0.1 s, and it takes several turns to see a task end.
With two CPUs or more, each would idle for up to 0.4 s between tasks.
"""

from typing import Any

import ray
from ray.data._internal.execution import streaming_executor_state


class _PromptRay:
    def __getattr__(self, name: str) -> Any:
        return getattr(ray, name)

    def wait(self, references: list[Any], *, num_returns: int, timeout: float, **options: Any) -> Any:
        ray.wait(references, num_returns=1, timeout=timeout, **options)
        return ray.wait(references, num_returns=num_returns, timeout=0, **options)


def dispatch_promptly() -> None:
    """For the data sets that this process runs."""
    vars(streaming_executor_state)["ray"] = _PromptRay()
