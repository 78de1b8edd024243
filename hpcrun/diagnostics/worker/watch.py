"""Warnings about what evaluations do with the generators and the state that they inherit."""

import enum
import re
import shlex
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.snapshots import Snapshot, generator_token
from hpcrun.diagnostics.worker.mutations import SILENCING, MutationDetector
from hpcrun.identity.binding import bound_data, labelled
from hpcrun.model.settings import Settings
from hpcrun.model.text import first_few
from hpcrun.pickling import generators
from hpcrun.pickling.reach import Reach
from hpcrun.pickling.users_code import names_in
from hpcrun.system.time_budget import TimeBudget

_ALWAYS_WATCHED = 2  # this many of a worker's first evaluations are watched, whatever it costs
_WATCHING_SHARE = 0.01  # the share of the time for watching the later ones
_MOST_NAMED = 4  # paths in one warning
# Code that uses one of these names may copy a generator, and draw only from the copy.
_COPYING = {"get_state", "getstate", "clone_state", "initial_seed", "deepcopy"}
# The subscripts with which a path ends, and the numbers in those before them.
_SUBSCRIPTS = re.compile(r"(?<![\] ])(\[[^\[\]]*\]| )+$|(?<=\[)\d+(?=\])")


class _Topic(enum.Enum):
    """What a warning is about. A worker gives at most one warning on each topic."""

    SEED_REPLACED = enum.auto()
    GENERATOR_COPIED = enum.auto()
    STATE_CHANGED = enum.auto()


class WatchedFunction:
    """What a `Watch` needs to know of a function. Make it before any generator is reseeded."""

    def __init__(
        self,
        function: Any,
        reach: Reach,
        inherited: dict[str, Any],
        settings: Settings,
        ran_in_script: bool,
    ) -> None:
        """`inherited` holds the script's generators by path.

        `ran_in_script` marks an adopted function that would run in the script without hpcrun, as
        Optuna's objective would. The script would then see all its changes, so all of them count.
        """
        self.function = function
        self.inherited = inherited
        self.ran_in_script = ran_in_script
        self._reach = reach
        self._settings = settings
        # The generators whose seeds are the user's own, and which each evaluation gets reseeded.
        self.reseeded: Sequence[Any] = ()
        if settings.generators != "keep":
            self.reseeded = _seeded_by_user(inherited.values())
        self.mutations: MutationDetector | None = None

    @property
    def name(self) -> str:
        return bound_data(self.function)[0]

    @guarded(fallback=None)
    def take_first_snapshot(self) -> None:
        """Note the state that the function can reach, unless that has been done.

        If this is called before workers are forked, they need not each go over the data.
        """
        if self.mutations is not None or self.function is None:
            return
        if self._settings.isolate and not self.ran_in_script:
            return  # no evaluation sees what another has changed
        self.mutations = MutationDetector(
            labelled(self.function), self._reach, self.inherited.values(), self._settings.ignore
        )


class Watch:
    """Looks at the evaluations of one worker, for what could change an answer unnoticed.

    It watches the first two, and of the later ones as many as 1% of the time allows.
    """

    def __init__(self) -> None:
        self._budget = TimeBudget(_WATCHING_SHARE)
        self._watched_count = 0
        self._unwarned = set(_Topic)
        self._is_watching = False
        self._evaluation: _WatchedEvaluation | None = None  # None also if its start has failed
        self._start_took_s = 0.0

    def before(self, watched: WatchedFunction, candidate: Any, repeats_generator: bool) -> None:
        """Take snapshots before an evaluation, if it is one to watch.

        `repeats_generator` says that an earlier candidate held one of this one's generators, in the
        same state.
        """
        repeats_generator = repeats_generator and _Topic.GENERATOR_COPIED in self._unwarned
        if not (repeats_generator or self._budget.is_due()):
            return
        began = time.monotonic()
        self._is_watching = True
        self._evaluation = self._start(watched, candidate, repeats_generator)
        self._start_took_s = time.monotonic() - began

    def after(self, result: Any) -> list[str]:
        """The warnings that have not been given yet. `result` is None if the evaluation raised."""
        if not self._is_watching:
            return []
        began = time.monotonic()
        self._is_watching = False
        warnings = self._finish(result)
        self._unwarned -= warnings.keys()
        self._watched_count += 1
        if self._watched_count >= _ALWAYS_WATCHED:
            self._budget.spend(self._start_took_s + time.monotonic() - began)
        return list(warnings.values())

    @guarded(fallback=None)
    def _start(
        self, watched: WatchedFunction, candidate: Any, repeats_generator: bool
    ) -> "_WatchedEvaluation | None":
        watched.take_first_snapshot()
        reseeded = watched.reseeded if _Topic.SEED_REPLACED in self._unwarned else ()
        copies = generators.within(candidate) if repeats_generator else ()
        return _WatchedEvaluation(watched, reseeded, copies)

    @guarded(fallback={})
    def _finish(self, result: Any) -> dict[_Topic, str]:
        evaluation = self._evaluation
        self._evaluation = None
        if evaluation is None:
            return {}
        return dict(evaluation.finish(self._unwarned, result))


