"""Which modules a run loads, and when."""

import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest


def test_a_plain_run_does_not_import_what_only_some_runs_need(lab):
    lab.script("hpcrun.map(abs, [1])")
    log = lab.start(env={"PYTHONPROFILEIMPORTTIME": "1"}).ends(0).err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {"hpcrun.supervisor.core.attempt", "hpcrun.script.session"} <= imported
    assert not imported & {
        "fsspec",
        "rich",
        "numpy",
        "statistics",
        "hpcrun.mirror.remote",
        "hpcrun.programs.sweep.definition",
    }


@pytest.mark.parametrize("backend", ["local", "spawn"])
def test_new_workers_import_nothing_for_themselves(lab, backend):
    lab.script("for _ in range(int(sys.argv[1])): hpcrun.map(time.sleep, [0.01])")

    def imports(calls):
        flags = "--backend", backend, "--workers", 1, "--", calls
        command = lab.start(*flags, run=f"run{calls}", env={"PYTHONPROFILEIMPORTTIME": "1"})
        logs = [command.ends(0).err, *map(Path.read_text, lab.path.glob(f"run{calls}/logs/*"))]
        return Counter(line.rpartition("|")[2].strip() for line in "".join(logs).splitlines())

    few, many = imports(2), imports(8)
    assert few["hpcrun.worker.serve"]
    assert [name for name in many if name.startswith("hpcrun") and many[name] > few[name]] == []


def test_the_scripts_interpreter_starts_before_the_supervisors_heavy_imports():
    code = "import sys, hpcrun.cli.main, hpcrun.operations.starting; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "hpcrun.supervisor.driver.interpreter" in imported
    assert not imported & {"psutil", "rich", "hpcrun.model.records", "hpcrun.schedulers.base"}


def test_the_scripts_builtins_are_the_module_as_under_plain_python(lab):
    lab.script("""
        def size(items):
            return __builtins__.len(items)
        print("RESULT", size([1]), hpcrun.map(size, [[1, 2]]))
    """)
    assert lab.start().ends(0).result == "1 [2]"
