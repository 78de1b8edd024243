"""What may change between attempts without being a divergence: code, globals, libraries, the CPU."""

import contextlib
import platform
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from hpcrun.model.messages import Briefing, Notice
from hpcrun.model.records import Noted, Sighted
from hpcrun.pickling.fingerprint import fingerprint
from hpcrun.pickling.preview import short_repr
from hpcrun.pickling.reach import Reach, captured, users_code, users_modules
from hpcrun.script.jobs import Job
from hpcrun.script.links import Link
from hpcrun.store import sources
from hpcrun.store.layout import RunDirectory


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


class Surroundings:
    """Warns at once, but records only on `commit`, so an attempt that diverges leaves no trace."""

    def __init__(self, link: Link, facts: dict[str, Any], briefing: Briefing, source: bytes) -> None:
        script = Path(briefing.script)
        seed, self._is_sweep = briefing.settings["seed"], briefing.settings["sweep"]
        self.reseeded = facts.get("seed", seed) != seed
        self._link = link
        self._facts = facts
        self._run = RunDirectory.at(briefing.root)
        self._home = script.resolve().parent
        self._sources = {script.name: source} if briefing.script else {}
        self._functions: set[str] = set()
        self._sighted: set[str] = set()
        self._changed: dict[str, str] = {}
        self._warnings: list[str] = []
        self._new_facts: dict[str, Any] = {"seed": seed}
        self._committed = True
        self._compare_sources(self._sources)

    def look_around(self, position: int) -> None:
        """Before a checkpoint is restored: it is the last moment that looks the same in every attempt."""
        self._sight(data_read(users_code()), position)

    def look_at(self, job: Job, position: int) -> None:
        if job.callee.name in self._functions:
            return
        self._functions.add(job.callee.name)
        self._compare_sources(self._new_sources())
        read = data_read({"function": job.callee.function, "candidate": job.candidate})
        self._sight(read, position)
        for name in [name for name in self._changed if name in read]:
            self.warn(f"{name}, which {job.callee.name} reads, {self._changed.pop(name)}.")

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

    def suspects(self) -> list[str]:
        before, now = self._facts.get("machine", {}), _machine()
        machine = [
            f"{name} was {before[name]}, and is {now[name]}; floating point can differ with it"
            for name in now
            if before.get(name, now[name]) != now[name]
        ]
        globals_ = [f"{name} {change}" for name, change in self._changed.items()]
        return [text.rstrip(".") for text in self._warnings] + globals_ + machine

    def _new_sources(self) -> dict[str, bytes]:
        found = {}
        for name, module in users_modules().items():
            path = Path(module.__file__ or "").resolve() if name != "__main__" else Path()
            if path.suffix == ".py" and path.is_relative_to(self._home):
                relative = str(path.relative_to(self._home))
                if relative not in self._sources:
                    with contextlib.suppress(OSError):
                        found[relative] = path.read_bytes()
        return found

    def _compare_sources(self, new: dict[str, bytes]) -> None:
        self._committed = False
        for edit in () if self._is_sweep else sources.edits(self._run, new):
            self.warn(f"The code was edited between attempts: {edit}. Earlier results came from the old code.")
        self._sources.update(new)

    def _sight(self, data: dict[str, Any], position: int) -> None:
        """A global is compared with what it was at the same place in an earlier attempt."""
        fresh = {name: value for name, value in data.items() if name not in self._sighted}
        self._sighted.update(fresh)
        for name, print_ in fingerprints(fresh).items():
            key, now = f"global/{position}/{name}", [print_, short_repr(fresh[name])]
            before = self._facts.get(key, now)
            if before[0] != print_:
                self._changed[name] = f"has changed between attempts, from {before[1]} to {now[1]}"
            if before is now or before[0] != print_:
                self._new_facts[key], self._committed = now, False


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
