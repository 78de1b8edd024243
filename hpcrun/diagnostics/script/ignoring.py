"""Which values of `--ignore` to suggest for a call that differs from the recorded one."""

import re
from typing import Any

from hpcrun.diagnostics.guard import guarded
from hpcrun.identity.binding import labelled
from hpcrun.identity.difference import Difference, common_length
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.identity.paths import steps_of
from hpcrun.pickling import rules
from hpcrun.pickling.attributes import PLAIN, children
from hpcrun.pickling.reach import Reach
from hpcrun.script.replay import difference_report
from hpcrun.script.replay.matching import Mismatch

_NAME_IN_REPR = re.compile(r"\b(\w+)['\"]?[:=]")  # a dict's key, or a field


@guarded(fallback=[])
def suggestions(mismatch: Mismatch, is_only_function: bool) -> list[str]:
    """The values of `--ignore` that would let the call pass as the recorded one.

    The list is empty unless they get past every difference, and cover nothing else.

    A path such as `candidate[0]` means something else to each function. So unless the run has only
    this one, the path is given with the function's name.
    """
    if any(len(steps_of(difference.path)) == 1 for difference in mismatch.in_candidate):
        return []  # without the whole candidate, nothing would be left to compare
    callee = mismatch.call.callee
    bound = labelled(callee.function)
    suggested = []
    needing_paths = []
    for difference in mismatch.differences:
        label = difference.path.removesuffix("=")
        is_whole_structure = not difference.is_single and label in bound
        if is_whole_structure and (name := name_in_reprs(difference, bound[label])):
            suggested.append(name)
        else:
            needing_paths.append(difference)

    paths = difference_report.paths_to_ignore(needing_paths)
    if needing_paths and not paths:
        return []
    everything = list(bound.values()), mismatch.call.compared()
    for keyword_or_path in paths:
        path = keyword_or_path.removesuffix("=")
        # A bare name would also be left out wherever else it stands.
        is_also_a_name = path in bound and _holds_name(everything, path)
        if is_only_function and not is_also_a_name:
            suggested.append(path)
        else:
            suggested.append(f"{callee.name}:{path}")
    return suggested


def name_in_reprs(difference: Difference, value: Any) -> str | None:
    """The name of the part that differs, in a structure of which disk format 1 kept only a repr.

    The best sign is the last name that the two reprs have in common before they differ. It is
    suggested only if one plain value in the whole structure bears it.
    """
    if difference.reshapes:
        return None
    # A run that began under rules 1 has counted the names that libraries vary harmlessly.
    harmless_names = rules.current().for_outlines().left_out() - rules.current().left_out()
    for name in sorted(harmless_names):
        if _holds_name(value, name):
            return name

    common_start = difference.old[: common_length(difference.old, difference.new)]
    names: list[str] = _NAME_IN_REPR.findall(common_start)
    if not names:
        return None
    bearers = []
    for _, holder in Reach({"": value}, through_code=False).objects.values():
        bearers += [part for step, part in children(holder) if steps_of(step) == [names[-1]]]
    if len(bearers) == 1 and type(bearers[0]) in PLAIN:
        return names[-1]
    return None


def _holds_name(value: Any, name: str) -> bool:
    """Whether ignoring the name would leave out some part of the value."""
    return fingerprint(value, rules.current().ignoring(name)) != fingerprint(value)
