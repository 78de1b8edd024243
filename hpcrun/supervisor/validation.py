"""The rules that hold between the parts of the core after every event."""

from hpcrun.model.state import RunState, Status
from hpcrun.supervisor.attempt import Attempt
from hpcrun.supervisor.phases import AttemptPhase, InvalidState, Phase


def validate(attempt: Attempt, journal: RunState) -> None:
    """Raises `InvalidState`. It goes over all that is in flight, so only the simulator calls it."""
    evaluations, planner, slots = attempt.evaluations, attempt.planner, attempt.dispatcher.slots
    ids: dict[Phase, list[int]] = {phase: [] for phase in Phase}
    for id, evaluation in sorted(evaluations.by_id.items()):
        ids[evaluation.phase].append(id)
    taken = slots.taken.values()
    pairs = {
        "those that wait are the planner's backlog": (ids[Phase.WAITING], sorted(planner.waiting_ids())),
        "those that run are the planner's tries": (ids[Phase.RUNNING], sorted(planner.tries)),
        "each that runs is in one slot": (ids[Phase.RUNNING], sorted(s.running.id for s in taken if s.running)),
        "each in a batch is in one slot": (ids[Phase.BATCHED], sorted(one.id for s in taken for one in s.batched)),
        "each that is held is in line": (ids[Phase.HELD], sorted(one.id for one in evaluations.held)),
        "none that is done is kept": (ids[Phase.DONE], []),
        "a batch follows one that runs": ([s.number for s in taken if s.batched and not s.running], []),
        "a killed worker has no work": ([s.number for s in taken if s.killed and s.running], []),
        "an idle worker is free": ([s.number for s in slots.idle if s.running or s.killed or s not in taken], []),
        "no worker is idle twice": (len(slots.idle), len(set(slots.idle))),
        "the planner is closed from the drain on": (planner.closed, attempt.phase >= AttemptPhase.DRAINING),
    }
    if allocator := planner.allocator:
        granted = sum(slot.grant.need.cores for slot in taken if slot.grant)
        pairs["all cores are free or granted to a slot"] = allocator.free_cores + granted, allocator.cores
    if attempt.phase is not AttemptPhase.ENDED:
        started = sorted(ids[Phase.RUNNING] + ids[Phase.HELD])
        pairs["the journal has the same ones running"] = started, journal.having(Status.RUNNING)
    for rule, (one, other) in pairs.items():
        if one != other:
            raise InvalidState(f"It should hold that {rule}, but {one} is not {other}")
