"""Imports run one way."""

import ast

from lab import ROOT

MAY_IMPORT = {
    "model": "",
    "policy": "model",
    "store": "model",
    "cluster": "model",
    "integrations": "",
    "pickling": "model integrations",
    "worker": "model store integrations pickling",
    "script": "model store integrations pickling worker",
    "backends": "model cluster worker",
    "supervisor": "model policy store cluster backends",
    "operations": "model policy store cluster pickling worker script backends supervisor",
    "cli": "model operations",
}


def test_each_package_imports_only_those_below_it():
    for path in (ROOT / "hpcrun").glob("*/*.py"):
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        used = {module.split(".")[1] for module in modules if module.startswith("hpcrun.")}
        assert used <= {path.parent.name, *MAY_IMPORT[path.parent.name].split()}, path


def test_a_plain_run_does_not_import_what_only_some_runs_need(lab):
    lab.script("hpcrun.map(abs, [1])")
    log = lab.start(env={"PYTHONPROFILEIMPORTTIME": "1"}).ends(0).err
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert {"hpcrun.supervisor.attempt", "hpcrun.script.session"} <= imported
    assert not imported & {"fsspec", "rich", "numpy", "statistics", "hpcrun.store.remote", "hpcrun.script.sweep"}
