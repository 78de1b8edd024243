"""The programs that run a script, whose own name therefore says little."""

import re

SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"})
_PYTHON = re.compile(r"(?:python|pypy)[\d.]*t?")
_OTHERS = frozenset({"julia", "Rscript", "R", "perl", "ruby", "node", "java", "octave", "matlab"})


def is_python(name: str) -> bool:
    return _PYTHON.fullmatch(name) is not None


def is_interpreter(name: str) -> bool:
    return name in SHELLS or name in _OTHERS or is_python(name)
