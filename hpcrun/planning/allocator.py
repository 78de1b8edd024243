"""Deciding which evaluation gets room, and on which of the allocation's nodes."""

import math
from collections.abc import Collection, Sequence

from hpcrun.model.resources import Grant, Need, Node, Share
from hpcrun.model.units import format_size, plural
from hpcrun.planning.evaluation import Evaluation
from hpcrun.planning.nodes import NodeHealth


class Allocator:
    """Grants CPUs, GPUs and memory to tries, and never the same one twice.

    In the simple case no evaluation has a `need`. Each then takes one of the equal worker slots,
    whose CPUs and GPUs are fixed, and the oldest starts.

    Once evaluations have needs, they are packed onto the nodes, and the oldest that fits starts.
    One that does not fit lets younger ones pass, until those have taken as many cores as the
    allocation has. Then nothing else starts before it does, so a wide one is never starved.
    """

    def __init__(self, nodes: Sequence[Node] = ()) -> None:
        self.cores = sum(node.cpus for node in nodes)
        self.health = NodeHealth()
        self._nodes = list(nodes)
        self._free = list(nodes)
        # The cores that were granted ahead of an older evaluation. The count starts again whenever
        # the oldest one starts.
        self._overtaken = 0
        self._oldest_id: int | None = None  # the oldest evaluation among those last offered

    @property
    def free_cores(self) -> int:
        return sum(node.cpus for node in self._free)

    def pick(self, offers: Sequence[Evaluation]) -> Evaluation | None:
        """The oldest of the `offers` that may start now. Each backlog offers one evaluation."""
        if not offers:
            return None
        in_turn = sorted(offers, key=lambda evaluation: evaluation.id)
        self._oldest_id = in_turn[0].id
        if self._overtaken >= self.cores:
            del in_turn[1:]
        for evaluation in in_turn:
            if evaluation.need is None or self._place_avoiding_bad_nodes(evaluation) is not None:
                return evaluation
        return None

    def take(self, evaluation: Evaluation) -> Grant | None:
        """Give room to the evaluation that was just picked.

        One without a need gets no grant, since it uses its slot's CPUs and GPUs.
        """
        need = evaluation.need
        if need is None:
            return None
        shares = self._place_avoiding_bad_nodes(evaluation)
        assert shares
        if evaluation.id == self._oldest_id:
            self._overtaken = 0
        else:
            self._overtaken += need.cores
        for share in shares:
            free = self._free[share.node]
            self._free[share.node] = free._replace(
                cpus=free.cpus - share.ranks * need.cpus,
                gpus=free.gpus[len(share.gpus) :],
                memory=free.memory - need.memory_of(share.ranks),
            )
        return Grant(need, shares)

    def give_back(self, grant: Grant) -> None:
        for share in grant.shares:
            free = self._free[share.node]
            self._free[share.node] = free._replace(
                cpus=free.cpus + share.ranks * grant.need.cpus,
                gpus=free.gpus + share.gpus,
                memory=free.memory + grant.need.memory_of(share.ranks),
            )

    def name_of(self, node: int) -> str:
        return self._nodes[node].name or f"number {node}"

    def host_of(self, grant: Grant | None) -> str | None:
        """The names of the nodes of a try's ranks. None for a try that runs where hpcrun does."""
        if not (grant and grant.need.ranks and len(self._nodes) > 1):
            return None
        return ",".join(self.name_of(share.node) for share in grant.shares)

    def can_avoid(self, evaluation: Evaluation) -> bool:
        """Whether it has failed on some nodes, and the others could hold it."""
        unwanted = evaluation.failed_on | self.health.left_out
        return bool(evaluation.failed_on) and self._fits_without(evaluation.need, unwanted)

    def more_memory(self, evaluation: Evaluation) -> int | None:
        """The memory for another try of an evaluation that ran out: up to twice what it had.

        None if it has asked for no memory, or if the nodes cannot give it more.
        """
        need = evaluation.need
        if need is None:
            return None
        most = sum(node.memory for node in _usable(self._nodes, need))
        largest = max(node.memory for node in _usable(self._nodes, need))
        for memory in (2 * need.memory, most, largest):
            if need.memory < memory <= 2 * need.memory and self.fits(need._replace(memory=memory)):
                return memory
        return None

    def fits(self, need: Need) -> bool:
        """Whether the nodes hold it when they are empty."""
        return self._fits_without(need, ())

    def _fits_without(self, need: Need | None, unwanted: Collection[int]) -> bool:
        """Whether the nodes would hold it if they were empty, leaving out the `unwanted` ones."""
        return need is not None and Allocator(self._nodes)._place(need, unwanted) is not None

    def _place_avoiding_bad_nodes(self, evaluation: Evaluation) -> list[Share] | None:
        """The shares that it would get now, or None if it must wait for room.

        Nodes on which it has failed, and nodes that are left out, are used only if the others could
        never hold it.
        """
        assert evaluation.need
        for unwanted in (evaluation.failed_on | self.health.left_out, self.health.left_out):
            if unwanted and self._fits_without(evaluation.need, unwanted):
                return self._place(evaluation.need, unwanted)
        return self._place(evaluation.need, ())

    def _place(self, need: Need, unwanted: Collection[int]) -> list[Share] | None:
        """Place it on the fullest node that holds all of it, else on as few nodes as can."""
        ranks = max(1, need.ranks)
        # Ranks that share a GPU must be on one node, so they are placed in groups.
        groups_left = math.gcd(ranks, need.gpus)
        ranks_in_group = ranks // groups_left
        gpus_in_group = need.gpus // groups_left

        room = {}  # by node, how many groups fit there
        for index, free in enumerate(_usable(self._free, need)):
            by_cpus = free.cpus // (ranks_in_group * need.cpus)
            by_gpus = len(free.gpus) // gpus_in_group if gpus_in_group else groups_left
            memory = need.memory_of(ranks_in_group)
            by_memory = free.memory // memory if memory else groups_left
            room[index] = 0 if index in unwanted else min(by_cpus, by_gpus, by_memory)

        shares = []
        while groups_left and any(room.values()):
            index = self._best_node(room, groups_left)
            groups = min(groups_left, room.pop(index))
            gpus = self._free[index].gpus[: groups * gpus_in_group]
            shares.append(Share(index, groups * ranks_in_group, gpus))
            groups_left -= groups
        return None if groups_left else sorted(shares)

    def _best_node(self, room: dict[int, int], groups: int) -> int:
        large_enough = [index for index in room if room[index] >= groups]
        if large_enough:
            return min(large_enough, key=lambda index: self._free[index].cpus)
        return max(room, key=lambda index: room[index])


def never_fits(need: Need, nodes: Sequence[Node]) -> str | None:
    """Why the nodes can never hold that need, as the end of a sentence. None if they can."""
    if Allocator(nodes).fits(need):
        return None
    usable = _usable(nodes, need)
    cpus = plural(sum(node.cpus for node in usable), "CPU")
    gpus = plural(sum(len(node.gpus) for node in usable), "GPU")
    memory = f", with {format_size(sum(node.memory for node in usable))}" if need.memory else ""
    where = f"{plural(len(usable), 'node')} here have" if len(usable) > 1 else "this node has"
    return (
        f"needs {need}, which can never fit: {where} {cpus} and {gpus}{memory}. "
        "Ask for less, or for a larger allocation."
    )


def _usable(nodes: Sequence[Node], need: Need) -> Sequence[Node]:
    """The nodes that an evaluation with this need can use.

    Only ranks are launched on other nodes. All else runs on the first, where hpcrun runs.
    """
    return nodes if need.ranks else nodes[:1]
