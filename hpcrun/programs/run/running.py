"""One run of a program: passing its output on, reporting its metrics, signalling it at a stop."""

import contextlib
import errno
import functools
import math
import os
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from hpcrun import schedulers
from hpcrun.model.errors import HookFailed, ProgramFailed
from hpcrun.model.metrics import Metrics
from hpcrun.programs.run.interpreters import is_interpreter
from hpcrun.programs.run.metrics_file import MetricsFile
from hpcrun.programs.run.output import MetricReader
from hpcrun.programs.run.pipelines import Pipelines
from hpcrun.programs.run.process_tree import LeadersTree, ProcessTree
from hpcrun.system import IS_LINUX, processes, waiting
from hpcrun.system.pipes import Pipes
from hpcrun.system.process_state import process_state
from hpcrun.system.threaded_pipes import ThreadedPipes
from hpcrun.worker import launchers
from hpcrun.worker.context import Context

_LOOK_S = 0.05  # the pause between two looks for a stop, or at the program
_BRIEF_S = 0.01  # a program that ends within this time is brief; also the pause of a quick look
# The wait for children after an ordinary end. One may be passing the last lines on, as `tee` does.
_LINGER_S = 2.0
# The wait for children that a scheduler has signalled, unless our own stop follows and sets a time.
_SIGNALLED_S = 60.0
_PAUSING_S = 1.0  # the time kept before the cut, to tell the supervisor what was saved
_PAUSING_SHARE = 0.1  # the largest share of the time for saving that `_PAUSING_S` may take
_LAST_READS = 4  # enough to empty a pipe
_scheduler = functools.cache(schedulers.find_launcher)


