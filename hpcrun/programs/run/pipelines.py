"""Keeping `solver | filter` from breaking at a stop.

The filter dies of the stop signal at once. The solver's next line of output would then kill it with
SIGPIPE, in the middle of its save.
"""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import psutil

from hpcrun.system import descriptors
from hpcrun.worker import launchers

_CHUNK = 1 << 16


class _HeldPipe(NamedTuple):
    fd: int  # our own end for reading
    readers: list[psutil.Process]


class Pipelines:
    """The pipes that carry one process's output to another of the same program.

    Make this object before the stop signal is sent. It holds each pipe open, and takes over the
    reading once all of that pipe's readers have died.
    """

    def __init__(self, members: Iterable[psutil.Process]) -> None:
        # The `tee` processes. They get no signal: they end with their input, and keep a log whole.
        self.tees: list[psutil.Process] = []
        self._held: list[_HeldPipe] = []
        outputs: dict[str, descriptors.Link] = {}  # by the pipe's name
        readers: defaultdict[str, list[psutil.Process]] = defaultdict(list)
        for process in members:
            for link in _pipes_of(process):
                with contextlib.suppress(OSError):
                    if link.is_readable():
                        readers[link.target].append(process)
                    elif link.fd in (1, 2):
                        outputs[link.target] = link
        for pipe in outputs.keys() & readers.keys():
            with contextlib.suppress(OSError, psutil.Error):
                self.tees += [process for process in readers[pipe] if process.name() == "tee"]
                fd = outputs[pipe].reopen(os.O_RDONLY | os.O_NONBLOCK)
                self._held.append(_HeldPipe(fd, readers[pipe]))

    def unread_output(self) -> Iterator[bytes]:
        """What can be read at once from the pipes whose readers have all died."""
        for pipe in self._held:
            if not any(map(launchers.is_alive, pipe.readers)):
                with contextlib.suppress(BlockingIOError):
                    if data := os.read(pipe.fd, _CHUNK):
                        yield data

    def close(self) -> None:
        while self._held:
            os.close(self._held.pop().fd)


def _pipes_of(process: psutil.Process) -> list[descriptors.Link]:
    with contextlib.suppress(OSError):
        return [link for link in descriptors.links(process.pid) if link.target.startswith("pipe:[")]
    return []
