"""Giving a run its next batch job: never two at once, never for ever, never after a person said no.

A run gets another job in one of three ways:

- `in_job`: an attempt requeues the Slurm job that it runs in (`--requeue`).
- `by_command`: an attempt submits a new job by the user's command (`--requeue-with`).
- `from_outside`: `--sbatch`, `hpcrun submit`, or `hpcrun requeue` from cron, submits a job script.

Whoever asks in one of these ways first creates a ticket in the run's directory. Each ticket can
be created only once, so of several processes that want to ask at the same time only one does.

A run with `--join` has many jobs at once. `many_jobs` is about those.
"""
