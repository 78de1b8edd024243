"""`start` and `resume`: check the request, claim the run, and make one attempt."""

import contextlib
import os
import shlex
import socket
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpcrun.cluster import allocation, slurm
from hpcrun.model import records as r
from hpcrun.model.errors import EXIT_CODES, HpcrunError, StorageError
from hpcrun.model.messages import Briefing
from hpcrun.model.settings import Options, Settings
from hpcrun.model.state import RunState
from hpcrun.model.view import View
from hpcrun.operations import wording
from hpcrun.policy import resume as policy
from hpcrun.store import claim, sources, summary
from hpcrun.store.layout import RunDirectory
from hpcrun.supervisor.attempt import Attempt, Launch
from hpcrun.supervisor.ledger import Ledger
from hpcrun.supervisor.loop import Loop


def start(directory: str, script: str, args: list[str], given: dict[str, Any], options: Options, view: View) -> int:
    """`given` holds the settings that the user named. Returns the exit code."""
    run, path = RunDirectory.at(directory), script_path(script)
    given = given | {"script": path, "args": args, "cwd": os.getcwd()}

    def check(old: Settings | None) -> None:
        if old is None:
            return
        if options.resume is None:
            raise HpcrunError(
                f"{run} already holds a run. Go on with it by adding --resume AUTO, or choose another --dir."
            )
        was, now = (shlex.join([Path(name).name, *rest]) for name, rest in ((old.script, old.args), (path, args)))
        if was != now:
            raise HpcrunError(
                f"{run} is a run of `{was}`, not of `{now}`. Choose another --dir, or if the change is meant: "
                f"hpcrun resume {run} --script {shlex.join([script, '--', *args])}"
            )

    return _attempt(run, given, options, view, check, may_begin=True)


def resume(
    directory: str,
    script: str | None,
    args: list[str] | None,
    given: dict[str, Any],
    options: Options,
    view: View,
) -> int:
    run = RunDirectory.at(directory)
    if script is not None:
        given = given | {"script": script_path(script), "cwd": os.getcwd()}
    if args is not None:
        given = given | {"args": args}

    def check(old: Settings | None) -> None:
        if old is None:
            raise HpcrunError(f"{run} holds no attempt to resume. Begin with: hpcrun start SCRIPT --dir {run}")

    return _attempt(run, given, options, view, check, may_begin=False)


def script_path(script: str) -> str:
    if not os.path.isfile(script) or not os.access(script, os.R_OK):
        raise HpcrunError(f"The script {script} is not a file that can be read. Check the path, and try again.")
    return os.path.abspath(script)


def _attempt(
    run: RunDirectory,
    given: dict[str, Any],
    options: Options,
    view: View,
    check: Callable[[Settings | None], None],
    may_begin: bool,
) -> int:
    how = policy.parse(options.resume, options.errored, options.unfinished)
    if how.source in ("REMOTE", "PROMPT"):
        raise HpcrunError(f"--resume {how.source} needs a mirror, and {run} has none. Use --resume LOCAL.")
    if run.exists() or not may_begin or how.source == "LOCAL":
        run.identity()
        claim.refuse_if_held(run)
        check(summary.load(run).state.settings)
    run.create()
    loop, job = Loop(), slurm.current_job()
    held = claim.acquire(run, job, slurm.job_alive, view.say)
    loop.catch_signals()
    failed = False
    try:
        loaded = summary.load(run)
        check(loaded.state.settings)  # again: another attempt may have come and gone meanwhile
        settings = _settings(loaded.state.settings, given)
        script = _find_script(run, settings, view)
        ledger = Ledger(held, loaded)
        launch = _begin(ledger, settings, script, options, how, job, view)
        ledger.record(ended := Attempt(loop, ledger, view, launch).run())
        ledger.close()
    except StorageError as error:
        failed = True
        view.say(f"{error}\nWhat was recorded until then is safe. Go on with: hpcrun resume {run}")
        return EXIT_CODES["failed"]
    finally:
        held.release(storage_failed=failed)
    view.say(wording.closing(run, ledger.state))
    return EXIT_CODES[ended.state]


def _settings(old: Settings | None, given: dict[str, Any]) -> Settings:
    new = replace(old or Settings("", "", seed=int.from_bytes(os.urandom(6), "big")), **given)
    # Floating point depends on thread counts, and the order of sets on the hash seed, so both are kept.
    fresh = dict.fromkeys(allocation.THREAD_VARIABLES, os.environ.get("OMP_NUM_THREADS", str(new.cpus_per_eval)))
    fresh = {name: os.environ.get(name, value) for name, value in fresh.items()}
    environment = fresh if old is None or old.cpus_per_eval != new.cpus_per_eval else old.environment
    return replace(new, environment=environment | {"PYTHONHASHSEED": str(new.seed % 2**32)})


def _find_script(run: RunDirectory, settings: Settings, view: View) -> Path:
    script = Path(settings.script)
    if script.is_file():
        return script
    if not (copy := run.sources / script.name).is_file():
        raise HpcrunError(f"{script} is gone. Say where it is now: hpcrun resume {run} --script PATH")
    view.say(f"{script} is gone, so the run's own copy of it is used.")
    return copy


def _begin(
    ledger: Ledger,
    settings: Settings,
    script: Path,
    options: Options,
    how: policy.Resume,
    job: slurm.Job | None,
    view: View,
) -> Launch:
    run, state, number = ledger.run, ledger.state, ledger.claim.attempt
    workers = options.workers or max(1, allocation.cpus() // settings.cpus_per_eval)
    recompute = options.on_divergence == "recompute"
    for damage in ledger.reader.damage:
        view.say(f"Warning: {damage.describe(run)}. What was recorded there will be evaluated again.")
    changes = list(_changes(state, settings))
    ledger.record(r.Began(number, time.time(), socket.gethostname(), workers, job and job.id, asdict(settings)))
    plan = policy.plan(state, how, recompute)
    view.say(wording.opening(run, state, plan))
    for change in changes:
        view.say(f"Warning: {change}")
    for record in [*plan.records, *map(r.Noted, changes)]:
        ledger.record(record)
    ledger.tidy()
    if not (run.sources / script.name).exists():
        sources.keep(run, {script.name: script.read_bytes()})
    with contextlib.suppress(FileNotFoundError):
        run.stop_marker.unlink()
    briefing = Briefing(
        str(run.root),
        number,
        str(script),
        settings.args,
        settings.seed,
        run.identity(),
        workers,
        recompute,
        options.from_top,
    )
    cwd = settings.cwd if os.path.isdir(settings.cwd) else os.getcwd()
    return Launch(briefing, settings, options, cwd, plan.skipped, job)


def _changes(state: RunState, new: Settings) -> Iterator[str]:
    if (old := state.settings) is None:
        return
    if old.args != new.args:
        yield f"The script's arguments changed from `{shlex.join(old.args)}` to `{shlex.join(new.args)}`."
    if old.seed != new.seed:
        yield f"The seed changed from {old.seed} to {new.seed}."
    if Path(old.script).name != Path(new.script).name:
        yield f"The script changed from {old.script} to {new.script}."
