"""What may change between attempts without being a divergence: code, globals, libraries, the CPU."""

import contextlib
import os
import platform
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from hpcrun.ipc.messages import Briefing, Notice
from hpcrun.model.facts import as_ranges
from hpcrun.model.records import Noted, Sighted
from hpcrun.model.settings import Settings
from hpcrun.pickling import rules
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.pickling.preview import short_repr
from hpcrun.pickling.reach import Reach, captured, users_code
from hpcrun.script import input_files, source_files
from hpcrun.script.history import History
from hpcrun.script.links import Link
from hpcrun.script.submissions import Call
from hpcrun.store import sources
from hpcrun.store.layout import RunDirectory, template_copy


def data_read(roots: dict[str, Any]) -> dict[str, Any]:
    """The globals and default arguments that code reached from `roots` reads, without the code itself."""
    reach = Reach(roots)
    found = {name.removeprefix("__main__."): value for name, value in reach.globals.items()}
    for _, value in reach.objects.values():
        if type(value) is FunctionType and value.__module__ == "__main__" and "<" not in value.__qualname__:
            found |= {f"{value.__qualname__}({n}=)": v for n, v in captured(value, defaults=True).items()}
    code = (type, FunctionType, ModuleType)
    return {name: value for name, value in found.items() if not issubclass(type(value), code)}


def fingerprints(data: dict[str, Any]) -> dict[str, str]:
    found = {}
    for name, value in data.items():
        with contextlib.suppress(Exception):  # only a warning hangs on it
            found[name] = fingerprint(value)
    return found


