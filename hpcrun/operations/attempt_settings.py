"""An attempt's settings, from those that the run has kept and those that the user gave."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpcrun.model.settings import RULES, THREAD_VARIABLES, Settings
from hpcrun.schedulers import others

# For each field of `Need`, the setting that gives it.
_SIZE_OPTIONS = {
    "cpus": "cpus_per_eval",
    "gpus": "gpus_per_eval",
    "ranks": "ranks",
    "memory": "memory_per_eval",
}
# The seed is drawn once, so that every `merge` in this process agrees.
_NEW_RUN = Settings(seed=int.from_bytes(os.urandom(6), "big"), rules=RULES)


def merge(old: Settings | None, given: dict[str, Any]) -> Settings:
    """The settings for a new attempt: the run's own, overridden by those that the user gave.

    `old` is None if the run has no settings yet.
    """
    new = (old or _NEW_RUN)._replace(**given)
    if old and old.commands and given.get("commands"):
        # A `--commands` sweep keeps its shell, since another could give other results for its
        # lines.
        new = new._replace(args=old.args)
    # An old grid goes when a table is given in its place.
    keeps_grid = "grid" in given or (old and old.script)
    if new.script:
        new = new._replace(grid=new.grid if keeps_grid else [], distributions=[])
    new = _with_resource_columns(new, given)
    # The `--ignore` names add up, in order, so every list that an earlier attempt had is the start
    # of this one.
    ignored_before = old.ignore if old else []
    ignore = list(dict.fromkeys([*ignored_before, *new.ignore]))
    return new._replace(environment=_environment(old, new, given), ignore=ignore)


def _with_resource_columns(settings: Settings, given: dict[str, Any]) -> Settings:
    """Move each size that was given as a sweep's column, not a number, to `resource_columns`."""
    columns = dict(settings.resource_columns)
    for field, name in _SIZE_OPTIONS.items():
        if name not in given:
            continue
        columns.pop(field, None)
        if isinstance(given[name], str):
            columns[field] = given[name]
            settings = settings._replace(**{name: Settings._field_defaults[name]})
    return settings._replace(resource_columns=columns)


def _environment(old: Settings | None, new: Settings, given: dict[str, Any]) -> dict[str, str]:
    """The variables that set the hash seed and the maths libraries' thread counts.

    They are kept from attempt to attempt, since floating point depends on the thread counts, and
    the order of sets on the hash seed. Only another `--cpus-per-eval` or `--seed` changes them.
    """
    hash_seed = {"PYTHONHASHSEED": str(new.seed % 2**32)}
    if old and old.cpus_per_eval == new.cpus_per_eval:
        return old.environment | hash_seed
    if new.single and old is None and "cpus_per_eval" not in given:
        return hash_seed  # the program decides on its threads, as it does without us
    users = others.users_environment()
    threads = users.get("OMP_NUM_THREADS", str(new.cpus_per_eval))
    return {name: users.get(name, threads) for name in THREAD_VARIABLES} | hash_seed


def working_directory(settings: Settings) -> str:
    return settings.cwd if os.path.isdir(settings.cwd) else os.curdir


def changes(old: Settings | None, new: Settings) -> Iterator[str]:
    """A warning for each change of the settings that can change results."""
    if old is None:
        return
    if old.args != new.args and not new.single:  # `hpcrun run` has a warning of its own
        yield f"The arguments changed from `{shlex.join(old.args)}` to `{shlex.join(new.args)}`."
    if old.seed != new.seed:
        yield f"The seed changed from {old.seed} to {new.seed}."
    if old.generators != new.generators:
        yield (
            f"--generators changed from {old.generators} to {new.generators}. "
            "Earlier results came from other draws."
        )
    if old.metric_regex != new.metric_regex and old.metric_regex:
        yield "--metric-regex changed. Earlier results keep what the old pattern found."
    if Path(old.script).name != Path(new.script).name:
        yield f"The {'table' if new.sweep else 'script'} changed from {old.script} to {new.script}."
