"""What each evaluation needs of the allocation, and refusing what can never fit."""

from hpcrun.ipc.messages import Briefing, Warn
from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Need, Node
from hpcrun.model.settings import Settings
from hpcrun.pickling.preview import short_repr
from hpcrun.planning.allocator import never_fits
from hpcrun.script.links import Link
from hpcrun.script.submissions import Call
from hpcrun.worker import launchers

_UNUSED_NODES = (
    "The job has {} nodes, and evaluations without ranks run only on this one. Unless they launch work on the others "
    "themselves, add --ranks 1 for programs or --backend dask for functions, or ask for one node."
)


class Needs:
    def __init__(self, briefing: Briefing | None, link: Link) -> None:
        """Under plain Python there is no `briefing`, and no allocation."""
        self._link = link
        self._usual = Settings(**briefing.settings).need if briefing else None
        self._nodes = [Node(*fields) for fields in briefing.nodes or ()] if briefing else []
        self._fitting: set[Need] = set()
        self._may_waste_nodes = len(self._nodes) > 1  # until the first evaluation has shown

    def of(self, call: Call) -> Need | None:
        """None if it takes one worker, as all others do."""
        need = None
        if self._usual and (call.resources or self._usual.ranks):
            need = self._usual.changed_by(call.resources(call.candidate)) if call.resources else self._usual
            if need not in self._fitting:
                self._check_fit(need, call)
        if self._may_waste_nodes:
            self._may_waste_nodes = False
            if not ((need and need.ranks) or launchers.is_named_in(getattr(call.callee.function, "argv", ()))):
                self._link.send(Warn(_UNUSED_NODES.format(len(self._nodes))))
        return need

    def _check_fit(self, need: Need, call: Call) -> None:
        if not self._nodes:
            raise HpcrunError("Dask and Ray give every evaluation the same room. Leave out resources= or --backend.")
        if why := never_fits(need, self._nodes):
            raise HpcrunError(f"The candidate {short_repr(call.candidate)} {why}")
        self._fitting.add(need)
