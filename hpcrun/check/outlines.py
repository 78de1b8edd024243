"""Showing how two results or states differ, from the outlines that rehearsals have noted."""

from hpcrun.identity.difference import differences
from hpcrun.identity.outline import StoredNode
from hpcrun.identity.paths import IgnoredPaths, steps_of
from hpcrun.libraries import sklearn
from hpcrun.script.replay import difference_report


def describe_differences(
    old: bytes, new: bytes, label: str, function: str = "", may_be_harmless: bool = True
) -> str | None:
    """Say how two stored outlines differ, or return None if they do not.

    If the differences `may_be_harmless`, the text also says how to ignore them.
    """
    was, then = (StoredNode.load(outline) for outline in (old, new))
    durations = [f"{label}.{key}" for key in sklearn.durations_in_result(function)]
    ignored = IgnoredPaths([*then.rules.ignored, *durations], function)
    found = difference_report.collected(differences(was, then, label, ignored))
    if not found:
        return None
    text = "\n  ".join(f"{line}." for line in difference_report.listed(found, "was", "then"))
    paths = difference_report.paths_to_ignore(found)
    are_parts = all(len(steps_of(path)) > 1 for path in paths)  # none is the whole value
    if may_be_harmless and paths and are_parts:
        options = difference_report.as_options(paths)
        text += f"\nIf that does not matter, as for a duration, add {options}."
    return text
