"""MLflow. A resume reopens the MLflow run that an earlier attempt began at the same call."""

import functools
from collections.abc import Callable
from typing import Any

from mlflow.tracking.client import MlflowClient

from hpcrun.libraries.base import Library, next_place
from hpcrun.libraries.requirements import Requirements
from hpcrun.system import patches

_TAG = "hpcrun.place"


class Mlflow(Library):
    requires = Requirements(oldest=(2, 0), names=(":MlflowClient.update_run",))

    def make_repeatable(self, entropy: Callable[[], int]) -> None:
        original = MlflowClient.create_run

        @functools.wraps(original)
        def create_run(
            client: Any,
            experiment_id: str,
            start_time: Any = None,
            tags: Any = None,
            *args: Any,
            **more: Any,
        ) -> Any:
            if place := next_place("mlflow"):
                for earlier in client.search_runs([experiment_id], f"tags.`{_TAG}` = '{place}'"):
                    client.update_run(earlier.info.run_id, status="RUNNING")
                    return client.get_run(earlier.info.run_id)
                tags = {**(tags or {}), _TAG: place}
            return original(client, experiment_id, start_time, tags, *args, **more)

        patches.MLFLOW_CREATE_RUN.apply(MlflowClient, create_run)


LIBRARY = Mlflow()
