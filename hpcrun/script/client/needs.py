"""What each evaluation needs of the allocation, and refusing what can never fit."""

from hpcrun.ipc.messages import AttemptConfig, Warn
from hpcrun.model.errors import HpcrunError
from hpcrun.model.resources import Need, Node
from hpcrun.pickling.preview import short_repr
from hpcrun.planning.allocator import never_fits
from hpcrun.script.client.links import Link
from hpcrun.script.client.submissions import Call
from hpcrun.worker import launchers

_UNUSED_NODES = (
    "The job has {} nodes, and evaluations without ranks run only on this one. Unless they "
    "launch work on the others themselves, add --ranks 1 for programs or --backend dask for "
    "functions, or ask for one node."
)


class Needs:
    """Gives each call its `Need`, from the run's settings and the call's `resources=`."""

    def __init__(self, config: AttemptConfig | None, link: Link) -> None:
        """Under plain Python there is no `config`, and no allocation."""
        self._link = link
        self._usual: Need | None = None
        self._nodes: list[Node] = []
        if config:
            self._usual = config.settings.need
            self._nodes = config.nodes or []
        self._takes_jobs = bool(config and config.takes_jobs)
        self._fitting: set[Need] = set()  # those that have been checked
        # Whether to warn of unused nodes is decided once, at the first evaluation.
        self._may_waste_nodes = len(self._nodes) > 1

    def of(self, call: Call) -> Need | None:
        """The call's need, or None if it takes one worker as all others do.

        Raises if the need can never fit.
        """
        need = None
        if self._usual and call.resources:
            need = self._usual.changed_by(call.resources(call.candidate))
        elif self._usual and (self._usual.ranks or self._usual.memory):
            need = self._usual
        if need and need not in self._fitting:
            self._check_fit(need, call)
        if self._may_waste_nodes:
            self._may_waste_nodes = False
            has_launcher = launchers.is_named_in(getattr(call.callee.function, "argv", ()))
            if not (has_launcher or (need and need.ranks)):
                self._link.send(Warn(_UNUSED_NODES.format(len(self._nodes))))
        return need

    def _check_fit(self, need: Need, call: Call) -> None:
        if self._takes_jobs:  # any size may yet fit a job that comes
            if need.ranks:
                raise HpcrunError("Ranks cannot span jobs. Leave out --join, or the ranks.")
            return
        if not self._nodes:
            raise HpcrunError(
                "Dask and Ray give every evaluation the same room. Leave out resources= or "
                "--backend."
            )
        if why := never_fits(need, self._nodes):
            raise HpcrunError(f"The candidate {short_repr(call.candidate)} {why}")
        self._fitting.add(need)
