"""What the journal holds.

Class names and field order are the disk format (docs/format.md): fields may be added at the end, with a
default, and nothing else may change. `time` counts seconds from the start of the attempt. A `Stored` is a
pickle as `store.values` spells it.
"""

from typing import Any, NamedTuple

Stored = str


def stamp(seconds: float) -> float:
    """To the precision that records keep. `round(seconds, 4)` takes twice as long."""
    return round(seconds * 1e4) / 1e4


class Segment(NamedTuple):
    """Opens a journal file, and says how much of the one before it counts."""

    attempt: int
    token: str
    previous: int
    accepted: int


class Began(NamedTuple):
    """Written twice, since a run could not be resumed if damage took its settings."""

    attempt: int
    epoch: float
    host: str
    workers: int
    job: str | None
    settings: dict[str, Any]
    ticket: int | None = None
    automatic: bool = False


class Ended(NamedTuple):
    time: float
    state: str
    reason: str | None
    detail: str = ""
    held_back: int = 0
    work_left_s: float | None = None


class Signalled(NamedTuple):
    time: float
    name: str


class Resized(NamedTuple):
    """An engine's cluster has this many workers now."""

    workers: int


class Packed(NamedTuple):
    """The attempt's evaluations have mixed sizes, so its time is counted in this many cores and not in workers."""

    cores: int


class Noted(NamedTuple):
    """A warning that `status` keeps showing."""

    text: str


class Sighted(NamedTuple):
    """Facts about the script's surroundings (library versions, its globals), to compare on a resume."""

    facts: dict[str, Any]


class Bound(NamedTuple):
    """The data bound to a function: part -> [fingerprint, short repr]. Read only when a fingerprint differs.

    `outlines` are by a part's fingerprint, and each is in the first such record of an attempt that needs it.
    """

    fingerprint: str
    parts: dict[str, list[str]]
    outlines: dict[str, Stored] | None = None


class Submitted(NamedTuple):
    id: int
    function: str
    bound: str
    fingerprint: str
    candidate: Stored
    preview: Any
    text: str | None
    cost: float | None


class Started(NamedTuple):
    id: int
    time: float
    slot: int
    log_offset: int
    cores: int = 1  # or one worker, in an attempt that is not `Packed`


class Saved(NamedTuple):
    """An evaluation's own checkpoint.

    Here and in the outcomes, `submission` is the position of the `Submitted` record. Ids are reused after a
    `Rewound`, so an id alone could pair a result with another candidate if part of the journal were lost.
    """

    id: int
    submission: int
    time: float
    stage: int
    number: int
    state: Stored


class Reported(NamedTuple):
    """The evaluation's `number`th report, which replaces any earlier try's from that number on."""

    id: int
    submission: int
    time: float
    number: int
    step: int
    metrics: dict[str, float]


class Finished(NamedTuple):
    id: int
    submission: int
    time: float
    tries: int
    seconds: float
    result: Stored
    preview: Any
    text: str | None
    cpu_s: float = 0.0
    peak_bytes: int | None = None
    metrics: dict[str, float] | None = None
    steps: int = 0
    stopped: str | None = None  # why it was stopped early


class Errored(NamedTuple):
    id: int
    submission: int
    time: float
    message: str
    traceback: str
    exception: Stored | None
    retry: bool
    cpu_s: float = 0.0
    peak_bytes: int | None = None


class Interrupted(NamedTuple):
    """A try ended unfinished: it paused itself, or it was cut.

    `folder_changed`: it saved work by its own means, `unsaved_s` before its end.
    """

    id: int
    time: float
    paused: bool
    folder_changed: bool = False
    unsaved_s: float = 0.0


class Cancelled(NamedTuple):
    id: int
    time: float


class Reopened(NamedTuple):
    """A resume policy makes these run again; with `restart`, without their checkpoints and folders."""

    ids: list[int]
    restart: bool


class Handled(NamedTuple):
    """The script went on after seeing these errors, so they are history."""

    ids: list[int]


class Recalled(NamedTuple):
    """These errors are no longer history, and neither are the checkpoints that may have absorbed them."""

    ids: list[int]


class Observed(NamedTuple):
    """Something that timing decided and the script saw.

    It came after `submitted` submissions, and after `idle` looks since then that found nothing.
    """

    number: int
    submitted: int
    idle: int
    kind: str
    value: Any


class Checkpointed(NamedTuple):
    """A checkpoint of the script.

    `origin` fingerprints how its stage began. `repeats` counts the checkpoints just before it that no
    submission separates from it. `own_s` is what the script worked by itself to get to a new state, if it did.
    """

    stage: int
    origin: str
    submitted: int
    observed: int
    repeats: int
    state: Stored
    own_s: float = 0.0
    time: float = 0.0


class SavedItself(NamedTuple):
    """The script has saved its work, up to this time, by its own means."""

    time: float


class ScriptReported(NamedTuple):
    """Replaces the script's reports from later steps, and joins one from this step."""

    step: int
    metrics: dict[str, float]


class Rewound(NamedTuple):
    """History is cut back to this many submissions and observations, without the `dropped` checkpoints."""

    submitted: int
    observed: int
    dropped: list[Stored]


class Replaced(NamedTuple):
    """A sweep's rows with these ids are superseded. An id stays empty unless it is submitted again."""

    ids: list[int]


class Repaired(NamedTuple):
    """Writes off damage: `places` in the journal as [attempt, offset], `lost` results, `dropped` checkpoints."""

    places: list[list[int]]
    lost: list[int]
    dropped: list[Stored]


Outcome = Finished | Errored
Record = (
    Segment
    | Began
    | Ended
    | Signalled
    | Resized
    | Packed
    | Noted
    | Sighted
    | Bound
    | Submitted
    | Started
    | Saved
    | Reported
    | Finished
    | Errored
    | Interrupted
    | Cancelled
    | Reopened
    | Handled
    | Recalled
    | Observed
    | Checkpointed
    | SavedItself
    | ScriptReported
    | Rewound
    | Replaced
    | Repaired
)
