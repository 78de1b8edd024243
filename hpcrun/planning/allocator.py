"""Packing evaluations of mixed sizes onto the allocation's nodes."""

import math
from collections.abc import Sequence

from hpcrun.model.resources import Grant, Need, Node, Share
from hpcrun.model.units import plural
from hpcrun.planning.sizes import Evaluation


class Allocator:
    """Never gives a CPU or a GPU twice.

    The oldest evaluation that fits starts. One that does not fit lets younger ones pass, until those have taken as many
    cores as the allocation has. Then nothing else starts before it does, so a wide one is never starved.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.cores = sum(node.cpus for node in nodes)
        self._free = [Node(node.cpus, list(node.gpus)) for node in nodes]
        self._overtaken = 0  # cores that have started ahead of an older evaluation, since one last started in its turn
        self._oldest: int | None = None  # of those last offered

    @property
    def free_cores(self) -> int:
        return sum(node.cpus for node in self._free)

    def pick(self, offers: Sequence[Evaluation]) -> Evaluation | None:
        """Of one waiting evaluation of each size."""
        in_turn = sorted(offers, key=lambda evaluation: evaluation.id)
        self._oldest = in_turn[0].id if in_turn else None
        allowed = in_turn[:1] if self._overtaken >= self.cores else in_turn
        return next((one for one in allowed if one.need and self._place(one.need) is not None), None)

    def take(self, evaluation: Evaluation) -> Grant:
        """For the one that was just picked."""
        need = evaluation.need
        shares = need and self._place(need)
        assert need and shares
        self._overtaken = 0 if evaluation.id == self._oldest else self._overtaken + need.cores
        for share in shares:
            cpus, gpus = self._free[share.node]
            self._free[share.node] = Node(cpus - share.ranks * need.cpus, gpus[len(share.gpus) :])
        return Grant(need, shares)

    def give_back(self, grant: Grant) -> None:
        for share in grant.shares:
            cpus, gpus = self._free[share.node]
            self._free[share.node] = Node(cpus + share.ranks * grant.need.cpus, gpus + share.gpus)

    def _place(self, need: Need) -> list[Share] | None:
        """On the fullest node that holds all of it; else on as few nodes as can."""
        ranks = max(1, need.ranks)
        # Ranks that share a GPU must be on one node.
        groups = math.gcd(ranks, need.gpus)
        group_ranks, group_gpus = ranks // groups, need.gpus // groups
        room = {
            index: min(free.cpus // (group_ranks * need.cpus), len(free.gpus) // group_gpus if group_gpus else groups)
            for index, free in enumerate(self._free if need.ranks else self._free[:1])
        }
        shares = []
        while groups and room:
            holders = [index for index in room if room[index] >= groups]
            index = min(holders, key=lambda one: self._free[one].cpus) if holders else max(room, key=room.__getitem__)
            if not (count := min(groups, room.pop(index))):
                break
            shares.append(Share(index, count * group_ranks, self._free[index].gpus[: count * group_gpus]))
            groups -= count
        return None if groups else sorted(shares)


def never_fits(need: Need, nodes: Sequence[Node]) -> str | None:
    """Why not, and the cure."""
    if Allocator(nodes)._place(need) is not None:
        return None
    usable = nodes if need.ranks else nodes[:1]
    has = plural(sum(node.cpus for node in usable), "CPU") + f" and {plural(sum(len(n.gpus) for n in usable), 'GPU')}"
    where = f"{plural(len(usable), 'node')} here have" if len(usable) > 1 else "this node has"
    return f"needs {need}, which can never fit: {where} {has}. Ask for less, or for a larger allocation."
