"""Which advice a series of samples leads to."""

import sys
import types

import pytest
from hpcrun.diagnostics.script import unrecorded
from hpcrun.model.settings import Settings
from hpcrun.system.sampling import Call


def call_in(module, file="library.py"):
    return Call({"__name__": module}, compile("", file, "exec").replace(co_name="work"), 1, True)


@pytest.mark.parametrize(
    ("in_pool", "after_it", "advice"),
    [(1, 1, "--adopt"), (100, 50, "--adopt"), (1, 50, "line 1 of script.py")],
)
def test_a_pool_is_the_advice_until_the_script_has_spent_more_time_elsewhere(
    tmp_path, monkeypatch, in_pool, after_it, advice
):
    script = tmp_path / "script.py"
    script.write_text("print(quick)\ndef quick(x): return x\n")
    # A script that has not imported hpcrun would make the first advice final.
    main = types.ModuleType("__main__")
    vars(main).update(hpcrun=None, quick=abs, __file__=str(script))
    monkeypatch.setitem(sys.modules, "__main__", main)
    stack = [call_in("hpcrun.runner.script_code"), call_in("__main__", str(script))]
    pool = [call_in("multiprocessing.pool"), call_in("multiprocessing.popen_fork")]
    told = []
    work = unrecorded.UnrecordedWork(Settings(), told.append)
    for sample in [stack + pool] * in_pool + [stack] * after_it:
        work.take_sample(sample)
    assert advice in told[-1].text
