"""Runs the user's script as `__main__`, and tells the supervisor how it ended."""

import functools
import importlib.util
import os
import sys
import types
from pathlib import Path

from hpcrun import integrations
from hpcrun.ipc import handlers, processes
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import Briefing, Exiting, Notice
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import Diverged, HpcrunError, Suspended
from hpcrun.model.facts import SAVES_TO
from hpcrun.model.settings import Rehearsal, Settings
from hpcrun.pickling import names, randomness, rules
from hpcrun.script import futures, scope, submitter
from hpcrun.script.change_warnings import ChangeWarnings
from hpcrun.script.history import History
from hpcrun.script.links import SupervisorLink
from hpcrun.script.needs import Needs
from hpcrun.script.own_handlers import HandlerReports
from hpcrun.script.session import Session
from hpcrun.store.layout import RunDirectory
from hpcrun.worker.tracebacks import one_line, users_traceback


def run(channel: Channel) -> None:
    briefing = channel.receive()
    if not isinstance(briefing, Briefing):
        return
    directory, script, pid = RunDirectory.at(briefing.root), Path(briefing.script), os.getpid()
    settings = Settings(**briefing.settings)
    source = script.read_bytes() if briefing.script else b""
    names.run_root, rules.current = directory.root, rules.Rules(settings.rules, tuple(settings.ignore))
    processes.spare_users_forks()
    futures.wrap_standard_functions()
    randomness.install()
    random_scope = randomness.Scope(f"{settings.seed}/script", settings.rules, briefing.nonce)
    link = SupervisorLink(channel, briefing, directory)
    try:
        history = History.of(directory)
        changes = ChangeWarnings(link, history, briefing, source)
    except Suspended:  # the run could not be read, and the supervisor has been told
        return
    session = Session(link, history, changes, briefing.recompute, Needs(briefing, link))
    scope.supervise(session, random_scope, briefing.from_top)
    random_scope.enter()
    handlers.on_call = HandlerReports(channel, history.facts.get(SAVES_TO, ()))
    handlers.watch()
    if settings.adopt:
        from hpcrun.script.adopting import Adoption

        Adoption(session, briefing.nonce, bool(briefing.rehearsal)).install(settings.adopt)
    if briefing.rehearsal:
        from hpcrun.worker import rehearsal

        how = Rehearsal(*briefing.rehearsal)
        scope.stages().own_work.on_checkpoint = functools.partial(rehearsal.note_checkpoint, how, settings)
        if how.scatters:
            rehearsal.scatter_addresses()

    error: BaseException | None = None
    try:
        if settings.sweep:
            from hpcrun.script import sweeping

            sweeping.run(session, settings, source, directory)
        else:
            _execute(script, source, settings)
    except BaseException as caught:
        if os.getpid() != pid:
            raise  # a child that the script forked
        error = caught
    if os.getpid() == pid:
        scope.stages().own_work.send_last_report()
        try:
            if not session.halt:
                for then in session.at_end:
                    then()
        except Exception as late:
            error = error or late
        ending = _conclude(session, error)
        if (
            ending.state is State.COMPLETE
            and not (session.place.submitted or handlers.calls)
            and (cure := _cure_for_nothing(settings))
        ):
            link.send(Notice(cure))
        session.exit(ending)


def _execute(script: Path, source: bytes, settings: Settings) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(script)
    sys.argv = [str(script), *settings.args]
    home = str(settings.home_of(script))
    if settings.module:
        sys.path[:0] = dict.fromkeys([os.getcwd(), *[home] * (home not in sys.path)])
        main.__spec__ = importlib.util.spec_from_file_location(settings.module, script)
        if package := settings.module.rpartition(".")[0]:
            importlib.import_module(package)
        main.__package__ = package
    else:
        sys.path.insert(0, home)
    try:
        code = compile(source, script, "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        if script.suffix == ".py":
            raise
        raise HpcrunError(
            f"{script.name} is not Python ({error}). For another program, use hpcrun run or hpcrun sweep."
        ) from None
    exec(code, vars(main))


def _cure_for_nothing(settings: Settings) -> str | None:
    """For a script that has submitted no evaluation."""
    has_started_processes = "multiprocessing.process" in sys.modules and (
        next(sys.modules["multiprocessing.process"]._process_counter) > 1
    )
    kinds = [library.adopted_as for library in integrations.loaded() if library.has_worked()]
    for kind, module in (("multiprocessing", "multiprocessing.pool"), ("futures", "concurrent.futures.process")):
        if not kinds and has_started_processes and module in sys.modules:
            kinds.append(kind)
    if any(kind not in settings.adopt for kind in kinds):
        return "The script has a process pool, joblib or Optuna. To record that work as it is, add --adopt."
    if "joblib" in sys.modules and not settings.adopt:
        return "To record joblib's work, as in a scikit-learn search, give it n_jobs=-1 and add --adopt."
    return None


def _conclude(session: Session, error: BaseException | None) -> Exiting:
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        try:
            submitter.finish_all()
            if not (session.halt or handlers.calls):  # a handler may have ended the script early
                session.check_end()
        except (Suspended, Diverged, HpcrunError) as late:
            return _conclude(session, late)
        return Exiting(State.COMPLETE, None, "")
    if session.halt or isinstance(error, Suspended):
        return Exiting(State.SUSPENDED, None, "")  # the supervisor has heard why
    if summary := session.errors.ended_script(error):
        return Exiting(State.ERRORED, None, summary)
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return Exiting(State.FAILED, Reason.SCRIPT, f"The script called sys.exit({error.code!r}).")
    sys.stderr.write(users_traceback(error))
    return Exiting(State.FAILED, Reason.SCRIPT, f"The script raised {one_line(error)}")
