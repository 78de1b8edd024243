"""What the script's diagnostics have found, until it may be recorded."""

import platform
import sys
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, TypeVar

from hpcrun.ipc.messages import AttemptConfig, Notice
from hpcrun.model.facts import MACHINE, Fact
from hpcrun.model.records import Noted, Sighted
from hpcrun.script.client.links import Link
from hpcrun.script.replay.history import History
from hpcrun.store import sources
from hpcrun.store.layout import RunDirectory
from hpcrun.system import machine

T = TypeVar("T")


class Findings:
    """Warns at once, but records only on `commit`, so an attempt that diverges leaves no trace."""

    def __init__(self, link: Link, history: History, config: AttemptConfig) -> None:
        # The text of each file that is running, by its name in the run's copy of the script.
        self.sources: dict[str, bytes] = {}
        self._link = link
        self._run = RunDirectory.at(config.root)
        self._recorded_facts = history.facts
        self._new_facts: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._is_committed = True

    def warn(self, text: str, details: Iterable[str] = ()) -> None:
        """Show a warning at once, and record it at the next `commit`.

        `status` keeps the text. The details, which may be new in each attempt, are only shown.
        """
        self._warnings.append(text)
        self._is_committed = False
        self._link.send(Notice("\n  ".join([f"Warning: {text}", *details])))

    def add_fact(self, fact: Fact[T], value: T) -> None:
        self._new_facts.update(fact.record(value).facts)
        self._is_committed = False

    def add_sources(self, texts: Mapping[str, bytes]) -> None:
        self.sources.update(texts)
        self._is_committed = False

    def commit(self) -> None:
        """Record the sources, the warnings and the changed facts, if anything has been added."""
        if self._is_committed:
            return
        self.add_fact(MACHINE, this_machine())
        self._is_committed = True
        sources.keep(self._run, self.sources)
        for text in self._warnings:
            self._link.send(Noted(text))
        self._warnings = []
        recorded = self._recorded_facts
        news = {key: value for key, value in self._new_facts.items() if recorded.get(key) != value}
        if news:
            self._link.send(Sighted(news))
        self._new_facts = {}


def this_machine() -> dict[str, str]:
    """The CPU's model, and the versions of Python and of each library that has been imported."""
    found = {"Python": platform.python_version()}
    if model := machine.cpu_model():
        found["the CPU"] = model
    for name, module in list(sys.modules.items()):
        if "." in name or name in sys.stdlib_module_names or type(module) is not ModuleType:
            continue
        version = vars(module).get("__version__")
        if isinstance(version, str):
            found[name] = version
    return found
