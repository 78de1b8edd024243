"""The rules that hold between the parts of the core after every event."""

from hpcrun.model.state import RunState, Status
from hpcrun.supervisor.core.attempt import Attempt
from hpcrun.supervisor.core.phases import AttemptPhase, InvalidState, Phase


def validate(attempt: Attempt, journal: RunState) -> None:
    """Raise `InvalidState` if a rule is broken.

    It is too slow for real runs, so only tests and the replay of a trace call it.
    """
    planner = attempt.planner
    slots = attempt.dispatcher.slots
    taken = list(slots.taken.values())
    ids: dict[Phase, list[int]] = {phase: [] for phase in Phase}
    for id, evaluation in sorted(attempt.evaluations.by_id.items()):
        ids[evaluation.phase].append(id)

    running = sorted(slot.running.id for slot in taken if slot.running)
    batched = sorted(one.id for slot in taken for one in slot.batched)
    held = sorted(one.id for one in attempt.evaluations.held)
    _require("the planner has those that wait", ids[Phase.WAITING], sorted(planner.waiting_ids()))
    _require("those that run are the planner's tries", ids[Phase.RUNNING], sorted(planner.tries))
    _require("each that runs is in one slot", ids[Phase.RUNNING], running)
    _require("each in a batch is in one slot", ids[Phase.BATCHED], batched)
    _require("each that is held awaits its cause", ids[Phase.HELD], held)
    _require(
        "each that is delayed has its time", ids[Phase.DELAYED], sorted(attempt.evaluations.delayed)
    )
    _require("none that is done is kept", ids[Phase.DONE], [])
    if attempt.phase is not AttemptPhase.ENDED:
        on_record = journal.having(Status.RUNNING)
        _require("the journal has the same ones running", sorted(running + held), on_record)

    for slot in taken:
        if slot.batched:
            _require("a batch follows one that runs", slot.running is not None, True)
        if slot.killed:
            _require("a killed worker has no work", slot.running, None)
    for slot in slots.idle:
        _require("an idle worker has no work", slot.running, None)
        _require("an idle worker is alive", slot in taken and not slot.killed, True)
    _require("no worker is idle twice", len(slots.idle), len(set(slots.idle)))

    is_draining = attempt.phase >= AttemptPhase.DRAINING
    _require("the planner offers nothing from the drain on", planner.closed, is_draining)
    for place in attempt.cluster.places:
        here = [slot for slot in taken if slot.place is place]
        _require("a place counts the slots that are taken", place.taken, len(here))
        granted = sum(slot.grant.need.cores for slot in here if slot.grant)
        cores = place.allocator.free_cores + granted
        _require("all cores are free or granted to a slot", cores, place.allocator.cores)
    in_jobs = sorted(id for job in attempt.cluster.jobs for id in job.planner.tries_here)
    _require("each that runs is in one job that has not left", ids[Phase.RUNNING], in_jobs)


def _require(rule: str, one: object, other: object) -> None:
    """Raise `InvalidState` unless the two values are equal."""
    if one != other:
        raise InvalidState(f"It should hold that {rule}, but {one} is not {other}")
