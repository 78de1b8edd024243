"""Imports are most of an attempt's start."""


def test_a_plain_run_does_not_import_what_only_some_runs_need(lab):
    lab.script("hpcrun.map(abs, [1])")
    log = lab.start(env={"PYTHONPROFILEIMPORTTIME": "1"}).ends(0).err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {"hpcrun.supervisor.attempt", "hpcrun.script.session"} <= imported
    assert not imported & {"fsspec", "rich", "numpy", "statistics", "hpcrun.mirror.remote", "hpcrun.programs.sweep"}
