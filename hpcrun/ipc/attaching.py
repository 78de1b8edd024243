"""What an attached process and the supervisor tell each other, beside a worker's own messages.

A process *attaches* to the evaluation or script that has started it, to use its checkpoints and
reports. The processes of one launch are a *group*, in which each has a rank. One that was started
alone is rank 0 of 1.
"""

from typing import NamedTuple

from hpcrun.ipc.messages import AttemptConfig
from hpcrun.model.records import Stored

# Where a rank is among its chances to save. Positions are compared as lists, and only grow. The
# first number counts its stages and its calls of `checkpoint`. In a loop, the loop's address and
# its count of items follow, so a position of more than two numbers is inside an inner loop.
Position = list[int]
END_OF_LOOP = 1 << 62  # in place of the count of items


class Address(NamedTuple):
    """Where the supervisor listens. Each side shows the other its half of the secret."""

    host: str
    port: int
    secret: str

    def __str__(self) -> str:
        return f"{self.host}:{self.port}:{self.secret}"

    @classmethod
    def parse(cls, text: str) -> "Address":
        host, port, secret = text.split(":")
        return cls(host, int(port), secret)

    @property
    def password(self) -> bytes:
        return self.secret[: len(self.secret) // 2].encode()

    @property
    def countersign(self) -> bytes:
        return self.secret[len(self.secret) // 2 :].encode()


class Attach(NamedTuple):
    """A process's first message, which says whose it is and which rank it has.

    It is answered with `Welcome`, or with an `Answer` if the try that started the process has
    ended.
    """

    slot: int | None  # the slot of the try that started the process; None if the script did
    launch: str  # the same for all ranks of a group
    rank: int
    size: int


class Welcome(NamedTuple):
    config: AttemptConfig
    group: int
    evaluation: int | None  # None if the process belongs to the script itself
    # The evaluation runs a program. If a stop rule ends it, its result is all of its metrics.
    is_of_program: bool


class OpenStage(NamedTuple):
    """The rank begins a stage, and asks for its checkpoints. Answered with `Saves`.

    A group's checkpoints are known by the `name` that rank 0 gives.
    """

    stage: int
    name: str
    is_restart: bool  # its launcher has started the group again, after a failure


class Saves(NamedTuple):
    checkpoints: list[Stored]  # the newest first


class Vote(NamedTuple):
    """Answered, once every rank has voted, with whether all gave one value that is not empty."""

    value: str


class AtStep(NamedTuple):
    """The rank is at a `position` where it could save. Answered with `Go`.

    It would like to go on as far as `until` without asking again.
    """

    position: Position
    until: Position
    wants_save: bool
    save_s: float


class Go(NamedTuple):
    """Tells a rank whether to save and to pause where it is, and how far it may go on.

    The rank asks again at its first position from `until` on.
    """

    until: Position
    saves: bool = False
    pauses: bool = False


class ShareBlock(NamedTuple):
    """The rank is about to write a block of its checkpoint at `reference`.

    The answer is the reference of the first block with that digest in this checkpoint, so a block
    that several ranks have is written only once.
    """

    digest: str
    reference: Stored


class PartSaved(NamedTuple):
    stage: int
    position: Position
    part: Stored  # empty if the save has failed


class IsStopping(NamedTuple):
    """Answered with whether the attempt is stopping."""


class Leaving(NamedTuple):
    """The process is ending.

    If it has paused, it gets no answer and waits to be killed with its launcher. That way the
    launcher never sees a failure, and whatever started the launcher never takes the work for done.
    """

    reports: int
    has_failed: bool


AttachingMessage = (
    Attach
    | Welcome
    | OpenStage
    | Saves
    | Vote
    | AtStep
    | Go
    | ShareBlock
    | PartSaved
    | IsStopping
    | Leaving
)
