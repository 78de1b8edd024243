"""Whether loading a pickle needs the bytecode in it."""

import pickle

import cloudpickle
import pytest
from hpcrun.pickling import bytecode, names


def make_class():
    class Local:
        def method(self):
            return 1

    return Local


LOCAL = make_class()


class Call:
    def __init__(self, function, *args):
        self.reduced = function, args

    def __reduce__(self):
        return self.reduced


class Gone(dict):
    pass


def local_class(name):
    return Call(names.find_class, object, __name__, name, cloudpickle.dumps(LOCAL))


@pytest.mark.parametrize(
    "before", [None, Gone(a=[1]), Call(int, "x")], ids=["sound", "missing class", "raises"]
)
@pytest.mark.parametrize(("name", "is_needed"), [(LOCAL.__qualname__, False), ("Unmade", True)])
def test_only_a_spare_that_is_needed_counts(monkeypatch, before, name, is_needed):
    data = pickle.dumps([before, local_class(name)])
    monkeypatch.delitem(globals(), "Gone")
    assert bytecode.would_be_loaded(data) is is_needed
