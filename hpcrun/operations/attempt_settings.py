"""An attempt's settings, from those that the run has kept and those that the user gave."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hpcrun.model.settings import RULES, THREAD_VARIABLES, Settings
from hpcrun.schedulers import others

# The seed is drawn once, so that every `merge` in this process agrees.
_NEW_RUN = Settings(seed=int.from_bytes(os.urandom(6), "big"), rules=RULES)


def merge(old: Settings | None, given: dict[str, Any]) -> Settings:
    new = (old or _NEW_RUN)._replace(**given)
    for field, name in (("cpus", "cpus_per_eval"), ("gpus", "gpus_per_eval"), ("ranks", "ranks")):
        if name in given:  # as a number, or as the name of a column
            columns = {other: column for other, column in new.resource_columns.items() if other != field}
            if isinstance(given[name], str):
                columns[field], new = given[name], new._replace(**{name: Settings._field_defaults[name]})
            new = new._replace(resource_columns=columns)
    # Floating point depends on thread counts, and the order of sets on the hash seed, so both are kept.
    users = others.users_own()
    threads = users.get("OMP_NUM_THREADS", str(new.cpus_per_eval))
    fresh = {name: users.get(name, threads) for name in THREAD_VARIABLES}
    environment = fresh if old is None or old.cpus_per_eval != new.cpus_per_eval else old.environment
    if new.single and old is None and "cpus_per_eval" not in given:  # the program decides, as it does without us
        environment = {}
    environment = environment | {"PYTHONHASHSEED": str(new.seed % 2**32)}
    # Names add up, in order, so every list that an earlier attempt had is the start of this one.
    ignore = list(dict.fromkeys([*(old.ignore if old else ()), *new.ignore]))
    return new._replace(
        environment=environment,
        ignore=ignore,
        grid=[] if new.script else new.grid,
        distributions=[] if new.script else new.distributions,
    )


def working_directory(settings: Settings) -> str:
    return settings.cwd if os.path.isdir(settings.cwd) else os.curdir


def changes(old: Settings | None, new: Settings) -> Iterator[str]:
    if old is None:
        return
    if old.args != new.args:
        yield f"The arguments changed from `{shlex.join(old.args)}` to `{shlex.join(new.args)}`."
    if old.seed != new.seed:
        yield f"The seed changed from {old.seed} to {new.seed}."
    if old.generators != new.generators:
        yield f"--generators changed from {old.generators} to {new.generators}. Earlier results came from other draws."
    if Path(old.script).name != Path(new.script).name:
        yield f"The {'table' if new.sweep else 'script'} changed from {old.script} to {new.script}."
