"""Which releases of a library hpcrun supports."""

import sys
import types

import pytest
from hpcrun import libraries
from hpcrun.libraries.requirements import Requirements


class Base:
    def __init__(self):
        self._set_by_a_base = 1


class Thing(Base):
    def method(self):
        vars(self)["_by_key"] = 1


@pytest.mark.parametrize(
    ("version", "name", "reason"),
    [
        ("1.9.3", ":Thing", "it is older than 1.21"),
        ("1.21.0rc1", ":Thing.method", None),
        ("99.0.dev0+cpu", "made_up:Thing._set_by_a_base", None),
        ("unknown", ":Thing._by_key", None),
        ("2.0", ":Thing._gone", "it has no made_up.Thing._gone"),
        ("2.0", ":Gone.method", "it has no made_up.Gone.method"),
        ("2.0", "made_up.gone:Thing", "it has no made_up.gone.Thing"),
    ],
)
def test_a_range_is_an_oldest_version_and_names(monkeypatch, version, name, reason):
    module = types.ModuleType("made_up")
    vars(module).update(__version__=version, Thing=Thing)
    monkeypatch.setitem(sys.modules, "made_up", module)
    assert Requirements((1, 21), (name,)).unmet_by("made_up") == reason


def test_joblib_needs_its_error_for_a_dead_worker(monkeypatch):
    requires = libraries.importing("joblib").requires
    monkeypatch.delattr("joblib.externals.loky.process_executor.TerminatedWorkerError")
    assert (
        requires.unmet_by("joblib")
        == "it has no joblib.externals.loky.process_executor.TerminatedWorkerError"
    )
