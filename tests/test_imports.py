"""What import-linter cannot see: which modules a run loads, and which names the source uses."""

import re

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
