"""The processes that have attached to an evaluation or to the script."""

from collections.abc import Callable

from hpcrun.ipc import attaching as a
from hpcrun.ipc import messages as m
from hpcrun.ipc.wire import Item
from hpcrun.supervisor.core.dispatcher import Dispatcher
from hpcrun.supervisor.core.evaluations import Evaluations
from hpcrun.supervisor.core.groups import Group
from hpcrun.supervisor.core.instructions import Instruct, ToAttached
from hpcrun.supervisor.core.owners import Owner
from hpcrun.supervisor.core.phases import InFlight

_TWO_OF_ONE_NAME = (
    "Two processes with the same arguments have run at the same time, so their checkpoints could "
    "not be told apart, and they save no more. Give each an argument of its own."
)
_TWIN_HAS_RESTORED = (
    "One of two processes with the same arguments has gone on from a checkpoint that may be the "
    "other's. Do not trust its result: start over with --from-top or --errored restart."
)
_NO_STOP_RULE = "Stop rules do not end a process that a recorded call has started."


class Attachments:
    """Puts each process into a group, and passes its messages to that or to the group's owner."""

    def __init__(
        self,
        config: m.AttemptConfig,
        dispatcher: Dispatcher,
        evaluations: Evaluations,
        script: Owner,
        owner_of: Callable[[InFlight], Owner],
        instruct: Instruct,
        warn: Callable[[str], None],
    ) -> None:
        self.groups: list[Group] = []
        # Whether a process that had attached to the script, and had begun a stage, was killed.
        self.has_lost_scripts_process = False
        self._config = config
        self._dispatcher = dispatcher
        self._evaluations = evaluations
        self._script = script
        self._owner_of = owner_of
        self._instruct = instruct
        self._warn = warn
        self._members: dict[int, tuple[Group, int]] = {}  # by connection, with the rank
        self._owners: dict[int, Owner] = {}  # by slot, for its latest try that had any process
        self._groups_made = 0

    def is_member(self, link: int) -> bool:
        """Whether the connection's process is in a group whose owner still runs."""
        return link in self._members and self._members[link][0].owner.is_running()

    def attach(self, link: int, attach: a.Attach) -> None:
        owner = self._owner_in(attach.slot)
        if owner is None:
            self._instruct(ToAttached(link, m.Answer(None)))
            return
        group = self._group_for(owner, attach)
        group.links[attach.rank] = link
        self._members[link] = group, attach.rank
        evaluation = owner.evaluation
        is_of_program = self._config.settings.sweep or bool(evaluation and evaluation.program)
        id = evaluation.id if evaluation else None
        group.tell(attach.rank, a.Welcome(self._config, group.number, id, is_of_program))

    def on_message(self, link: int, message: Item, now: float) -> None:
        """Act on an attached process's message. Call it only while `is_member(link)`."""
        group, rank = self._members[link]
        evaluation = group.owner.evaluation
        match message:
            case _ if rank in group.left:  # it has been ended, and spoke before it died
                return
            case a.AtStep():
                group.ask(rank, message, now)
            case a.ShareBlock():
                group.tell(rank, m.Answer(group.agreement.share_block(message)))
            case a.PartSaved():
                group.add_part(rank, message, now)
            case a.OpenStage():
                group.open_stage(rank, message, now)
                self._refuse_twins_of(group)
            case a.Vote():
                group.vote(rank, message)
            case m.Report() if evaluation:
                self._report(group, evaluation, message, now)
            case m.Returned() if evaluation:  # a stop rule has ended it
                self._dispatcher.end_with_worker(evaluation, message, now)
            case a.Leaving():
                if evaluation:
                    evaluation.reports_ended += message.reports
                if not group.agreement.is_pausing:
                    group.tell(rank, m.Answer(None))
                group.leave(rank, message.has_failed)
        self._follow(group, now)

    def on_closed(self, link: int, now: float) -> None:
        """A connection has ended. Unless its rank had left or paused, that rank has failed."""
        if link not in self._members:
            return
        group, rank = self._members.pop(link)
        if rank not in group.left:
            # One that has saved its part for a pause is no longer needed by the others.
            plan = group.agreement.plan
            has_paused = group.agreement.is_pausing and (plan is None or rank in plan.parts)
            if group.owner is self._script and group.name is not None and not has_paused:
                self.has_lost_scripts_process = True
            group.leave(rank, has_failed=not has_paused)
            self._follow(group, now)

    def check_clocks(self, now: float) -> None:
        for group in list(self.groups):
            self._follow(group, now)

    def _follow(self, group: Group, now: float) -> None:
        """Answer a group's ranks, complete its owner's pause, or drop the group if it is over."""
        if group not in self.groups:
            return
        owner = group.owner
        if not owner.is_running():
            group.end()
            self.groups.remove(group)
            return
        group.answer(now)
        siblings = [other for other in self.groups if other.owner is owner]
        has_paused = any(other.agreement.is_pausing for other in siblings)
        if has_paused and all(other.has_ended or other.name is None for other in siblings):
            owner.end_pause(now)
            self.groups = [other for other in self.groups if other.owner is not owner]
        elif group.has_ended and len(group.links) == group.size and not has_paused:
            self.groups.remove(group)

    def _owner_in(self, number: int | None) -> Owner | None:
        """The try that runs in that slot, if any, or the script if `number` is None."""
        if number is None:
            return self._script
        slot = self._dispatcher.slots.taken.get(number)
        if slot is None or slot.running is None:
            return None
        if number not in self._owners or not self._owners[number].is_running():
            self._owners[number] = self._owner_of(slot.running)
        return self._owners[number]

    def _group_for(self, owner: Owner, attach: a.Attach) -> Group:
        """The open group of the process's launch that still lacks its rank, or else a new group."""
        for group in self.groups:
            is_its_launch = (group.launch, group.size) == (attach.launch, attach.size)
            has_room = attach.rank not in group.links and group.agreement.can_save
            if group.owner is owner and is_its_launch and has_room:
                return group
        self._groups_made += 1
        self.groups.append(Group(self._groups_made, owner, attach, self._instruct, self._warn))
        return self.groups[-1]

    def _refuse_twins_of(self, group: Group) -> None:
        """Stop the saves of groups that have one name and run at the same time.

        Groups of one name are told apart by the order in which they begin, which would be left to
        chance.
        """
        twins = [
            other
            for other in self.groups
            if other.owner is group.owner and other.name == group.name and not other.has_ended
        ]
        if group.name is not None and len(twins) > 1:
            self._warn(_TWO_OF_ONE_NAME)
            if any(twin.has_restored for twin in twins):
                self._warn(_TWIN_HAS_RESTORED)
            for twin in twins:
                twin.stop_saving()

    def _report(self, group: Group, evaluation: InFlight, report: m.Report, now: float) -> None:
        reason_to_stop = self._evaluations.report(evaluation, report, now, group.number)
        if reason_to_stop and evaluation is self._evaluations.recorded_call:
            self._warn(_NO_STOP_RULE)  # it would be ended with its worker, which is the script
            reason_to_stop = None
        if report.waits:
            group.tell(0, m.Answer(reason_to_stop))
