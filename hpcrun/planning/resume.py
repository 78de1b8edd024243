"""What `--resume`, `--errored` and `--unfinished` mean."""

from collections.abc import Container
from typing import NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import Recalled, Record, Reopened, Repaired
from hpcrun.model.state import RunState, Status

SOURCES = ("AUTO", "LOCAL", "REMOTE", "PROMPT")
POLICIES = {
    "ERRORED": {"errored": "resume", "unfinished": "resume"},
    "RESTART_ERRORED": {"errored": "restart", "unfinished": "resume"},
    "ERRORED_ONLY": {"errored": "resume", "unfinished": "skip"},
    "RESTART_ERRORED_ONLY": {"errored": "restart", "unfinished": "skip"},
}
_HOW_TO_JOIN = f"Join at most one of {', '.join(SOURCES)} and one of {', '.join(POLICIES)} with +."


class Resume(NamedTuple):
    """Where the run is taken from, and what is done with its evaluations that have no result."""

    source: str = "AUTO"
    errored: str = "skip"
    unfinished: str = "resume"


class Plan(NamedTuple):
    """What a `Resume` comes to for one run."""

    records: list[Record]  # what the journal is to get
    skipped: frozenset[int]  # the ids that this attempt is not to run
    reopened: int  # errored evaluations that run again
    left_as_history: int  # errored evaluations that do not, since the script went on after them


def parse(spec: str | None, errored: str | None = None, unfinished: str | None = None) -> Resume:
    """Combine the values of `--resume`, `--errored` and `--unfinished`, unless they conflict."""
    words = []
    if spec is not None:
        words = list(dict.fromkeys(word.strip().upper() for word in spec.split("+")))
    for word in words:
        if word not in SOURCES and word not in POLICIES:
            raise HpcrunError(f"--resume does not know the word {word!r}. {_HOW_TO_JOIN}")
    source = _at_most_one(words, SOURCES)
    chosen = {"errored": errored, "unfinished": unfinished}
    if policy := _at_most_one(words, POLICIES):
        for flag, meant in POLICIES[policy].items():
            if chosen[flag] not in (None, meant):
                raise HpcrunError(
                    f"--{flag} {chosen[flag]} contradicts --resume {policy}, which means "
                    f"--{flag} {meant}. Leave one of them out."
                )
            chosen[flag] = meant
    given = {flag: value for flag, value in chosen.items() if value}
    return Resume(source or "AUTO", **given)


def _at_most_one(words: list[str], choices: Container[str]) -> str | None:
    found = [word for word in words if word in choices]
    if len(found) > 1:
        raise HpcrunError(f"--resume cannot be both {found[0]} and {found[1]}. {_HOW_TO_JOIN}")
    return found[0] if found else None


def plan_to_debug(state: RunState, id: int) -> Plan:
    """For a copy of the run: this evaluation runs again, whatever its state, and no other."""
    # The script's checkpoints from after this submission are dropped, so that replay reaches it.
    later = [one.state for kept in state.checkpoints.values() for one in kept if one.submitted > id]
    records: list[Record] = [Repaired(places=[], lost=[id], dropped=later)]
    return Plan(records, frozenset(state.having(Status.PENDING, Status.PAUSED)) - {id}, 0, 0)


def plan(state: RunState, resume: Resume, recompute: bool) -> Plan:
    """Decide which evaluations without a result run again, and which this attempt skips.

    An error after which the script went on is history. It runs again only with `recompute`.
    """
    unfinished = state.having(Status.PENDING, Status.PAUSED)
    errored = state.having(Status.ERRORED) if resume.errored != "skip" else []
    history = [id for id in errored if state.begun[id].handled]
    records: list[Record] = []
    if history and recompute:
        records.append(Recalled(history))
        history = []
    if again := sorted(set(errored) - set(history)):
        records.append(Reopened(again, restart=resume.errored == "restart"))
    if resume.unfinished == "restart" and (begun := [id for id in unfinished if id in state.begun]):
        records.append(Reopened(begun, restart=True))
    skipped = frozenset(unfinished if resume.unfinished == "skip" else ())
    return Plan(records, skipped, len(again), len(history))
