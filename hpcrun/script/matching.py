"""Whether a submission is the one that was recorded under its id.

Nearly always the fingerprints say so. Where they differ, the values are compared part by part. That finds the path
to show, and it lets `--ignore` and `key=` apply to what was recorded without them.
"""

import contextlib
import re
from typing import Any, NamedTuple

from hpcrun.ipc.messages import Warn
from hpcrun.model.errors import Damaged
from hpcrun.model.records import Submitted
from hpcrun.pickling import pickles, rules
from hpcrun.pickling.binding import labels
from hpcrun.pickling.difference import Difference, common_length, first_difference
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.pickling.outline import LiveNode, StoredNode
from hpcrun.pickling.preview import preview, short_repr
from hpcrun.pickling.reach import children
from hpcrun.script.history import History
from hpcrun.script.links import Link
from hpcrun.script.submissions import Call, Callee
from hpcrun.worker import loading


class Mismatch(NamedTuple):
    where: str  # "function", "candidate" or "bound"
    difference: Difference
    ignorable: str | None = None  # the name with which `--ignore` would get past it


class Matcher:
    """Compares submissions whose fingerprints differ from the recorded ones."""

    def __init__(self, link: Link, history: History) -> None:
        self._link = link
        self._history = history
        self._accepted: set[tuple[str, str]] = set()  # pairs of a recorded and a present bound fingerprint

    def mismatch(self, recorded: Submitted, call: Call, present: str) -> Mismatch | None:
        """`present` is the candidate's fingerprint."""
        callee = call.callee
        if recorded.function != callee.name:
            return Mismatch("function", Difference("the function", recorded.function, callee.name))
        if recorded.bound != callee.bound and (recorded.bound, callee.bound) not in self._accepted:
            if mismatch := self._of_bound_data(recorded.bound, callee):
                return mismatch
            self._accepted.add((recorded.bound, callee.bound))
        if recorded.fingerprint != present and (difference := self._of_candidate(recorded, call)):
            return Mismatch("candidate", difference, difference.last_name())
        return None

    def _of_bound_data(self, recorded: str, callee: Callee) -> Mismatch | None:
        if any(callee.bound_under(earlier) == recorded for earlier in rules.current.earlier()):
            return None
        before, called = self._history.bound_parts(recorded), labels(callee.function)
        if recorded and not before:
            return Mismatch("bound", Difference("the bound data", "", "", "differs, and its record is damaged"))
        left_out, uncertain = rules.current.newest().left_out(), None
        for part in before | callee.parts:
            if (label := called.get(part, part.removesuffix("="))) in left_out:
                continue
            if part not in before or part not in callee.parts:
                old = before[part][1] if part in before else "missing"
                new = short_repr(callee.parts[part]) if part in callee.parts else "missing"
                return Mismatch("bound", Difference(part, old, new))
            difference = self._of_part(before[part], callee.parts[part], label)
            if difference and difference.certain:
                name = name_to_ignore(difference, label, callee.parts[part])
                shown = part if difference.path == label and part.endswith("=") else difference.path
                return Mismatch("bound", difference._replace(path=shown), name)
            uncertain = uncertain or difference
        if uncertain:
            self._link.send(
                Warn(
                    f"{uncertain.path}, which is bound to {callee.name}, differs from an earlier attempt's. Too little "
                    "of it was recorded to see whether only the names given to --ignore do, so that is taken on trust."
                )
            )
        return None

    def _of_part(self, recorded: list[str], value: Any, label: str) -> Difference | None:
        digest, text = recorded
        if any(fingerprint(value, under) == digest for under in (rules.current, *rules.current.earlier())):
            return None
        old = StoredNode.of_digest(digest, text, rules.Rules(rules.current.version))
        with contextlib.suppress(Damaged):
            if outline := self._history.outline(digest):
                old = StoredNode.load(self._link.get(outline))
        return first_difference(old, LiveNode.of(value, rules.current), label)

    def _of_candidate(self, recorded: Submitted, call: Call) -> Difference | None:
        """The function only ever sees an unpickled copy, so it is two such copies that are compared."""
        if any(call.fingerprint(earlier) == recorded.fingerprint for earlier in rules.current.earlier()):
            return None
        try:
            old = loading.load(recorded.candidate, self._link.get)
            new = pickles.loads(pickles.dumps(call.candidate, "candidate"))
            difference = self._of_copies(recorded, call.of(old), call.of(new))
        except Exception:  # its class is gone, say
            old, new = (recorded.text or recorded.preview), (preview(call.candidate)[1] or preview(call.candidate)[0])
            difference = first_difference(LiveNode.of(old, rules.current), LiveNode.of(new, rules.current), "candidate")
            return difference or Difference("candidate", "", "", "differs, and the recorded one cannot be loaded")
        return difference

    @staticmethod
    def _of_copies(recorded: Submitted, old: Call, new: Call) -> Difference | None:
        if recorded.fingerprint.count("*") != len(new.spread):
            return Difference("candidate", "", "", "is spread over the function's parameters in another way")
        path = "key(candidate)" if new.key else "candidate"
        nodes = [LiveNode.of(call.compared(), rules.current, lambdas_are_data=True) for call in (old, new)]
        if difference := first_difference(nodes[0], nodes[1], path):
            return difference
        every = rules.current, *rules.current.earlier()
        forms = (call.fingerprint(under) for call in (old, old._replace(key=None)) for under in every)
        if recorded.fingerprint in forms:
            return None
        # The copy does not give the recorded fingerprint, so that has held something which was not compared here.
        if new.key:  # such as a version, which the user raises to have results made anew
            return Difference(path, "", "", "differs for the very same candidate, so the key itself has changed")
        if rules.current == rules.Rules():  # else it may be what the present rules leave out
            return Difference(path, "", "", "differs in something that is lost when it is pickled and loaded")
        return None


def name_to_ignore(difference: Difference, label: str, value: Any) -> str | None:
    """Never that of a whole structure, in which it would hide every later change."""
    if name := difference.last_name():
        return name
    if not any(True for _ in children(value)):
        return label if label.isidentifier() and difference.path == label else None
    # Only its repr was kept, as in format 1. The last name before the reprs part is the best sign.
    alike = difference.old[: common_length(difference.old, difference.new)]
    named = re.findall(r"(\w+)['\"]?[:=]", alike)
    return _harmless_name_in(value) or (named[-1] if named else None)


def _harmless_name_in(value: Any) -> str | None:
    """One of a library's, which a run that began under rules 1 has counted."""
    now = rules.current
    known = sorted(now.newest().left_out() - now.left_out())
    plain = fingerprint(value)
    return next((n for n in known if fingerprint(value, now._replace(ignored=(*now.ignored, n))) != plain), None)
