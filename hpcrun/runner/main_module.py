"""Runs the user's script as `__main__`, and tells the supervisor how it ended."""

import faulthandler
import functools
import os
import sys
from pathlib import Path

from hpcrun import libraries
from hpcrun.api import futures, submitter
from hpcrun.debug import log
from hpcrun.diagnostics.script.supervised import SupervisedDiagnostics
from hpcrun.identity import randomness
from hpcrun.ipc.channel import Channel
from hpcrun.ipc.messages import SCRIPT_SLOT, AttemptConfig, Exiting
from hpcrun.model.endings import Reason, State
from hpcrun.model.errors import Diverged, HpcrunError, Suspended
from hpcrun.model.facts import SAVES_TO
from hpcrun.model.settings import Settings
from hpcrun.pickling import rules
from hpcrun.runner import script_code
from hpcrun.script import scope
from hpcrun.script.client.links import SupervisorLink
from hpcrun.script.long_job.handler_reports import HandlerReports
from hpcrun.script.replay.history import History
from hpcrun.script.runtime import Runtime
from hpcrun.store.layout import RunDirectory
from hpcrun.system import handlers
from hpcrun.system.process_state import process_state
from hpcrun.worker import offer, script_log, users_forks
from hpcrun.worker.tracebacks import one_line, users_traceback


def run(channel: Channel) -> None:
    """The whole life of the script's process."""
    config = channel.receive()
    if not isinstance(config, AttemptConfig):
        return
    directory = RunDirectory.at(config.root)
    directory.begin_debug_log(config.attempt)
    log.info("The script's process has started.")
    faulthandler.enable()  # a crash in compiled code would otherwise not say where it happened
    source = Path(config.script).read_bytes() if config.script else b""
    try:
        runtime = _prepare(channel, config, directory, source)
    except Suspended:  # the run could not be read, and the supervisor has been told
        return

    pid = os.getpid()
    error: BaseException | None = None
    try:
        if config.settings.sweep:
            from hpcrun.runner import sweep

            sweep.run(runtime, config.settings, source, directory)
        elif config.settings.script_ranks:
            from hpcrun.runner import ranks

            ranks.launch(config)
        else:
            _execute(Path(config.script), source, runtime, config.settings)
    except BaseException as caught:
        if os.getpid() != pid:
            sys.exit(users_forks.report_exit(caught))  # a child that the script forked
        error = caught
    if os.getpid() == pid:
        _finish(runtime, error)


def _prepare(
    channel: Channel, config: AttemptConfig, directory: RunDirectory, source: bytes
) -> Runtime:
    """Read the history, and set this process up for the user's code."""
    settings = config.settings
    process_state.run_root = directory.root
    process_state.rules = rules.Rules(settings.rules, tuple(settings.ignore))
    offer.make(config, SCRIPT_SLOT)
    if not settings.sweep:
        script_log.keep(directory.log(config.attempt, "script"))
    handlers.reset_in_users_forks()
    futures.wrap_standard_functions()
    randomness.install()
    random_scope = randomness.Scope(f"{settings.seed}/script", settings.rules, config.nonce)

    if config.rehearsal:
        from hpcrun.worker import rehearsal

        rehearsal.keep_originals(config.rehearsal)  # before any other listener can move a file
    link = SupervisorLink(channel, config, directory)
    history = History.of(directory)
    if config.rehearsal and config.rehearsal.reruns:
        history.drop_outcomes()
    diagnostics = SupervisedDiagnostics(link, history, config, source)
    runtime = Runtime(link, history, diagnostics, config)
    scope.supervise(runtime, random_scope, config.from_top)
    random_scope.enter()

    process_state.on_handler_call = HandlerReports(channel, SAVES_TO.read(history.facts) or ())
    handlers.watch()
    libraries.prepare_for_forks()
    if settings.adopt:
        from hpcrun.adopt.adoption import Adoption
        from hpcrun.adopt.install import install

        install(Adoption(runtime, config.nonce, bool(config.rehearsal)), settings.adopt)
    libraries.on_import(lambda _: _warn_of_libraries(runtime))
    runtime.at_end.append(lambda: _warn_of_libraries(runtime))
    if config.rehearsal:
        note = functools.partial(rehearsal.note_checkpoint, config.rehearsal, settings)
        scope.stages().long_job.on_checkpoint = note
        rehearsal.note_handlers(config.rehearsal)
        if config.rehearsal.scatters:
            rehearsal.scatter_addresses()
    return runtime


def _finish(runtime: Runtime, error: BaseException | None) -> None:
    """Do the chores that follow the user's code, and tell the supervisor how that ended.

    `error` is the exception that ended it, if any.
    """
    runtime.diagnostics.stop_sampling()
    scope.stages().long_job.send_last_report()
    try:
        if not runtime.halt.is_set:
            for chore in runtime.at_end:
                chore()
    except Exception as late_error:
        error = error or late_error
    ending = _conclude(runtime, error)
    log.info("The script has ended as %s.", ending.state.value)
    runtime.halt.report_exit(ending)


def _warn_of_libraries(runtime: Runtime) -> None:
    """Pass on the warnings of unsupported libraries. Another thread leaves that to a later call."""
    if scope.is_script():
        for warning in libraries.take_warnings():
            runtime.link.warn(warning)


def _execute(script: Path, source: bytes, runtime: Runtime, settings: Settings) -> None:
    """Run the script as `python SCRIPT` or `python -m` would."""
    script_code.become_main(script, settings)
    if settings.record:
        from hpcrun.runner import record_option

        for warning in record_option.watch_modules(settings.record):
            runtime.link.warn(warning)
    script_code.run(script, source, settings.record)


def _conclude(runtime: Runtime, error: BaseException | None) -> Exiting:
    """Decide in which state the script has ended, and print an error that is the script's own.

    After a clean end it first shuts the open pools down and compares the end with the record,
    either of which may still fail.
    """
    if error is None or (isinstance(error, SystemExit) and error.code in (None, 0)):
        try:
            submitter.finish_all()
            # A signal handler may have ended the script early, which is no divergence.
            if not (runtime.halt.is_set or process_state.handler_calls):
                runtime.session.check_end()
        except (Suspended, Diverged, HpcrunError) as late:
            return _conclude(runtime, late)
        return Exiting(State.COMPLETE, None, "")
    if runtime.halt.is_set or isinstance(error, Suspended):
        return Exiting(State.SUSPENDED, None, "")  # the supervisor has heard why
    if summary := runtime.failures.ended_script(error):
        return Exiting(State.ERRORED, None, summary)
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return Exiting(State.FAILED, Reason.SCRIPT, f"The script called sys.exit({error.code!r}).")
    sys.stderr.write(users_traceback(error))
    return Exiting(State.FAILED, Reason.SCRIPT, f"The script raised {one_line(error)}")
