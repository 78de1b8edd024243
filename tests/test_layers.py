"""Imports run one way."""

import ast

from lab import ROOT

MAY_IMPORT = {
    "model": "",
    "policy": "model",
    "store": "model",
    "cluster": "model",
    "pickling": "model",
    "worker": "model store pickling",
    "script": "model store pickling worker",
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
