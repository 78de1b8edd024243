"""What the supervisor needs of a backend, and lends to it."""

import socket
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from hpcrun.ipc.channel import Channel
from hpcrun.ipc.joining import LEADERS_KEY, JobOrder, NodeSlots
from hpcrun.ipc.messages import OpenPool
from hpcrun.ipc.wire import Item

# Gets the messages of the worker in a slot; `Exited` is the last.
OnMessages = Callable[[int, list[Item]], None]


class OnBroken(Protocol):
    def __call__(self, why: str, is_failure: bool = False) -> None:
        """The backend can do no more. It `is_failure` if another attempt would fare no better."""


class Wiring(Protocol):
    """The supervisor's event loop."""

    def watch(
        self, channel: Channel, on_items: Callable[[list[Item]], None], ended: Callable[[], None]
    ) -> None: ...

    def send(self, channel: Channel, item: Item) -> None: ...

    def drop(self, channel: Channel) -> None: ...


class Backend(Protocol):
    """Workers live in numbered slots, and each belongs to the pool that it was started for."""

    round_trip_s: float  # roughly, to a worker and back

    @property
    def slots(self) -> Collection[int]:
        """The slots' numbers: a new collection after each change, since the driver uses `is`."""

    @property
    def slots_by_node(self) -> list[NodeSlots] | None:
        """Each node's slots. None unless jobs join."""

    def tell_job(self, order: JobOrder) -> None:
        """Send an order to a job that has joined with `--join`."""

    def open_pool(self, pool: OpenPool, nursery: Callable[[], socket.socket]) -> None:
        """`nursery` gives the socket that the script has sent, if the pool's nursery is local."""

    def close_pool(self, pool: int) -> None:
        """End the pool's workers. Nothing more is heard from them."""

    def spawn(self, pool: int, slot: int) -> None: ...

    def send(self, slot: int, item: Item) -> None: ...

    def read_all(self, slot: int) -> bool:
        """Pass on all that a worker has said until now.

        Returns False if the backend cannot know that it has everything, as with Dask and Ray.
        """

    def kill(self, slot: int) -> None:
        """End a worker and all that it started."""

    def renew_lease(self, until: float) -> None:
        """Workers must not run on after that time; see `system.lifeline`. For any thread."""

    def stop_programs(self) -> None:
        """Tell every worker to stop its program. For another thread, while the main one hangs."""

    def close(self) -> None:
        """Begin to end whatever was started."""

    def wait_closed(self, timeout_s: float) -> None: ...


@dataclass(frozen=True)
class EngineRequest:
    """What an attempt wants of a Dask or Ray cluster."""

    engine: str
    address: str | None  # the cluster to join; with None, one is started
    workers: int | None
    cpus_per_eval: int
    gpus_per_eval: int
    memory_limit: int | None
    environment: dict[str, str]
    proof: str  # a file of this attempt's; a node that cannot see it does not share the run
    patience_s: float  # how long a cluster may have no usable worker
    attempt_lease_s: float  # the bridge is frozen once the supervisor has been silent this long
    # With `--join`: the file of the leader's credentials, and the key of this job.
    credentials: str | None = None
    job_key: str = LEADERS_KEY


class NoAnswer(Exception):
    def __str__(self) -> str:
        return "it does not answer, or has left the cluster"


class Actor(Protocol):
    """An actor on one of the engine's workers."""

    seats: int  # how many evaluations it has room for

    def call(
        self, function: Callable[..., Any], args: tuple[Any, ...], is_wanted: Callable[[], bool]
    ) -> Any:
        """Run the function in the actor's process, beside other calls.

        This asks each second whether the call still `is_wanted`, and else raises `NoAnswer`.
        """

    def is_dead(self, error: Exception) -> bool:
        """Whether the engine says by this error of a `call` that the actor is gone."""


class Mail(Protocol):
    """Lines between a leader and the jobs that join it. One may be lost."""

    def listen(self, topic: str, on_line: Callable[[bytes], None]) -> None: ...

    def post(self, topic: str, line: bytes) -> None: ...


class Engine(Protocol):
    """What the bridge needs of Dask or Ray."""

    description: str
    mail: Mail | None  # None if no job can join

    def workers(self) -> dict[str, int]:
        """The number of seats of each of the engine's workers, by its name."""

    def is_complete(self) -> bool:
        """Whether all the nodes that were started had joined at the last look."""

    def occupy(self, worker: str, seats: int) -> AbstractContextManager[Actor]:
        """Start an actor on that worker, and end it on exit.

        On a cluster that others use too, the actor may get fewer `seats` than were asked for.
        """
