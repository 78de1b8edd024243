"""QuTiP, whose solvers keep how long they took to set up, and go to each task with those times."""

from typing import Any

from hpcrun.libraries.base import Library, derives_from, without


class Qutip(Library):
    def counted_attributes(self, value: Any, attributes: dict[str, Any]) -> dict[str, Any]:
        if "_init_integrator_time" in attributes and derives_from(value, "qutip", "Solver"):
            return without(attributes, ["_init_integrator_time", "stats"])
        return attributes


LIBRARY = Qutip()
