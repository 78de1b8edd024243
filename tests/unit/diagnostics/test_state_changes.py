"""Which changes of a function's own state are noticed."""

import sys
import textwrap
import types

import pytest
from hpcrun.diagnostics.worker.mutations import MutationDetector
from hpcrun.identity.binding import labelled
from hpcrun.pickling.reach import Reach

IMPORTS = "import collections, functools, itertools, logging, random, numpy as np, pandas as pd\n"


def noticed(monkeypatch, source, calls, ignored=()):
    """The paths that change in that many calls of the source's `f`."""
    module = types.ModuleType("script")
    module.__file__ = "/project/script.py"
    monkeypatch.setitem(sys.modules, "script", module)
    exec(IMPORTS + textwrap.dedent(source), vars(module))
    state, paths = (
        MutationDetector(labelled(module.f), Reach({"function": module.f}), (), ignored),
        set(),
    )
    for x in range(1, calls + 1):
        module.f(x)
        paths.update(path.removeprefix("script.").strip() for path in state.changes())
    return paths


@pytest.mark.parametrize(
    ("source", "calls", "path"),
    [
        ("LOG = []\ndef f(x):\n  if x:\n    LOG.append(x)", 1, "LOG"),
        ("RESULTS = {}\ndef f(x): RESULTS[x] = x", 1, "RESULTS"),
        ("N = 0\ndef f(x):\n  global N\n  N += 1", 1, "N"),
        ("N = itertools.count()\ndef f(x): next(N)", 1, "N"),
        ("ROWS = iter(range(9))\ndef f(x): next(ROWS)", 1, "ROWS"),
        (
            "SEEN = collections.Counter()\ndef f(x): SEEN['all'] = SEEN.get('all', 0) + 1",
            2,
            "SEEN['all']",
        ),
        ("class A:\n  calls = 0\ndef f(x): A.calls += 1", 1, "A.calls"),
        (
            "class A:\n  _last = None\n  def run(self, x): self._last = x\nf = A().run",
            2,
            "self._last",
        ),
        ("def g(guess, x): guess[3] = x\nf = functools.partial(g, np.zeros(9))", 1, "guess"),
        ("def f(x, seen=[]): seen.append(x)", 1, "f.seen"),
        ("T = pd.DataFrame({'a': [1.0]})\ndef f(x): T['a'] *= 2", 1, "T['a']"),
        ("S = np.random.SeedSequence(1)\ndef f(x): S.spawn(1)", 1, "S.n_children_spawned"),
        ("R = None\ndef f(x):\n  global R\n  R = R or random.Random(1)\n  R.random()", 2, "R"),
    ],
)
def test_a_change_is_named(monkeypatch, source, calls, path):
    assert noticed(monkeypatch, source, calls) == {path}


@pytest.mark.parametrize(
    "source",
    [
        "T, SIZE = None, 0\ndef f(x):\n  global T, SIZE\n  if T is None:\n    T, SIZE = np.ones(9), 9",
        "T, LOADED = [], False\ndef f(x):\n  global LOADED\n  if not LOADED:\n    T.extend('ab')\n  LOADED = True",
        "T = []\ndef f(x):\n  if not T:\n    T.append(1)",
        "C = {}\ndef f(x):\n  if x not in C:\n    C[x] = x",
        "C = {}\ndef f(x):\n  try:\n    return C[x]\n  except KeyError:\n    C[x] = x",
        "class A:\n  c = {}\n  def run(self, x):\n    c = self.c\n    if x not in c:\n      c[x] = 1\nf = A().run",
        "class A:\n  @functools.cached_property\n  def t(self): return [1]\n  def run(self, x): self.t\nf = A().run",
        "@functools.cache\ndef load(x): return x\ndef f(x): load(x)",
        "LOG = logging.getLogger('a')\ndef f(x): LOG.debug(x)",
        "T = pd.DataFrame({'a': [np.nan], 'b': ['c']})\ndef f(x): T.groupby('b').sum(), T.loc[0], repr(T)",
    ],
)
def test_loading_and_caching_are_no_change(monkeypatch, source):
    assert noticed(monkeypatch, source, 4) == set()


def test_an_ignored_name_is_not_watched(monkeypatch):
    source = "N = M = 0\ndef f(x):\n  global N, M\n  N = M = x"
    assert noticed(monkeypatch, source, 2, ignored=["N"]) == {"M"}
    source = "class A:\n  a, b = 0, 0\n  def run(self, x): self.a = self.b = x\nf = A().run"
    assert noticed(monkeypatch, source, 2, ignored=["state:self.a"]) == {"self.b"}


def test_a_file_that_is_read_in_sequence_is_state(monkeypatch):
    opening = f"IN = open({__file__!r})\n"
    assert noticed(monkeypatch, opening + "def f(x): IN.readline()", 2) == {"IN"}
    assert noticed(monkeypatch, opening + "def f(x): IN.seek(x), IN.readline()", 2) == set()
