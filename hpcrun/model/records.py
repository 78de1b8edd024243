"""What the journal holds.

Class names and field order are the disk format (docs/format.md): fields may be added at the end,
with a default, and nothing else may change. `time` counts seconds from the start of the attempt. A
`Stored` is a pickle as `store.values` spells it.

A `preview` is a value as JSON. If the value is too large or has no JSON, the `text` beside it holds
a short repr. A record's *position* is one number for its attempt and its offset in that file.
"""

from typing import Any, NamedTuple

Stored = str


def stamp(seconds: float) -> float:
    """A time, to the precision that records keep. `round(seconds, 4)` takes twice as long."""
    return round(seconds * 1e4) / 1e4


class Segment(NamedTuple):
    """The first record of a journal file.

    Only the first `accepted` bytes of the file before it count, which is that of attempt
    `previous`.
    """

    attempt: int
    token: str
    previous: int
    accepted: int


class Began(NamedTuple):
    """An attempt has begun, with these settings.

    The record is written twice, since a run could not be resumed if damage took its settings.
    """

    attempt: int
    epoch: float
    host: str
    workers: int
    job: str | None
    settings: dict[str, Any]
    ticket: int | None = None
    automatic: bool = False
    # A job of another scheduler than Slurm, whose queue is never asked.
    other_job: str | None = None
    # The attempt took over from another leader, with less than half of its job's time left.
    is_late: bool = False
    # `--keep-checkpoints best` goes by an Optuna study's direction. An attempt without this has
    # deleted checkpoints by `--mode` alone, so its records must be folded in that way too.
    follows_study: bool = False


class Joined(NamedTuple):
    """A job works for the attempt, from `time` on. A later record of the `job` gives a new size.

    Only attempts with `--join` have these. Their own job has the number 0.
    """

    job: int
    time: float
    name: str
    size: int  # in workers, or in cores once the attempt is `Packed`


class Left(NamedTuple):
    job: int
    time: float
    reason: str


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
    """Sizes are mixed, so the attempt's time is counted in this many cores, and not in workers."""

    cores: int


class Noted(NamedTuple):
    """A warning that `status` keeps showing."""

    text: str


class Sighted(NamedTuple):
    """New values of some facts. `model.facts` has their keys and types."""

    facts: dict[str, Any]


class Bound(NamedTuple):
    """The data bound to a function, which is read only when a fingerprint differs.

    `parts` has each part's fingerprint and short repr. `outlines` are by a part's fingerprint, and
    each is in the first such record of an attempt that needs it.
    """

    fingerprint: str
    parts: dict[str, list[str]]
    outlines: dict[str, Stored] | None = None


class Submitted(NamedTuple):
    id: int
    function: str  # its name
    bound: str  # the fingerprint of the function's bound data
    fingerprint: str  # that of the candidate
    candidate: Stored
    preview: Any
    text: str | None
    cost: float | None  # the user's hint at how long it takes


class Started(NamedTuple):
    id: int
    time: float
    slot: int
    log_offset: int  # where this try's output begins in the slot's log
    cores: int = 1  # in an attempt that is not `Packed`, 1 means one worker
    job: int = 0  # as in `Joined`


class Unstarted(NamedTuple):
    """Takes back the latest `Started`: it was next in a batch, and its worker did not begin it."""

    id: int


class Saved(NamedTuple):
    """An evaluation's own checkpoint.

    Here and in the outcomes, `submission` is the position of the `Submitted` record. Ids are used
    again after a `Rewound`, so an id alone could pair a result with another candidate if part of
    the journal were lost.
    """

    id: int
    submission: int
    time: float
    stage: int
    number: int
    state: Stored


