"""Importing this spares Ray Data its two actors, which feed a dashboard and an autoscaler that a private Ray lacks.

Each would take a worker's place and a second of imports. Ray has no setting for them.
"""

import uuid
from typing import Any

import ray
from ray.data import ExecutionResources
from ray.data._internal.execution import streaming_executor
from ray.data._internal.stats import _StatsManager


def _nothing(*args: Any, **kwargs: Any) -> None:
    return None


class _FixedCluster:
    try_trigger_scaling = on_executor_shutdown = _nothing

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._resources: ExecutionResources = ExecutionResources.from_resource_dict(ray.cluster_resources())

    def get_total_resources(self) -> ExecutionResources:
        return self._resources


for owner, name, replacement in (
    (streaming_executor, "create_cluster_autoscaler", _FixedCluster),
    (_StatsManager, "gen_dataset_id_from_stats_actor", lambda: uuid.uuid4().hex),
    (_StatsManager, "register_dataset_to_stats_actor", _nothing),
    (_StatsManager, "update_execution_metrics", _nothing),
    (_StatsManager, "update_iteration_metrics", _nothing),
):
    setattr(owner, name, replacement)
