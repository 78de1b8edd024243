"""No regular expression of ours takes more than a moment over a long text."""

import ast
import importlib
import random
import re
import time

import pytest
from hpcrun.model.secrets import has_credentials
from hpcrun.schedulers.slurm import arguments

from support.cpu_limit import cpu_limit
from support.lab import ROOT

WAYS = {"match", "fullmatch", "search", "findall", "finditer", "sub", "split"}
MODULES = [
    path for path in sorted(ROOT.glob("hpcrun/**/*.py")) if "\nimport re\n" in path.read_text()
]


def uses(path):
    """Each pattern that the module applies, with whether it is tried only at the start of a text.

    Patterns that are put together while running are left to the tests of their parsers.
    """
    names = vars(importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts)))
    for call in ast.walk(ast.parse(path.read_text())):
        if not (
            isinstance(call, ast.Call)
            and isinstance(call.func, ast.Attribute)
            and call.func.attr in WAYS
        ):
            continue
        owner = names.get(ast.unparse(call.func.value))
        if owner is re and isinstance(call.args[0], ast.Constant):
            flags = re.MULTILINE if "re.MULTILINE" in ast.unparse(call) else 0
            owner = re.compile(call.args[0].value, flags)
        if isinstance(owner, re.Pattern):
            yield owner, call.func.attr


def near_misses(pattern):
    """Beginnings, and pieces to repeat after them, made of the pattern's own words and signs."""
    source = pattern.pattern if isinstance(pattern.pattern, str) else pattern.pattern.decode()
    own = re.findall(r"[A-Za-z]{2,}|[^\w\s*+^]", source)
    pieces = sorted({"1", "a", " ", "\n", *own})
    rng = random.Random(source)
    yield from (("", piece) for piece in pieces)
    for _ in range(150):
        yield (
            "".join(rng.choices(pieces, k=rng.randint(0, 3))),
            "".join(rng.choices(pieces, k=rng.randint(1, 3))),
        )


def cpu_seconds(pattern, way, before, repeated, length):
    text = before + repeated * (length // len(repeated)) + "~"
    if isinstance(pattern.pattern, bytes):
        text = text.encode()
    apply = getattr(pattern, way) if way in ("match", "fullmatch") else pattern.findall
    began = time.process_time()
    with cpu_limit(0.5, f"{pattern.pattern!r} on {before!r} and many of {repeated!r}"):
        apply(text)
    return time.process_time() - began


@pytest.mark.parametrize("path", MODULES, ids=lambda path: str(path.relative_to(ROOT / "hpcrun")))
def test_a_pattern_takes_time_in_proportion_to_its_text(path):
    for pattern, way in set(uses(path)):
        seconds = {
            pieces: cpu_seconds(pattern, way, *pieces, length=500)
            for pieces in near_misses(pattern)
        }
        for slowest in sorted(seconds, key=seconds.get)[-4:]:  # only these are worth a long text
            cpu_seconds(pattern, way, *slowest, length=50_000)


def test_the_patterns_are_found():
    assert sum(len(set(uses(path))) for path in MODULES) > 60


def test_a_job_scripts_line_with_many_variables():
    line = "hpcrun start " + "$A/$B/$C/$D " * 12 + '"$1" last'
    argv = ["hpcrun", "start", *["a/b/c/d/e/f/g/h"] * 12, "a b"]
    with cpu_limit(1):
        assert arguments.recover(line.encode(), None, [*argv, "last"]) == ["a b"]
        assert arguments.recover(line.encode(), None, [*argv, "other"]) is None


def test_credentials_in_a_long_url():
    url = "s3://bucket/" + "?key" * 20_000
    with cpu_limit(1):
        assert (has_credentials(url), has_credentials(url + "=1")) == (False, True)