class Reported(NamedTuple):
    """The evaluation's `number`th report.

    It replaces the reports of an earlier try from that number on.
    """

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
    left_files: bool = False  # the evaluation has left files in its folder
    outputs: dict[str, list[int]] | None = None  # the files that it wrote; see `store.outputs`
    # For a recorded call, the new states of the script's generators from which it has drawn.
    draws: Stored | None = None
    host: str | None = None  # where it ran, unless that is the attempt's own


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
    draws: Stored | None = None  # as in `Finished`
    host: str | None = None  # likewise
    counts: bool = True  # against `--retries`; False if the failure may be its node's fault
    memory: int | None = None  # the bytes that its later tries need, if it ran out of memory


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
    """A resume policy runs these again. With `restart`, they lose their checkpoints and folders."""

    ids: list[int]
    restart: bool


class Handled(NamedTuple):
    """The script went on after seeing these evaluations' errors.

    That makes the errors *history*: a resume replays them, and does not run the evaluations again
    unless a `Recalled` takes this back.
    """

    ids: list[int]


class Recalled(NamedTuple):
    """Takes back `Handled` for these errors.

    The script's checkpoints from after the first of them was submitted are set aside, since they
    may have absorbed an error.
    """

    ids: list[int]


class Observed(NamedTuple):
    """Something that timing decided and the script saw.

    It came after `submitted` submissions, and after `idle` polls since then that found nothing.
    """

    number: int
    submitted: int
    idle: int
    kind: str
    value: Any


class Checkpointed(NamedTuple):
    """A checkpoint of the script."""

    stage: int
    origin: str  # the fingerprint of how its stage began
    submitted: int
    observed: int
    repeats: int  # how many checkpoints came just before it, with no submission in between
    state: Stored
    own_s: float = 0.0  # how long the script worked by itself to get to a new state, if it did
    time: float = 0.0
    # The disk format of the release that wrote it, which decides which older checkpoints it
    # replaces. Format 1 is also given as 2.
    format: int = 2
    # At some time before it, the stage has done work that a replay could only do again.
    holds_own_work: bool = False


class AttachedSaved(NamedTuple):
    """A checkpoint of processes that the script has started. Those of an evaluation are `Saved`."""

    stage: int
    time: float
    own_s: float  # the work since their last one
    state: Stored


class StageBegan(NamedTuple):
    """How a stage began: the number of submissions before `restore`, and its default's outline.

    `origin` is the fingerprint of that beginning. The record is read only when a default differs.
    """

    origin: str
    submitted: int
    default: Stored


class StartedOver(NamedTuple):
    """The script did not go on from these checkpoints. They no longer count, and are kept."""

    set_aside: list[Stored]


class SavedItself(NamedTuple):
    """The script has saved its work, up to this time, by its own means."""

    time: float


class SearchCutShort(NamedTuple):
    """The search for saved work was not complete, so the attempt may have made unseen progress."""

    why: str


class ScriptReported(NamedTuple):
    """Metrics that the script itself has reported.

    They replace its reports from later steps, and are merged with a report from this step.
    """

    step: int
    metrics: dict[str, float]


class Rewound(NamedTuple):
    """The history is cut back to this place, and the `dropped` checkpoints are set aside."""

    submitted: int
    observed: int
    dropped: list[Stored]


class Replaced(NamedTuple):
    """A sweep's rows with these ids are superseded. An id is empty until it is submitted again."""

    ids: list[int]


class Repaired(NamedTuple):
    """Accepts damage as a loss, so that the run can go on without what was damaged."""

    places: list[list[int]]  # the damaged places in the journal, each as [attempt, offset]
    lost: list[int]  # the ids of results
    dropped: list[Stored]  # checkpoints
    # Other values, and the names of evaluations' folders. No result is lost with them.
    missing: list[str] | None = None


Outcome = Finished | Errored
Record = (
    Segment
    | Began
    | Joined
    | Left
    | Ended
    | Signalled
    | Resized
    | Packed
    | Noted
    | Sighted
    | Bound
    | Submitted
    | Started
    | Unstarted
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
    | AttachedSaved
    | StageBegan
    | StartedOver
    | SavedItself
    | SearchCutShort
    | ScriptReported
    | Rewound
    | Replaced
    | Repaired
)
