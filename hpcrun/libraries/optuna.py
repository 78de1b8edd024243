"""Optuna. `hpcrun.adopt.optuna` takes over its work."""

from collections.abc import Collection
from typing import Any

from hpcrun.libraries.base import Library, Parts
from hpcrun.libraries.requirements import Requirements


class Optuna(Library):
    requires = Requirements(
        oldest=(3, 1),
        names=(
            "optuna.progress_bar:_ProgressBar",
            ":Study._stop_flag",
            ":Study._storage",
            ":Study._study_id",
            ":Study._thread_local",
            ":Trial._cached_frozen_trial",
            ":Trial._suggest",
            ":Trial._trial_id",
            ":storages.InMemoryStorage._lock",
            ":storages.InMemoryStorage._studies",
            ":storages.InMemoryStorage._trial_id_to_study_id_and_number",
        ),
    )
    adopted_as = "optuna"
    optimizing: object = None  # the study whose adopted `optimize` is running

    def parts(self, value: Any, left_out: Collection[str]) -> Parts | None:
        """Leave the contents of the study that is being optimized out of fingerprints.

        An objective that holds its study gets the live one, so what the study held does not count.
        """
        return Parts("Study", []) if value is self.optimizing else None


LIBRARY = Optuna()
