"""Whether a submission is the one that was recorded under its id.

Nearly always the fingerprints say so. Where they differ, the values are compared part by part. That
finds the paths to show, leaves out those given to `--ignore`, and lets a name or a `key=` apply to
what was recorded without it.
"""

import contextlib
from typing import Any, NamedTuple

from hpcrun.identity.binding import labels, underlying
from hpcrun.identity.difference import Difference, differences
from hpcrun.identity.fingerprint import fingerprint
from hpcrun.identity.outline import LiveNode, StoredNode
from hpcrun.identity.paths import IgnoredPaths
from hpcrun.ipc.messages import Warn
from hpcrun.model.errors import Damaged
from hpcrun.model.records import Submitted
from hpcrun.pickling import pickles, rules
from hpcrun.pickling.preview import preview, short_repr
from hpcrun.script.client.links import Link
from hpcrun.script.client.submissions import Call, Callee, PickledCandidate
from hpcrun.script.replay import difference_report
from hpcrun.script.replay.history import History
from hpcrun.script.replay.other_pythons import OtherPythons
from hpcrun.worker import loading


class Mismatch(NamedTuple):
    """How a call differs from the recorded one. For another function, both lists are empty."""

    call: Call
    in_bound_data: list[Difference]
    in_candidate: list[Difference]

    @property
    def differences(self) -> list[Difference]:
        return self.in_bound_data + self.in_candidate


class Matcher:
    """Compares submissions whose fingerprints differ from the recorded ones."""

    def __init__(self, link: Link, history: History, other_pythons: OtherPythons) -> None:
        self._link = link
        self._history = history
        self._other_pythons = other_pythons
        # The recorded and present fingerprints of bound data that have proved to match, each pair
        # with its function, since a path may be ignored for one function alone.
        self._accepted: set[tuple[str, str, str]] = set()
        self._functions_covered: dict[str, set[str]] = {}  # by each ignored path

    def mismatch(
        self, recorded: Submitted, call: Call, pickled: PickledCandidate
    ) -> Mismatch | None:
        """How the call differs from the recorded one, or None if nothing that counts differs."""
        callee = call.callee
        mismatch = Mismatch(call, [], [])
        if recorded.function != callee.name:
            return mismatch
        ignored = IgnoredPaths(rules.current().ignored, callee.name)
        function = _told_apart(callee)
        comparison = function, recorded.bound, callee.bound
        if recorded.bound != callee.bound and comparison not in self._accepted:
            with callee.reductions:
                mismatch.in_bound_data.extend(self._of_bound_data(recorded.bound, callee, ignored))
            if not mismatch.in_bound_data:
                self._accepted.add(comparison)
        if recorded.fingerprint != pickled.fingerprint:
            with pickled.reductions:
                mismatch.in_candidate.extend(self._of_candidate(recorded, call, ignored))
        if mismatch.differences:
            return mismatch
        for path in ignored.used:
            self._note_use(path, function)
        return None

    def _note_use(self, path: str, function: str) -> None:
        """Note that an ignored path let a call of `function` match, and warn if it did for others.

        A path that was meant for one function may hide a real change in another's calls.
        """
        functions = self._functions_covered.setdefault(path, set())
        if functions and function not in functions:
            others = ", ".join(sorted(functions))
            text = (
                f"--ignore {path} lets changed calls of {function} get their recorded results, as "
                f"it does for {others}. If those results depend on that part, use a new --dir."
            )
            self._link.send(Warn(text))
        functions.add(function)

    def _of_bound_data(
        self, recorded: str, callee: Callee, ignored: IgnoredPaths
    ) -> list[Difference]:
        """How the callee's bound data differs from that with the fingerprint `recorded`."""
        if any(callee.bound_under(earlier) == recorded for earlier in rules.current().earlier()):
            return []
        before = self._history.bound_parts(recorded)
        if recorded and not before:
            return _described("the bound data", "differs, and its record is damaged")
        label_by_part = labels(callee.function)
        left_out = rules.current().for_outlines().left_out()
        found: list[Difference] = []
        for part in before | callee.parts:
            label = label_by_part.get(part, part.removesuffix("="))
            if label in left_out or ignored.cover(label):
                continue
            if part not in before:
                found.append(Difference(part, "missing", short_repr(callee.parts[part])))
            elif part not in callee.parts:
                _, shown = before[part]
                found.append(Difference(part, shown, "missing"))
            else:
                for difference in self._of_part(before[part], callee.parts[part], label, ignored):
                    is_whole_keyword = difference.path == label and part.endswith("=")
                    found.append(difference._replace(path=part) if is_whole_keyword else difference)
        certain = [difference for difference in found if difference.certain]
        if found and not certain:
            self._link.send(
                Warn(
                    f"{found[0].path}, which is bound to {callee.name}, differs from an earlier "
                    "attempt's. Too little of it was recorded to see whether only the parts given "
                    "to --ignore do, so that is taken on trust."
                )
            )
        return certain

    def _of_part(
        self, recorded: list[str], value: Any, label: str, ignored: IgnoredPaths
    ) -> list[Difference]:
        """How one part of bound data differs. `recorded` has its fingerprint and short repr."""
        digest, text = recorded
        all_rules = [rules.current(), *rules.current().earlier()]
        if any(fingerprint(value, under) == digest for under in all_rules):
            return []
        old = StoredNode.of_digest(digest, text, rules.Rules(rules.current().version))
        with contextlib.suppress(Damaged):
            if outline := self._history.outline(digest):
                old = StoredNode.load(self._link.get(outline))
        return difference_report.collected(
            differences(old, LiveNode.of(value, rules.current()), label, ignored)
        )

    def _of_candidate(
        self, recorded: Submitted, call: Call, ignored: IgnoredPaths
    ) -> list[Difference]:
        """The differences between the recorded candidate and the call's.

        The function only sees an unpickled copy, so it is two such copies that are compared.
        """
        if any(
            call.fingerprint(earlier) == recorded.fingerprint
            for earlier in rules.current().earlier()
        ):
            return []
        if self._other_pythons.why_candidate_is_unusable(recorded):
            return _of_previews(recorded, call)
        try:
            old = loading.load(recorded.candidate, self._link.get)
            new = pickles.loads(pickles.dumps(call.candidate, "candidate"))
            return _of_copies(recorded, call.of(old), call.of(new), ignored)
        except Exception:  # its class is gone, say
            return _of_previews(recorded, call)


