"""One run of a program: its output is passed on, its metrics are reported, and it is signalled at a stop."""

import contextlib
import errno
import functools
import os
import select
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from hpcrun import schedulers
from hpcrun.ipc import processes
from hpcrun.model.errors import ProgramFailed
from hpcrun.model.metrics import Metrics
from hpcrun.programs.metrics_file import MetricsFile
from hpcrun.programs.output import MetricReader
from hpcrun.programs.pipes import Pipes
from hpcrun.worker import launchers
from hpcrun.worker.context import Context

_LOOK_S = 0.05
_BRIEF_S = 0.01
_LINGER_S = 2.0
_LAST_READS = 4  # enough to empty a pipe
_scheduler = functools.cache(schedulers.find)


class RunningProgram:
    """Is run once."""

    def __init__(self, evaluation: Context, metrics_file: Path | None) -> None:
        settings = evaluation.settings
        self.metrics: Metrics = {}  # the last of each, of this program alone
        self.launch_failure: str | None = None  # as the scheduler's launcher put it
        self._evaluation = evaluation
        self._reader = MetricReader(
            settings.metric_regex, settings.metric, _named(settings.metric, *settings.stop_rules)
        )
        self._file = metrics_file and MetricsFile(metrics_file, self._reader)
        self._watcher: threading.Thread | None = None
        self._over: threading.Event  # comes with the watcher
        self._brief_until = time.monotonic() + _BRIEF_S

    def run(self, argv: list[str], cwd: Path | None, environment: dict[str, str] | None) -> int:
        try:
            self._pipes = Pipes()
        except OSError as error:
            raise self._cannot_start(argv[0], error) from None
        with contextlib.closing(self._pipes):
            try:
                self._process = self._start(argv, cwd, environment)
            except OSError as error:
                raise self._cannot_start(argv[0], error) from None
            self._pipes.close_programs_ends()
            self._groups = {self._process.pid}
            try:
                self._follow()
                self._linger()
                self._report(self._file.read_to_end() if self._file else self._reader.finish())
            finally:
                self._end()
        return self._process.returncode

    def _cannot_start(self, program: str, error: OSError) -> BaseException:
        if error.errno in processes.LIMITS:
            return self._evaluation.limit_reached(error)
        return ProgramFailed(f"{program} cannot be run: {error.strerror}")

    def _start(
        self, argv: list[str], cwd: Path | None, environment: dict[str, str] | None
    ) -> "subprocess.Popen[bytes]":
        stdout, stderr = self._pipes.programs_ends
        return subprocess.Popen(
            argv,
            executable=None if os.sep in argv[0] else _find(argv[0], os.environ.get("PATH")),
            stdin=None if self._evaluation.settings.single and not os.isatty(0) else subprocess.DEVNULL,
            stdout=stdout,
            stderr=stderr,
            cwd=cwd,
            env=environment,
            start_new_session=True,  # so that all that it starts can be found and ended
        )

    def _end(self) -> None:
        if self._watcher:
            self._over.set()
            self._watcher.join()
        if self._process.poll() is None or self._pipes.are_open:  # as after an early stop
            launchers.end(launchers.below(os.getpid()))
            self._groups |= processes.groups_below(self._process.pid)
        for group in self._groups:
            processes.kill_group(group)
        self._process.wait()
        processes.reap_group(self._process.pid)
        for doubt in self._reader.doubts.values():
            self._evaluation.warn(f"{doubt}. Say which text is meant with --metric-regex.")

    def _watch_for_stop(self) -> None:
        """Start the thread that passes a stop on. This one cannot, since it may hang in the file system.

        A thread adds a fifth to the time of a program that ends at once. So this is called only before the file
        system is used, or once the program has turned out not to be brief. The thread's first look for a stop also
        tells the supervisor that a program runs.
        """
        if self._watcher:
            return
        self._over, watcher = threading.Event(), threading.Thread(target=self._signal_at_a_stop, daemon=True)
        try:
            watcher.start()
        except RuntimeError:
            raise self._evaluation.limit_reached(OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))) from None
        self._watcher = watcher

    def _signal_at_a_stop(self) -> None:
        while not self._evaluation.program_must_stop():
            if self._over.wait(_LOOK_S):
                return
        self._groups |= processes.groups_below(self._process.pid)  # `timeout` and `mpirun` make their own
        launchers.signal_groups(self._groups, signal.Signals[self._evaluation.settings.stop_signal])

    def _follow(self) -> None:
        pipes, file_read_at = self._pipes, 0.0
        # Once it has been asked to stop, its children get the same time to save as it does.
        while self._process.poll() is None or (self._evaluation.stopped and pipes.are_open):
            if self._file or time.monotonic() >= self._brief_until:
                self._watch_for_stop()
            if pipes.are_open:
                self._read(_LOOK_S)
            else:
                self._await_exit(_LOOK_S if self._watcher else _BRIEF_S)
            if self._file and time.monotonic() > file_read_at + _LOOK_S / 2:
                self._report(self._file.read())
                file_read_at = time.monotonic()
            self._report(self._reader.due())

    def _await_exit(self, timeout_s: float) -> None:
        """`Popen.wait` with a time-out sleeps between looks, for about as long as a brief program takes."""
        try:
            exited = os.pidfd_open(self._process.pid)
        except (OSError, AttributeError):  # before Linux 5.3
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(timeout_s)
            return
        try:
            (poll := select.poll()).register(exited, select.POLLIN)
            poll.poll(timeout_s * 1000)
        finally:
            os.close(exited)

    def _linger(self) -> None:
        """A child may still be passing the last lines on, as `tee` does. One that stays must not hold us."""
        end, reads = time.monotonic() + _LINGER_S, 0
        while self._pipes.are_open and (time.monotonic() < end or (reads := reads + 1) < _LAST_READS):
            if time.monotonic() >= self._brief_until:
                self._watch_for_stop()
            self._read(max(0.0, end - time.monotonic()))

    def _read(self, timeout_s: float) -> None:
        for stream, data in self._pipes.read(timeout_s if self._watcher else min(timeout_s, _BRIEF_S)):
            if data:
                self._watch_for_stop()
                self._evaluation.pass_on(stream, data)
                if stream == 2 and not self.launch_failure:
                    self.launch_failure = _scheduler().launch_failure(data)
                if not self._file:
                    self._report(self._reader.feed(data, stream))

    def _report(self, reports: Iterable[Metrics]) -> None:
        for metrics in reports:
            try:
                self._evaluation.report(metrics)
            finally:  # the report that stops it early counts too
                kept = self._evaluation.metrics
                self.metrics |= {name: value for name, value in metrics.items() if name in kept}


@functools.lru_cache
def _named(metric: str | None, *stop_rules: str) -> frozenset[str]:
    if not stop_rules:
        return frozenset(filter(None, [metric]))
    from hpcrun.stop_rules.threshold import parse_rule

    return _named(metric) | {parse_rule(text).metric for text in stop_rules}


@functools.lru_cache
def _find(program: str, path: str | None) -> str | None:
    """Searching each time is slow, above all on a network file system."""
    return shutil.which(program, path=path)