class ChangeWarnings:
    """Warns at once, but records only on `commit`, so an attempt that diverges leaves no trace."""

    def __init__(self, link: Link, history: History, briefing: Briefing, source: bytes) -> None:
        facts, earlier = history.facts, history.earlier_settings
        script, settings = Path(briefing.script), Settings(**briefing.settings)
        seed, self._is_sweep = settings.seed, settings.sweep
        self.reseeded = facts.get("seed", seed) != seed
        self._link = link
        self._facts = facts
        self._run = RunDirectory.at(briefing.root)
        self._home = settings.home_of(script).resolve()
        self._folder = (self._home / settings.script_name).parent  # the script's
        self._sources = {settings.script_name: source} if briefing.script else {}
        self._unsearched = b"" if self._is_sweep else source  # for what its functions import
        self._functions: set[object] = set()
        self._reported: set[str] = set()  # of the changed globals
        self._sighted: set[str] = set()
        self._changed: dict[str, str] = {}
        self._warnings: list[str] = []
        self._new_facts: dict[str, Any] = {"seed": seed}
        self._edits: list[str] = []
        if earlier and earlier.args != settings.args:
            self._edits.append(f"The script's arguments were `{shlex.join(earlier.args)}` in the attempt before.")
        self._committed = True
        self._compare_sources(self._sources)
        self._history = history
        for path in settings.templates:  # workers fill in the run's copy, which stays as it is for the attempt
            self._sources[template_copy(os.path.basename(path))] = sources.template(self._run, path)
        self._compare_files([*settings.templates, *settings.inputs])

    def look_around(self, position: int) -> None:
        """Before a checkpoint is restored: it is the last moment that looks the same in every attempt."""
        self._sight(data_read(users_code() | _lambdas_of_script()), position)

    def look_at(self, call: Call, position: int) -> None:
        if call.callee.code_key in self._functions:
            return
        self._functions.add(call.callee.code_key)
        self._compare_sources(source_files.beside(self._home, self._sources, self._unsearched, self._folder))
        self._unsearched = b""
        read = data_read({"function": call.callee.function, "candidate": call.candidate})
        self._sight(read, position)
        for command in (call.callee.function, *read.values()):
            if (type(command).__module__, type(command).__name__) == ("hpcrun", "Command"):
                self._compare_files(input_files.of_command(vars(command)["argv"]))
        for name in [name for name in self._changed if name in read and name not in self._reported]:
            self._reported.add(name)
            self.warn(f"{name}, which {call.callee.name} reads, {self._changed[name]}.")

    def look_at_initargs(self, initargs: tuple[Any, ...], position: int) -> None:
        """They are how a pool's workers get their globals, and so count as one."""
        if initargs:
            self._sighted.discard("initargs")
            self._sight({"initargs": initargs}, position)
            if change := self._changed.pop("initargs", None):
                self.warn(
                    f"A pool's initargs {change.replace('has', 'have', 1)}. Earlier results came from the old ones."
                )

    def warn(self, text: str) -> None:
        self._warnings.append(text)
        self._committed = False
        self._link.send(Notice(f"Warning: {text}"))

    def commit(self) -> None:
        if self._committed:
            return
        self._committed = True
        sources.keep(self._run, self._sources)
        for text in self._warnings:
            self._link.send(Noted(text))
        facts = self._new_facts | {"machine": _machine()}
        if news := {key: value for key, value in facts.items() if self._facts.get(key) != value}:
            self._link.send(Sighted(news))
        self._new_facts = {}

    def edits(self) -> list[str]:
        """What the user has changed since the attempt before."""
        return self._edits

    def changed_globals(self) -> list[str]:
        return [f"{name} {change}" for name, change in self._changed.items()]

    def changed_machine(self) -> list[str]:
        before, now = self._facts.get("machine", {}), _machine()
        return [
            f"{name} was {before[name]}, and is {now[name]}. Floating point can differ with it."
            for name in now
            if before.get(name, now[name]) != now[name]
        ]

    def _compare_sources(self, new: dict[str, bytes]) -> None:
        self._committed = False
        if not self._is_sweep:
            for edit in sources.edits(self._run, new):
                self._edits.append(f"The code was edited between attempts: {edit}.")
                self.warn(f"The code was edited between attempts: {edit}. Earlier results came from the old code.")
        self._sources.update(new)

    def _compare_files(self, paths: Iterable[str]) -> None:
        for path in paths:
            key = f"file/{path}"
            if key in self._sighted or (now := input_files.describe(path, before := self._facts.get(key))) is None:
                continue
            self._sighted.add(key)
            self._new_facts[key], self._committed = now, False
            if before and before[2] != now[2]:
                finished = as_ranges(self._history.finished())
                spans = [str(first) if end == first + 1 else f"{first}-{end - 1}" for first, end in finished]
                which = f"The results of evaluations {', '.join(spans[:8])}{', ...' * (len(spans) > 8)}"
                attempt = self._history.attempts[-1].number
                self.warn(
                    f"{path} changed before attempt {attempt}. {which if spans else 'No results'} came before that."
                )

    def _sight(self, data: dict[str, Any], position: int) -> None:
        """A global is compared with what it was at the same place in an earlier attempt."""
        fresh = {name: value for name, value in data.items() if name not in self._sighted and not _is_ignored(name)}
        self._sighted.update(fresh)
        for name, print_ in fingerprints(fresh).items():
            key, now = f"global/{position}/{name}", [print_, short_repr(fresh[name])]
            before = self._facts.get(key, now)
            if before[0] != print_ and all(fingerprint(fresh[name], r) != before[0] for r in rules.current.earlier()):
                values = f", from {before[1]} to {now[1]}" if before[1] != now[1] else ""
                self._changed[name] = f"has changed between attempts{values}"
            if before is now or before[0] != print_:
                self._new_facts[key], self._committed = now, False


def _is_ignored(name: str) -> bool:
    return name.rpartition(".")[2] in rules.current.ignored


def _lambdas_of_script() -> dict[str, Any]:
    """Stand-ins for the lambdas at the top of the script, most of which have not been made yet."""
    script = vars(sys.modules["__main__"])
    frame: FrameType | None = sys._getframe()
    while frame and not (frame.f_globals is script and frame.f_code.co_name == "<module>"):
        frame = frame.f_back
    inner = [code for code in frame.f_code.co_consts if type(code) is CodeType] if frame else []
    return {f"<lambda {n}>": FunctionType(code, script) for n, code in enumerate(inner) if code.co_name == "<lambda>"}


def _machine() -> dict[str, str]:
    found = {"Python": platform.python_version()}
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as info:
        models = (line.partition(":")[2].strip() for line in info if line.startswith("model name"))
        found["the CPU"] = next(models, platform.machine())
    for name, module in list(sys.modules.items()):
        is_library = "." not in name and name not in sys.stdlib_module_names and type(module) is ModuleType
        if is_library and isinstance(version := vars(module).get("__version__"), str):
            found[name] = version
    return found