def _told_apart(callee: Callee) -> str:
    """A function's name, with its line if it is a lambda, since all of those have one name."""
    code = getattr(underlying(callee.function), "__code__", None)
    if code and code.co_name == "<lambda>":
        return f"{callee.name} in line {code.co_firstlineno}"
    return callee.name


def _of_copies(
    recorded: Submitted, old: Call, new: Call, ignored: IgnoredPaths
) -> list[Difference]:
    """The differences between two calls whose candidates have both been pickled and loaded."""
    # A candidate's fingerprint begins with its call's `spread`: nothing, "*" or "**".
    if recorded.fingerprint.count("*") != len(new.spread):
        return _described("candidate", "is spread over the function's parameters in another way")
    path = "key(candidate)" if new.key else "candidate"
    was = LiveNode.of(old.compared(), rules.current(), lambdas_are_data=True)
    now = LiveNode.of(new.compared(), rules.current(), lambdas_are_data=True)
    if found := difference_report.collected(differences(was, now, path, ignored)):
        return found
    for call in (old, old._replace(key=None)):
        for under in (rules.current(), *rules.current().earlier()):
            if call.fingerprint(under) == recorded.fingerprint:
                return []
    # The copy does not give the recorded fingerprint, so that held something which was not compared
    # here. A key may hold a version, say, which the user raises to have results made anew.
    if new.key:
        return _described(
            path, "differs for the very same candidate, so the key itself has changed"
        )
    may_be_left_out_now = rules.current().version < 2 or rules.current().ignored
    if may_be_left_out_now:
        return []
    return _described(path, "differs in something that is lost when it is pickled and loaded")


def _described(path: str, how: str) -> list[Difference]:
    """One difference, which no two values can show."""
    return [Difference(path, "", "", how)]


def _of_previews(recorded: Submitted, call: Call) -> list[Difference]:
    """The differences between the candidates' previews, for when no copies can be compared.

    Previews leave parts out, so no `--ignore` is known to get past what they show.
    """
    shown, text = preview(call.candidate)
    was = LiveNode.of(recorded.text or recorded.preview, rules.current())
    now = LiveNode.of(text or shown, rules.current())
    found = [
        difference._replace(is_single=False)
        for difference in difference_report.collected(differences(was, now, "candidate"))
    ]
    return found or _described("candidate", "differs, and the recorded one cannot be loaded")
