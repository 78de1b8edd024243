"""Which of a stage's checkpoints are kept, and from which of them a resume goes on.

A checkpoint's place is the number of evaluations that the script had submitted by then. A training
that submits none makes all its checkpoints at one place.

A script's own work is what it computes by itself, outside evaluations. A replay would have to do
that again, so only a checkpoint holds it.
"""

from hpcrun.model.records import Checkpointed, Stored
from hpcrun.model.text import first_few
from hpcrun.model.units import plural

KEPT_PLACES = 4  # a stage keeps checkpoints at this many of its latest places
_MOST_NAMED = 8  # checkpoints that a message lists
# This many repeated checkpoints at one place show a script that works by itself. One repeat does
# not: a loop over evaluations may checkpoint at its end and again at its start.
REPEATS_OF_OWN_WORK = 2


def outdated_by(new: Checkpointed, kept: list[Checkpointed]) -> list[Checkpointed]:
    """Those of the `kept` checkpoints that the new one replaces.

    Two stay at each of the latest places, since replay could not make up for damaged own work.
    """
    if new.format < 3:
        return _outdated_before_format_3(new, kept)
    other_places = [place for place in _places(kept) if place != new.submitted]
    kept_places = other_places[-(KEPT_PLACES - 1) :]
    at_kept_places = [old for old in kept if old.submitted in kept_places]
    # At the new one's place only its predecessor stays. After a fall back from a damaged
    # checkpoint, the predecessor is not the last one that was written.
    here = [old for old in kept if old.submitted == new.submitted]
    predecessors = [old for old in here if old.repeats == new.repeats - 1]
    staying = at_kept_places + predecessors[-1:]
    return [old for old in kept if old not in staying]


def _places(checkpoints: list[Checkpointed]) -> list[int]:
    return list(dict.fromkeys(checkpoint.submitted for checkpoint in checkpoints))


def _outdated_before_format_3(new: Checkpointed, kept: list[Checkpointed]) -> list[Checkpointed]:
    """The checkpoints that the new one replaced under the rule of formats 1 and 2.

    The release that wrote such a journal has deleted their files, so the fold must agree with it.
    """
    here = [old for old in kept if old.submitted == new.submitted]
    outdated = here[:-1] if new.own_s and new.repeats > 2 else here
    others = [old for old in kept if old not in outdated]
    return outdated + others[: -(KEPT_PLACES - 1)]


def ends_own_work(checkpoint: Checkpointed, opened_at: int) -> bool:
    """Whether the checkpoint comes straight after own work. Its stage opened at `opened_at`."""
    return checkpoint.submitted == opened_at or checkpoint.repeats >= REPEATS_OF_OWN_WORK


def holds_own_work(checkpoint: Checkpointed, opened_at: int) -> bool:
    """Whether any own work has gone into the checkpoint.

    Formats before 3 do not record this, so for them only own work just before the checkpoint
    counts.
    """
    if checkpoint.format < 3:
        return ends_own_work(checkpoint, opened_at)
    return checkpoint.holds_own_work


def starting_points(kept: list[Checkpointed], opened_at: int, recorded: int) -> list[Checkpointed]:
    """The checkpoints to resume from, best first. `recorded` counts the run's submissions.

    The newest is not the best: replay must cross a whole interval, and see the submissions after it
    match. From the newest, a generator that was left out of the state would silently repeat its
    draws.
    """
    followed_by_submissions = [place for place in _places(kept) if place < recorded]
    testable = followed_by_submissions[:-1]
    return [
        one for one in reversed(kept) if one.submitted in testable or ends_own_work(one, opened_at)
    ]


def where_set_aside(checkpoints: list[Stored], root: str) -> str:
    """The message that tells the user which checkpoints were set aside, and where they are."""
    names = [stored.partition(":")[0].removeprefix("@checkpoints/") for stored in checkpoints]
    shown = first_few(names, _MOST_NAMED)
    return (
        f"The run no longer goes on from {plural(len(names), 'old checkpoint')}. "
        f"Each stays in {root}/checkpoints until you delete it: {shown}"
    )
