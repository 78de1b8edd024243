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
from hpcrun.backends.base import Actor, EngineRequest, NoAnswer
from hpcrun.model.errors import HpcrunError
from hpcrun.model.text import error_text

_ENDING_S = 2.0  # an agent needs this long to see its lease end, and to end its workers
_FAILING_S = 20.0  # calls to a worker that the engine still lists are retried this long
_RETRY_PAUSE_S = 0.2
_ANSWER_S = 25.0  # the least that a call is given, however short the agent's lease


class WorkerLost(Exception):
    """The engine says that the worker is gone, or the channel to it has ended."""


class AgentLink:
    """Carries lines to and from one agent, by calls through the engine.

    At most one call waits for the agent's next lines, and at most one is on its way with ours. An
    idle link therefore costs nothing.
    """

    def __init__(self, actor: Actor, is_listed: Callable[[], bool], request: EngineRequest) -> None:
        self._actor = actor
        self._is_listed = is_listed  # whether the engine still has that worker
        self._request = request
        self._lease = agent.Lease.of(request)
        self._key = os.urandom(8).hex()
        self._changed = threading.Condition()
        self._unsent: list[bytes] = []
        self._closed = False
        self._called_at = time.monotonic()  # when we may last have renewed the agent's lease

    def check_node(self, seats: int) -> agent.NodeFacts:
        """Describe the actor's node. Raises `HpcrunError` if the run can never use it."""
        theirs = self._call(platform.python_version)
        ours = platform.python_version()
        if theirs.split(".")[:2] != ours.split(".")[:2]:
            raise HpcrunError(
                f"A worker runs Python {theirs}, and this is {ours}. Use one environment on all "
                "nodes."
            )
        try:
            self._call(importlib.metadata.version, "hpcrun-checkpoint")
        except ImportError:
            raise HpcrunError(
                "A worker does not have hpcrun. Use one environment on all nodes."
            ) from None
        cpus = seats * self._request.cpus_per_eval
        facts: agent.NodeFacts = self._call(agent.describe_node, self._request.proof, cpus)
        if not facts.sees_run:
            raise HpcrunError(
                f"The node {facts.name} does not see the run's directory, where evaluations keep "
                "their folders, checkpoints and logs. Put --dir on a file system that all nodes "
                "share."
            )
        return facts

    def start(self, devices: dict[int, list[str]]) -> None:
        self._call(agent.start, self._key, self._request, devices)
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def send(self, lines: list[bytes]) -> None:
        with self._changed:
            self._unsent += lines
            self._changed.notify()

    def listen(self, on_lines: Callable[[list[bytes]], None]) -> None:
        """Pass on the agent's lines, until this raises `WorkerLost`."""
        received = 0
        while True:
            mail: agent.Lines = self._call(agent.receive, self._key, received)
            received += len(mail.lines)
            on_lines(mail.lines)
            if mail.ended:
                raise WorkerLost(mail.ended)

    def close(self, may_wait: bool = False) -> None:
        """Stop the agent.

        With `may_wait`, this returns only when the agent's workers are known to be gone: either the
        agent has answered, or its lease has run out.
        """
        with self._changed:
            self._closed = True
            self._changed.notify()
        try:
            self._call(agent.stop, self._key)
        except WorkerLost:  # a node that has lost the engine may still be writing in the run
            if may_wait:
                gone_at = self._called_at + self._lease.seconds + _ENDING_S
                time.sleep(max(0.0, gone_at - time.monotonic()))

    def _keep_sending(self) -> None:
        sent = 0
        try:
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._unsent or self._closed)
                    lines = self._unsent
                    self._unsent = []
                if self._closed:
                    return
                self._call(agent.send, self._key, sent, lines)
                sent += len(lines)
        except WorkerLost:
            self._closed = True  # so that `listen` ends too

    def _patience(self) -> Callable[[], bool]:
        """A function that is asked once a second whether a call is still worth waiting for.

        It counts the questions and reads no clock, since the whole job may be suspended meanwhile.
        """
        looks = itertools.count(1)
        return lambda: self._is_listed() and next(looks) < max(_ANSWER_S, self._lease.seconds)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Run the function in the agent's process, or raise `WorkerLost`.

        The call is repeated if the engine's client fails, as it can under load. Once the link is
        closed, only `agent.stop` is still called.
        """
        failing_since = None
        while self._is_listed() and not (self._closed and function is not agent.stop):
            if function is agent.receive:
                self._called_at = time.monotonic()
            try:
                return self._actor.call(function, args, self._patience())
            except ImportError:  # `check_node` learns from this that the node lacks hpcrun
                raise
            except Exception as error:
                failing_since = failing_since or time.monotonic()
                is_gone = isinstance(error, NoAnswer) or self._actor.is_dead(error)
                if self._closed or is_gone or time.monotonic() > failing_since + _FAILING_S:
                    raise WorkerLost(error_text(error)) from None
                time.sleep(_RETRY_PAUSE_S)
        raise WorkerLost("it has left the cluster")
