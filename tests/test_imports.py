"""What import-linter cannot see: which modules a run loads, and which names the source uses."""

import re
import subprocess
import sys

from lab import ROOT


def test_a_plain_run_does_not_import_what_only_some_runs_need(lab):
    lab.script("hpcrun.map(abs, [1])")
    log = lab.start(env={"PYTHONPROFILEIMPORTTIME": "1"}).ends(0).err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {"hpcrun.supervisor.attempt", "hpcrun.script.session"} <= imported
    assert not imported & {"fsspec", "rich", "numpy", "statistics", "hpcrun.mirror.remote", "hpcrun.programs.sweep"}


def test_only_the_schedulers_package_names_slurms_commands_variables_or_states():
    slurms = re.compile(r"""SLURM|["'](s(batch|run|queue|control|cancel|acct)|PENDING|COMPLETING|BatchFlag)["']""")
    others = [path for path in (ROOT / "hpcrun").rglob("*.py") if "schedulers" not in path.parts]
    assert [path.name for path in others if slurms.search(path.read_text())] == []
    assert slurms.search((ROOT / "hpcrun" / "schedulers" / "slurm" / "queue.py").read_text())


def test_the_scripts_interpreter_starts_before_the_supervisors_heavy_imports():
    code = "import sys, hpcrun.cli.main, hpcrun.operations.running; print(*sys.modules)"
    imported = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "hpcrun.supervisor.interpreter" in imported
    assert not imported & {"psutil", "rich", "hpcrun.model.records", "hpcrun.schedulers.base"}
