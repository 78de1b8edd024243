"""`Command`: any program as an evaluation."""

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
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from hpcrun.ipc import processes
from hpcrun.ipc.signals import describe_exit
from hpcrun.model.errors import EarlyStop, HpcrunError, ProgramFailed, Suspended
from hpcrun.model.metrics import Metrics
from hpcrun.programs import template
from hpcrun.programs.output import MetricReader, from_json
from hpcrun.worker import context

_CHUNK = 1 << 16
_LOOK_S = 0.05
_LINGER_S = 2.0
_LAST_READS = 4  # enough to empty a pipe


class Command:
    """A function that runs a program on a candidate (a mapping), and returns the program's metrics as a dict.

    In each argument `{name}` is the candidate's value, `{eval.id}` and `{eval.dir}` are the evaluation's,
    and `{{` is a brace. No shell is involved.
    """

    __module__ = "hpcrun"  # the name in fingerprints, however it was imported

    def __init__(self, argv: Sequence[str | os.PathLike[str]]) -> None:
        if isinstance(argv, str) or not argv:
            raise HpcrunError('Command takes a list of arguments, such as ["./simulate", "--rate", "{rate}"].')
        self.argv = [str(word) for word in argv]

    def __repr__(self) -> str:
        return f"Command({self.argv!r})"

    def __call__(self, candidate: Mapping[str, Any]) -> Metrics:
        if not isinstance(candidate, Mapping):
            raise HpcrunError(f"A Command's candidate is a mapping of names to values, not {type(candidate).__name__}.")
        evaluation = context.active or context.Context(0)
        settings = evaluation.settings
        words = [*self.argv, settings.metrics_file or ""]
        template.check(words, candidate)
        has_folder = settings.eval_dir or settings.single
        has_folder |= any("{eval.dir}" in word or "HPCRUN_EVAL_DIR" in word for word in words)
        folder = evaluation.directory if has_folder else evaluation.directory_to_be
        values = {**candidate, "eval.id": evaluation.id, "eval.dir": folder}
        *argv, metrics_file = (template.fill(word, values) for word in words)
        # In our own environment: building another one costs a third as much as starting the program.
        os.environ.update(HPCRUN_EVAL_ID=str(evaluation.id), HPCRUN_EVAL_DIR=str(folder), PYTHONUNBUFFERED="1")
        evaluation.begin_program(has_folder)
        with contextlib.suppress(EarlyStop):
            code = _Program(argv, evaluation, metrics_file).run()
            if evaluation.stopped or evaluation.was_signalled():  # then the program may have saved and exited with 0
                raise Suspended
            if code:
                raise ProgramFailed(f"{argv[0]} {describe_exit(code)}")
            if settings.metric and settings.metric not in evaluation.metrics:
                seen = f"only {', '.join(evaluation.metrics)}" if evaluation.metrics else "nor any other metric"
                raise ProgramFailed(f"{argv[0]} ended without reporting {settings.metric}=VALUE ({seen})")
        return dict(evaluation.metrics)


@functools.lru_cache
def _find(program: str, path: str | None) -> str | None:
    """Searching each time is slow, above all on a network file system."""
    return shutil.which(program, path=path)


