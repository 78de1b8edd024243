"""What `--resume`, `--errored` and `--unfinished` mean."""

from typing import NamedTuple

from hpcrun.model.errors import HpcrunError
from hpcrun.model.records import Recalled, Record, Reopened
from hpcrun.model.state import RunState, Status

SOURCES = ("AUTO", "LOCAL", "REMOTE", "PROMPT")
POLICIES = {
    "ERRORED": {"errored": "resume", "unfinished": "resume"},
    "RESTART_ERRORED": {"errored": "restart", "unfinished": "resume"},
    "ERRORED_ONLY": {"errored": "resume", "unfinished": "skip"},
    "RESTART_ERRORED_ONLY": {"errored": "restart", "unfinished": "skip"},
}


class Resume(NamedTuple):
    source: str = "AUTO"
    errored: str = "skip"
    unfinished: str = "resume"


class Plan(NamedTuple):
    records: list[Record]
    skipped: frozenset[int]
    reopened: int
    left_as_history: int


def parse(spec: str | None, errored: str | None = None, unfinished: str | None = None) -> Resume:
    words = [] if spec is None else list(dict.fromkeys(word.strip().upper() for word in spec.split("+")))
    valid = f"Join at most one of {', '.join(SOURCES)} and one of {', '.join(POLICIES)} with +."
    sources, policies = [w for w in words if w in SOURCES], [w for w in words if w in POLICIES]
    if unknown := [word for word in words if word not in sources + policies]:
        raise HpcrunError(f"--resume does not know the word {unknown[0]!r}. {valid}")
    for group in (sources, policies):
        if len(group) > 1:
            raise HpcrunError(f"--resume cannot be both {group[0]} and {group[1]}. {valid}")
    chosen = {"errored": errored, "unfinished": unfinished}
    if policies:
        for flag, meant in POLICIES[policies[0]].items():
            given = chosen[flag]
            if given not in (None, meant):
                raise HpcrunError(
                    f"--{flag} {given} contradicts --resume {policies[0]}, which means --{flag} {meant}. "
                    "Leave one of them out."
                )
            chosen[flag] = meant
    return Resume(sources[0] if sources else "AUTO", chosen["errored"] or "skip", chosen["unfinished"] or "resume")


def plan(state: RunState, resume: Resume, recompute: bool) -> Plan:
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