class RunningProgram:
    """One run of a program, from its start until all its processes have ended or been killed."""

    def __init__(
        self,
        evaluation: Context,
        metrics_file: Path | None,
        stop: Callable[[float], None] | None = None,
    ) -> None:
        """`stop` is called in place of sending the stop signal, with the seconds it may take."""
        self.metrics: Metrics = {}  # the last value of each metric, of this program alone
        self.launch_failure: str | None = None  # why the scheduler's launcher failed, in its words
        self.left_running: list[str] = []  # the names of processes that outlasted the wait for them
        self.lacked_memory = False  # according to the scheduler's launcher
        self.stop_failure: HookFailed | None = None
        self._stop = stop
        self._evaluation = evaluation
        self._tree = ProcessTree() if IS_LINUX else LeadersTree()
        # These two are set at a stop. The pipelines are needed only if a signal is sent.
        self._pipelines: Pipelines | None = None
        self._must_stop_by: float | None = None
        self._exited_at = math.inf  # when the program's first process exited
        self._reader = self._new_reader()
        self._file = metrics_file and MetricsFile(metrics_file, self._reader)
        self._watcher: threading.Thread | None = None
        self._over: threading.Event  # made with the watcher, and set to end it
        self._brief_until = time.monotonic() + _BRIEF_S

    @property
    def has_just_begun(self) -> bool:
        """Whether it began less long ago than any Python takes to start."""
        return time.monotonic() < self._brief_until

    def run(self, argv: list[str], cwd: Path | None, environment: dict[str, str] | None) -> int:
        """Run the program to its end, and return its first process's exit code."""
        self._reader.go_on_from(self.metrics)
        try:
            self._pipes = Pipes() if IS_LINUX else ThreadedPipes()
        except OSError as error:
            raise self._cannot_start(argv[0], error) from None
        with contextlib.closing(self._pipes):
            try:
                self._process = self._start(argv, cwd, environment)
            except OSError as error:
                raise self._cannot_start(argv[0], error) from None
            self._pipes.close_programs_ends()
            self._tree.set_leader(self._process.pid)
            try:
                self._follow()
                self.left_running = _names(self._tree.living())
                self._read_last_output()
                self._report(self._file.read_to_end() if self._file else self._reader.finish())
                if self._process.returncode == 0 and not self._is_stopping():
                    self._catch_up_with_file()
                    self._warn_of_skipped_metrics()
            finally:
                self._end()
        return self._process.returncode

    def _new_reader(self) -> MetricReader:
        settings = self._evaluation.settings
        named = _named(settings.metric, *settings.stop_rules)
        return MetricReader(settings.metric_regex, settings.metric, named)

    def _catch_up_with_file(self) -> None:
        """Report what an earlier try wrote last, if this one has found nothing left to do.

        A kill may have come between that write and its report, so the carried values may be older.
        """
        if not (self._file and self.metrics):
            return
        last = self._file.last_if_untouched()
        newest = {name: last[name] for name in self.metrics if name in last}
        if any(self.metrics[name] != value for name, value in newest.items()):
            self._report([newest])

    def _warn_of_skipped_metrics(self) -> None:
        """Warn if the result lacks a metric that stands in the old part of the metrics file."""
        if not self._file:
            return
        lacking = self._file.skipped_names(self._new_reader()) - self.metrics.keys()
        if lacking:
            self._evaluation.warn(
                f"The result lacks {min(lacking)}, which stands only in the part of the "
                "--metrics-file that was there before the program started. If the program writes "
                "that file anew, remove it before the program starts."
            )

    def _cannot_start(self, program: str, error: OSError) -> BaseException:
        if error.errno in processes.LIMITS:
            return self._evaluation.limit_reached(error)
        return ProgramFailed(f"{program} cannot be run: {error.strerror}")

    def _start(
        self, argv: list[str], cwd: Path | None, environment: dict[str, str] | None
    ) -> "subprocess.Popen[bytes]":
        stdout, stderr = self._pipes.programs_ends
        inherits_input = self._evaluation.settings.single and not os.isatty(0)
        if process_state.debugged:
            from hpcrun.worker import debugging

            inherits_input = True
            argv = debugging.announce(argv, cwd, self._evaluation.settings.cwd)
        return subprocess.Popen(
            argv,
            executable=None if os.sep in argv[0] else _find(argv[0], os.environ.get("PATH")),
            stdin=None if inherits_input else subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=environment,
            start_new_session=True,  # so that all that it starts can be found and ended
        )

    def _end(self) -> None:
        """End the watcher, kill and reap what is left of the program, and warn of its metrics."""
        if self._watcher:
            self._over.set()
            self._watcher.join()
        # A daemon may serve the next program too, so after an ordinary end it lives as long as the
        # worker.
        groups = self._tree.kill(with_detached=self._is_stopping() or self._process.poll() is None)
        self._process.wait()
        for group in groups:
            processes.reap(-group, wait=True)
        if self._pipelines:
            self._pipelines.close()
        for doubt in self._reader.doubts.values():
            self._evaluation.warn(f"{doubt}. Say which text is meant with --metric-regex.")
        for warning in self._reader.warnings:
            self._evaluation.warn(warning)

    def _watch_for_stop(self) -> None:
        """Start the watcher, a thread that passes a stop on to the program.

        The calling thread cannot do that, since it may hang in the file system.

        A thread adds a fifth to the time of a program that ends at once. So this is called only
        before the file system is used, or once the program has turned out not to be brief. The
        thread's first look for a stop also tells the supervisor that a program runs.
        """
        if self._watcher:
            return
        self._over = threading.Event()
        watcher = threading.Thread(target=self._signal_at_a_stop, daemon=True)
        try:
            watcher.start()
        except RuntimeError:
            no_room = OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))
            raise self._evaluation.limit_reached(no_room) from None
        self._watcher = watcher

    def _signal_at_a_stop(self) -> None:
        """The watcher's work: wait for a stop, then signal the program or run its stop command."""
        while not self._evaluation.program_must_stop():
            if self._over.wait(_LOOK_S):
                return
        left_s = self._evaluation.seconds_until_cut()
        self._must_stop_by = time.monotonic() + left_s - min(_PAUSING_S, _PAUSING_SHARE * left_s)
        if self._stop:
            self._run_stop_command(self._stop, self._must_stop_by)
            return
        members = self._tree.living()
        self._pipelines = Pipelines(members)
        number = signal.Signals[self._evaluation.settings.stop_signal]
        launchers.send_stop(members, self._pipelines.tees, number)

    def _run_stop_command(self, stop: Callable[[float], None], must_stop_by: float) -> None:
        """Run `--stop-command`, and keep its failure for later.

        If it fails, the program works on for as long as it can, and may yet save by itself.
        """
        try:
            stop(must_stop_by - time.monotonic())
        except HookFailed as failure:
            self.stop_failure = failure

    def _is_stopping(self) -> bool:
        return self._must_stop_by is not None or self._evaluation.was_signalled()

    def _follow(self) -> None:
        """Pass output on and report metrics, until the program has ended.

        While its first process lives, only a failed `--stop-command` puts a limit on this wait.
        """
        file_read_at = 0.0
        while self._process.poll() is None or self._children_are_awaited():
            if self.stop_failure and time.monotonic() >= (self._must_stop_by or 0.0):
                return  # so that the error is recorded before the cut
            if self._file or time.monotonic() >= self._brief_until:
                self._watch_for_stop()
            if self._pipes.are_open:
                self._read(_LOOK_S)
            elif self._process.returncode is None:
                waiting.await_exit(self._process, _LOOK_S if self._watcher else _BRIEF_S)
            else:
                time.sleep(_BRIEF_S)
            self._read_broken_pipelines()
            if self._file and time.monotonic() > file_read_at + _LOOK_S / 2:
                self._report(self._file.read())
                file_read_at = time.monotonic()
            self._report(self._reader.due())

    def _children_are_awaited(self) -> bool:
        """Whether to wait on, although the first process has exited.

        At a stop, the first process is often a shell, and the solver below it is still saving.
        """
        now = time.monotonic()
        self._exited_at = min(self._exited_at, now)
        if self._must_stop_by is not None:
            wait_until = self._must_stop_by
        elif self._evaluation.was_signalled():
            wait_until = self._exited_at + _SIGNALLED_S
        else:
            wait_until = self._exited_at + _LINGER_S
        if now >= wait_until:
            return False
        return self._pipes.are_open or self._tree.is_running(with_detached=self._is_stopping())

    def _read_last_output(self) -> None:
        """Read only what is there already, since a child that stays may write for ever."""
        for _ in range(_LAST_READS):
            if self._pipes.are_open:
                self._read(0.0)
        self._read_broken_pipelines()

    def _read_broken_pipelines(self) -> None:
        """Read what was meant for a filter that has gone.

        It is kept in the log, and not searched for metrics.
        """
        if self._pipelines:
            for data in self._pipelines.unread_output():
                self._evaluation.pass_on(1, data)

    def _read(self, timeout_s: float) -> None:
        if not self._watcher:
            timeout_s = min(timeout_s, _BRIEF_S)
        for stream, data in self._pipes.read(timeout_s):
            if data:
                self._watch_for_stop()
                self._evaluation.pass_on(stream, data)
                if stream == 2 and not self.launch_failure:
                    self.launch_failure = _scheduler().launch_failure(data)
                    self.lacked_memory |= _scheduler().says_out_of_memory(data)
                if not self._file:
                    self._report(self._reader.feed(data, stream))

    def _report(self, reports: Iterable[Metrics]) -> None:
        for metrics in reports:
            self._evaluation.reports_what_is_printed = True
            try:
                self._evaluation.report(metrics)
            finally:  # the report that stops it early counts too
                self._evaluation.reports_what_is_printed = False
                kept = self._evaluation.metrics
                self.metrics |= {name: value for name, value in metrics.items() if name in kept}


def _names(members: Iterable[psutil.Process]) -> list[str]:
    """The distinct names of processes, with the script's name after an interpreter's.

    Other arguments are left out, or each row of a sweep would get a warning of its own.
    """
    names = set()
    for process in members:
        with contextlib.suppress(psutil.Error):
            name = process.name()
            arguments = process.cmdline()[1:]
            if is_interpreter(name) and arguments and not arguments[0].startswith("-"):
                name = f"{name} {os.path.basename(arguments[0])}"
            names.add(name)
    return sorted(names)


@functools.lru_cache
def _named(metric: str | None, *stop_rules: str) -> frozenset[str]:
    """The metrics that the user's options name."""
    if not stop_rules:
        return frozenset(filter(None, [metric]))
    from hpcrun.stop_rules.threshold import parse_rule

    return _named(metric) | {parse_rule(text).metric for text in stop_rules}


@functools.lru_cache
def _find(program: str, path: str | None) -> str | None:
    """Find a program on `path`. Searching each time is slow, above all on a network file system."""
    return shutil.which(program, path=path)