class _Program:
    """One run of a program: passes its output on, reports its metrics, and signals it at a stop."""

    def __init__(self, argv: list[str], evaluation: context.Context, metrics_file: str) -> None:
        settings = evaluation.settings
        self._evaluation = evaluation
        self._stop_signal = signal.Signals[settings.stop_signal]
        self._file = _MetricsFile(Path(metrics_file), settings.metric_regex, settings.metric) if metrics_file else None
        try:
            # A group of its own, so that a signal reaches a wrapper script and the solver that it started.
            self._process = subprocess.Popen(
                argv,
                executable=None if os.sep in argv[0] else _find(argv[0], os.environ.get("PATH")),
                stdin=None if settings.single and not os.isatty(0) else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                bufsize=0,
                start_new_session=True,
            )
        except OSError as error:
            if error.errno in processes.LIMITS:
                raise evaluation.limit_reached(error) from None
            raise ProgramFailed(f"{argv[0]} cannot be run: {error.strerror}") from None
        self._groups = {self._process.pid}
        self._poll = select.poll()
        self._streams = {}
        for pipe, target in ((self._process.stdout, 1), (self._process.stderr, 2)):
            assert pipe
            self._streams[pipe.fileno()] = target, MetricReader(settings.metric_regex, settings.metric)
            self._poll.register(pipe, select.POLLIN)

    def run(self) -> int:
        with self._process as process:
            try:
                with self._signalling_at_a_stop():
                    self._follow()
            finally:
                for group in self._groups:
                    processes.kill_group(group)
                process.wait()
                processes.reap_group(process.pid)
        return process.returncode

    @contextlib.contextmanager
    def _signalling_at_a_stop(self) -> Iterator[None]:
        """From another thread, since passing output on can hang in the file system."""

        def watch() -> None:
            while not over.wait(_LOOK_S):
                if self._evaluation.program_must_stop():
                    self._groups |= processes.groups_below(self._process.pid)  # `timeout` and `mpirun` make their own
                    for group in self._groups:
                        processes.kill_group(group, self._stop_signal)
                    return

        over, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        try:
            watcher.start()
        except RuntimeError:
            raise self._evaluation.limit_reached(OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))) from None
        try:
            yield
        finally:
            over.set()
            watcher.join()

    def _follow(self) -> None:
        evaluation, pause_s = self._evaluation, 0.00005
        # Once it has been asked to stop, its children get the same time to save as it does.
        while self._process.poll() is None or (evaluation.stopped and self._streams):
            if self._streams:
                self._read(_LOOK_S)
            else:
                time.sleep(pause_s := min(_LOOK_S, 2 * pause_s))
            if self._file:
                self._report(self._file.read())
        # A child may still be passing the last lines on, as `tee` does. One that stays must not hold us.
        end, reads = time.monotonic() + _LINGER_S, 0
        while self._streams and (time.monotonic() < end or (reads := reads + 1) < _LAST_READS):
            self._read(max(0.0, end - time.monotonic()))
        for _, reader in self._streams.values():
            self._report([] if self._file else reader.feed(b""))
        if self._file:
            self._report(self._file.read_to_end())

    def _read(self, timeout_s: float) -> bool:
        ready = self._poll.poll(timeout_s * 1000)
        for fd, _ in ready:
            target, reader = self._streams[fd]
            if data := os.read(fd, _CHUNK):
                self._evaluation.pass_on(target, data)
            else:
                self._poll.unregister(fd)
                del self._streams[fd]
            if not self._file:
                self._report(reader.feed(data))
        return bool(ready)

    def _report(self, reports: Iterable[Metrics]) -> None:
        for metrics in reports:
            self._evaluation.report(metrics)


class _MetricsFile:
    """Follows a file that may be appended to or written anew. What an earlier try left there is not news."""

    def __init__(self, path: Path, pattern: str | None, metric: str | None) -> None:
        self._path = path
        self._reader = MetricReader(pattern, metric)
        self._before = self._stamp()
        self._offset = self._before[0] if self._before else 0
        self._tail = self._bytes(self._offset - min(self._offset, 256), min(self._offset, 256))
        self._found = False

    def read(self) -> list[Metrics]:
        reports = []
        if self._bytes(self._offset - len(self._tail), len(self._tail)) != self._tail:
            self._offset, self._tail, reports = 0, b"", self._reader.feed(b"")
        data = self._bytes(self._offset, 16 * _CHUNK)
        self._offset, self._tail = self._offset + len(data), (self._tail + data)[-256:]
        reports += self._reader.feed(data) if data else []
        self._found |= bool(reports)
        return reports

    def read_to_end(self) -> Iterator[Metrics]:
        offset = None
        while offset != (self._offset, self._tail):
            offset = self._offset, self._tail
            yield from self.read()
        yield from (last := self._reader.feed(b""))
        if not (self._found or last) and self._stamp() != self._before:  # the same again, or JSON over many lines
            data = self._bytes(0, 16 * _CHUNK)
            yield from (
                [whole] if (whole := from_json(data.decode(errors="replace"))) else self._reader.feed(data + b"\n")
            )

    def _stamp(self) -> tuple[int, int] | None:
        with contextlib.suppress(FileNotFoundError):
            return (status := self._path.stat()).st_size, status.st_mtime_ns
        return None

    def _bytes(self, offset: int, size: int) -> bytes:
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(offset)
            return file.read(size)
        return b""
