"""joblib."""

import sys
from typing import TYPE_CHECKING

from hpcrun.integrations.base import Library

if TYPE_CHECKING:
    from hpcrun.integrations.adoption import Script


class Joblib(Library):
    adopted_as = "joblib"

    def adopt(self, script: "Script") -> None:
        from hpcrun.integrations.joblib import backend

        backend.register(script)

    def has_worked(self) -> bool:
        return getattr(sys.modules.get("joblib.externals.loky.reusable_executor"), "_executor", None) is not None


LIBRARY = Joblib()
