"""Finding where a script that records nothing spends its time, and what would record that."""

import ast
import functools
import itertools
import os
import sys
from collections import Counter
from collections.abc import Callable

from hpcrun.diagnostics.guard import guarded
from hpcrun.diagnostics.script import recordable
from hpcrun.diagnostics.script.syntax import Line, nodes_of, spans
from hpcrun.ipc.messages import Advice
from hpcrun.model.settings import Settings
from hpcrun.pickling.users_code import is_users_namespace
from hpcrun.system.process_state import process_state
from hpcrun.system.sampling import Call

# The work that `--adopt` can record, by the module in which the script waits for it. Each has its
# name in `--adopt-only`, and its name in the advice.
_ADOPTABLE = {
    "multiprocessing.pool": ("multiprocessing", "a process pool"),
    "multiprocess.pool": ("multiprocessing", "a process pool"),
    "concurrent.futures.process": ("futures", "a process pool"),
    "joblib.parallel": ("joblib", "joblib"),
    "optuna.study._optimize": ("optuna", "Optuna"),
    "distributed.client": ("dask", "a Dask client"),
    "hydra._internal.core_plugins.basic_launcher": ("hydra", "Hydra's --multirun"),
}
_SERIAL_JOBLIB = "To record joblib's work, as in a scikit-learn search, give it n_jobs=-1"
_MOST_OF_THE_TIME = 0.4  # as a share of the samples
_LEAST_SAMPLES = 10
_LOKY = "joblib.externals.loky.reusable_executor"
_NO_ADVICE = Advice("", is_certain=False)

_RUNNERS = ("hpcrun.runner.script_code", "hpcrun.runner.notebook")  # they call the script's code


