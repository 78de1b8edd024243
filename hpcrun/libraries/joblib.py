"""joblib. `hpcrun.adopt.joblib` takes over its work."""

from hpcrun.libraries.base import Library
from hpcrun.libraries.requirements import Requirements


class Joblib(Library):
    requires = Requirements(
        oldest=(1, 2),
        names=(
            "joblib._parallel_backends:FallbackToBackend",
            "joblib._parallel_backends:ParallelBackendBase",
            "joblib.externals.loky.process_executor:TerminatedWorkerError",
            "joblib.parallel:BACKENDS",
            "joblib.parallel:BatchedCalls.items",
            ":Parallel._original_iterator",
            ":Parallel.dispatch_next",
        ),
    )
    adopted_as = "joblib"


LIBRARY = Joblib()
