"""The bridge's end of the channel to one agent."""

import importlib.metadata
import itertools
import os
import platform
import threading
import time
from collections.abc import Callable
from typing import Any

from hpcrun.backends import agent
from hpcrun.backends.base import EngineRequest, NoAnswer, Seating
from hpcrun.model.errors import HpcrunError
from hpcrun.model.text import error_text

_FAILING_S = 20.0  # for which calls to a worker that the engine still lists are tried again
_PAUSE_S = 0.2


class WorkerLost(Exception):
    """The engine says that the worker is gone, or the channel to it has ended."""


class AgentLink:
    """Has at most one call waiting for the agent's next lines, and one on its way with ours. So an idle one is free."""

    def __init__(self, seating: Seating, is_listed: Callable[[], bool]) -> None:
        self._seating, self._is_listed = seating, is_listed
        self._key = os.urandom(8).hex()
        self._changed = threading.Condition()
        self._unsent: list[bytes] = []
        self._closed = False
        self._called_at = time.monotonic()  # the last time that we may have renewed the agent's lease

    def check_node(self, proof: str) -> agent.NodeFacts:
        """Raises `HpcrunError` for a node that will never do."""
        theirs, ours = self._call(platform.python_version), platform.python_version()
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise HpcrunError(f"A worker runs Python {theirs}, and this is {ours}. Use one environment on all nodes.")
        try:
            self._call(importlib.metadata.version, "hpcrun-checkpoint")
        except ImportError:
            raise HpcrunError("A worker does not have hpcrun. Use one environment on all nodes.") from None
        facts: agent.NodeFacts = self._call(agent.describe_node, proof)
        if not facts.sees_run:
            raise HpcrunError(
                f"The node {facts.name} does not see the run's directory, where evaluations keep their folders, "
                "checkpoints and logs. Put --dir on a file system that all nodes share."
            )
        return facts

    def start(self, request: EngineRequest, devices: dict[int, list[str]]) -> None:
        self._call(agent.start, self._key, request, devices)
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def send(self, lines: list[bytes]) -> None:
        with self._changed:
            self._unsent += lines
            self._changed.notify()

    def listen(self, on_lines: Callable[[list[bytes]], None]) -> None:
        """Until `WorkerLost`."""
        received = 0
        while True:
            mail: agent.Mail = self._call(agent.receive, self._key, received)
            received += len(mail.lines)
            on_lines(mail.lines)
            if mail.ended:
                raise WorkerLost(mail.ended)

    def close(self, may_wait: bool = False) -> None:
        """If it `may_wait`, it returns only when the agent's workers are gone, by its word or by its lease."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        try:
            self._call(agent.stop, self._key)
        except WorkerLost:  # a node that has lost the engine may still be writing in the run
            time.sleep(max(0.0, self._called_at + agent.LEASE_S + 2 * agent.LOOK_S - time.monotonic()) * may_wait)

    def _keep_sending(self) -> None:
        sent = 0
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._unsent or self._closed)
                    lines, self._unsent = self._unsent, []
                if self._closed:
                    return
                self._call(agent.send, self._key, sent, lines)
                sent += len(lines)
        except WorkerLost:
            self._closed = True  # so that `listen` ends too

    def _patience(self) -> Callable[[], bool]:
        """Is asked once a second. Counted and not timed, since the whole job may be suspended meanwhile."""
        looks = itertools.count(1)
        return lambda: self._is_listed() and next(looks) < agent.LEASE_S

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """An engine's client can fail for reasons of its own, above all under load. That loses no worker."""
        failing_since = None
        while self._is_listed() and not (self._closed and function is not agent.stop):
            if function is agent.receive:
                self._called_at = time.monotonic()
            try:
                return self._seating.call(function, args, self._patience())
            except ImportError:
                raise
            except Exception as error:
                failing_since = failing_since or time.monotonic()
                if (
                    self._closed
                    or isinstance(error, NoAnswer)
                    or self._seating.is_dead(error)
                    or time.monotonic() > failing_since + _FAILING_S
                ):
                    raise WorkerLost(error_text(error)) from None
                time.sleep(_PAUSE_S)
        raise WorkerLost("it has left the cluster")
