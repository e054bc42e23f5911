"""Ray Train on a private Ray, which has no dashboard."""

from typing import Any

from ray.data._internal.cluster_autoscaler import get_or_create_autoscaling_coordinator
from ray.train import Result
from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


class TrimmedTrainer(DataParallelTrainer):
    def fit(self) -> Result:
        # The controller would start this actor only when it is up itself, and each takes seconds.
        get_or_create_autoscaling_coordinator()
        return super().fit()

    def _create_default_callbacks(self) -> list[Any]:
        # The cleaner asks the dashboard whether the controller lives, and the run's end would wait 12 s for it.
        callbacks = super()._create_default_callbacks()
        return [callback for callback in callbacks if not isinstance(callback, PlacementGroupCleanerCallback)]
