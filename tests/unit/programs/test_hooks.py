"""Placeholders in the user's shell commands."""

import subprocess

import pytest
from hpcrun.programs.run.hooks import with_variables


@pytest.mark.parametrize(
    "word",
    [
        '"$(printf %s {x})"',
        '"$(printf %s "{x}")"',
        "\"$(printf %s '{x}')\"",
        '"$( (true); printf %s {x})"',
        '"$(printf %s "$(printf %s {x})")"',
        '"$(true){x}"',
        '"$(: $((1 + {n})) ")"){x}"',
        "$(: '$('){x}",
        '$(: "$(({hex} + 1))"){x}',
    ],
)
def test_a_value_stays_text_in_and_after_a_command_substitution(word):
    value = "a  b' *"
    text, variables = with_variables(f"printf '<%s>' {word}", {"x": value, "n": 1, "hex": "0x1"})
    assert subprocess.check_output(["/bin/sh", "-c", text], env=variables) == f"<{value}>".encode()