class _WatchedEvaluation:
    """The snapshots from before one evaluation, and what they show once it has run."""

    def __init__(
        self, watched: WatchedFunction, reseeded: Sequence[Any], copies: Sequence[Any]
    ) -> None:
        self._watched = watched
        self._reseeded = _Draws(reseeded)
        self._copies = _Draws(copies)  # the candidate's, which other candidates hold too

    def finish(self, topics: set[_Topic], result: Any) -> Iterator[tuple[_Topic, str]]:
        """Each warning about the evaluation, with its topic. `topics` are those still unwarned."""
        watched = self._watched
        used = self._reseeded.drawn_from() or self._copied()
        if used:
            yield _Topic.SEED_REPLACED, _seed_replaced(_paths_of(used, watched))
        if self._copies.drawn_from():
            yield _Topic.GENERATOR_COPIED, _generator_copied(watched.name)
        if watched.mutations and _Topic.STATE_CHANGED in topics:
            paths = watched.mutations.changes(with_caches=watched.ran_in_script)
            if paths and (paths := _not_returned(paths, watched, result)):
                yield _Topic.STATE_CHANGED, _state_changed(watched, paths)

    def _copied(self) -> list[Any]:
        """The reseeded generators from whose copies the function may draw."""
        if not self._reseeded.generators:
            return []
        reach = Reach({"function": self._watched.function})
        reached = [one for one in self._reseeded.generators if id(one) in reach.objects]
        if any(names_in(one.__code__) & _COPYING for one in reach.users_functions()):
            return reached
        # scikit-learn clones an estimator with its generator, and draws only from the copy.
        held = {id(vars(one).get("random_state")) for one in reach.values() if _is_estimator(one)}
        return [one for one in reached if id(one) in held]


class _SeedAndState(NamedTuple):
    seed: object
    state: int


class _Draws:
    """Notices which of some generators are drawn from."""

    def __init__(self, watched: Sequence[Any]) -> None:
        self.generators = watched
        self._before = self._take_snapshot()

    def drawn_from(self) -> list[Any]:
        """The generators that have been drawn from since this object was made.

        One that the evaluation has seeded anew does not count, since the state in which it arrived
        has no effect.
        """
        changes = self._before.changes_to(self._take_snapshot())
        return [
            self.generators[index] for index, (old, new) in changes.items() if old.seed == new.seed
        ]

    def _take_snapshot(self) -> Snapshot[int, _SeedAndState]:
        snapshot: Snapshot[int, _SeedAndState] = Snapshot()
        for index, generator in enumerate(self.generators):
            seed = generators.kind_of(generator).seed_of(generator)
            snapshot[index] = _SeedAndState(seed, generator_token(generator))
        return snapshot


@guarded(fallback=())
def _seeded_by_user(inherited: Iterable[Any]) -> Sequence[Any]:
    return list(filter(generators.is_seeded_by_user, inherited))


def _is_estimator(value: Any) -> bool:
    return any(base.__name__ == "BaseEstimator" for base in type(value).__mro__)


def _paths_of(used: list[Any], watched: WatchedFunction) -> list[str]:
    """The paths by which the function reaches these generators.

    One that it does not reach gets the path under which it was inherited.
    """
    paths = {id(generator): path for path, generator in watched.inherited.items()}
    reach = Reach(labelled(watched.function) | {"function": watched.function}, whole=True)
    for path, value in reach.objects.values():
        paths[id(value)] = path
    return [paths[id(generator)] for generator in used]


def _not_returned(paths: list[str], watched: WatchedFunction, result: Any) -> list[str]:
    """The paths, less those inside a bound object that is itself the result, as `self` may be."""
    returned = [label for label, part in labelled(watched.function).items() if part is result]
    inside = tuple(label + step for label in returned for step in ".[ ")
    return [path for path in paths if not path.startswith(inside)]


def general_names(paths: list[str]) -> list[str]:
    """The paths without their items, so that all workers' warnings read alike and count as one."""
    return sorted({_SUBSCRIPTS.sub("", path).removeprefix("__main__.") for path in paths})


def _seed_replaced(paths: list[str]) -> str:
    names = ", ".join(general_names(paths)[:_MOST_NAMED])
    return (
        f"The seed that the script gave {names} is not the one that evaluations use: each gets a "
        "stream of its own there, from --seed. To start each from the script's state, add "
        "--generators keep."
    )


def _generator_copied(function: str) -> str:
    return (
        f"Several candidates of {function} hold copies of one random generator, so they all draw "
        "the same numbers. Unless that is meant, give each its own, as rng.spawn(n) does, or draw "
        "from hpcrun.current().rng."
    )


def _state_changed(watched: WatchedFunction, paths: list[str]) -> str:
    every_name = general_names(paths)
    names = first_few(every_name, _MOST_NAMED)
    options = options_that_silence(every_name)
    if watched.ran_in_script:
        return (
            f"{watched.name} changes {names} as it runs. Adopted, it runs in a worker, so the "
            "script and its callbacks never see that. Keep such values with the trial, as a user "
            f"attribute or a file. If it is only a cache, turn this warning off with {options}."
        )
    return (
        f"{watched.name} changes {names} as it runs. The script never sees that, and what an "
        "evaluation finds there depends on which ran before it, so a resume can give another "
        "answer. Return such values, or add --isolate to give each evaluation a fresh copy. If no "
        f"result depends on it, turn this warning off with {options}."
    )


def options_that_silence(names: list[str]) -> str:
    """The `--ignore` options that turn off the warning about these names.

    A name that stands for several items, such as `rows[].count`, is silenced by its container's.
    """
    silenced = sorted({name.partition("[]")[0] for name in names})
    if len(silenced) > _MOST_NAMED:
        return f"--ignore {SILENCING}NAME"
    return " ".join(f"--ignore {shlex.quote(SILENCING + name)}" for name in silenced)
