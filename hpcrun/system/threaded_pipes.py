"""A program's standard output and error, where there is no epoll."""

import contextlib
import os
import queue
import threading
from collections.abc import Iterator

_CHUNK = 1 << 16


class ThreadedPipes:
    """Has the methods of `Pipes`.

    A thread reads each stream, so the order between the two is only roughly kept.
    """

    def __init__(self) -> None:
        self._pieces: queue.SimpleQueue[tuple[int, bytes]] = queue.SimpleQueue()
        self._open_streams = {1, 2}
        self._is_closed = False
        self.programs_ends: list[int] = []
        for stream in (1, 2):
            ours, theirs = os.pipe()
            self.programs_ends.append(theirs)
            threading.Thread(target=self._read_to_end, args=(stream, ours), daemon=True).start()

    @property
    def are_open(self) -> bool:
        return bool(self._open_streams)

    def read(self, timeout_s: float) -> Iterator[tuple[int, bytes]]:
        """Yield each piece of output after its stream, 1 or 2. An empty piece ends that stream."""
        with contextlib.suppress(queue.Empty):
            for _ in range(max(1, self._pieces.qsize())):
                stream, data = self._pieces.get(timeout=timeout_s)
                if not data:
                    self._open_streams.remove(stream)
                yield stream, data

    def close_programs_ends(self) -> None:
        while self.programs_ends:
            os.close(self.programs_ends.pop())

    def close(self) -> None:
        self.close_programs_ends()
        self._is_closed = True

    def _read_to_end(self, stream: int, fd: int) -> None:
        try:
            while (data := os.read(fd, _CHUNK)) and not self._is_closed:
                self._pieces.put((stream, data))
        finally:
            os.close(fd)
            self._pieces.put((stream, b""))