class UnrecordedWork:
    """Takes samples of the script's stack, and tells each new piece of advice that they lead to."""

    def __init__(self, settings: Settings, tell: Callable[[Advice], None]) -> None:
        self._adopted = settings.adopt
        self._recorded = settings.record
        self._tell = tell
        self._told = _NO_ADVICE
        self._in_adoptable = 0  # the samples in work that could be adopted
        self._samples = 0  # the other samples in the user's code
        self._in_serial_joblib = 0
        # The next three hold functions by their names for `--record`, the outermost first.
        self._in_function: Counter[str] = Counter()  # the samples inside each
        self._calls: Counter[str] = Counter()  # how many separate calls of each were seen
        self._may_repeat: set[str] = set()  # those that a loop or a library has called
        self._at_line: Counter[Line] = Counter()  # samples by the user's innermost line
        self._in_loop: Counter[Line] = Counter()  # by the first line of the user's outermost loop

    @guarded(fallback=None)
    def take_sample(self, whole_stack: list[Call]) -> None:
        """Count one sample of the stack, and tell the advice if it has changed."""
        runners = [index for index, call in enumerate(whole_stack) if call.module in _RUNNERS]
        stack = whole_stack[runners[-1] + 1 :] if runners else []
        if self._told.is_certain or any(map(_is_importing, stack)):
            return
        advice = self._on_adopting([call.module for call in stack])
        if advice is None:
            self._count(stack)
            # A sample between two of a pool's calls, or after its last, must not outweigh the pool.
            if self._in_adoptable and self._samples < max(_LEAST_SAMPLES, self._in_adoptable):
                return
            advice = Advice(self._on_time_spent(), is_certain=False)
        elif advice.text:
            self._in_adoptable += 1
        if advice.text and advice != self._told:
            self._told = advice
            self._tell(advice)

    def _on_adopting(self, modules: list[str]) -> Advice | None:
        """The advice to add `--adopt`. None unless the script waits for work that it would take."""
        if not getattr(sys.modules.get(_LOKY), "_executor", None):
            modules = [module for module in modules if module != "joblib.parallel"]  # n_jobs is 1
        if "concurrent.futures._base" in modules and "concurrent.futures.process" in sys.modules:
            modules.append("concurrent.futures.process")
        for module in filter(_ADOPTABLE.__contains__, modules):
            kind, what = _ADOPTABLE[module]
            if what == "a process pool" and not _has_processes(modules):
                continue  # a pool of threads lives in the same modules
            # This kind is adopted already, so a warning has said why this work is not recorded.
            if kind in self._adopted:
                return _NO_ADVICE
            # A script that imports hpcrun may be only loading its data, and record what follows.
            is_certain = "hpcrun" not in vars(sys.modules["__main__"])
            text = f"The script uses {what}. To record that work as it is, add --adopt."
            return Advice(text, is_certain and "hpcrun.api.calls" not in sys.modules)
        return None

    def _count(self, stack: list[Call]) -> None:
        users = [call for call in stack if is_users_namespace(call.namespace)]
        if not users:
            return
        self._samples += 1
        self._in_serial_joblib += any(call.module == "joblib.parallel" for call in stack)
        self._at_line[users[-1].code.co_filename, users[-1].line] += 1
        if loop := next(filter(None, map(_loop_round, users)), None):
            self._in_loop[loop] += 1
        named = {}
        for caller, call in itertools.pairwise(stack):
            if _is_recordable(call):
                name = _name_for_option(call)
                named[name] = call
                if not is_users_namespace(caller.namespace) or _loop_round(caller):
                    self._may_repeat.add(name)
        self._in_function.update(named.keys())
        self._calls.update(name for name, call in named.items() if call.is_new)

    def _on_time_spent(self) -> str:
        """The advice that the samples so far lead to, or an empty text if there is none."""
        if not self._samples or process_state.has_stop_handler:
            return ""  # a script with a handler is likely to save by its own means
        ((line, _),) = self._at_line.most_common(1)
        if self._samples < _LEAST_SAMPLES:  # a trial run can be that brief
            name = self._likely_objective(line, sampled=[])
            return f"The script's work may be in {name}. {_to_record(name)}" if name else ""
        enough = _MOST_OF_THE_TIME * self._samples
        busy = [name for name, count in self._in_function.items() if count >= enough]
        if name := next((name for name in busy if self._calls[name] > 1), None):
            return f"The script spends its time in calls of {name}. {_to_record(name)}"
        if self._in_serial_joblib >= enough:
            return _SERIAL_JOBLIB + ("." if "joblib" in self._adopted else " and add --adopt.")
        sentences = [f"The script spends its time at {_in_words(line)}."]
        repeated = [name for name, _ in self._in_function.most_common() if self._calls[name] > 1]
        # A library or a loop may be about to call again the one that is in its first call.
        in_first_call = [name for name in busy if name in self._may_repeat]
        if name := self._likely_objective(line, sampled=repeated + in_first_call):
            sentences.append(f"Its work may be in {name}. {_to_record(name)}")
        for loop, count in self._in_loop.most_common(1):
            if count >= enough:
                sentences.append(
                    f"To save the loop at {_in_words(loop)}, write it as: for item in "
                    "hpcrun.loop(items, rows=rows), with a keyword for each object that it changes."
                )
        if len(sentences) == 1:
            sentences.append(
                "If a function that returns its result is called many times there, give its name "
                "to --record."
            )
        return " ".join(sentences)

    def _likely_objective(self, line: Line, sampled: list[str]) -> str | None:
        """The name of the function that is most likely worth recording, if any.

        A function that a library keeps as its objective comes first, since one that was seldom
        sampled may be a mutation operator, or draw a plot.
        """
        names = itertools.chain(
            recordable.libraries_objectives(), sampled, recordable.likely_objectives(line)
        )
        # One that is recorded already has had a warning, which says why that did not work.
        return next((name for name in names if name not in self._recorded), None)


def _is_importing(call: Call) -> bool:
    """Whether this is the body of a library's module. Its time is no part of the script's work."""
    return call.code.co_name == "<module>" and not is_users_namespace(call.namespace)


def _is_recordable(call: Call) -> bool:
    has_name = call.code.co_name.isidentifier()
    return is_users_namespace(call.namespace) and has_name and recordable.returns_value(call.code)


def _to_record(name: str) -> str:
    return f"To record each call, add --record {name}."


def _in_words(line: Line) -> str:
    file, number = line
    return f"line {number} of {os.path.basename(file)}"


def _loop_round(call: Call) -> Line | None:
    """The first line of the outermost `for` or `while` around the call's current line, if any."""
    return _loop_round_line(call.code.co_filename, call.line)


@functools.cache
def _loop_round_line(file: str, number: int) -> Line | None:
    for node in nodes_of(file):
        if isinstance(node, (ast.For, ast.While)) and spans(node, number):
            return file, node.lineno
    return None


def _has_processes(modules: list[str]) -> bool:
    """Whether a pool has child processes, or is starting one."""
    if any(module.endswith(".popen_fork") for module in modules):
        return True
    registries = map(sys.modules.get, ("multiprocessing.process", "multiprocess.process"))
    return any(getattr(registry, "_children", None) for registry in registries)


def _name_for_option(call: Call) -> str:
    name = getattr(call.code, "co_qualname", call.code.co_name)  # Python has it from 3.11 on
    return recordable.name_for_option(call.module, name)
