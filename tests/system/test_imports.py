"""Which modules a run loads, and when."""

import subprocess
import sys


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


def test_the_scripts_interpreter_starts_before_the_supervisors_heavy_imports():
    code = "import sys, hpcrun.cli.main, hpcrun.operations.starting; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "hpcrun.supervisor.driver.interpreter" in imported
    assert not imported & {"psutil", "rich", "hpcrun.model.records", "hpcrun.schedulers.base"}
