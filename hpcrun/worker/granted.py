"""Making a worker, and the programs that it starts, keep to a try's grant."""

import os

import threadpoolctl

from hpcrun.model.resources import Grant
from hpcrun.model.settings import THREAD_VARIABLES, Settings
from hpcrun.schedulers import gpus


def apply(grant: Grant, settings: Settings) -> None:
    """Set this process's visible GPUs and its thread counts to those of the grant."""
    if grant.need.gpus:  # the worker is then replaced after the try
        os.environ.update(gpus.variables_for(grant.shares[0].gpus))
    # A thread count that differs from `--cpus-per-eval` is the user's own, and stays as it is.
    usual = str(settings.cpus_per_eval)
    ours = [name for name in THREAD_VARIABLES if settings.environment.get(name) == usual]
    if ours and os.environ.get(ours[0]) != str(grant.need.cpus):
        os.environ.update(dict.fromkeys(ours, str(grant.need.cpus)))
        if len(ours) == len(THREAD_VARIABLES):
            # The libraries that are loaded have already read the variables.
            threadpoolctl.threadpool_limits(grant.need.cpus)
